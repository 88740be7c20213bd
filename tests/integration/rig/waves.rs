//! A bad change costs one wave of nodes, whoever made it. Karpenter, the scheduler and the controllers are real.

use std::time::Duration;

use super::command;
use super::freeze::{annotations, kubectl};
use super::workloads::nodes_with;
use crate::support::*;

fn in_waves(waves: Value) -> Value {
    json!({"rollout": {"onFailure": "Abort", "waves": waves}})
}

/// One node, and a bake that no test outlasts.
fn canary() -> Value {
    in_waves(json!([{"nodes": 1, "bake": "1h"}]))
}

/// The machines of a class `web`, once they are steady.
fn web(fleet: &Fleet, options: Value, nodes: usize, budget: &str) -> Vec<Instance> {
    fleet.populate("web", options, nodes, budget);
    fleet.established(nodes);
    fleet.instances()
}

/// Scales the workload down by its pods on these machines.
fn vacate(fleet: &Fleet, machines: &[Instance]) {
    let is_there = |pod: &&Value| machines.iter().any(|it| pod["spec"]["nodeName"] == it.id);
    let pods =
        until(|| fleet.pods_of("web-amd64"), |pods| pods.iter().all(|it| condition(it, "Ready")["status"] == "True"));
    let cheapest = json!({"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-1"}}});
    for pod in pods.iter().filter(is_there) {
        let url = format!("/api/v1/namespaces/default/pods/{}", pod["metadata"]["name"].as_str().unwrap());
        fleet.api.merge("admin", &url, &cheapest).unwrap();
    }
    fleet.scale("web", "amd64", pods.len() - machines.len());
}

#[track_caller]
fn is_unheld(fleet: &Fleet) {
    within(Duration::from_secs(120), || {
        Some(fleet.held()).filter(|it| !it.is_empty()).map_or(Ok(()), |it| Err(it.join(" ")))
    });
}

