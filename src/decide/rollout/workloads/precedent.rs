//! How each workload did on the nodes from before a change. It outlasts them: with a large budget they have all gone
//! before the first pod has crashed four times.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::presence::Tally;
use crate::decide::backoff::later;
use crate::health::{Clock, Key};

/// After an outage, the kubelet may wait five minutes before it tries a crashed container again.
const AFTERMATH: SignedDuration = SignedDuration::from_mins(6);
/// It is stored in status, with 11 bytes for each. Past this many, those that have left the older nodes are forgotten.
const MOST: usize = 20_000;

/// By workload and architecture: an image that was built for one may never have run on the other.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Precedent {
    /// Those that worked when they were last seen there.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    worked: BTreeSet<Key>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    flaws: BTreeMap<Key, Flaw>,
    /// Those that first ran there when the change was all but over, as on a node that a stubborn pod keeps for months.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    latecomers: BTreeSet<Key>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Flaw {
    /// The most pods that have failed there at once. They may move, and take their fault with them.
    failed: u32,
    /// It had worked, and does not now.
    #[serde(skip_serializing_if = "Option::is_none")]
    outage: Option<Outage>,
    /// When it began to work again.
    #[serde(skip_serializing_if = "Option::is_none")]
    recovered: Option<Timestamp>,
}

/// How many pods there were when it began, and how many had failed before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Outage {
    pods: u32,
    failed: u32,
}

/// What a failure on new nodes would mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Past {
    /// Nothing: the workload has never run on an older node.
    None,
    /// Nothing: it has never worked there either.
    Broken,
    /// Nobody can say, or not before that time: it has stopped working there too, or has only just begun again.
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

impl Precedent {
    /// With how the workloads do on the older nodes that are left.
    pub(super) fn noting(&self, older: &HashMap<Key, Tally>, is_late: bool, now: Timestamp) -> Self {
        let Self { mut worked, mut flaws, mut latecomers } = self.clone();
        if worked.len() + flaws.len() > MOST {
            worked.retain(|key| older.contains_key(key));
            flaws.retain(|key, _| older.contains_key(key));
            latecomers.retain(|key| older.contains_key(key));
        }
        for (key, tally) in older {
            let Some(works) = works(tally) else { continue };
            let has_worked = if works { !worked.insert(*key) } else { worked.remove(key) };
            latecomers.extend((is_late && !has_worked && !flaws.contains_key(key)).then_some(key));
            match flaws.get_mut(key) {
                Some(flaw) if works && !has_worked => flaw.recover(tally, now),
                _ if has_worked && !works => flaws.entry(*key).or_default().lapse(tally),
                _ => {}
            }
            if !works || tally.failing > 0 {
                let flaw = flaws.entry(*key).or_default();
                flaw.failed = flaw.failed.max(tally.failing);
            }
        }
        Self { worked, flaws, latecomers }
    }

    pub(super) fn is_latecomer(&self, key: Key) -> bool {
        self.latecomers.contains(&key)
    }

    /// For the next change, to which none has come late. Pods that have stopped failing excuse no failure of that one.
    pub(super) fn handed_on(&self) -> Self {
        let mut next = Self { latecomers: BTreeSet::new(), ..self.clone() };
        next.flaws.values_mut().filter(|flaw| flaw.outage.is_none()).for_each(|flaw| flaw.failed = 0);
        next
    }

    pub(super) fn of(&self, key: Key, clock: Clock) -> Past {
        let flaw = self.flaws.get(&key);
        let trusted_from = flaw.and_then(|it| Some(later(it.recovered?, AFTERMATH.min(clock.join_timeout))));
        match (self.worked.contains(&key), flaw) {
            (false, None) => Past::None,
            (false, Some(Flaw { outage: None, .. })) => Past::Broken,
            (false, Some(_)) => Past::Unclear(None),
            (true, _) if trusted_from > Some(clock.now) => Past::Unclear(trusted_from),
            (true, flaw) => Past::Worked { failed: flaw.map_or(0, |flaw| flaw.failed) },
        }
    }

    /// With nothing but that these worked.
    pub(super) fn only(worked: &BTreeSet<Key>) -> Self {
        Self { worked: worked.clone(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
