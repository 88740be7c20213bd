//! NodePools that the API server accepts, and that get no node from their class, or not the one that was meant.
//!
//! Karpenter calls a class ready that has any AMI and any subnet at all, and a NodePool ready whose class is. Whether
//! anything meets both shows only when a pod waits for a node.

mod class;
mod offer;
mod pool;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub use offer::Offer;

use super::{Severity, is_allowed};
use crate::api::Warning;
use crate::karpenter::label::{ZONE, ZONE_ID};
use crate::karpenter::machine::Machine;
use crate::karpenter::requirement::{self, ByKey};
use crate::karpenter::resolved::Ami;
use crate::karpenter::{NodePool, Usage};

type Check = fn(&Pair) -> Option<Fault>;

/// Every check of a pair, by its reason. The reasons are public interface, and docs/reference/checks.md has a row for each.
const CHECKS: [(&str, Check); 9] = [
    // Whatever its class is.
    ("NodePoolInvalid", pool::invalid),
    ("RequirementUnsatisfiable", pool::unsatisfiable),
    ("RequirementValueUnknown", pool::unknown_value),
    // With this class.
    ("OperatingSystemMismatch", class::operating_system),
    ("MinValuesUnreachable", class::min_values),
    ("NoMatchingAMI", class::ami),
    ("NoMatchingSubnet", class::subnet),
    ("NoMatchingReservation", class::reservation),
    ("AcceleratorDriverMissing", class::driver),
];
/// The one check that is about all of a class's NodePools at once.
const RESERVATION_UNUSED: &str = "ReservationUnused";

#[derive(Clone, Debug, PartialEq)]
pub struct Misfit {
    /// None if it is about the class.
    pub pool: Option<String>,
    pub reason: &'static str,
    pub severity: Severity,
    /// A clause, in which "it" is the NodePool.
    pub why: String,
    cure: String,
}

struct Fault {
    severity: Severity,
    why: String,
    cure: String,
}

/// A NodePool and its class.
struct Pair<'a> {
    pool: &'a NodePool,
    offer: &'a Offer<'a>,
    usage: &'a Usage,
    wanted: ByKey<'a>,
    /// Those that the NodePool allows.
    machines: Vec<Machine<'a>>,
}

pub(super) fn reasons() -> impl Iterator<Item = &'static str> {
    CHECKS.iter().map(|(reason, _)| *reason).chain([RESERVATION_UNUSED])
}

/// What is wrong between the class and its NodePools, the unsafe first. `allow` is the class's.
pub fn run(offer: &Offer, usage: &Usage, allow: &str) -> Vec<Misfit> {
    let pairs: Vec<_> = usage.pools.iter().map(|pool| Pair::new(pool, offer, usage)).collect();
    let unused = class::unused_reservation(offer, &pairs).map(|fault| fault.of(None, RESERVATION_UNUSED));
    let unused = unused.filter(|_| !is_allowed(allow, RESERVATION_UNUSED));
    let mut found: Vec<_> = pairs.iter().flat_map(|pair| pair.misfits(allow)).chain(unused).collect();
    found.sort_by_key(|misfit| std::cmp::Reverse(misfit.severity));
    found
}

/// Why the NodePool can launch nothing from the class, where that is certain.
pub fn obstacle(pool: &NodePool, offer: &Offer, usage: &Usage, allow: &str) -> Option<Misfit> {
    Pair::new(pool, offer, usage).misfits(allow).into_iter().find(|misfit| misfit.severity == Severity::Unsafe)
}

/// The NodePools that can launch from the class as it is `before`, and not `after`.
pub fn stranded([before, after]: [&Offer; 2], usage: &Usage, allow: &str) -> Vec<Misfit> {
    let newly = |pool| obstacle(pool, after, usage, allow).filter(|_| obstacle(pool, before, usage, allow).is_none());
    usage.pools.iter().filter_map(|pool| newly(pool)).collect()
}

/// Whether the NodePool asks for a zone or one architecture, and it is not known that the class has it.
pub fn is_open(pool: &NodePool, offer: &Offer) -> bool {
    let wanted = pool.wants();
    let arches: BTreeSet<_> = Machine::all_for(&wanted).iter().map(|machine| machine.arch).collect();
    let needs_zone = wanted.contains_key(ZONE) || wanted.contains_key(ZONE_ID);
    (needs_zone && offer.subnets.is_empty()) || (arches.len() == 1 && offer.amis.is_empty() && !offer.has_alias)
}

impl<'a> Pair<'a> {
    fn new(pool: &'a NodePool, offer: &'a Offer, usage: &'a Usage) -> Self {
        let wanted = pool.wants();
        Self { pool, offer, usage, machines: Machine::all_for(&wanted), wanted }
    }

    /// The first that is unsafe, which most others would only follow from, or else every warning.
    fn misfits(&self, allow: &str) -> Vec<Misfit> {
        let is_allowed = |reason| is_allowed(allow, reason) || is_allowed(&self.pool.allow, reason);
        let mut warnings = Vec::new();
        for (reason, check) in CHECKS.into_iter().filter(|(reason, _)| !is_allowed(reason)) {
            match check(self).map(|fault| fault.of(Some(&self.pool.name), reason)) {
                Some(misfit) if misfit.severity == Severity::Unsafe => return vec![misfit],
                other => warnings.extend(other),
            }
        }
        warnings
    }

    fn admits(&self, key: &str, value: Option<&str>) -> bool {
        requirement::admits(&self.wanted, key, value)
    }

    /// Its requirements on those of these keys that it has, in words.
    fn asks<'k>(&self, keys: impl IntoIterator<Item = &'k str>) -> String {
        let each = keys.into_iter().filter_map(|key| Some(format!("{key} {}", self.wanted.get(key)?)));
        each.collect::<Vec<_>>().join("; ")
    }

    /// The machines that have the class's operating system too.
    fn runnable(&self) -> impl Iterator<Item = &Machine<'a>> + Clone {
        self.machines.iter().filter(|machine| self.offer.os().is_none_or(|os| machine.os == os))
    }

    /// Each of those with the AMI that it would boot, if there is one.
    fn bootable(&self) -> impl Iterator<Item = (&Machine<'a>, &'a Ami)> + Clone {
        self.runnable().filter_map(|machine| Some((machine, self.offer.ami_for(machine)?)))
    }
}

impl Fault {
    fn certain(why: String, cure: impl Into<String>) -> Self {
        Self { severity: Severity::Unsafe, why, cure: cure.into() }
    }

    fn likely(why: String, cure: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, why, cure: cure.into() }
    }

    fn of(self, pool: Option<&str>, reason: &'static str) -> Misfit {
        Misfit { pool: pool.map(String::from), reason, severity: self.severity, why: self.why, cure: self.cure }
    }
}

impl Misfit {
    pub fn message(&self) -> String {
        let Self { why, cure, .. } = self;
        match (&self.pool, self.severity) {
            (Some(pool), Severity::Unsafe) => format!("NodePool {pool} can launch no node: {why}. {cure}."),
            (Some(pool), Severity::Warning) => format!("NodePool {pool}: {why}. {cure}."),
            (None, _) => format!("{why}. {cure}."),
        }
    }
}

impl From<Misfit> for Warning {
    fn from(misfit: Misfit) -> Self {
        Self::new(misfit.reason, misfit.message())
    }
}
