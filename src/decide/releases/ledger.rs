//! The releases of one family that a class has seen, and how they have fared on it.
//!
//! Status stores it, so no restart changes an age. The mark has a copy for the next resource of this name, or every
//! edit under Terraform would make each release new again. Every later release must read what this one stores: add only
//! optional fields.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{current_spec, has_commit, pin, pinned, watch};
use crate::decide::Snapshot;
use crate::decide::lifecycle::{self, order::Order};
use crate::decide::record::mark::Mark;
use crate::decide::record::{Keeping, Lifecycle, Purpose, Record};
use crate::decide::rollout::RolloutState;
use crate::karpenter::ami::{Alias, Image, Version};
use crate::karpenter::{Class, Stage};
use crate::{spec, text};

/// How many releases are remembered from before the one in force, for a revert and for later classes, and how many in all.
const PAST: usize = 8;
const MOST: usize = 40;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    pub family: String,
    /// While the operator chooses the version. `import` finds it in the mark.
    pub min_age: Option<String>,
    /// The version that the class carries, and the one that it is to.
    pub(super) in_force: Option<Version>,
    pub(super) wanted: Option<Version>,
    pub(super) latest: Option<Version>,
    /// The minor version of Kubernetes that Karpenter looks releases up for, and since when.
    pub(super) kubernetes: Option<(u32, Timestamp)>,
    pub(super) known: BTreeMap<Version, Sighting>,
    /// That of the family before, while the change from it may yet be reverted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) former: Option<Box<Ledger>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Sighting {
    pub since: Timestamp,
    /// Those that have been seen, for the present version of Kubernetes.
    pub variants: BTreeSet<String>,
    pub fate: Fate,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_withdrawn: bool,
    /// How often a person has asked for it. Each order names this number, so that it counts once.
    pub orders: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Fate {
    #[default]
    Open,
    /// A person wants it now.
    Ordered,
    /// The class's nodes have run it, and its rollout has ended well.
    Finished,
    Skipped(String),
}

impl Sighting {
    fn next_order(&self, version: &Version) -> String {
        format!("{version}-{}", self.orders)
    }
}

impl Ledger {
    /// What an earlier resource has left on the class. A copy from elsewhere may say what has failed, and no more.
    pub(super) fn inherited(class: &Class) -> Option<Self> {
        let mark = Mark::on(class)?;
        let is_own = mark.was_written_on(class);
        let mut ledger = *mark.releases?;
        if !is_own {
            ledger.known.retain(|_, sighting| matches!(sighting.fate, Fate::Skipped(_)));
            ledger = Self { known: ledger.known, ..Self::of(&ledger.family) };
        }
        Some(ledger)
    }

    pub(super) fn of(family: &str) -> Self {
        Self { family: family.into(), ..Self::default() }
    }

    /// For a template that names this family.
    pub(super) fn turned_to(mut self, family: &str) -> Self {
        match self.former.take_if(|_| self.family != family) {
            None if self.family == family => self,
            Some(former) if former.family == family => *former,
            former => Self { former: former.or(Some(self.into())), ..Self::of(family) },
        }
    }

    /// With no message, which could quote the spec.
    pub fn for_mark(&self) -> Self {
        let mut ledger =
            Self { wanted: None, former: self.former.as_ref().map(|it| it.for_mark().into()), ..self.clone() };
        for sighting in ledger.known.values_mut().filter(|it| matches!(it.fate, Fate::Skipped(_))) {
            sighting.fate = Fate::Skipped("It was skipped before the resource was created again.".into());
        }
        ledger
    }

    /// What `take` names a release by.
    pub fn order_for(&self, version: &str) -> Option<String> {
        let (version, sighting) = self.known.get_key_value(&Version::parse(version)?)?;
        Some(sighting.next_order(version))
    }

    fn sighting(&mut self, version: &Version, now: Timestamp) -> &mut Sighting {
        self.known.entry(version.clone()).or_insert(Sighting { since: now, ..Sighting::default() })
    }

    pub(super) fn note_watch(&mut self, seen: &Snapshot) {
        let shown = watch::shown(seen);
        let Some(minor) = shown.iter().map(|image| image.kubernetes_minor).max() else { return };
        if self.kubernetes.is_none_or(|(known, _)| known != minor) {
            // A release need not exist for the new version, and where it does, it is other images.
            self.kubernetes = Some((minor, seen.now));
            self.known.values_mut().for_each(|sighting| sighting.variants.clear());
        }
        self.latest = shown.iter().map(|image| image.version.clone()).max();
        for Image { version, variant, .. } in &shown {
            let sighting = self.sighting(version, seen.now);
            // An image that comes days after the others has not aged with them.
            if sighting.variants.insert(variant.clone())
                && (sighting.variants.len() == 1 || pin::variants_in_use(seen).contains(variant))
            {
                sighting.since = seen.now;
            }
        }
        for (version, sighting) in &mut self.known {
            let own: Vec<_> = shown.iter().filter(|image| sighting.variants.contains(&image.variant)).collect();
            let is_back = !own.is_empty() && own.iter().all(|image| image.version == *version);
            if own.iter().any(|image| image.version < *version || (image.version == *version && image.is_deprecated)) {
                sighting.is_withdrawn = true;
            } else if sighting.is_withdrawn && is_back {
                (sighting.is_withdrawn, sighting.since) = (false, seen.now);
            }
        }
    }

