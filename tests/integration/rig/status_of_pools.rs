//! What `status` says where the cause lies with a NodePool, or is not drift at all.

use super::command;
use super::fit::{ask_for_node, plan, requiring};
use super::status::{blocker, budgets, claims_of, items, reports, set_class, status, text};
use crate::support::*;

fn of_pool<'a>(class: &'a Value, pool: &str) -> &'a Value {
    items(&class["nodePools"]).iter().find(|it| it["name"] == pool).unwrap()
}

#[test]
fn a_node_pool_that_can_launch_nothing_is_never_done() {
    let fleet = &Fleet::real();
    set_class(fleet, none());
    fleet.node_pool("general", "a", none());
    ask_for_node(fleet, "general");
    fleet.steady(1);

    // No node drifts for this, and Karpenter says nothing until a pod waits.
    fleet.node_pool("general", "a", requiring("family In m5 c6g; family Exists min=3"));
    assert_has(text(&reports(fleet, &[], |class| class["state"] == "NotReady")["message"]), &["minValues 3"]);
    assert_eq!(status(fleet, &[]).code, 1);
    fleet.node_pool("general", "a", none());
    reports(fleet, &[], |class| class["state"] == "Done");

    // Only Karpenter knows that there is no such instance type.
    let written = created(&fleet.node_pool("unknown", "a", requiring("family In m99")));
    fleet.node_pool("typo", "a", requiring("karpenter.sh/capacity-type In ondemand"));
    past_the_second_of(written);
    ask_for_node(fleet, "unknown");
    let says = |class: &Value, pool| of_pool(class, pool)["karpenterSays"].as_str().map(String::from);
    let report = reports(fleet, &[], |class| says(class, "unknown").and(says(class, "typo")).is_some());
    assert_has(text(&of_pool(&report, "unknown")["cannotLaunch"]), &["NoCompatibleInstanceTypes"]);
    assert_has(&says(&report, "typo").unwrap(), &["no valid values found in [ondemand]", "Ready=False"]);
    assert_has(
        &command(fleet, &["doctor"]).out,
        &["NodePool/unknown: NodePoolNotReady", "NodePool/typo: NodePoolNotReady"],
    );

    fleet.api.delete(&format!("{}/typo", fleet.nodes("nodepools"))).unwrap();
    fleet.node_pool("unknown", "a", none());
    reports(fleet, &[], |class| class["state"] == "Done");
}

#[test]
fn each_node_is_blocked_by_what_its_own_node_pool_does() {
    let fleet = &Fleet::real();
    set_class(fleet, none());
    let fixed = |most: u32| json!({"replicas": 1, "limits": {"nodes": most}});
    for pool in ["limit", "newtaint"] {
        fleet.node_pool(pool, "a", none());
        ask_for_node(fleet, pool);
    }
    fleet.steady(2);
    fleet.node_pool("static", "a", fixed(1));
    fleet.steady(3);

    let taints = json!([{"key": "dedicated", "value": "ml", "effect": "NoSchedule"}]);
    fleet.node_pool("limit", "a", json!({"limits": {"cpu": "1"}}));
    fleet.node_pool("newtaint", "a", json!({"template": {"spec": {"taints": taints}}}));
    let planned = plan(fleet, &[fleet.manifest("a", disk("60Gi"))], &[]);
    assert_has(&planned.out, &["RolloutBlocked", "NodePool static has limits.nodes"]);
    set_class(fleet, disk("60Gi"));

    let report = reports(fleet, &[], |class| class["state"] == "Blocked" && class["nodes"]["drifted"] == 3);
    assert_eq!(blocker(&report, "NodePoolAtLimit").unwrap()["objects"], json!(["static"]));
    for (pool, own, other) in [("limit", "exceed limits", "taint"), ("newtaint", "dedicated=ml", "limits")] {
        let is_its = |it: &&Value| text(&it["objects"][0]).starts_with(&format!("default/{pool}-"));
        let message = text(&items(&report["blockers"]).iter().find(is_its).unwrap()["message"]);
        assert!(message.contains(own) && !message.replace("newtaint", "").contains(other), "{message}");
    }

    fleet.node_pool("static", "a", fixed(2));
    until(|| fleet.instances(), |all| all.iter().any(|instance| instance.volumes_gib == [60]));
}

