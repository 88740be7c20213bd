//! The verdict and a rollback, where a test must decide when each NodeClaim comes and goes. `rig/verdict.rs` has the rest.

use crate::rollback::{abort, fail_a_launch, next_second};
use crate::support::*;

fn command(world: &World, args: &[&str]) -> Ran {
    run(world.command(Operator::binary()).args(args), "")
}

#[test]
fn an_abort_after_two_changes_that_have_not_succeeded_leads_to_the_spec_that_most_nodes_have() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let first = world.resource("a").keep_with_a_node();
    (0..3).for_each(|n| drop(world.karpenter().launch(&format!("old-{n}"), "a", "pool")));
    next_second();
    world.resource("a").with(disk("60Gi")).keep();
    world.karpenter().reconcile("a");
    world.karpenter().launch("of-the-change", "a", "pool");
    until(|| world.dnc("a")["status"]["nodes"]["total"].take(), |total| total == 5);
    next_second();

    let secret = world.resource("a").with(disk("70Gi")).with(json!({"userData": user_data()})).manual();
    secret.held();
    let approved = command(&world, &["approve", "a", "--yes"]).ok();
    world.synced("a", "InSync");
    let aborted = abort(&world, "a").ok();
    assert_has(&approved, &[r#"volumeSize: "60Gi" -> "70Gi""#, "spec.userData"]);
    assert_has(&aborted, &[r#"volumeSize: "70Gi" -> "50Gi""#, "spec.userData", "at most 1. Nodes that stay: 4."]);
    world.restored(&first);
    assert_eq!(world.karpenter().reconcile("a"), ["of-the-change"]);

    let history = world.synced("a", "Aborted")["status"]["history"].to_string();
    let status = command(&world, &["status", "a"]).out;
    assert_has(&history, &["50Gi", "60Gi", "70Gi"]);
    assert_has(&status, &[r#""60Gi" -> "70Gi""#]);
    assert!([approved, aborted, history, status].iter().all(|text| !text.contains(SECRET)));
}

#[test]
fn an_abort_that_cannot_land_keeps_no_fix_out() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    world.resource("a").keep_with_a_node();
    world.resource("a").with(disk("60Gi")).keep();
    let policy = Webhook::admission(&world, |class| {
        match class["spec"]["blockDeviceMappings"] == disk("50Gi")["blockDeviceMappings"] {
            true => Err("too small".into()),
            false => Ok(json!([])),
        }
    });
    world.admit(&policy, none(), Result::is_err);
    let mut command = world.command(Operator::binary());
    let _abort = Process::spawn(command.args(["abort", "a", "--yes"]), &world.file("abort.log", ""));
    assert_has(&world.message("a", "InvalidTemplate"), &["cannot be rolled back", "too small"]);

    let fixed = world.resource("a").with(disk("70Gi")).keep();
    world.settle();
    assert_eq!(world.synced("a", "InSync")["status"]["history"][0]["outcome"], "RollingOut");
    assert_eq!(fixed["spec"]["blockDeviceMappings"], disk("70Gi")["blockDeviceMappings"]);
}

#[test]
fn a_failure_is_remembered_while_node_claims_cannot_be_read_and_over_a_restart() {
    let world = World::new(V1_14);
    let proxy = Proxy::start(&world);
    let operator = Operator::start(&world, &proxy.url, &[]);
    world.resource("a").keep_with_a_node();
    next_second();
    world.resource("a").with(disk("60Gi")).keep();
    fail_a_launch(&world, "refused");
    world.reaches("a", "NodesHealthy", "NodesNotJoining");
    world.api.delete(&world.nodes("nodeclaims")).unwrap();
    until(|| world.dnc("a")["status"]["nodes"]["total"].take(), |total| total == 0);

    let versions = world.api.record(&world.dncs());
    drop(operator);
    proxy.set_for("/nodeclaims?", Fault::Answer(503));
    let _operator = Operator::start(&world, &proxy.url, &[]);
    until(|| world.dnc("a")["status"]["nodes"].take(), Value::is_null);
    proxy.set(Fault::None);
    let last = until(|| world.dnc("a"), |dnc| dnc["status"]["nodes"].is_object());
    for version in versions.through(&last) {
        let statuses = ["NodesHealthy", "RolledOut", "Stalled"].map(|it| &condition(&version, it)["status"]);
        assert_eq!(statuses, ["False", "False", "True"]);
    }
    assert_eq!(last["status"]["nodes"]["failures"][0]["name"], "refused");
}

#[test]
fn whatever_keeps_a_change_from_being_aborted_is_said_beforehand() {
    let world = World::new(V1_14);
    let mut operator = Operator::start(&world, &world.url, &["--leader-elect"]);
    let resource = world.resource("a").option(json!({"rollout": {"onFailure": "Abort"}}));
    let first = resource.keep_with_a_node();
    next_second();
    resource.with(disk("60Gi")).keep();
    world.warns("a", &[]);

    assert_has(&command(&world, &["pause", "a"]).ok(), &["Karpenter goes on replacing nodes", "nothing will abort"]);
    command(&world, &["resume", "a"]).ok();

    world.api.delete(&Api::url(&world.rollout("a", "Adoption", "Succeeded"))).unwrap();
    assert_has(
        &world.warns("a", &["AbortUnavailable"]),
        &["the stable spec was deleted or altered", "Revert the commit"],
    );
    fail_a_launch(&world, "refused");
    world.reaches("a", "Stalled", "NodesNotJoining");

    // The failure outlives both its NodeClaim and the resource.
    world.rollout("a", "Template", "Halted");
    world.api.delete(&format!("{}/refused", world.nodes("nodeclaims"))).unwrap();
    world.undeclare("a");
    resource.with(disk("60Gi")).keep();
    world.reaches("a", "Stalled", "NodesNotJoining");
    assert_has(&command(&world, &["status", "a"]).out, &["revert that change in Git"]);
    let correction = desired(V1_14, "a", disk("70Gi"), none()).to_string();
    assert_has(
        &run(world.command(Operator::binary()).args(["plan", "-f", "-"]), correction).out,
        &["AbortUnavailable"],
    );
    assert_eq!(resource.manual().keep()["spec"], first["spec"]);
    world.warns("a", &[]);

    let reports = || ["status", "doctor"].map(|verb| command(&world, &[verb]).out);
    assert!(reports().iter().all(|report| !report.contains("operator is running")), "{:?}", reports());
    operator.process.terminate();
    reports().iter().for_each(|report| assert_has(report, &["No operator is running", "nobody renews the Lease"]));
}

#[test]
fn an_abort_that_is_run_again_for_lack_of_an_answer_means_the_same_change() {
    let world = World::new(V1_14);
    let operator = world.operator();
    let first = world.resource("a").keep_with_a_node();
    let written = world.resource("a").with(disk("60Gi")).keep();
    world.resource("a").with(disk("70Gi")).manual().held();
    drop(operator);
    let logs = ["first.log", "second.log"].map(|name| world.file(name, ""));
    let _waiting = logs.map(|log| {
        let process = Process::spawn(world.command(Operator::binary()).args(["abort", "a", "--yes"]), &log);
        assert_has(&until(|| process.log(), |log| log.contains("a: ")), &["is blocked at the gate"]);
        until(|| world.dnc("a")["metadata"]["annotations"].to_string(), |all| all.contains("cancel"));
        process
    });

    let _operator = world.operator();
    assert_has(&world.message("a", "Aborted"), &["the class is unchanged"]);
    assert_eq!(world.class("a")["spec"], written["spec"]);
    abort(&world, "a").ok();
    world.restored(&first);
    until(|| world.message("a", "Aborted"), |message| message.contains("back on its stable spec"));
}

#[test]
fn a_launch_error_shows_no_user_data_of_a_spec_that_was_rolled_back() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    world.resource("a").keep();
    world.resource("a").with(json!({"userData": user_data()})).keep_with_a_node();
    world.reaches("a", "RolledOut", "NodesCurrent");
    fail_a_launch(&world, "quoting");
    let url = format!("{}/quoting/status", world.nodes("nodeclaims"));
    let mut status = world.api.get(&url)["status"].take();
    status["conditions"][0]["message"] = user_data().into();
    world.api.merge("karpenter", &url, &json!({"status": status})).unwrap();
    next_second();
    abort(&world, "a").ok();
    let report = command(&world, &["status", "a"]).out;
    assert!(report.contains("AMINotFound") && !report.contains(SECRET), "{report}");
}
