//! What a class has to offer a NodePool, as far as that is known.

use std::borrow::Cow;

use serde_json::Value;

use crate::karpenter::label::ARCH;
use crate::karpenter::machine::Machine;
use crate::karpenter::requirement::Requirement;
use crate::karpenter::resolved::{Ami, Reservation, Subnet};
use crate::karpenter::{self, Class};
use crate::spec;

/// An empty list is one that is not known. The default is a class of which nothing is.
#[derive(Default)]
pub struct Offer<'a> {
    /// In lower case.
    pub(super) family: Option<String>,
    /// An alias stands for an AMI of each architecture that its family has.
    pub(super) has_alias: bool,
    pub(super) amis: Cow<'a, [Ami]>,
    pub(super) subnets: Cow<'a, [Subnet]>,
    pub(super) reservations: Cow<'a, [Reservation]>,
    pub(super) reservation_terms: Option<&'a [Value]>,
}

impl<'a> Offer<'a> {
    pub fn of(class: &'a Class) -> Self {
        Self::foreseen(&class.spec, Some(class))
    }

    /// With this spec. Its selector terms are known where the class has them already, where each is an id that the class
    /// has resolved, or where each names an AMI with its architecture.
    pub fn foreseen(spec: &'a Value, class: Option<&'a Class>) -> Self {
        let resolved = class.map(|class| &class.resolved);
        let terms = |pointer| {
            let terms = spec::items(spec, pointer);
            (terms, class.is_some_and(|class| spec::items(&class.spec, pointer) == terms))
        };
        let (amis, subnets, reservations) =
            resolved.map_or((&[][..], &[][..], &[][..]), |it| (&it.amis, &it.subnets, &it.capacity_reservations));
        let reservation_terms = terms("/capacityReservationSelectorTerms");
        Self {
            family: karpenter::ami_family(spec),
            has_alias: karpenter::alias(spec).is_some(),
            amis: select(terms("/amiSelectorTerms"), amis, |term| ami(term, amis)),
            subnets: select(terms("/subnetSelectorTerms"), subnets, |term| {
                subnets.iter().find(|subnet| term["id"] == subnet.id).cloned()
            }),
            reservations: select(reservation_terms, reservations, |term| {
                reservations.iter().find(|reservation| term["id"] == reservation.id).cloned()
            }),
            reservation_terms: Some(reservation_terms.0),
        }
    }

    /// Karpenter goes by the family alone, so to it a Custom AMI is always Linux.
    pub(super) fn os(&self) -> Option<&'static str> {
        self.family.as_ref().map(|family| if family.starts_with("windows") { "windows" } else { "linux" })
    }

    /// The first whose requirements it meets.
    pub(super) fn ami_for(&self, machine: &Machine) -> Option<&Ami> {
        self.amis.iter().find(|ami| ami.suits(machine))
    }
}

/// `terms` has a selector's terms, and whether they are those from which `resolved` came.
fn select<'a, T: Clone>(
    (terms, are_resolved): (&[Value], bool),
    resolved: &'a [T],
    foresee: impl Fn(&Value) -> Option<T>,
) -> Cow<'a, [T]> {
    match are_resolved && !resolved.is_empty() {
        true => resolved.into(),
        false => terms.iter().map(foresee).collect::<Option<Vec<_>>>().unwrap_or_default().into(),
    }
}

/// Under any term but an alias, an AMI has no requirement but its architecture.
fn ami(term: &Value, resolved: &[Ami]) -> Option<Ami> {
    if let Some(known) = resolved.iter().find(|ami| term["id"] == ami.id) {
        let requirements = known.requirements.iter().filter(|it| it.key == ARCH).cloned().collect();
        return Some(Ami { requirements, ..known.clone() });
    }
    let name = term.get("name").or(term.get("ssmParameter"))?.as_str()?;
    let has = |words: [&str; 2]| words.iter().any(|word| name.contains(word));
    let arch = match (has(["x86_64", "amd64"]), has(["aarch64", "arm64"])) {
        (true, false) => "amd64",
        (false, true) => "arm64",
        _ => return None,
    };
    Some(Ami { name: name.into(), requirements: vec![Requirement::one_of(ARCH, [arch])], ..Ami::default() })
}
