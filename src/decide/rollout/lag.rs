//! Has Karpenter noticed a change? Until it has, no node is drifted, and a rollout would look done before it began.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Facts;
use crate::api::Impact;
use crate::decide::backoff::later;
use crate::karpenter::{self, Prediction};
use crate::spec;

/// Before v1.1 `Ready` does not say which generation it is about, so just after a write it is about the old one.
pub(super) const READY_LAG: SignedDuration = SignedDuration::from_secs(10);

/// What it takes to tell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lag {
    pub time: Timestamp,
    /// Karpenter's hash on the class at that time, if the change must move it.
    outdated: Option<Stamp>,
    /// Nothing on the class will show when Karpenter has judged the change.
    unhashed: bool,
}

/// Karpenter's hash, and a digest of the stored spec that it stands for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Stamp {
    hash: Option<String>,
    spec: String,
}

impl Lag {
    /// Of the change to `new`, which is about to be written.
    pub fn of(earlier: Option<&Self>, prediction: &Prediction, new: &Value, facts: Facts) -> Self {
        let hash = stamp(facts).map(String::from);
        // Karpenter may not have noticed the change before this one either.
        let unnoticed = earlier.and_then(|lag| lag.outdated.clone()).filter(|stamp| stamp.hash == hash);
        // Karpenter's hash is of the spec as it stands, which may hold part of the change already.
        let live = facts.class.map_or(&Value::Null, |class| &class.spec);
        let moves_hash =
            prediction.moves_hash && (live.is_null() || karpenter::predict(facts.release, live, new).moves_hash);
        let fresh = moves_hash.then(|| Stamp { hash, spec: hashed_part(live) });
        let outdated = unnoticed.or(fresh).filter(|stamp| stamp.spec != hashed_part(new));
        Self { time: facts.now, outdated, unhashed: !moves_hash && prediction.impact() != Impact::None }
    }

    /// Of a write that may have changed anything.
    pub fn of_unknown_write(time: Timestamp) -> Self {
        Self { time, outdated: None, unhashed: true }
    }

    /// Whether Karpenter's hash on the class is still that of an earlier spec.
    pub(super) fn is_unstamped(&self, facts: Facts) -> bool {
        self.outdated.as_ref().is_some_and(|old| stamp(facts).is_none() || old.hash.as_deref() == stamp(facts))
    }

    /// When Karpenter is taken to have noticed, where nothing else will show it. None once that has passed.
    pub(super) fn ends(&self, facts: Facts) -> Option<Timestamp> {
        let waits = [
            (self.unhashed && facts.usage.any_launched_before(self.time)).then_some(facts.release.notices_within),
            facts.class?.ready.as_ref().filter(|ready| ready.observed_generation.is_none()).map(|_| READY_LAG),
        ];
        waits.into_iter().flatten().max().map(|wait| later(self.time, wait)).filter(|end| *end > facts.now)
    }

    /// Whether an older node that is not drifted may yet be.
    pub(super) fn lasts(&self, facts: Facts) -> bool {
        self.ends(facts).is_some() || (self.is_unstamped(facts) && facts.usage.any_launched_before(self.time))
    }
}

fn stamp<'a>(facts: Facts<'a>) -> Option<&'a str> {
    facts.class?.metadata.annotation(karpenter::HASH)
}

/// Identifies a spec whatever its selector terms, of which Karpenter hashes only the AMI family.
pub(super) fn hashed_part(spec: &Value) -> String {
    let fields = spec.as_object().into_iter().flatten().filter(|(field, _)| !field.ends_with("SelectorTerms"));
    let mut hashed: Map<_, _> = fields.map(|(field, value)| (field.clone(), value.clone())).collect();
    hashed.insert("amiFamily".into(), karpenter::ami_family(spec).into());
    spec::drift_hash(&hashed.into())
}
