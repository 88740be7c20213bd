//! How things were before a rollout. The baseline outlasts the stable nodes: with a large budget they have all gone
//! before the first pod has crashed four times.

use std::collections::HashMap;

use super::presence::{self, Tally};
use super::{Assessment, Readiness, class};
use crate::api::{Baseline, Flaw, Outage, Source};
use crate::health::{Clock, Key};
use crate::rollout::Fleet;
use crate::time::later;
use jiff::{SignedDuration, Timestamp};

/// After an outage, the kubelet may wait five minutes before it tries a crashed container again.
const AFTERMATH: SignedDuration = SignedDuration::from_mins(6);
/// A rollout stores 11 bytes for each workload. Past this many, those that have left the stable nodes are forgotten.
const MOST: usize = 20_000;

/// Returns the baseline of a rollout that is about to change the class. `assessment` is of the spec that it leaves.
pub fn baseline_before(fleet: Fleet, assessment: &Assessment, is_rollback: bool) -> Baseline {
    let Fleet { history, facts, .. } = fleet;
    // What has stopped working on the nodes of an unsettled rollout must not pass for having always failed.
    let earlier = history.latest().filter(|latest| is_rollback || !latest.has_succeeded());
    let earlier = earlier.and_then(|rollout| rollout.status.baseline.as_deref());
    let mut baseline = earlier.map(Baseline::handed_on).unwrap_or_default();
    if earlier.is_none() || !history.may_blame_candidate() {
        let launchable = facts.usage.pools.iter().filter(|pool| class::obstacle(pool, facts).is_none());
        let not_joining = assessment.failures().filter(|failure| failure.source == Source::Launches);
        baseline.class_not_ready = matches!(assessment.readiness, Readiness::NotReady(_));
        baseline.launchable_pools = launchable.map(|pool| pool.template.clone()).collect();
        baseline.failing_groups = not_joining.flat_map(|it| &it.group).map(|group| group.of_any_ami()).collect();
    }
    if let Some(cache) = facts.pod_view.cache() {
        let stable = facts.usage.claims().filter(|claim| fleet.is_stable(claim));
        baseline.note(&presence::on_older(stable, cache, facts), facts.now);
    }
    baseline
}

/// What a failure on new nodes would mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Past {
    /// Nothing: the workload has never run on an older node.
    None,
    /// Nothing: it has never worked there either.
    Broken,
    /// Nobody can say, if more pods are down than had failed before: it is down there too, wholly or in part.
    Outage { failed: u32 },
    /// Nobody can say before that time: it has only just begun to work there again.
    Unclear(Option<Timestamp>),
    /// A regression, if more pods fail than have there.
    Worked { failed: u32 },
}

impl Past {
    pub fn unclear_until(self) -> Option<Timestamp> {
        if let Self::Unclear(until) = self { until } else { None }
    }
}

/// None while all are starting. One pod in ten may be down: a large DaemonSet always has one.
fn works(tally: &Tally) -> Option<bool> {
    (tally.well + tally.down() > 0).then_some(9 * tally.down() <= tally.well)
}

impl Flaw {
    fn lapse(&mut self, tally: &Tally) {
        (self.outage, self.recovered) = (Some(Outage { pods: tally.total(), failed: self.failed }), None);
    }

    /// Only the pods that have left during an outage may still have its fault.
    fn recover(&mut self, tally: &Tally, now: Timestamp) {
        self.recovered = Some(now);
        if let Some(Outage { pods, failed }) = self.outage.take() {
            self.failed = self.failed.min(failed.saturating_add(pods.saturating_sub(tally.total())));
        }
    }
}

impl Baseline {
    /// Notes how the workloads do on the stable nodes that are left.
    pub(super) fn note(&mut self, older: &HashMap<Key, Tally>, now: Timestamp) {
        let Self { worked, flaws, .. } = self;
        if worked.len() + flaws.len() > MOST {
            worked.retain(|key| older.contains_key(key));
            flaws.retain(|key, _| older.contains_key(key));
        }
        for (key, tally) in older {
            let Some(works) = works(tally) else { continue };
            let has_worked = if works { !worked.insert(*key) } else { worked.remove(key) };
            match flaws.get_mut(key) {
                Some(flaw) if works && !has_worked => flaw.recover(tally, now),
                _ if has_worked && !works => flaws.entry(*key).or_default().lapse(tally),
                _ => {}
            }
            if !works || tally.failing > 0 {
                let flaw = flaws.entry(*key).or_default();
                flaw.failed = flaw.failed.max(tally.failing);
                // Pods that were down from the start excuse only themselves, and not their siblings that are well.
                if !works && tally.well > 0 && flaw.outage.is_none() {
                    flaw.lapse(tally);
                }
            }
        }
    }

    /// Returns the baseline for the next rollout. Pods that have stopped failing excuse no failure of that one.
    pub fn handed_on(&self) -> Self {
        let mut next = Self { failing_at_upgrade: false, ..self.clone() };
        next.flaws.values_mut().filter(|flaw| flaw.outage.is_none()).for_each(|flaw| flaw.failed = 0);
        next
    }

    pub(super) fn of(&self, key: Key, clock: Clock) -> Past {
        let flaw = self.flaws.get(&key);
        let trusted_from = flaw.and_then(|it| Some(later(it.recovered?, AFTERMATH.min(clock.join_timeout))));
        match (self.worked.contains(&key), flaw) {
            (false, None) => Past::None,
            (false, Some(Flaw { outage: None, .. })) => Past::Broken,
            (false, Some(Flaw { outage: Some(outage), .. })) => Past::Outage { failed: outage.failed },
            (true, _) if trusted_from > Some(clock.now) => Past::Unclear(trusted_from),
            (true, flaw) => Past::Worked { failed: flaw.map_or(0, |flaw| flaw.failed) },
        }
    }
}