    /// Follows the version that the class carries. One that it has gone back from is skipped.
    pub(super) fn note_class(&mut self, record: &Record, seen: &Snapshot) {
        // Any other write may yet be called off. An abort's reason would be gone by the look after it has landed.
        if matches!(&record.lifecycle, Lifecycle::Applying(applying) if applying.purpose != Purpose::Abort) {
            return;
        }
        let (carried, keeping) = (self.carried(record, seen), record.lifecycle.latest());
        let left = std::mem::replace(&mut self.in_force, carried.clone()).filter(|_| carried.is_some());
        let Some(carried) = carried else { return };
        if let Some(left) = left.filter(|left| *left != carried) {
            let why = match keeping.map(|keeping| &keeping.rollout.state) {
                Some(RolloutState::Aborted { why, .. }) => Some(format!("It was aborted. {why}")),
                state => (state == Some(&RolloutState::GoingBack) || carried < left)
                    .then(|| format!("The class went back from it to {carried}.")),
            };
            why.into_iter().for_each(|why| self.skip(&left, &why, seen.now));
        }
        let sighting = self.sighting(&carried, seen.now);
        sighting.fate = match (&sighting.fate, keeping) {
            (_, Some(keeping)) if keeping.rollout.state == RolloutState::Failed => {
                Fate::Skipped("Its nodes have failed.".into())
            }
            (Fate::Finished, _) => Fate::Finished,
            (_, Some(keeping)) if has_finished(keeping, seen) => Fate::Finished,
            _ => Fate::Open,
        };
    }

    pub(super) fn carried(&self, record: &Record, seen: &Snapshot) -> Option<Version> {
        Alias::of(&current_spec(record, seen)?).filter(|alias| alias.family == self.family)?.pin()
    }

    /// Skips the release at the gate if it has failed its pre-flight or was aborted. With a commit beside it, nothing
    /// says which of the two is to blame.
    pub(super) fn note_gate(&mut self, record: &Record, seen: &Snapshot) {
        let is_release = |wanted: &Version| self.in_force.as_ref().is_some_and(|in_force| in_force != wanted);
        let Some(wanted) = self.wanted.clone().filter(|it| is_release(it) && !has_commit(record, seen)) else { return };
        let template = pinned(&seen.desired.spec, Some(&wanted));
        if let Some(why) = lifecycle::failed_preflight(record, &template, seen) {
            self.skip(&wanted, &format!("It failed its pre-flight. {why}"), seen.now);
        } else if record.cancelled.as_ref().is_some_and(|hash| *hash == spec::drift_hash(&template.spec)) {
            self.skip(&wanted, "Someone ran `nodeclass-keeper abort` before it was written.", seen.now);
        }
    }

    fn skip(&mut self, version: &Version, why: &str, now: Timestamp) {
        self.sighting(version, now).fate = Fate::Skipped(text::clip(why, 800));
    }

    pub(super) fn note_order(&mut self, record: &Record, seen: &Snapshot) {
        if seen.desired.annotation(Order::Take("").annotation()).is_none() {
            return;
        }
        for (version, sighting) in &mut self.known {
            if Order::Take(&sighting.next_order(version)).is_given(&seen.desired, record) {
                (sighting.fate, sighting.orders) = (Fate::Ordered, sighting.orders.saturating_add(1));
            }
        }
    }

    pub(super) fn forget_the_past(&mut self) {
        let Self { in_force, latest, known, .. } = self;
        let is_needed = |version: &Version| [&*in_force, latest].into_iter().flatten().any(|it| it == version);
        let past = known.keys().filter(|version| Some(*version) < in_force.as_ref()).count();
        let excess = past.saturating_sub(PAST).max(known.len().saturating_sub(MOST));
        let oldest: Vec<_> = known.keys().filter(|version| !is_needed(version)).take(excess).cloned().collect();
        known.retain(|version, _| !oldest.contains(version));
    }
}

/// Whether the change in force has ended well, and nodes have run its AMIs and no others.
fn has_finished(keeping: &Keeping, seen: &Snapshot) -> bool {
    let Some(class) = seen.class().filter(|class| !class.is_ahead_of_karpenter()) else { return false };
    let has_other_ami = seen.usage.pooled().flat_map(|claim| &claim.image).any(|ami| class.has_dropped(ami));
    keeping.rollout.state == RolloutState::Done
        && keeping.rollout.has_baked(&seen.desired.spec.rollout.waves)
        && seen.usage.pooled().any(|claim| claim.stage == Stage::Initialized)
        && !has_other_ami
        && keeping.is_on(Some(class))
}
