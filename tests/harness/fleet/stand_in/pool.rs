//! What a NodePool does: it gives pending pods a node, and replaces drifted nodes within its budgets.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::{POOL, StandIn, View, allows};
use crate::harness::fleet::objects::*;
use crate::harness::merged;

const DISRUPTED: &str = "karpenter.sh/disrupted";

impl StandIn {
    /// Returns whether it has made a claim.
    pub(super) fn provision(&self, view: &View, claims: &[Value]) -> bool {
        let is_spare = |claim: &&Value| !self.is_leaving(claim) && view.pods_on(claim).is_empty();
        let mut spare: Vec<_> = claims.iter().filter(is_spare).collect();
        let mut made = false;
        for pod in view.pods.iter().filter(|pod| pod["spec"]["nodeName"].is_null()) {
            if let Some(index) = spare.iter().position(|claim| suits(claim, pod)) {
                spare.remove(index);
            } else if let Some(claim) = view.pools.iter().find_map(|pool| claim_for(view, pool, pod)) {
                made |= view.client.create(&claim).is_some();
            }
        }
        made
    }

    /// Starts on one drifted node, if the budgets allow another.
    pub(super) fn disrupt(&mut self, view: &View, pool: &Value, claims: &[Value]) -> Option<()> {
        let is_own = |claim: &&Value| claim["metadata"]["labels"][POOL] == name(pool) && is_true(claim, "Initialized");
        let own: Vec<_> = claims.iter().filter(is_own).collect();
        let is_down =
            |claim: &Value| self.is_leaving(claim) || !view.node(claim).is_some_and(|node| is_true(node, "Ready"));
        if own.iter().filter(|claim| is_down(claim)).count() >= allowance(pool, own.len()) {
            return Some(());
        }
        let budgets = view.client.list(BUDGETS)?;
        let stays_drifted = |claim: &Value| is_true(claim, "Drifted") && self.drifted.contains(name(claim));
        let is_due =
            |claim: &&Value| stays_drifted(claim) && !self.is_leaving(claim) && !is_blocked(view, claim, &budgets);
        let Some(old) = own.into_iter().find(is_due) else { return Some(()) };
        match view.pods_on(old).first() {
            None => view.client.delete(old),
            Some(pod) => {
                if let Some(new) = claim_for(view, pool, pod).and_then(|claim| view.client.create(&claim)) {
                    self.replacements.insert(name(old).into(), name(&new).into());
                }
            }
        }
        Some(())
    }

    /// An old node goes once its replacement is initialized, and is given back if that is deleted.
    pub(super) fn finish_replacements(&mut self, view: &View, claims: &[Value]) {
        let find = |wanted: &str| claims.iter().find(|claim| name(claim) == wanted && !is_deleted(claim));
        self.replacements.retain(|old, new| {
            let (Some(old), new) = (find(old), find(new)) else { return false };
            let is_marked = set_disrupted(view, old, new.is_some());
            if new.is_some_and(|new| is_true(new, "Initialized")) {
                view.client.delete(old);
            }
            new.is_some() || is_marked
        });
    }

    fn is_leaving(&self, claim: &Value) -> bool {
        is_deleted(claim) || self.replacements.contains_key(name(claim))
    }
}

/// Sets or lifts the taint of a node that is on its way out. Returns whether the node had it.
pub(super) fn set_disrupted(view: &View, claim: &Value, disrupted: bool) -> bool {
    let Some(mut node) = view.node(claim).cloned() else { return false };
    let mut taints = items(&node["spec"]["taints"]).to_vec();
    let had = taints.extract_if(.., |taint| taint["key"] == DISRUPTED).count() > 0;
    if had != disrupted {
        taints.extend(disrupted.then(|| json!({"key": DISRUPTED, "effect": "NoSchedule"})));
        view.client.patch(&mut node, json!({"spec": {"taints": taints}}));
    }
    had
}

/// The annotations for each claim of the pool.
pub(super) fn hash(pool: &Value) -> Value {
    let mut hasher = DefaultHasher::new();
    merged(pool["spec"]["template"].clone(), json!({"spec": {"requirements": null}})).to_string().hash(&mut hasher);
    json!({"karpenter.sh/nodepool-hash": hasher.finish().to_string(), "karpenter.sh/nodepool-hash-version": "v3"})
}

/// None if the pool cannot give the pod a node now.
fn claim_for(view: &View, pool: &Value, pod: &Value) -> Option<Value> {
    let template = &pool["spec"]["template"];
    view.class(&template["spec"]["nodeClassRef"]).filter(|class| is_true(class, "Ready") && !is_deleted(class))?;
    let metadata =
        json!({"generateName": format!("{}-", name(pool)), "labels": {POOL: name(pool)}, "annotations": hash(pool)});
    let mut claim =
        merged(template.clone(), json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata}));
    let selector = pod["spec"]["nodeSelector"].as_object().into_iter().flatten();
    let wanted = selector.map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]}));
    suits(&claim, pod).then_some(())?;
    claim["spec"]["requirements"].as_array_mut()?.extend(wanted.filter(|requirement| requirement["key"] != POOL));
    Some(claim)
}

/// Whether the claim's node has, or can be given, what the pod asks for.
fn suits(claim: &Value, pod: &Value) -> bool {
    let (selector, requirements) = (&pod["spec"]["nodeSelector"], &claim["spec"]["requirements"]);
    let is_possible = |(key, value): (&String, &Value)| match &claim["metadata"]["labels"][key] {
        Value::Null => key.contains("kubernetes.io/") && allows(requirements, key, value),
        label => label == value,
    };
    selector.as_object().into_iter().flatten().all(is_possible)
        && admits(&pod["spec"], selector, items(&claim["spec"]["taints"]))
}

/// How many of the pool's nodes may be down at once.
fn allowance(pool: &Value, nodes: usize) -> usize {
    let applies =
        |budget: &&Value| budget["reasons"].is_null() || items(&budget["reasons"]).contains(&"Drifted".into());
    let budgets = items(&pool["spec"]["disruption"]["budgets"]).iter().filter(applies);
    budgets.filter_map(|budget| share(&budget["nodes"], nodes)).min().unwrap_or(nodes)
}

fn is_blocked(view: &View, claim: &Value, budgets: &[Value]) -> bool {
    let is_pinned = |object: &Value| object["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true";
    let is_held =
        |pod: &Value| budgets.iter().any(|budget| covers(budget, pod) && budget["status"]["disruptionsAllowed"] == 0);
    view.node(claim).is_none_or(is_pinned) || view.pods_on(claim).into_iter().any(|pod| is_pinned(pod) || is_held(pod))
}
