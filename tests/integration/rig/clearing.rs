//! After a rollback, the nodes that Karpenter would never replace go too.

use super::command;
use super::workloads::{lands_on, nodes_with, self_aborting};
use crate::support::*;

const TAINT: &str = "nodeclass-keeper.dev/taken-back";

fn shop(fleet: &Fleet, options: Value, budget: &str) {
    fleet.keep("web", none(), options);
    fleet.set_budget("web", budget);
    fleet.deployment("shop", 4, "1200m", none());
    fleet.established(4);
    fleet.pod_budget("shop", json!({"maxUnavailable": 1}));
}

fn tainted(fleet: &Fleet) -> Vec<String> {
    let nodes =
        fleet.api.list("/api/v1/nodes").into_iter().filter(|it| it["spec"]["taints"].to_string().contains(TAINT));
    nodes.map(|node| node["metadata"]["name"].as_str().unwrap().into()).collect()
}

#[track_caller]
fn is_cleared(fleet: &Fleet, ami: &str) {
    until(|| nodes_with(fleet, ami), Vec::is_empty);
    until(|| fleet.ready("shop"), |ready| *ready == 4);
}

#[test]
fn the_abort_finishes_by_itself_behind_a_pod_disruption_budget() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    // Several old nodes begin to drain before the first pod crashes, and then use up the NodePool's budget.
    shop(fleet, self_aborting(), "3");
    let budgets = fleet.api.record("/apis/policy/v1/poddisruptionbudgets");
    let (edit, ami) = fleet.release_ailing("v20251001", "shop", Some(Ailment::Crashes));
    fleet.declare("web", edit, self_aborting());
    fleet.synced("web", "Aborted");
    is_cleared(fleet, &ami);
    fleet.event("web", "ClearedUp: Deleted NodeClaim web-");
    let healthy = budgets.take().into_iter().filter_map(|(_, it)| it["object"]["status"]["currentHealthy"].as_u64());
    assert_eq!(healthy.min(), Some(3));

    // Nodes that never initialize.
    fleet.keep("web", none(), self_aborting());
    fleet.reaches("web", "RolledOut", "NodesCurrent");
    fleet.established(fleet.current("web").len());
    let (edit, ami) = fleet.release_ailing("v20251002", "", None);
    fleet.aws(|aws| aws.fail(&ami, Boot::StaysNotReady));
    fleet.keep("web", edit, none());
    until(|| nodes_with(fleet, &ami), |nodes| !nodes.is_empty());
    command(fleet, &["abort", "web", "--yes"]).ok();
    is_cleared(fleet, &ami);
    fleet.keep("web", none(), none());
    fleet.reaches("web", "Ready", "InSync");
}

#[test]
fn a_pod_that_must_not_be_disrupted_is_respected_and_named() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    shop(fleet, none(), "1");
    let (edit, ami) = fleet.release_ailing("v20251001", "shop", Some(Ailment::Crashes));
    let edit = merged(edit, disk("60Gi"));
    fleet.keep("web", edit.clone(), none());
    fleet.reaches("web", "WorkloadsHealthy", "WorkloadsFailing");
    let node = lands_on(fleet, &ami, "shop")["spec"]["nodeName"].take();
    let protected = json!({
        "metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
        "spec": {"nodeSelector": {"kubernetes.io/hostname": node}},
    });
    fleet.deployment("backup", 1, "10m", protected.clone());
    let backup = lands_on(fleet, &ami, "backup");
    let named =
        format!("karpenter.sh/do-not-disrupt is on pod default/{}", backup["metadata"]["name"].as_str().unwrap());

    fleet.keep("web", none(), none());
    assert_has(&fleet.warns("web", &["ClearUpBlocked"]), &[&named]);
    let dnc = fleet.reaches("web", "Ready", "ClearingUp");
    assert_eq!(
        ["Ready", "Stalled", "WorkloadsHealthy"].map(|it| &condition(&dnc, it)["status"]),
        ["False", "True", "False"]
    );
    let status = command(fleet, &["status", "web"]).out;
    assert_has(&status, &[&named]);
    assert!(!status.contains("delete nodeclaim"));
    assert_eq!(json!(tainted(fleet)), json!([node]));
    assert_eq!(fleet.pods_of("backup")[0]["metadata"]["uid"], backup["metadata"]["uid"]);

    // The change comes again, and its node fits the class once more.
    fleet.keep("web", edit, none());
    until(|| tainted(fleet), Vec::is_empty);
    fleet.reaches("web", "WorkloadsHealthy", "WorkloadsFailing");

    fleet.keep("web", none(), none());
    fleet.deployment("backup", 0, "10m", protected);
    is_cleared(fleet, &ami);
    fleet.reaches("web", "Ready", "InSync");
    fleet.warns("web", &[]);
}

#[test]
fn without_the_rights_status_prints_the_command() {
    let fleet = &Fleet::real();
    let _operator = fleet.operator();
    shop(fleet, self_aborting(), "1");
    let (edit, ami) = fleet.release_ailing("v20251001", "shop", Some(Ailment::Crashes));
    fleet.keep("web", edit, self_aborting());
    lands_on(fleet, &ami, "shop");
    assert_has(&until(|| command(fleet, &["status", "web"]), |ran| ran.code == 1).out, &["keeper abort web"]);
    let dnc = fleet.reaches("web", "WorkloadsHealthy", "PodsUnavailable");
    assert_eq!(condition(&dnc, "WorkloadsHealthy")["status"], "Unknown");

    command(fleet, &["abort", "web", "--yes"]).ok();
    fleet.keep("web", none(), self_aborting());
    let dnc = fleet.reaches("web", "Ready", "ClearingUp");
    assert_has(condition(&dnc, "Ready")["message"].as_str().unwrap(), &["keeper status web", "rollouts.enabled"]);
    let status = until(|| command(fleet, &["status", "web"]).out, |out| out.contains("kubectl delete"));
    assert_has(
        &status,
        &["web: Failing pods on new nodes use up PodDisruptionBudget default/shop", "1: pod default/shop-"],
    );
    assert_has(&command(fleet, &["doctor"]).out, &["WorkloadsFailing", "NodesLeftOver"]);

    let printed = status.lines().find_map(|line| line.trim().strip_prefix("kubectl ")).unwrap();
    run(fleet.kubectl().args(printed.split(' ')), "").ok();
    is_cleared(fleet, &ami);
    fleet.reaches("web", "Ready", "InSync");
    assert_eq!(fleet.pod_reads(), Vec::<String>::new());
}
