//! Every pre-flight ends, with a verdict on the change and not on its own ways, and what it leaves behind is seen.

use super::command;
use super::fit::{ask_for_node, requiring};
use super::preflight::{added, generation, leaves_nothing, operator_with_rights, says, soak, tried};
use crate::support::*;

fn keep_for_ever(fleet: &Fleet, object: &Value) {
    let finalizer = json!([{"op": "add", "path": "/metadata/finalizers/-", "value": "example.com/stuck"}]);
    until(|| fleet.api.send("PATCH", &Api::url(object), "application/json-patch+json", &finalizer), Result::is_ok)
        .unwrap();
}

#[test]
fn a_daemon_set_that_keeps_losing_its_pod_fails_the_change() {
    let fleet = &Fleet::real();
    let _operator = operator_with_rights(fleet);
    fleet.daemon_set("agent", none());
    fleet.populate("a", tried(none()), 1, "0");
    fleet.steady(1);
    fleet.declare("a", disk("60Gi"), tried(soak("1h")));
    let (record, mut node) = (|| fleet.dnc("a")["status"]["preflightRecord"].take(), Value::Null);
    // Three evictions fail a node, and two nodes fail the change.
    for _ in 0..6 {
        let soaking = until(record, |record| record.to_string().contains("Soaking"));
        let is_soaking =
            |claim: &Value| claim["status"]["nodeName"].is_string() && claim["metadata"]["deletionTimestamp"].is_null();
        node = fleet.scratch("a").into_iter().find(is_soaking).unwrap()["status"]["nodeName"].take();
        let pod =
            until(|| fleet.pods_of("agent").into_iter().find(|pod| pod["spec"]["nodeName"] == node), Option::is_some)
                .unwrap();
        past_the_second_of(created(&pod) + jiff::SignedDuration::from_secs(2));
        let name = pod["metadata"]["name"].as_str().unwrap();
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        fleet.api.post(&format!("/api/v1/namespaces/default/pods/{name}/eviction"), &eviction).unwrap();
        until(record, |record| *record != soaking);
    }
    assert_has(
        &fleet.message("a", "PreflightFailed"),
        &["DaemonSet default/agent does not stay ready", node.as_str().unwrap()],
    );
}

#[test]
fn one_scratch_class_serves_every_try_and_after_an_hour_of_them_it_is_stalled() {
    let fleet = &Fleet::real();
    let mut operator = operator_with_rights(fleet);
    fleet.populate("a", tried(none()), 1, "0");
    fleet.steady(1);
    let classes = fleet.api.record(&fleet.classes());
    let release = fleet.release_ami("v20251001", Some(Boot::ProfileUnknown));
    fleet.aws(|aws| aws.no_capacity = true);
    fleet.declare("a", release, tried(none()));
    says(fleet, "a", "no capacity");

    operator.process.kill();
    let mut record: Value =
        serde_json::from_str(fleet.dnc("a")["status"]["preflightRecord"].as_str().unwrap()).unwrap();
    record["doubt"]["since"] = json!(jiff::Timestamp::now() - jiff::SignedDuration::from_hours(1));
    let status = json!({"status": {"preflightRecord": record.to_string()}});
    fleet.api.merge("test", &format!("{}/status", fleet.dnc_url("a")), &status).unwrap();
    let _operator = fleet.operator();
    fleet.reaches("a", "Stalled", "PreflightInconclusive");
    assert_eq!((command(fleet, &["status", "a"]).code, generation(fleet, "a")), (1, json!(1)));

    // EC2 has yet to learn of the instance profile, and does while the NodeClaim waits.
    fleet.aws(|aws| aws.no_capacity = false);
    let is_refused = |claim: &Value| condition(claim, "Launched")["reason"] == "InstanceProfileNameInvalid";
    within(std::time::Duration::from_secs(120), || {
        fleet.scratch("a").into_iter().find(is_refused).ok_or("none".into())
    });
    let claims = fleet.api.record(&fleet.nodes("nodeclaims"));
    fleet.aws(|aws| aws.faults.clear());
    fleet.synced("a", "InSync");
    assert_eq!([added(classes), added(claims)], [1, 0]);
}

