//! Nodes that drift with no change of the class are a rollout too. Its failure is never blamed on the class.

use std::time::Duration;

use super::command;
use super::web::*;
use super::workloads::nodes_with;
use crate::support::*;

const BAD_LABEL: &str = "crashing-profile";

/// Edits the NodePool so that pods crash on its new nodes, and returns the rollout once that has halted.
#[track_caller]
fn break_the_pool(fleet: &Fleet) -> Value {
    fleet.aws(|aws| aws.afflict(BAD_LABEL, APP, Ailment::Crashes));
    drift_from_outside(fleet, || label_pool(fleet, Some(BAD_LABEL)));
    fleet.rollout("web", "NodePool", "Halted")
}

#[track_caller]
fn abort_is_refused(fleet: &Fleet) {
    let refused = command(fleet, &["abort", "web", "--yes"]);
    assert_has(&refused.err, &["the cause is not a change of its template"]);
    assert_ne!(refused.code, 0);
}

#[test]
fn abort_does_not_answer_a_bad_node_pool_edit_and_its_revert_clears_up_behind_a_pod_disruption_budget() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    web(fleet, none(), 3);

    // The spec before the current one reaches every node and then crashes pods, so `abort` must not offer it.
    fleet.keep("web", disk("60Gi"), none());
    let ailing = fleet.steady_with(3, |instance| instance.volumes_gib == [60]);
    fleet.aws(|aws| ailing.iter().for_each(|machine| aws.afflict(&machine.id, APP, Ailment::Crashes)));
    fleet.rollout("web", "Template", "Halted");
    fleet.keep("web", disk("70Gi"), json!({"rollout": {"joinTimeout": "15s"}}));
    fleet.steady_with(3, |instance| instance.volumes_gib == [70]);
    fleet.rollout("web", "Template", "Succeeded");
    let class = fleet.keep("web", disk("70Gi"), canary("1s"));
    fleet.pod_budget(APP, json!({"maxUnavailable": 1}));
    fleet.established(3);
    let old = fleet.instances();

    let halted = break_the_pool(fleet);
    abort_is_refused(fleet);
    assert_eq!((untouched(fleet, &old), fleet.ready(APP)), (2, 2));

    // The crashing pod has used up the PodDisruptionBudget, so Karpenter alone would never replace its node.
    label_pool(fleet, None);
    let bad_nodes = || fleet.instances().iter().filter(|it| it.user_data.contains(BAD_LABEL)).count();
    until(|| (bad_nodes(), fleet.ready(APP)), |counts| *counts == (0, 3));
    fleet.rollout_after(&halted, "Rollback", "Succeeded");
    fleet.reaches("web", "WorkloadsHealthy", "NoRegression");
    assert_eq!((untouched(fleet, &old), tainted(fleet)), (2, 0));
    assert_eq!(fleet.class("web")["metadata"]["generation"], class["metadata"]["generation"]);
}

#[test]
fn a_subnet_that_drifted_no_node_is_not_blamed_for_a_later_edit_of_the_node_pool() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    let old = web(fleet, canary("1h"), 2);
    let terms = json!([{"tags": {"karpenter.sh/discovery": "prod"}}, {"id": "subnet-d"}]);
    let class = fleet.keep("web", json!({"subnetSelectorTerms": terms}), canary("1h"));
    // It takes a minute until it is certain that Karpenter drifts no node for selector terms.
    within(Duration::from_secs(120), || {
        let rolled_out = condition(&fleet.dnc("web"), "RolledOut").clone();
        if rolled_out["status"] == "True" { Ok(()) } else { Err(rolled_out.to_string()) }
    });

    let halted = break_the_pool(fleet);
    assert_eq!(untouched(fleet, &old), 1);
    assert_eq!(fleet.class("web")["spec"], class["spec"]);
    assert_has(fleet.wave("web", 1, "Halted")["message"].as_str().unwrap(), &["NodePool web"]);
    assert_has(message(&halted), &["NodePool web", "CrashLoopBackOff"]);
    is_stalled(fleet);
    abort_is_refused(fleet);
    fleet.synced("web", "InSync");
    assert_eq!(story(fleet).last().unwrap(), "NodePool Halted");
}

#[test]
fn after_a_bad_upgrade_of_the_control_plane_status_prints_selector_terms_that_work() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    let old = web(fleet, canary("1h"), 3);

    // The pinned alias now stands for the images of the next Kubernetes.
    drift_from_outside(fleet, || {
        fleet.aws(|aws| {
            aws.move_kubernetes(1);
            let [amd64, _] = aws.publish(ALIAS);
            aws.afflict(&amd64, APP, Ailment::Crashes);
        })
    });
    let bad = fleet.aws(|aws| aws.ami(ALIAS, "amd64"));
    fleet.rollout("web", "ControlPlane", "Halted");
    fleet.wave("web", 1, "Halted");
    let status = command(fleet, &["status", "web"]).out.split_whitespace().collect::<Vec<_>>().join(" ");
    let start = "amiFamily: AL2023, amiSelectorTerms: [{id: ami-";
    assert_has(&status, &["upgrade of the control plane", start]);
    abort_is_refused(fleet);

    let advice = status[status.find(start).unwrap()..].split_inclusive(']').next().unwrap();
    let edit: Value = serde_saphyr::from_str(&format!("{{{advice}}}")).unwrap();
    fleet.keep("web", edit, canary("1h"));
    until(|| (nodes_with(fleet, &bad).len(), fleet.ready(APP)), |counts| *counts == (0, 3));
    fleet.steady_with(3, |instance| instance.image == old[0].image);
    assert_eq!(untouched(fleet, &old), 2);
    fleet.reaches("web", "WorkloadsHealthy", "NoRegression");
}
