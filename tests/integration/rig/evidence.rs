//! A wave passes only on evidence that its pods work, whatever keeps them from it.

use std::time::Duration;

use super::command;
use super::web::*;
use crate::support::*;

/// Changes the disks of four nodes, and returns what the rollout has failed for. `spoil` gets a text that only the user
/// data of new nodes has. No more than the first wave may be lost.
#[track_caller]
fn fails_in_the_first_wave(spoil: impl FnOnce(&mut Account, &str)) -> String {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    let old = web(fleet, canary("15s"), 4);
    let before = fleet.class("web");
    fleet.aws(|aws| spoil(aws, SCRIPT));
    fleet.keep("web", script(), canary("15s"));

    // Two nodes must fail, and each takes its time.
    until(|| fleet.rollouts("web").last().unwrap()["status"]["evidence"].to_string(), |it| it.contains("fails on"));
    let failed = fleet.rollout("web", "Template", "RolledBack");
    fleet.restored(&before);
    until(|| fleet.ready(APP), |ready| *ready == 4);
    assert_eq!((untouched(fleet, &old), &failed["status"]["wave"]), (3, &json!("1/2")));
    assert!(!failed.to_string().contains(LAST_WORDS));
    message(&failed).into()
}

const SCRIPT: &str = "harden --all";

fn script() -> Value {
    json!({"userData": format!("#!/bin/bash\n{SCRIPT}\n")})
}

#[test]
fn pods_stay_pending_on_nodes_with_less_room_than_karpenter_expects() {
    let said = fails_in_the_first_wave(|aws, new| aws.fail(new, Boot::HasLessRoom));
    assert_has(&said, &[APP, "Pending with no node", "Insufficient cpu"]);
}

#[test]
fn pods_stay_pending_on_nodes_that_user_data_taints() {
    assert_has(&fails_in_the_first_wave(|aws, new| aws.fail(new, Boot::Tainted)), &[APP, "untolerated taint"]);
}

#[test]
fn the_kubelet_evicts_pods() {
    let said = fails_in_the_first_wave(|aws, new| aws.afflict(new, APP, Ailment::Evicted(Duration::from_secs(2))));
    assert_has(&said, &[APP, "Evicted by the kubelet"]);
}

#[test]
fn pods_are_unready_most_of_the_time() {
    assert_has(
        &fails_in_the_first_wave(|aws, new| aws.afflict(new, APP, Ailment::Flaps(3))),
        &[APP, "on 2 of 2 nodes"],
    );
}

#[test]
fn a_container_crashes_every_so_often() {
    let said = fails_in_the_first_wave(|aws, new| aws.afflict(new, APP, Ailment::CrashesEvery(3)));
    assert_has(&said, &[APP, "last exit 1 Error"]);
}

#[test]
fn a_replica_that_crashed_already_does_not_excuse_its_siblings() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    let old = web(fleet, canary("1h"), 5);
    fleet.aws(|aws| [&old[0].id, SCRIPT].into_iter().for_each(|node| aws.afflict(node, APP, Ailment::Crashes)));
    until(|| fleet.ready(APP), |ready| *ready == 4);
    fleet.keep("web", script(), canary("1h"));

    assert_has(
        message(&fleet.rollout("web", "Template", "RolledBack")),
        &[APP, "On old nodes, 3 of its 4 pods run well"],
    );
    assert_eq!(untouched(fleet, &old), 4);
}

#[test]
fn a_group_with_spare_nodes_does_not_bake_on_those_of_another() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    fleet.node_pool("arm", "web", none());
    web(fleet, canary("2s"), 2);
    fleet.scale("arm", "arm64", 4);
    fleet.established(6);
    fleet.scale("arm", "arm64", 3);
    until(|| fleet.pods_of("arm-arm64").len(), |pods| *pods == 3);
    let arm: Vec<_> = fleet.instances().into_iter().skip(2).collect();
    fleet.aws(|aws| aws.afflict(SCRIPT, "arm-arm64", Ailment::Crashes));
    fleet.keep("web", script(), canary("2s"));

    fleet.event("web", "SecondTry: ");
    assert_has(message(&fleet.rollout("web", "Template", "RolledBack")), &["NodePool arm", "(arm64)"]);
    assert_eq!(untouched(fleet, &arm), 2);
}

#[test]
fn pods_that_move_to_another_class_and_crash_there_stop_both() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    let options = merged(canary("2s"), json!({"rollout": {"onFailure": "Report"}}));
    fleet.keep("web", none(), options.clone());
    fleet.keep("other", none(), options.clone());
    fleet.set_budget("web", "100%");
    fleet.workload("shop", 4, none());
    fleet.established(4);
    let old = fleet.instances();
    fleet.node_pool("other", "other", json!({"weight": 100}));
    fleet.aws(|aws| aws.afflict(SCRIPT, "shop", Ailment::Crashes));

    fleet.keep("other", script(), options.clone());
    fleet.keep("web", disk("60Gi"), options);
    assert_has(
        message(&fleet.rollout("other", "Template", "Halted")),
        &["default/shop fails on new nodes of NodePool other"],
    );
    let stalled = fleet.reaches("web", "Stalled", "Inconclusive");
    assert_has(condition(&stalled, "Stalled")["message"].as_str().unwrap(), &["default/shop has fewer steady pods"]);
    assert_eq!(condition(&stalled, "WorkloadsHealthy")["status"], "Unknown");
    assert_eq!((untouched(fleet, &old), fleet.ready("shop")), (3, 3));
    assert_eq!(command(fleet, &["doctor"]).code, 1);
}

#[test]
fn pods_that_can_no_longer_be_created_are_missing() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    let old = web(fleet, canary("1s"), 3);
    // From now on the API server refuses the pods, as it does once their admission webhook cannot be reached.
    let labels = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    fleet.api.merge("admin", "/api/v1/namespaces/default", &labels).unwrap();
    fleet.keep("web", disk("60Gi"), canary("1s"));

    let stalled = fleet.reaches("web", "Stalled", "Inconclusive");
    assert_has(condition(&stalled, "Stalled")["message"].as_str().unwrap(), &[APP, "FailedCreate"]);
    assert_eq!((untouched(fleet, &old), fleet.ready(APP)), (2, 2));
}
