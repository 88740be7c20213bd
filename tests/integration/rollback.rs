//! The corners of a rollback. `rig/` has the main road, with nodes that come and go.

use crate::support::*;

pub fn abort(world: &World, name: &str) -> Ran {
    run(world.command(Operator::binary()).args(["abort", name, "--yes"]), "")
}

/// Creation times are whole seconds. What is created after this has a later one than all before.
pub fn next_second() {
    let second = || jiff::Timestamp::now().as_second();
    let before = second();
    until(second, |now| *now > before);
}

/// Gives class `a` a NodeClaim whose launch error blames the spec.
pub fn fail_a_launch(world: &World, name: &str) {
    world.karpenter().stamp("a");
    let claim = world.api.apply("karpenter", &world.karpenter().node_claim(name, &world.class("a"), "pool")).unwrap();
    let time = &claim["metadata"]["creationTimestamp"];
    let refused = json!({"type": "Launched", "status": "Unknown", "reason": "AMINotFound", "message": "", "lastTransitionTime": time});
    world
        .api
        .merge("karpenter", &(Api::url(&claim) + "/status"), &json!({"status": {"conditions": [refused]}}))
        .unwrap();
}

fn ami(version: &str) -> Value {
    json!({"amiSelectorTerms": [{"alias": format!("al2023@{version}")}]})
}

#[test]
fn a_revert_is_free_to_the_stable_spec_and_not_to_one_that_no_node_has_joined_from() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let first = world.resource("a").keep_with_a_node();
    next_second();
    for size in ["60Gi", "70Gi"] {
        world.resource("a").with(disk(size)).keep();
    }
    world.resource("a").manual().with(disk("60Gi")).held();
    assert_eq!(world.resource("a").manual().keep()["spec"], first["spec"]);
}

#[test]
fn an_abort_counts_the_nodes_of_the_change_that_it_leads_past() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    world.resource("a").keep_with_a_node();
    next_second();
    world.resource("a").with(ami("v20260101")).keep();
    world.karpenter().launch("joined", "a", "pool");
    next_second();
    ["one", "two", "three"].iter().for_each(|name| fail_a_launch(&world, name));
    world.reaches("a", "NodesHealthy", "NodesNotJoining");
    next_second();
    world.resource("a").with(ami("v20260202")).keep();
    assert_has(&abort(&world, "a").ok(), &["at most 4. Nodes that stay: 1."]);
}

#[test]
fn an_abort_leads_past_a_change_that_no_node_has_joined_from_and_keeps_the_metadata() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    world.api.apply("git", &world.manifest("a", none())).unwrap();
    world.karpenter().launch("node", "a", "pool");
    let first = world.class("a");
    next_second();
    let labelled = json!({"adoption": "Overwrite", "template": {"metadata": {"labels": {"team": "ml"}}}});
    for size in ["60Gi", "70Gi"] {
        world.resource("a").option(labelled.clone()).with(disk(size)).keep();
    }
    abort(&world, "a").ok();
    assert_eq!(world.restored(&first)["metadata"]["labels"]["team"], "ml");
    let history = world.synced("a", "Aborted")["status"]["history"].take();
    assert_eq!(
        [&history[0]["outcome"], &history[1]["outcome"], &history[1]["manager"]],
        ["Aborted", "Superseded", "git"]
    );
}

#[test]
fn a_revert_puts_back_the_ignored_value_that_its_commit_overwrote() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let ignoring = world.resource("a").ignoring("/spec/context");
    ignoring.keep_with_a_node();
    let record = world.dnc("a")["status"]["record"].take();
    let theirs = world.damage("a", json!({"context": "theirs"}));
    until(|| world.dnc("a")["status"]["record"].take(), |now| *now != record);
    assert_eq!(world.resource("a").keep()["spec"]["context"], Value::Null);
    assert_eq!(ignoring.manual().keep()["spec"], theirs["spec"]);
}

#[test]
fn a_rollout_that_ended_while_the_class_had_no_resource_leaves_no_way_round_the_gate() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    world.resource("a").keep_with_a_node();
    world.resource("a").with(disk("60Gi")).keep();
    world.undeclare("a");
    world.api.delete(&world.nodes("nodeclaims")).unwrap();
    world.karpenter().stamp("a");
    world.karpenter().launch("new", "a", "pool");
    world.settle();
    (0..2).for_each(|_| next_second());
    let reverted = world.resource("a").manual().option(json!({"rollout": {"joinTimeout": "1s"}}));
    assert_eq!(reverted.held()["nodes"], 1);
}

