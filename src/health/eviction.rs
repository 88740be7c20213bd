//! Which pods keep Karpenter from draining a node. The rules are those of Karpenter's `ValidatePodsDisruptable`.

use std::collections::HashMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Toleration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;

use super::placement;
use super::pod::{Metadata, Pod};
use crate::karpenter::{Condition, Taint};
use crate::spec::duration;

/// Why a pod cannot be evicted. Names are `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodBlock {
    DoNotDisrupt {
        pod: String,
        until: Option<Timestamp>,
    },
    Budget {
        name: String,
        healthy: i32,
        required: i32,
        shortage: Shortage,
    },
    /// The eviction API refuses a pod that has several, whatever they allow.
    OverlappingBudgets {
        names: Vec<String>,
    },
}

impl PodBlock {
    /// The objects that it names, between the words that go before and after them.
    pub fn phrase(&self) -> (&'static str, Vec<String>, String) {
        match self {
            Self::DoNotDisrupt { pod, .. } => {
                ("karpenter.sh/do-not-disrupt is on pod", vec![pod.clone()], String::new())
            }
            Self::Budget { name, healthy, required, .. } => {
                let after = format!(" allows no eviction ({healthy} healthy, {required} required)");
                ("PodDisruptionBudget", vec![name.clone()], after)
            }
            Self::OverlappingBudgets { names } => {
                ("PodDisruptionBudgets", names.clone(), " select the same pod, which then cannot be evicted".into())
            }
        }
    }
}

/// Why a budget allows no eviction, as one of its pods has it. Karpenter starts on no node with such a pod, although the
/// eviction API lets an unready one go while the ready ones meet the budget.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortage {
    /// The pod is not ready, and would be evicted if its node were drained.
    ThisPod,
    /// The pod is not ready, and would not be: too few others are, or it is the only one.
    Deadlock { pod: String },
    /// The pod is ready, and others are not.
    OtherPods,
    /// All are ready, and it needs them all.
    NoSlack,
}

/// A cluster's PodDisruptionBudgets, by namespace.
#[derive(Default)]
pub struct DisruptionBudgets(HashMap<String, Vec<(Selector, DisruptionBudget)>>);

impl DisruptionBudgets {
    pub fn add(&mut self, mut budget: DisruptionBudget) {
        // No selector matches no pod, while an empty one matches all.
        if let Some(selector) = budget.spec.selector.take().and_then(|selector| selector.try_into().ok()) {
            self.0.entry(budget.metadata.namespace.clone()).or_default().push((selector, budget));
        }
    }

    fn of(&self, pod: &Pod) -> Vec<&DisruptionBudget> {
        let nearby = self.0.get(&pod.metadata.namespace).into_iter().flatten();
        nearby.filter(|(selector, _)| selector.matches(&pod.metadata.labels)).map(|(_, budget)| budget).collect()
    }
}

impl Pod {
    pub fn block(&self, budgets: &DisruptionBudgets, now: Timestamp) -> Option<PodBlock> {
        if !self.is_active() {
            return None;
        }
        if let Some(block) = self.do_not_disrupt(now) {
            return Some(block);
        }
        // Karpenter never evicts these, so their budgets are never asked.
        let is_static = self.metadata.owner_references.iter().any(|owner| owner.kind == "Node");
        if is_static || self.spec.tolerations.iter().any(tolerates_disruption) {
            return None;
        }
        match budgets.of(self).as_slice() {
            [] => None,
            [DisruptionBudget { metadata, spec, status }] => {
                let is_unready = self.status.conditions.get("Ready").is_some_and(Condition::is_false);
                let is_exempt = is_unready && spec.unhealthy_pod_eviction_policy == "AlwaysAllow";
                (status.disruptions_allowed == 0 && !is_exempt).then(|| PodBlock::Budget {
                    name: metadata.key(),
                    healthy: status.current_healthy,
                    required: status.desired_healthy,
                    shortage: self.shortage(status),
                })
            }
            several => {
                Some(PodBlock::OverlappingBudgets { names: several.iter().map(|one| one.metadata.key()).collect() })
            }
        }
    }

    /// The name of the budget that allows no eviction while this pod is not ready.
    pub fn uses_up(&self, budgets: &DisruptionBudgets) -> Option<String> {
        let unready = Some(self).filter(|pod| !pod.is_ready())?;
        budgets.of(unready).into_iter().find(|it| it.status.disruptions_allowed == 0).map(|it| it.metadata.key())
    }

    fn shortage(&self, budget: &BudgetStatus) -> Shortage {
        let is_met = budget.current_healthy >= budget.desired_healthy && budget.desired_healthy > 0;
        match self.is_ready() {
            false if is_met || self.status.phase == "Pending" => Shortage::ThisPod,
            false => Shortage::Deadlock { pod: self.metadata.key() },
            true if budget.desired_healthy < budget.expected_pods => Shortage::OtherPods,
            true => Shortage::NoSlack,
        }
    }

    /// The annotation is `true`, or how long after its start the pod is protected.
    fn do_not_disrupt(&self, now: Timestamp) -> Option<PodBlock> {
        let until = match self.metadata.annotations.do_not_disrupt.as_deref()? {
            "true" => None,
            value => {
                let duration = duration::parse(value).filter(|duration| duration.is_positive())?;
                self.status.start_time.and_then(|start| start.checked_add(duration).ok())
            }
        };
        until.is_none_or(|until| until > now).then(|| PodBlock::DoNotDisrupt { pod: self.metadata.key(), until })
    }
}

