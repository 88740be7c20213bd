//! What the tests of rollouts share: a class `web` with a NodePool of that name, and one pod of [`APP`] on each node.

use crate::support::*;

pub const APP: &str = "web-amd64";
const TAINT: &str = "nodeclass-keeper.dev/taken-back";

/// Options under which a failure is rolled back, and the last bake ends within a test.
pub fn guarded() -> Value {
    json!({"rollout": {"onFailure": "Abort", "joinTimeout": "15s"}})
}

/// The same, with a first wave of one node.
pub fn canary(bake: &str) -> Value {
    merged(guarded(), json!({"rollout": {"waves": [{"nodes": 1, "bake": bake}]}}))
}

/// Changes how long the first wave of [`canary`] bakes.
pub fn set_bake(fleet: &Fleet, bake: &str) {
    fleet.set_rollout("web", json!({"waves": [{"nodes": 1, "bake": bake}]}));
}

/// Returns the machines once they are steady. No budget protects them, so only the operator can.
#[track_caller]
pub fn web(fleet: &Fleet, options: Value, nodes: usize) -> Vec<Instance> {
    web_with(fleet, none(), options, nodes)
}

/// The same, with `edit` merged into the template.
#[track_caller]
pub fn web_with(fleet: &Fleet, edit: Value, options: Value, nodes: usize) -> Vec<Instance> {
    fleet.keep("web", edit, options);
    fleet.set_budget("web", "100%");
    fleet.scale("web", "amd64", nodes);
    fleet.established(nodes);
    fleet.rollout("web", "Adoption", "Succeeded");
    fleet.instances()
}

/// The template of a class that follows releases.
pub fn latest() -> Value {
    json!({"amiSelectorTerms": [{"alias": "al2023@latest"}]})
}

/// `options`, and each release is due at once.
pub fn following(options: Value) -> Value {
    merged(options, json!({"rollout": {"releases": {"minAge": "1s"}}}))
}

/// The state of a release in `status.releases`, or null if it is no candidate.
pub fn release_state(fleet: &Fleet, version: &str) -> Value {
    let candidates = fleet.dnc("web")["status"]["releases"]["candidates"].take();
    let found = candidates.as_array().into_iter().flatten().find(|it| it["version"] == version);
    found.map_or(Value::Null, |it| it["state"].clone())
}

/// Returns an edit of the template on whose nodes every pod crashes. Unlike a new AMI, Karpenter judges it at once.
pub fn bad_script(fleet: &Fleet) -> Value {
    fleet.aws(|aws| aws.afflict("ulimit -n 64", "", Ailment::Crashes));
    json!({"userData": "#!/bin/bash\nulimit -n 64\n"})
}

/// Merges into the spec of the NodePool.
pub fn edit_pool(fleet: &Fleet, spec: Value) {
    fleet.api.merge("git", &format!("{}/web", fleet.nodes("nodepools")), &json!({"spec": spec})).unwrap();
}

/// Sets or removes a label of the NodePool's nodes. That drifts them, and the user data of new ones has the value.
pub fn label_pool(fleet: &Fleet, value: Option<&str>) {
    // Karpenter's hash tells an empty map from none.
    let metadata = value.map(|value| json!({"labels": {"profile": value}}));
    edit_pool(fleet, json!({"template": {"metadata": metadata}}));
}

/// Lets `cause` drift every node. The budget is 0 until they are held, or Karpenter could take some before the waves.
#[track_caller]
pub fn drift_from_outside(fleet: &Fleet, cause: impl FnOnce()) {
    let budget = |nodes: &str| edit_pool(fleet, json!({"disruption": {"budgets": [{"nodes": nodes}]}}));
    let nodes = fleet.claims_of("web").len();
    budget("0");
    cause();
    until(|| fleet.drift().len(), |drifted| *drifted == nodes);
    fleet.wave("web", 1, "Blocked");
    until(|| fleet.held().len(), |held| *held >= nodes - 1);
    budget("100%");
}

/// How many Nodes have the taint of a rollback.
pub fn tainted(fleet: &Fleet) -> usize {
    fleet.api.list("/api/v1/nodes").iter().filter(|node| node["spec"]["taints"].to_string().contains(TAINT)).count()
}

/// How many of these machines neither have gone nor are being replaced, once the operator has caught up.
pub fn untouched(fleet: &Fleet, machines: &[Instance]) -> usize {
    fleet.settle();
    let stays = |claim: &&Value| {
        claim["metadata"]["deletionTimestamp"].is_null() && condition(claim, "DisruptionReason")["status"] != "True"
    };
    fleet.claims().iter().filter(stays).filter(|claim| machines.iter().any(|it| it.backs(claim))).count()
}

/// The cause and phase of each rollout, oldest first, such as `Template RolledBack`.
pub fn story(fleet: &Fleet) -> Vec<String> {
    let line = |it: &Value| format!("{} {}", it["spec"]["cause"], it["status"]["phase"]).replace('"', "");
    fleet.rollouts("web").iter().map(line).collect()
}

pub fn message(rollout: &Value) -> &str {
    rollout["status"]["message"].as_str().unwrap()
}

#[track_caller]
pub fn is_stalled(fleet: &Fleet) {
    until(|| condition(&fleet.dnc("web"), "Stalled").clone(), |stalled| stalled["status"] == "True");
}