#[test]
fn a_write_that_fails_is_neither_rolled_out_nor_passed_over_in_silence() {
    let world = World::new(V1_14);
    let proxy = Proxy::start(&world);
    let _operator = Operator::start(&world, &proxy.url, &[]);
    world.resource("a").keep();
    world.karpenter().stamp("a");
    proxy.set_for("force=true", Fault::Answer(503));
    world.resource("a").with(disk("60Gi")).declare();
    assert_eq!(condition(&world.synced("a", "ApiError"), "RolledOut")["reason"], "TemplateNotApplied");
    proxy.set(Fault::None);
    world.synced("a", "InSync");
}

#[test]
fn an_edit_by_hand_that_no_node_has_is_no_rollback() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let first = world.resource("a").keep_with_a_node();
    let command = |verb| run(world.command(Operator::binary()).args([verb, "a"]), "").ok();
    command("pause");
    world.warns("a", &["Paused"]);
    world.damage("a", json!({"context": "oops"}));
    world.karpenter().stamp("a");
    until(|| world.dnc("a")["status"]["nodes"]["drifted"].take(), |drifted| drifted == 1);
    command("resume");
    world.restored(&first);
    world.synced("a", "InSync");
    assert_has(&abort(&world, "a").err, &["no earlier spec"]);
}

#[test]
fn a_change_to_a_class_with_no_node_is_judged_by_its_first_ones() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let resource = world.resource("a").option(json!({"rollout": {"onFailure": "Abort"}}));
    let first = resource.keep();
    resource.with(disk("60Gi")).keep();
    world.karpenter().stamp("a");
    world.reaches("a", "RolledOut", "NodesCurrent");

    world.api.apply("karpenter", &world.karpenter().node_claim("first", &world.class("a"), "pool")).unwrap();
    world.reaches("a", "RolledOut", "AwaitingNodes");
    fail_a_launch(&world, "first");
    world.synced("a", "Aborted");
    world.restored(&first);
}

#[test]
fn an_abort_shows_although_a_later_change_was_waiting_and_a_retry_does_not_approve_that() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let resource = world.resource("a").option(json!({"rollout": {"onFailure": "Abort"}}));
    let first = resource.keep_with_a_node();
    next_second();
    resource.with(disk("60Gi")).keep();
    resource.manual().with(disk("70Gi")).held();
    fail_a_launch(&world, "bad");
    assert_has(&world.message("a", "Aborted"), &["AMINotFound"]);

    run(world.command(Operator::binary()).args(["retry", "a"]), "").ok();
    world.synced("a", "AwaitingApproval");
    assert_eq!(world.class("a")["spec"], first["spec"]);
}

#[test]
fn a_class_that_is_not_ready_aborts_only_a_change_that_may_be_the_cause() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let [before, succeeded, cause] = ["before", "succeeded", "cause"].map(|name| {
        let resource = world.resource(name).option(json!({"rollout": {"onFailure": "Abort"}}));
        resource.keep_with_a_node();
        resource.with(disk("60Gi"))
    });
    let fail = |name| world.karpenter().set_ready(name, "False", "SubnetsNotFound");
    fail("before");
    world.reaches("before", "Ready", "SubnetsNotFound");
    [before, succeeded, cause].iter().for_each(|changed| drop(changed.keep()));
    next_second();
    world.karpenter().stamp("succeeded");
    world.karpenter().launch("new", "succeeded", "pool");
    world.api.delete(&format!("{}/succeeded-node", world.nodes("nodeclaims"))).unwrap();
    until(|| world.rollout("succeeded", "Template", "Progressing"), |it| it["status"]["lastBakeSince"].is_string());
    run(world.command(Operator::binary()).args(["promote", "succeeded", "--yes"]), "").ok();
    world.rollout("succeeded", "Template", "Succeeded");

    ["before", "succeeded", "cause"].into_iter().for_each(fail);
    world.synced("cause", "Aborted");
    for name in ["before", "succeeded"] {
        assert_eq!(condition(&world.reaches(name, "RolledOut", "ClassNotReady"), "Synced")["reason"], "InSync");
    }
}

#[test]
fn cancelling_a_change_shows_no_default_as_removed() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let manual = json!({"rollout": {"approval": "Manual"}});
    let defaults = world.keep("a", none(), none())["spec"]["metadataOptions"].take();
    world.keep("a", json!({"metadataOptions": defaults}), manual.clone());
    world.karpenter().stamp("a");
    world.karpenter().launch("node", "a", "pool");
    until(|| world.dnc("a")["status"]["nodes"]["total"].take(), |total| total == 1);
    world.declare("a", disk("60Gi"), manual);
    world.synced("a", "AwaitingApproval");
    let shown = run(world.command(Operator::binary()).args(["abort", "a", "--yes"]), "").ok();
    assert!(shown.contains("60Gi") && !shown.contains("metadataOptions"), "{shown}");
}