fn tolerates_disruption(toleration: &Toleration) -> bool {
    let taint = Taint { key: "karpenter.sh/disrupted".into(), value: String::new(), effect: "NoSchedule".into() };
    placement::tolerates(toleration, &taint)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DisruptionBudget {
    metadata: Metadata,
    spec: BudgetSpec,
    status: BudgetStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetSpec {
    selector: Option<LabelSelector>,
    unhealthy_pod_eviction_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    disruptions_allowed: i32,
    current_healthy: i32,
    desired_healthy: i32,
    expected_pods: i32,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn block(pod_edit: &Value, budget_edits: &[Value]) -> Option<PodBlock> {
        let edited = |mut object: Value, edit| {
            json_patch::merge(&mut object, edit);
            object
        };
        let metadata = json!({"name": "db", "namespace": "shop", "labels": {"app": "db"}});
        let mut budgets = DisruptionBudgets::default();
        for edit in budget_edits {
            let budget = json!({"metadata": metadata, "spec": {"selector": {"matchLabels": {"app": "db"}}}});
            budgets.add(serde_json::from_value(edited(budget, edit)).unwrap());
        }
        let pod = json!({"metadata": metadata, "status": {"phase": "Running", "startTime": "2026-03-11T10:00:00Z"}});
        let pod: Pod = serde_json::from_value(edited(pod, pod_edit)).unwrap();
        pod.block(&budgets, "2026-03-11T10:30:00Z".parse().unwrap())
    }

    #[test]
    fn a_budget_blocks_only_the_pods_that_karpenter_would_evict() {
        let tolerating = |toleration| json!({"spec": {"tolerations": [toleration]}});
        let unready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
        let lenient = json!({"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}});
        let not_db = json!([{"key": "app", "operator": "NotIn", "values": ["db"]}]);
        for (pod, budget, blocks) in [
            (json!({}), json!({}), true),
            (json!({}), json!({"status": {"disruptionsAllowed": 1}}), false),
            (json!({}), json!({"metadata": {"namespace": "other"}}), false),
            (json!({}), json!({"spec": {"selector": null}}), false),
            (json!({}), json!({"spec": {"selector": {"matchLabels": null}}}), true),
            (json!({}), json!({"spec": {"selector": {"matchExpressions": not_db}}}), false),
            (json!({}), lenient.clone(), true),
            (unready.clone(), json!({}), true),
            (unready, lenient, false),
            (json!({"status": {"phase": "Succeeded"}}), json!({}), false),
            (json!({"metadata": {"deletionTimestamp": "2026-03-11T10:00:00Z"}}), json!({}), false),
            (json!({"metadata": {"ownerReferences": [{"kind": "Node"}]}}), json!({}), false),
            (json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet"}]}}), json!({}), true),
            (tolerating(json!({"operator": "Exists"})), json!({}), false),
            (tolerating(json!({"key": "karpenter.sh/disrupted"})), json!({}), false),
            (tolerating(json!({"operator": "Exists", "effect": "NoExecute"})), json!({}), true),
        ] {
            assert_eq!(block(&pod, std::slice::from_ref(&budget)).is_some(), blocks, "{pod} {budget}");
        }
    }

    #[test]
    fn an_unready_pod_can_be_evicted_only_while_the_ready_ones_meet_the_budget() {
        let deadlock = || Shortage::Deadlock { pod: "shop/db".into() };
        for (ready, phase, [healthy, required, expected], shortage) in [
            ("False", "Running", [9, 9, 10], Shortage::ThisPod),
            ("False", "Running", [8, 9, 10], deadlock()),
            ("False", "Running", [0, 0, 1], deadlock()),
            ("False", "Pending", [8, 9, 10], Shortage::ThisPod),
            ("True", "Running", [9, 9, 10], Shortage::OtherPods),
            ("True", "Running", [10, 10, 10], Shortage::NoSlack),
        ] {
            let pod = json!({"status": {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]}});
            let status = json!({"currentHealthy": healthy, "desiredHealthy": required, "expectedPods": expected});
            let expected = PodBlock::Budget { name: "shop/db".into(), healthy, required, shortage };
            assert_eq!(block(&pod, &[json!({"status": status})]), Some(expected));
        }
    }

    #[test]
    fn two_budgets_block_a_pod_although_each_allows_it() {
        let allowing = |name| json!({"metadata": {"name": name}, "status": {"disruptionsAllowed": 5}});
        let names = vec!["shop/a".into(), "shop/b".into()];
        assert_eq!(block(&json!({}), &[allowing("a"), allowing("b")]), Some(PodBlock::OverlappingBudgets { names }));
    }

    #[test]
    fn do_not_disrupt_holds_for_ever_or_for_its_duration() {
        let held = |until: Option<&str>| {
            Some(PodBlock::DoNotDisrupt { pod: "shop/db".into(), until: until.map(|time| time.parse().unwrap()) })
        };
        for (value, expected) in
            [("true", held(None)), ("1h", held(Some("2026-03-11T11:00:00Z"))), ("30m", None), ("false", None)]
        {
            let pod = json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": value}}});
            assert_eq!(block(&pod, &[]), expected, "{value}");
        }
    }
}