#[test]
fn an_ami_that_crashes_pods_costs_one_node_of_each_group_and_a_good_one_rolls_out_whole() {
    let fleet = &Fleet::real().with_rollout_rights();
    let operator = fleet.operator();
    let options =
        in_waves(json!([{"nodes": "1", "bake": "10s"}, {"nodes": "25%", "bake": "1s", "approval": "Manual"}]));
    fleet.populate("web", options.clone(), 16, "100%");
    fleet.scale("web", "arm64", 4);
    fleet.established(20);
    let (old, before) = (fleet.instances(), fleet.class("web"));

    let (edit, bad) = fleet.release_ailing("v20251001", "", Some(Ailment::Crashes));
    let manifest = fleet.file("web.json", &desired(fleet.release, "web", edit.clone(), options.clone()).to_string());
    let planned = command(fleet, &["plan", "-f", manifest.to_str().unwrap()]).out;
    assert_has(&planned, &["Waves: 1 node, 10s, then 25% once approved, 1s, then the rest"]);
    fleet.declare("web", edit, options.clone());
    assert_has(&fleet.message("web", "Aborted"), &["CrashLoopBackOff"]);
    fleet.restored(&before);
    is_unheld(fleet);
    fleet.steady_with(20, |instance| instance.image != bad);
    println!("of 20 old nodes, {} are left", fleet.left_of(&old));
    for (arch, nodes) in [("amd64", 16), ("arm64", 4)] {
        let ami = fleet.aws(|aws| aws.ami(ALIAS, arch));
        let group: Vec<_> = old.iter().filter(|it| it.image == ami).cloned().collect();
        assert!(group.len() == nodes && fleet.left_of(&group) >= nodes - 1, "{arch}");
    }

    fleet.established(20);
    let old = fleet.instances();
    fleet.keep("web", fleet.release_ami("v20251002", None), options);
    let waiting = fleet.wave("web", 2, "AwaitingApproval");
    assert_eq!((fleet.left_of(&old), &waiting["held"], &waiting["waves"]), (18, &json!(18), &json!(3)));
    let status = command(fleet, &["status", "web"]);
    assert_has(&status.out, &["Held", "Wave 2 of 3", "18 nodes", "held for later waves", "keeper approve web"]);
    assert_has(&command(fleet, &["doctor"]).out, &["held EC2NodeClass/web"]);
    assert_has(&kubectl(fleet, &["get", "dnc"], ""), &["WAVE", " 2 ", "AwaitingApproval"]);
    assert_eq!(condition(&fleet.dnc("web"), "Stalled")["status"], "False");
    until(|| operator.metric(r#"nodes_held{nodeclass="web",reason="Waves"}"#), |held| *held == Some(18.0));

    let versions = fleet.api.record(&fleet.dncs());
    command(fleet, &["approve", "web", "--yes"]).ok();
    assert_has(&command(fleet, &["status", "web", "--watch", "--timeout", "4m"]).ok(), &["Wave 2 of 3", "Wave 3 of 3"]);
    let baking =
        versions.through(&fleet.dnc("web")).into_iter().find(|it| it["status"]["rollout"]["state"] == "Baking");
    assert_eq!(baking.unwrap()["status"]["rollout"]["held"], 15);
    assert_eq!((fleet.left_of(&old), fleet.held().len()), (0, 0));
    assert!(!json!(fleet.api.list("/api/v1/nodes")).to_string().contains(DO_NOT_DISRUPT));
    assert!(fleet.dnc("web")["status"]["rollout"].is_null());
}

#[test]
fn drift_from_outside_is_paced_and_a_failure_halts_it() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    let latest = json!({"amiSelectorTerms": [{"alias": "al2023@latest"}]});
    let class = fleet.keep("web", latest, canary());
    fleet.set_budget("web", "2");
    fleet.scale("web", "amd64", 8);
    fleet.established(8);

    let halts = |cause: &str, drift: &dyn Fn()| {
        let old = fleet.instances();
        drift();
        assert_has(fleet.wave("web", 1, "Halted")["message"].as_str().unwrap(), &["CrashLoopBackOff", cause]);
        let is_leaving = |claim: &Value| {
            claim["metadata"]["deletionTimestamp"].is_string()
                || condition(claim, "DisruptionReason")["status"] == "True"
        };
        until(|| fleet.claims().iter().any(is_leaving), |any| !any);
        println!("{cause}: {} of 8 old nodes are left", fleet.left_of(&old));
        assert!(fleet.left_of(&old) >= 8 - 1 - 2);
        assert_eq!((fleet.held().len(), command(fleet, &["status", "web"]).code), (fleet.left_of(&old), 1));

        // The cause is mended. The halt outlasts it, and the bake starts again.
        fleet.aws(|aws| aws.ailments.clear());
        let dnc = fleet.reaches("web", "RolledOut", "Halted");
        assert_eq!(condition(&dnc, "Stalled")["status"], "True");
        assert_has(&command(fleet, &["doctor"]).out, &["Halted", "keeper retry web"]);
        command(fleet, &["retry", "web"]).ok();
        fleet.wave("web", 1, "Baking");
        fleet.set_rollout("web", json!({"waves": [{"nodes": 1, "bake": "1s"}]}));
        fleet.steady_with(8, |instance| old.iter().all(|earlier| earlier.id != instance.id));
        until(|| fleet.dnc("web")["status"]["rollout"].take(), Value::is_null);
        fleet.set_rollout("web", canary()["rollout"].take());
        fleet.established(8);
    };
    halts("unchanged amiSelectorTerms", &|| {
        fleet.aws(|aws| {
            let [ami, _] = aws.publish("al2023@v20251001");
            aws.afflict(&ami, "", Ailment::Crashes);
        })
    });
    halts("the upgrade of the control plane", &|| {
        fleet.aws(|aws| {
            aws.move_kubernetes(1);
            let [ami, _] = aws.publish("al2023@v20251001");
            aws.afflict(&ami, "", Ailment::Crashes);
        })
    });
    halts("the edit of NodePool web", &|| {
        fleet.aws(|aws| aws.afflict("edited", "", Ailment::Crashes));
        let labels = json!({"metadata": {"labels": {"profile": "edited"}}});
        fleet.node_pool("web", "web", json!({"template": labels, "disruption": {"budgets": [{"nodes": "2"}]}}));
    });
    assert_eq!(fleet.class("web")["spec"], class["spec"]);
}

#[test]
fn the_first_wave_gets_past_nodes_that_are_blocked_empty_or_needless() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    let options = merged(canary(), json!({"rollout": {"joinTimeout": "30s"}}));
    web(fleet, options.clone(), 5, "100%");
    // The sixth comes later. Once it has taken a pod it is like the others, and of those the oldest goes first.
    fleet.scale("web", "amd64", 6);
    fleet.established(6);
    let old = fleet.instances();
    let on = |index: usize| json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": old[index].id}}});
    // These two run the most workloads. One has a pod that must stay, and the other a pod that fits nowhere else.
    let pinned = merged(on(0), json!({"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}}));
    ["backup", "restore"].iter().for_each(|name| fleet.deployment(name, 1, "10m", pinned.clone()));
    fleet.deployment("local", 1, "10m", on(1));
    // One is left empty, and has room for the pod of the next that goes.
    vacate(fleet, &old[5..]);
    until(|| (fleet.pods().len(), fleet.pods_of("local").len()), |counts| *counts == (8, 1));
    fleet.established(6);

    fleet.keep("web", disk("60Gi"), options);
    let released = |index: usize| !fleet.held().contains(&old[index].id);
    until(|| released(1), |is| *is);
    assert_eq!(fleet.held().len(), 5);
    fleet.wave("web", 1, "Baking");
    assert_eq!([0, 1, 5].map(released), [false; 3]);
    assert_eq!((fleet.left_of(&old), fleet.current("web").len()), (4, 1));
}

#[test]
fn empty_nodes_go_one_by_one() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    let old = web(fleet, canary(), 2, "100%");
    fleet.scale("web", "amd64", 0);
    until(|| fleet.pods(), Vec::is_empty);
    fleet.keep("web", disk("60Gi"), canary());
    fleet.wave("web", 1, "AwaitingPods");
    assert_eq!((fleet.left_of(&old), fleet.held().len()), (1, 1));
    until(|| fleet.claims(), Vec::is_empty);
    until(|| fleet.dnc("web")["status"]["rollout"].take(), Value::is_null);
}

#[test]
fn expiry_scale_up_consolidation_and_a_second_change_keep_the_count() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    let waves = |bake| in_waves(json!([{"nodes": 1, "bake": bake}, {"nodes": "50%", "bake": "1h"}]));
    let pool = |budget, after| {
        fleet.node_pool(
            "web",
            "web",
            json!({"disruption": {"consolidateAfter": after, "budgets": [{"nodes": budget}]}}),
        )
    };
    let old = web(fleet, waves("1h"), 6, "0");
    fleet.keep("web", disk("60Gi"), waves("1h"));
    fleet.wave("web", 1, "Blocked");

    // Karpenter deletes an expired NodeClaim, whatever holds its node and whatever the budget.
    let held = fleet.held();
    let expired = fleet.claims().into_iter().find(|it| it["status"]["nodeName"] == held[0]).unwrap();
    fleet.api.delete(&Api::url(&expired)).unwrap();
    fleet.wave("web", 1, "Baking");
    until(|| fleet.held().len(), |held| *held == 5);
    pool("100%", "0s");

    fleet.scale("web", "amd64", 9);
    until(|| fleet.current("web").len(), |current| *current == 4);
    vacate(fleet, &fleet.instances()[6..]);
    until(|| fleet.instances().len(), |nodes| *nodes == 6);
    pool("100%", "Never");
    assert_has(fleet.wave("web", 1, "Baking")["message"].as_str().unwrap(), &["1 of 6 nodes replaced"]);
    fleet.keep("web", disk("60Gi"), waves("1s"));
    fleet.wave("web", 2, "Baking");
    assert_eq!(fleet.left_of(&old), 3);

    fleet.keep("web", disk("60Gi"), waves("1h"));
    let old = fleet.instances();
    fleet.keep("web", disk("70Gi"), waves("1h"));
    fleet.wave("web", 1, "Baking");
    assert_eq!((fleet.left_of(&old), fleet.held().len()), (5, 5));
}

#[test]
fn holds_survive_crashes_two_leaders_and_a_new_resource_and_spare_a_persons_own() {
    let fleet = &Fleet::real().with_rollout_rights();
    let mut operator = fleet.operator();
    let old = web(fleet, canary(), 6, "100%");
    let before = &old[0].id;
    kubectl(fleet, &["annotate", "node", before, &format!("{DO_NOT_DISRUPT}=true")], "");

    // Each operator is killed as soon as the resource shows a step for the first time. A new operator looks the alias up
    // again, so a kill at every step would never let one get as far as the write.
    let stage = || {
        let status = fleet.dnc("web")["status"].take();
        (
            status["held"].clone(),
            status["driftHash"].clone(),
            status["rollout"]["state"].clone(),
            status["rollout"]["held"].clone(),
        )
    };
    let mut reached = vec![stage()];
    fleet.declare("web", disk("60Gi"), canary());
    while reached.iter().all(|step| step.2 != "Baking") {
        let step = until(stage, |now| !reached.contains(now));
        reached.push(step);
        operator.process.kill();
        assert!(fleet.left_of(&old) >= 5, "{reached:?}");
        operator = fleet.operator();
    }
    let second = fleet.operator();
    let during = fleet.held().remove(0);
    let theirs = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": during, "annotations": {DO_NOT_DISRUPT: "true"}}});
    kubectl(fleet, &["apply", "--server-side", "-f", "-"], &theirs.to_string());

    let baking = fleet.wave("web", 1, "Baking");
    fleet.undeclare("web");
    until(|| second.metric(r#"nodes_held{nodeclass="web",reason="Abandoned"}"#), |held| *held == Some(4.0));
    assert_has(&command(fleet, &["doctor"]).out, &["HoldsAbandoned", "4 nodes", "keeper thaw web"]);
    fleet.keep("web", disk("60Gi"), canary());
    assert_eq!(fleet.wave("web", 1, "Baking")["bakeEnds"], baking["bakeEnds"]);
    assert_has(&command(fleet, &["thaw", "--yes"]).ok(), &["Nothing is frozen", "which thaw does not skip: 4"]);

    let next = in_waves(json!([{"nodes": 1, "bake": "1s"}, {"nodes": 2, "bake": "1h"}]));
    fleet.keep("web", disk("60Gi"), next);
    fleet.wave("web", 2, "Baking");
    assert_eq!(fleet.left_of(&old), 4);

    // The way out.
    fleet.undeclare("web");
    assert_has(
        &command(fleet, &["thaw", "--yes"]).ok(),
        &["replace 2 drifted nodes", "a DesiredNodeClass that has gone: 3"],
    );
    until(|| fleet.left_of(&old), |left| *left == 2);
    for node in [before, &during] {
        assert_eq!(
            (&annotations(fleet, node)[DO_NOT_DISRUPT], &annotations(fleet, node)[HOLD]),
            (&json!("true"), &Value::Null)
        );
    }
}

#[test]
fn a_freeze_stops_the_waves_and_not_the_abort() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    let old = web(fleet, canary(), 3, "100%");
    let (edit, ami) = fleet.release_ailing("v20251001", "", None);
    fleet.keep("web", merged(edit, disk("60Gi")), canary());
    fleet.wave("web", 1, "Baking");
    assert_has(&command(fleet, &["freeze"]).ok(), &["3 nodes frozen, 2 drifted"]);
    fleet.set_rollout("web", json!({"waves": [{"nodes": 1, "bake": "1s"}]}));
    fleet.wave("web", 1, "Frozen");

    fleet.aws(|aws| aws.afflict(&ami, "", Ailment::Crashes));
    fleet.synced("web", "Aborted");
    until(|| nodes_with(fleet, &ami), Vec::is_empty);
    fleet.steady(3);
    let is_only_frozen = |node: &String| !annotations(fleet, node)[HOLD].as_str().unwrap().contains("waves");
    // The freeze also holds the node that the rollback has brought.
    until(|| fleet.held().iter().filter(|node| is_only_frozen(node)).count(), |frozen| *frozen == 3);
    assert_eq!(fleet.left_of(&old), 2);
    assert_has(&command(fleet, &["thaw", "--yes"]).ok(), &["this thaws 3 nodes. That frees no drifted node."]);
}
