//! A rollout succeeds on evidence, and only one that has not yet succeeded is rolled back automatically.

use super::command;
use super::web::*;
use crate::support::*;

#[test]
fn a_node_that_does_not_join_after_success_is_reported_and_no_node_goes() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    web(fleet, canary("1s"), 3);
    fleet.node_pool("reporting", "web", none());
    let changed = fleet.keep("web", disk("60Gi"), canary("1s"));
    let machines = fleet.steady_with(3, |instance| instance.volumes_gib == [60]);
    let succeeded = fleet.rollout("web", "Template", "Succeeded");

    // The idle NodePool gets its first pod.
    fleet.aws(|aws| aws.fail("reporting", Boot::NeverRegisters));
    fleet.scale("reporting", "amd64", 1);
    let reported = fleet.reaches("web", "NodesHealthy", "NodesNotJoining");
    assert_has(condition(&reported, "NodesHealthy")["message"].as_str().unwrap(), &["NodePool reporting"]);
    is_stalled(fleet);

    assert_eq!((untouched(fleet, &machines), tainted(fleet), fleet.ready(APP)), (3, 0, 3));
    assert_eq!(fleet.class("web")["spec"], changed["spec"]);
    assert_eq!(command(fleet, &["status", "web"]).code, 1);
    assert_eq!(story(fleet), ["Adoption Succeeded", "Template Succeeded"]);
    assert_eq!([&succeeded["status"]["wave"], &succeeded["status"]["replaced"]], ["2/2", "3/3"]);
}

#[test]
fn an_old_node_that_stays_keeps_nothing_open_for_an_app_that_crashes_later() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    let old = web(fleet, guarded(), 3);
    // The app never shares a node with the pod that must stay, so it will wake on a new one.
    fleet.deployment("backup", 1, "10m", json!({"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}}));
    until(|| fleet.ready("backup"), |ready| *ready == 1);
    let term = json!({"labelSelector": {"matchLabels": {"app": "backup"}}, "topologyKey": "kubernetes.io/hostname"});
    let apart = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let scale_app = |replicas| fleet.deployment("sleeper", replicas, "10m", json!({"spec": {"affinity": apart}}));
    scale_app(1);
    fleet.established(3);

    // The app works when the change is written, and is scaled to zero before any node goes.
    fleet.set_budget("web", "0");
    let changed = fleet.keep("web", disk("60Gi"), guarded());
    scale_app(0);
    until(|| fleet.pods_of("sleeper"), Vec::is_empty);
    fleet.set_budget("web", "100%");
    until(|| (fleet.left_of(&old), fleet.current("web").len()), |counts| *counts == (1, 2));
    let succeeded = fleet.rollout("web", "Template", "Succeeded");
    let machines = fleet.instances();

    fleet.aws(|aws| aws.afflict("", "sleeper", Ailment::Crashes));
    scale_app(1);
    until(|| json!(fleet.pods_of("sleeper")).to_string(), |pods| pods.contains("CrashLoopBackOff"));

    // The operator has seen the crash by the time that it counts a later node.
    fleet.scale("web", "amd64", 4);
    until(|| fleet.dnc("web")["status"]["nodes"].take(), |nodes| nodes["total"] == 4 && nodes["joining"] == 0);
    assert_eq!((untouched(fleet, &machines), tainted(fleet)), (3, 0));
    assert_eq!(fleet.class("web")["spec"], changed["spec"]);
    assert_eq!(story(fleet), ["Adoption Succeeded", "Template Succeeded"]);
    assert_eq!(succeeded["status"]["replaced"], "2/3");
}

#[test]
fn an_outage_on_old_nodes_too_stalls_the_wave_until_the_workload_is_back() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    let old = web(fleet, canary("1h"), 3);
    let changed = fleet.keep("web", disk("60Gi"), canary("1h"));
    fleet.wave("web", 1, "Baking");

    fleet.aws(|aws| aws.afflict("", APP, Ailment::Crashes));
    until(|| fleet.ready(APP), |ready| *ready == 0);

    let stalled = condition(&fleet.reaches("web", "Stalled", "Inconclusive"), "Stalled").clone();
    // From now on the outage alone keeps the next wave back.
    set_bake(fleet, "1s");
    assert_eq!(stalled["status"], "True");
    assert_has(stalled["message"].as_str().unwrap(), &[APP, "promote web"]);
    assert_eq!((untouched(fleet, &old), fleet.held().len()), (2, 2));
    let waiting = fleet.rollout("web", "Template", "Progressing");
    assert_eq!(waiting["status"]["wave"], "1/2");

    fleet.aws(|aws| aws.ailments.clear());
    fleet.steady_with(3, |instance| instance.volumes_gib == [60]);
    assert!(actions(&fleet.rollout_reaches(&waiting, "Succeeded")).is_empty());
    assert_eq!(fleet.class("web")["spec"], changed["spec"]);
    until(|| condition(&fleet.dnc("web"), "Stalled").clone(), |stalled| stalled["status"] == "False");
}