#[test]
fn status_says_why_nodes_leave_that_are_not_drifted() {
    let fleet = &Fleet::real();
    set_class(fleet, none());
    let closed = || budgets(json!([{"nodes": "0"}]));
    for pool in ["interrupted", "sick", "empty"] {
        fleet.node_pool(pool, "a", closed());
        ask_for_node(fleet, pool);
    }
    fleet.steady(3);
    // A finalizer keeps each NodeClaim for as long as EC2 would take to end its instance.
    for claim in fleet.claims() {
        let finalizers = json!({"metadata": {"finalizers": ["karpenter.sh/termination", "example.com/slow"]}});
        fleet.api.merge("test", &Api::url(&claim), &finalizers).unwrap();
    }
    let node = |pool| text(&claims_of(fleet, pool)[0]["status"]["nodeName"]).to_owned();

    let interrupted = node("interrupted");
    fleet.suffer(fleet.instances().iter().find(|it| it.id == interrupted).unwrap(), Mishap::SpotInterrupted);

    fleet.api.delete("/apis/apps/v1/namespaces/default/replicasets/empty").unwrap();
    fleet.node_pool("empty", "a", json!({"disruption": {"consolidateAfter": "0s"}}));

    let (sick, url) = (node("sick"), format!("/api/v1/nodes/{}", node("sick")));
    fleet.aws(|aws| aws.fail(&sick, Boot::AgentComplains));
    let mut conditions =
        until(|| fleet.api.get(&url), |it| condition(it, "KernelReady")["status"] == "False")["status"]["conditions"]
            .take();
    conditions[1]["lastTransitionTime"] = json!("2020-01-01T00:00:00Z");
    fleet.api.merge("agent", &format!("{url}/status"), &json!({"status": {"conditions": conditions}})).unwrap();

    fleet.pod_budget("expired", json!({"maxUnavailable": 0}));
    fleet.node_pool("expired", "a", merged(closed(), json!({"template": {"spec": {"expireAfter": "25s"}}})));
    ask_for_node(fleet, "expired");

    let reasons = |class: &Value| {
        let mut all: Vec<_> =
            class["leaving"].as_array().into_iter().flatten().map(|it| text(&it["reason"]).to_owned()).collect();
        all.sort();
        all
    };
    let mut expected = vec!["Empty", "Expired", "SpotInterrupted"];
    // From v1.15 a node must be 30 minutes old to be repaired, by the true time.
    expected.extend((fleet.release < Release::V1_15).then_some("Unhealthy"));
    let report = reports(fleet, &[], |class| reasons(class) == expected);
    assert_eq!((text(&report["state"]), &of_pool(&report, "expired")["nodes"]["leaving"]), ("Blocked", &json!(1)));
    assert_eq!(blocker(&report, "PodDisruptionBudget").unwrap()["objects"], json!(["default/expired"]));
}

#[test]
fn drift_is_put_down_to_a_missing_label_or_to_aws_and_not_to_an_earlier_edit() {
    let fleet = &Fleet::real();
    let latest = json!({"amiSelectorTerms": [{"alias": "al2023@latest"}]});
    let closed = budgets(json!([{"nodes": "0"}]));
    set_class(fleet, none());
    set_class(fleet, latest);
    past_the_second_of(jiff::Timestamp::now());
    fleet.node_pool("general", "a", closed.clone());
    ask_for_node(fleet, "general");
    fleet.steady(1);

    fleet.aws(|aws| aws.publish("al2023@v20251015"));
    let report = reports(fleet, &[], |class| class["causes"][0]["reason"] == "AMIDrift");
    let shown = status(fleet, &[]).out;
    assert!(report["changes"][0]["isUnrelated"] == true && !shown.contains("Changed"), "{shown}");

    fleet.node_pool("general", "a", merged(closed, requiring("example.com/team In ml")));
    let report = reports(fleet, &[], |class| class["causes"][0]["reason"] == "RequirementsDrifted");
    assert_has(text(&report["causes"][0]["message"]), &["example.com/team In ml, and they lack that label"]);
    assert_eq!(
        (&report["changes"][0]["name"], &report["changes"][0]["isUnrelated"]),
        (&json!("general"), &Value::Null)
    );
}
