//! Several classes side by side in one fleet, each with a NodePool and workloads of its own name.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::objects::{NODES, is_deleted, is_true, name};
use super::{Ailment, Boot, Fleet, Instance};
use crate::harness::{Api, condition, past_the_second_of, until, within};

pub const PREFLIGHT_LABEL: &str = "nodeclass-keeper.dev/preflight";
pub const HOLD: &str = "nodeclass-keeper.dev/hold";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

impl Fleet {
    /// Declares a class, with a NodePool that may replace `budget` nodes at once, and pods for `nodes` amd64 nodes.
    pub fn populate(&self, class: &str, options: Value, nodes: usize, budget: &str) {
        self.declare(class, json!({}), options);
        self.set_budget(class, budget);
        self.scale(class, "amd64", nodes);
    }

    pub fn set_budget(&self, class: &str, budget: &str) {
        self.node_pool(class, class, json!({"disruption": {"budgets": [{"nodes": budget}]}}));
    }

    pub fn scale(&self, class: &str, arch: &str, nodes: usize) {
        let selector = json!({"karpenter.sh/nodepool": class, "kubernetes.io/arch": arch});
        self.workload(&format!("{class}-{arch}"), nodes, json!({"spec": {"nodeSelector": selector}}));
    }

    /// Like [`Self::steady`], and until the second in which the last claim was created is over. Creation times are
    /// whole seconds, so the operator cannot tell a claim from just before a change from one just after. If it sees pods,
    /// they have also been ready for the two seconds after which they vouch for their workload.
    #[track_caller]
    pub fn established(&self, count: usize) {
        self.steady(count);
        past_the_second_of(self.claims().iter().map(created).max().unwrap_or_default());
        let ready_at = |pod: &Value| condition(pod, "Ready")["lastTransitionTime"].as_str()?.parse::<Timestamp>().ok();
        if let Some(latest) = self.pods().iter().filter_map(ready_at).max().filter(|_| self.shows_pods) {
            past_the_second_of(latest + Duration::from_secs(1));
        }
    }

    /// Publishes a release of AL2023 whose amd64 machines go wrong so, and returns the edit that selects it.
    pub fn release_ami(&self, version: &str, boot: Option<Boot>) -> Value {
        let alias = format!("al2023@{version}");
        self.aws(|aws| {
            let [amd64, _] = aws.publish(&alias);
            boot.into_iter().for_each(|boot| aws.fail(&amd64, boot));
        });
        json!({"amiSelectorTerms": [{"alias": alias}]})
    }

    /// Publishes a release on whose amd64 nodes the pods with `label` ail so. Returns the edit, and that AMI.
    pub fn release_ailing(&self, version: &str, label: &str, ailment: Option<Ailment>) -> (Value, String) {
        let edit = self.release_ami(version, None);
        let ami = self.aws(|aws| aws.ami(&format!("al2023@{version}"), "amd64"));
        ailment.into_iter().for_each(|ailment| self.aws(|aws| aws.afflict(&ami, label, ailment)));
        (edit, ami)
    }

    pub fn claims_of(&self, class: &str) -> Vec<Value> {
        self.claims().into_iter().filter(|claim| claim["spec"]["nodeClassRef"]["name"] == class).collect()
    }

    /// The names of the class's claims that are initialized, not drifted and not being deleted.
    pub fn current(&self, class: &str) -> Vec<String> {
        let is_current =
            |claim: &&Value| is_true(claim, "Initialized") && !is_true(claim, "Drifted") && !is_deleted(claim);
        self.claims_of(class).iter().filter(is_current).map(|claim| name(claim).into()).collect()
    }

    /// Deletes every claim but `nodes`, as a person must delete those that are stuck after a rollback.
    ///
    /// Karpenter would answer with a spare node, from a pass that can end after it has given up the replacement. So the
    /// NodePool has no room meanwhile.
    #[track_caller]
    pub fn shrink_to(&self, pool: &str, nodes: &[String]) {
        let limit = |limits: Value| {
            let url = format!("{}/{pool}", self.nodes("nodepools"));
            self.api.merge("admin", &url, &json!({"spec": {"limits": limits}})).unwrap();
        };
        let unsettled = || {
            let (kept, others): (Vec<_>, Vec<_>) =
                self.claims().into_iter().partition(|claim| nodes.iter().any(|node| node == name(claim)));
            for claim in &others {
                let _ = self.api.delete(&Api::url(claim));
            }
            others.len() + kept.iter().filter(|claim| is_true(claim, "DisruptionReason")).count()
        };
        limit(json!({"cpu": "0"}));
        until(unsettled, |count| *count == 0);
        self.established(nodes.len());
        limit(Value::Null);
    }

    /// The names of the Nodes that have a hold of ours.
    pub fn held(&self) -> Vec<String> {
        let is_held = |node: &&Value| node["metadata"]["annotations"][HOLD].is_string();
        self.api.list(NODES).iter().filter(is_held).map(|node| name(node).into()).collect()
    }

    /// Those of these machines that still run.
    pub fn left_of(&self, machines: &[Instance]) -> usize {
        self.instances().iter().filter(|it| machines.iter().any(|earlier| earlier.id == it.id)).count()
    }

    /// Waits for a wave with this number and state, and returns `status.rollout`.
    #[track_caller]
    pub fn wave(&self, class: &str, wave: u32, state: &str) -> Value {
        within(Duration::from_secs(120), || {
            let rollout = self.dnc(class)["status"]["rollout"].take();
            if rollout["wave"] == wave && rollout["state"] == state { Ok(rollout) } else { Err(rollout.to_string()) }
        })
    }

    /// The classes and claims of the pre-flights for `class`.
    pub fn scratch(&self, class: &str) -> Vec<Value> {
        let labelled = |url: String| self.api.list(&format!("{url}?labelSelector={PREFLIGHT_LABEL}%3D{class}"));
        [self.classes(), self.nodes("nodeclaims")].into_iter().flat_map(labelled).collect()
    }

    /// Waits for a scratch claim of `class` that has this condition, and returns it.
    #[track_caller]
    pub fn scratch_claim(&self, class: &str, type_: &str) -> Value {
        let find = || self.scratch(class).into_iter().find(|object| is_true(object, type_) && !is_deleted(object));
        until(find, Option::is_some).unwrap()
    }

    /// Merges into `spec.rollout`. A test shortens a time limit this way once it has seen the state that is to outlast
    /// it, so that a slow machine never passes for a bad one.
    pub fn set_rollout(&self, class: &str, rollout: Value) {
        self.api.merge("git", &self.dnc_url(class), &json!({"spec": {"rollout": rollout}})).unwrap();
    }
}

pub fn created(object: &Value) -> Timestamp {
    object["metadata"]["creationTimestamp"].as_str().unwrap().parse().unwrap()
}
