//! A running stand-in for Karpenter v1.14. The scenarios that run on both keep it true to the real one.
//!
//! It has two instance types, reads only `In` and `NotIn` requirements, and knows no consolidation, expiry, timeouts,
//! or schedules of budgets. A scenario that needs those runs on real Karpenter alone.

mod claim;
mod class;
mod pool;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::objects::*;
use super::{Account, Instance};
use crate::harness::condition;

const POOL: &str = "karpenter.sh/nodepool";

#[derive(Default)]
pub struct StandIn {
    pub instances: Vec<Instance>,
    /// The ids of those that have had a mishap.
    pub stricken: BTreeSet<String>,
    launches: usize,
    /// The claims that are being disrupted, each with the claim that must be initialized first.
    replacements: BTreeMap<String, String>,
    /// The claims that were drifted before this round. Karpenter's disruption loop acts some time after a claim is marked, so
    /// a class that is damaged for a moment costs no node.
    drifted: BTreeSet<String>,
}

/// The cluster at the start of a round.
struct View<'a> {
    client: &'a Client,
    account: &'a Account,
    classes: Vec<Value>,
    pools: Vec<Value>,
    nodes: Vec<Value>,
    pods: Vec<Value>,
}

impl View<'_> {
    fn class(&self, reference: &Value) -> Option<&Value> {
        self.classes.iter().find(|class| reference["name"] == name(class))
    }

    fn node(&self, claim: &Value) -> Option<&Value> {
        self.nodes.iter().find(|node| node["spec"]["providerID"] == text(&claim["status"]["providerID"]))
    }

    /// The pods on a claim's node, without its daemons.
    fn pods_on(&self, claim: &Value) -> Vec<&Value> {
        let node = self.node(claim);
        self.pods.iter().filter(|pod| node.is_some_and(|node| runs_on(pod, node)) && !is_daemon(pod)).collect()
    }
}

impl StandIn {
    pub fn round(&mut self, client: &Client, account: &Account) -> Option<()> {
        let mut claims = client.list(CLAIMS)?;
        self.drifted =
            claims.iter().filter(|claim| is_true(claim, "Drifted")).map(|claim| name(claim).into()).collect();
        let mut classes = client.list("/apis/karpenter.k8s.aws/v1/ec2nodeclasses")?;
        classes.iter_mut().for_each(|class| class::reconcile(client, account, class, &claims));
        let pools = client.list("/apis/karpenter.sh/v1/nodepools")?;
        let view = View { client, account, classes, pools, nodes: client.list(NODES)?, pods: client.list(PODS)? };
        claims.iter_mut().for_each(|claim| self.reconcile_claim(&view, claim));

        self.finish_replacements(&view, &claims);
        // One claim that has not launched stops both, for the whole cluster.
        if claims.iter().all(|claim| claim["status"]["providerID"].is_string()) && !self.provision(&view, &claims) {
            view.pools.iter().try_for_each(|pool| self.disrupt(&view, pool, &claims))?;
        }
        Some(())
    }
}

/// A condition as Karpenter writes it, with the time that it has on `object` unless its status changes.
fn verdict(object: &Value, type_: &str, status: &str, reason: &str, message: &str) -> Value {
    let old = condition(object, type_);
    let since = if old["status"] == status { old["lastTransitionTime"].clone() } else { now().into() };
    json!({
        "type": type_, "status": status, "reason": reason, "message": message, "lastTransitionTime": since,
        "observedGeneration": object["metadata"]["generation"],
    })
}

fn passed(object: &Value, type_: &str) -> Value {
    verdict(object, type_, "True", type_, "")
}

fn awaited(object: &Value, type_: &str) -> Value {
    verdict(object, type_, "Unknown", "AwaitingReconciliation", "object is awaiting reconciliation")
}

/// Adds `Ready`, which only names the conditions that are not True for this generation.
fn with_ready(object: &Value, mut conditions: Vec<Value>) -> Vec<Value> {
    let is_current = |part: &Value| part["observedGeneration"] == object["metadata"]["generation"];
    let unmet: Vec<_> = conditions.iter().filter(|part| part["status"] != "True" || !is_current(part)).collect();
    let names: Vec<_> = unmet.iter().map(|part| format!("{}={}", text(&part["type"]), text(&part["status"]))).collect();
    conditions.push(if unmet.is_empty() {
        passed(object, "Ready")
    } else if unmet.iter().any(|part| part["status"] == "False") {
        verdict(object, "Ready", "False", "UnhealthyDependents", &names.join(", "))
    } else {
        verdict(object, "Ready", "Unknown", "ReconcilingDependents", &names.join(", "))
    });
    conditions
}

/// Whether the requirements allow this value of a label.
fn allows(requirements: &Value, key: &str, value: &Value) -> bool {
    items(requirements).iter().filter(|requirement| requirement["key"] == key).all(|requirement| {
        match text(&requirement["operator"]) {
            "In" => items(&requirement["values"]).contains(value),
            "NotIn" => !items(&requirement["values"]).contains(value),
            _ => true,
        }
    })
}
