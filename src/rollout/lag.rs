//! Has Karpenter noticed a change? Until it has, no node is drifted, and a rollout would look done before it began.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value};

use super::{Facts, Rollout};
use crate::api::{Impact, Lag, Stamp};
use crate::karpenter::{self, Prediction};
use crate::spec;
use crate::time::later;

/// How long what Karpenter says of a class may still be about the spec before a write. Its hash and its status have
/// separate controllers, and before v1.1 `Ready` does not say which generation it is about.
pub(super) const SETTLING: SignedDuration = SignedDuration::from_secs(10);

impl Lag {
    /// Returns the lag of the change to `new`, which is about to be written.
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
        Self { outdated, unhashed: !moves_hash && prediction.impact() != Impact::None }
    }
}

impl Rollout {
    /// Whether Karpenter's hash on the class is still that of an earlier spec.
    pub(super) fn is_unstamped(&self, facts: Facts) -> bool {
        let outdated = self.status.karpenter_lag.as_ref().and_then(|lag| lag.outdated.as_ref());
        outdated.is_some_and(|old| stamp(facts).is_none() || old.hash.as_deref() == stamp(facts))
    }

    /// Returns when Karpenter is taken to have noticed the write, where nothing else will show it. None means that this
    /// time has passed.
    pub(super) fn lag_ends(&self, facts: Facts) -> Option<Timestamp> {
        let (lag, written) = (self.status.karpenter_lag.as_ref()?, self.started_at());
        let waits = [
            (lag.unhashed && facts.usage.any_launched_before(written)).then_some(facts.release.notices_within),
            facts.class?.ready.as_ref().filter(|ready| ready.observed_generation.is_none()).map(|_| SETTLING),
        ];
        waits.into_iter().flatten().max().map(|wait| later(written, wait)).filter(|end| *end > facts.now)
    }

    /// Whether an older node that is not drifted may yet be.
    pub(super) fn awaits_comparison(&self, facts: Facts) -> bool {
        self.lag_ends(facts).is_some()
            || (self.is_unstamped(facts) && facts.usage.any_launched_before(self.started_at()))
    }
}

fn stamp<'a>(facts: Facts<'a>) -> Option<&'a str> {
    facts.class?.metadata.annotation(karpenter::HASH)
}

/// Identifies a spec whatever its selector terms, of which Karpenter hashes only the AMI family.
pub fn hashed_part(spec: &Value) -> String {
    let fields = spec.as_object().into_iter().flatten().filter(|(field, _)| !field.ends_with("SelectorTerms"));
    let mut hashed: Map<_, _> = fields.map(|(field, value)| (field.clone(), value.clone())).collect();
    hashed.insert("amiFamily".into(), karpenter::ami_family(spec).into());
    spec::drift_hash(&hashed.into())
}