#[test]
fn a_policy_against_karpenters_default_instance_types_is_not_held_against_the_change() {
    let fleet = &Fleet::real();
    let _operator = operator_with_rights(fleet);
    fleet.aws(|aws| aws.forbidden = vec!["m5.large".into()]);
    fleet.keep("a", none(), none());
    fleet.node_pool("a", "a", requiring("family In t3"));
    // Karpenter keeps its first verdict, which it gave before the class had a NodePool, until a cache expires.
    until(|| fleet.aws(|_| condition(&fleet.class("a"), "Ready")["status"].clone()), |ready| ready == "True");
    ask_for_node(fleet, "a");
    fleet.steady(1);

    fleet.declare("a", disk("60Gi"), tried(none()));
    assert_eq!(says(fleet, "a", "use check: Class")["preflight"]["state"], "Inconclusive");
    let class_only = tried(json!({"preflight": {"check": "Class"}}));
    fleet.keep("a", disk("60Gi"), class_only.clone());
    says(fleet, "a", "Not tried: a dry run");

    fleet.aws(|aws| aws.forbidden = vec!["# forbidden".into()]);
    fleet.declare("a", json!({"userData": "#!/bin/sh\n# forbidden\n"}), class_only);
    assert_has(&fleet.message("a", "PreflightFailed"), &["RunInstancesAuthCheckFailed"]);
    leaves_nothing(fleet, &["a"]);
}

#[test]
fn what_a_pre_flight_leaves_behind_is_seen_and_holds_up_no_other() {
    const CLASSES: [&str; 4] = ["orphaned", "lingering", "stuck", "other"];
    let fleet = &Fleet::real();
    let mut operator = operator_with_rights(fleet);
    CLASSES.iter().for_each(|class| fleet.populate(class, tried(none()), 1, "0"));
    fleet.steady(4);
    let of_kind = |class, kind: &str| {
        until(|| fleet.scratch(class).into_iter().find(|it| it["kind"] == kind), Option::is_some).unwrap()
    };
    let name = |object: &Value| object["metadata"]["name"].as_str().unwrap().to_owned();
    let doctor_finds = |object: &Value| {
        let title = format!("{}: ScratchObjectLeft", name(object));
        until(|| run(fleet.command(Operator::binary()).arg("doctor"), "").out, |found| found.contains(&title));
    };

    for class in &CLASSES[..2] {
        fleet.declare(class, disk("60Gi"), tried(soak("1h")));
        says(fleet, class, "must stay ready");
    }
    let lingering = of_kind("lingering", "EC2NodeClass");
    keep_for_ever(fleet, &lingering);
    fleet.set_rollout("lingering", soak("1s"));
    fleet.synced("lingering", "InSync");

    operator.process.kill();
    run(fleet.kubectl().args(["delete", "dnc", "orphaned", "--cascade=orphan"]), "").ok();
    let orphan = of_kind("orphaned", "EC2NodeClass");
    assert!(orphan["metadata"]["ownerReferences"].is_null());
    doctor_finds(&orphan);
    let _operator = fleet.operator();
    leaves_nothing(fleet, &["orphaned"]);

    fleet.declare("stuck", fleet.release_ami("v20251001", Some(Boot::ProfileUnknown)), tried(none()));
    let stuck = of_kind("stuck", "NodeClaim");
    keep_for_ever(fleet, &stuck);
    fleet.declare("other", disk("60Gi"), tried(none()));
    doctor_finds(&stuck);
    fleet.synced("other", "InSync");
    doctor_finds(&lingering);
    assert_has(&command(fleet, &["status"]).out, &[&name(&lingering), "iam:ListInstanceProfiles", &name(&stuck)]);
}
