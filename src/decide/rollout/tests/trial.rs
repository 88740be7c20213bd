//! A change and its fleet, with a letter for each NodeClaim.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::decide::rollout::RolloutState::Unproven;
use crate::decide::rollout::*;
use crate::karpenter::label::ARCH;
use crate::karpenter::{HASH, NodeClaim};

/// The second of the change.
pub const CHANGED: i64 = 30;
pub const HOUR: i64 = 3600;

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_000_000 + second).unwrap()
}

pub fn parse<T: serde::de::DeserializeOwned>(object: &Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

pub fn merge(object: &mut Value, patch: Value) {
    json_patch::merge(object, &patch);
}

pub fn amis(release: &str, arches: &[&str]) -> Value {
    let ami = |arch| json!({"id": format!("{release}-{arch}"), "requirements": [{"key": ARCH, "operator": "In", "values": [arch]}]});
    json!({"status": {"amis": arches.iter().map(ami).collect::<Value>()}})
}

pub fn ready(status: &str, observed_generation: Option<i64>) -> Value {
    let ready = json!({"type": "Ready", "status": status, "observedGeneration": observed_generation, "lastTransitionTime": at(0)});
    json!({"status": {"conditions": [ready]}})
}

pub fn written(manager: &str, second: i64) -> Value {
    json!({"metadata": {"managedFields": [{"manager": manager, "time": at(second), "fieldsV1": {"f:spec": {}}}]}})
}

/// The NodeClaim at `index` is created in minute `index + 1`, but for the old ones.
///
/// | | | | |
/// |---|---|---|---|
/// | `J` | joined | `b` | booting |
/// | `D` | old, and drifted by the change | `O` | old, and left be |
/// | `R` | refused by EC2 | `P` | has a launch error that as a rule passes |
/// | `c` | finds no capacity | `x` | deleted for lack of it |
/// | `L` | deleted after half a minute | `l` | deleted in minute 9 |
/// | `E` | joined, and drifted by an edit of its NodePool | `G` | old, and draining |
/// | `H` | the same, and drifted | `-` | gone |
fn claim(pool: &str, arch: &str, index: usize, letter: char) -> Option<Arc<NodeClaim>> {
    let is = |type_, reason| json!({"type": type_, "status": "True", "reason": reason});
    let unlaunched = |reason| json!([{"type": "Launched", "status": "Unknown", "reason": reason}]);
    let created = if "DOGH".contains(letter) { 0 } else { 60 * (index as i64 + 1) };
    let conditions = match letter {
        'J' | 'O' | 'G' => json!([is("Initialized", "")]),
        'D' | 'H' => json!([is("Initialized", ""), is("Drifted", "AMIDrift")]),
        'E' => json!([is("Initialized", ""), is("Drifted", "NodePoolDrifted")]),
        'b' | 'L' | 'l' => {
            json!([is("Launched", ""), {"type": "Registered", "status": "Unknown", "reason": "NodeNotFound"}])
        }
        'R' => unlaunched("AMINotFound"),
        'P' => unlaunched("InstanceProfileNameInvalid"),
        'c' => unlaunched("InsufficientFreeAddressesInSubnet"),
        'x' => unlaunched("AwaitingReconciliation"),
        _ => return None,
    };
    let deleted = match letter {
        'L' | 'x' => Some(at(created + 30)),
        'l' | 'G' | 'H' => Some(at(9 * 60)),
        _ => None,
    };
    let is_launched = !"RPcx".contains(letter);
    let image = is_launched.then(|| format!("{}-{arch}", if letter == 'D' { "old" } else { "new" }));
    let annotations = if is_launched { json!({HASH: "now"}) } else { json!({}) };
    Some(parse(&json!({
        "metadata": {
            "name": format!("{pool}-{arch}-{index}"), "creationTimestamp": at(created), "deletionTimestamp": deleted,
            "labels": {"karpenter.sh/nodepool": pool}, "annotations": annotations,
        },
        "spec": {"requirements": [{"key": ARCH, "operator": "In", "values": [arch]}]},
        "status": {"conditions": conditions, "imageID": image, "nodeName": format!("{pool}-{arch}-{index}")},
    })))
}

/// A change to a class with the NodePools `p` and `q`. All goes through JSON at each look, as over a restart.
pub struct Trial {
    pub rollout: Rollout,
    pub evidence: Evidence,
    pub class: Value,
    pub pools: [Value; 2],
    pub pod_view: PodView,
    pub is_edited: bool,
    pub join_timeout: i64,
    pub now: i64,
}

impl Trial {
    pub fn new() -> Self {
        let last_good = LastGood::left_at(at(CHANGED), "good".into(), None);
        let rollout =
            Rollout { state: Unproven, since: Some(at(CHANGED)), last_good: Some(last_good), ..Rollout::default() };
        let mut class = json!({"metadata": {"generation": 2, "annotations": {HASH: "now"}}});
        [ready("True", Some(2)), amis("new", &["amd64", "arm64"])].into_iter().for_each(|it| merge(&mut class, it));
        let pools = ["p", "q"].map(|name| {
            let mut pool = json!({"metadata": {"name": name}, "spec": {"template": {}}});
            merge(&mut pool, written("git", 0));
            pool
        });
        let (evidence, pod_view) = Default::default();
        Self { rollout, evidence, class, pools, pod_view, is_edited: false, join_timeout: 600, now: HOUR }
    }

    /// Makes the change anew, from the class and the NodePools as they are and from this fleet.
    pub fn change_from(&mut self, fleet: &str) {
        let before = Rollout::default();
        let good = self.with_facts(fleet, |facts| {
            LastGood::leaving(Arc::default(), &before, &judge(&before, &Evidence::default(), facts), facts)
        });
        self.rollout.last_good = Some(good);
    }

    /// `fleet` has the letters of p's amd64 nodes, of its arm64 nodes and of q's, with `/` between. `?` is an outage.
    pub fn with_facts<T>(&self, fleet: &str, read: impl FnOnce(Facts) -> T) -> T {
        let places = [("p", "amd64"), ("p", "arm64"), ("q", "amd64")].into_iter().zip(fleet.split('/'));
        let claims = places.flat_map(|((pool, arch), letters)| {
            letters.chars().enumerate().filter_map(|(n, it)| claim(pool, arch, n, it))
        });
        let usage =
            Usage { claims: (fleet != "?").then(|| claims.collect()), pools: self.pools.iter().map(parse).collect() };
        let (class, join_timeout) = (parse(&self.class), SignedDuration::from_secs(self.join_timeout));
        let facts = Facts::of(Some(&class), &usage, Release::of(None, "v1"), join_timeout, at(self.now));
        read(Facts { is_edited: self.is_edited, pod_view: &self.pod_view, ..facts })
    }

    /// Judges each of the fleets in turn, and returns the last verdict.
    pub fn look(&mut self, fleets: &str) -> Verdict {
        let look = |fleet| {
            let verdict = self.with_facts(fleet, |facts| judge(&self.rollout, &self.evidence, facts));
            self.rollout.follow(&verdict);
            (self.rollout, self.evidence) = parse(&json!([self.rollout, verdict.evidence]));
            verdict
        };
        fleets.split(' ').map(look).collect::<Vec<_>>().remove(fleets.matches(' ').count())
    }

    pub fn at(&mut self, second: i64) -> &mut Self {
        self.now = second;
        self
    }

    pub fn edit_pool(&mut self, template: Value) {
        merge(&mut self.pools[0], json!({"spec": {"template": template}}));
        merge(&mut self.pools[0], written("helm", 150));
    }
}
