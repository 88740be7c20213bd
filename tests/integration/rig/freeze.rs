//! `freeze` and `thaw`.

use super::command;
use crate::support::*;

#[cfg(feature = "rig-tests")]
pub(super) fn annotations(fleet: &Fleet, node: &str) -> Value {
    fleet.api.get(&format!("/api/v1/nodes/{node}"))["metadata"]["annotations"].take()
}

#[cfg(feature = "rig-tests")]
pub(super) fn kubectl(fleet: &Fleet, args: &[&str], input: &str) -> String {
    run(fleet.kubectl().args(args), input).ok()
}

#[cfg(feature = "rig-tests")]
#[test]
fn a_freeze_keeps_the_nodes_of_a_plain_class_with_no_operator() {
    let fleet = &Fleet::real();
    for (class, nodes) in [("web", 3), ("other", 1)] {
        fleet.api.apply("git", &fleet.manifest(class, none())).unwrap();
        fleet.set_budget(class, "100%");
        fleet.scale(class, "amd64", nodes);
    }
    let before = fleet.steady(4);
    let theirs = fleet.claims_of("web")[0]["status"]["nodeName"].as_str().unwrap().to_owned();
    kubectl(fleet, &["annotate", "node", &theirs, &format!("{DO_NOT_DISRUPT}=true")], "");
    let mistyped = command(fleet, &["freeze", "web", "wbe"]);
    assert_has(&mistyped.err, &["nothing was done", "no EC2NodeClass wbe. It has other, web"]);

    let frozen = command(fleet, &["freeze", "web"]).ok();
    assert_has(&frozen, &["web: 2 nodes frozen, 0 drifted", "someone else's do-not-disrupt: 1", "thaw web"]);
    assert_eq!(command(fleet, &["freeze", "web"]).ok(), frozen);
    assert_eq!(
        fleet.api.list(&fleet.classes()).iter().map(|it| &it["metadata"]["generation"]).collect::<Vec<_>>(),
        [1, 1]
    );

    // The other class shows that Karpenter has had its turn.
    ["web", "other"].iter().for_each(|class| drop(fleet.api.apply("git", &fleet.manifest(class, disk("60Gi")))));
    until(|| (fleet.left_of(&before), fleet.drift().len()), |counts| *counts == (3, 3));
    let status = command(fleet, &["status", "web"]);
    assert_has(&status.out, &["Blocked", "2: a freeze holds node", "frozen until `nodeclass-keeper thaw web`"]);
    let doctor = command(fleet, &["doctor", "-o", "json"]).json();
    assert_eq!(
        (&doctor["findings"][0]["reason"], &doctor["holds"][0]["nodes"]),
        (&json!("Frozen"), &json!(fleet.held()))
    );

    let unasked = command(fleet, &["thaw"]);
    assert_has(&unasked.out, &["web: this thaws 2 nodes. Karpenter may then replace 2 drifted nodes at once"]);
    assert_eq!((unasked.code, fleet.held().len(), fleet.left_of(&before)), (2, 2, 3));
    command(fleet, &["thaw", "--yes"]).ok();
    until(|| fleet.left_of(&before), |left| *left == 1);
    assert_eq!(annotations(fleet, &theirs)[DO_NOT_DISRUPT], "true");
    assert_has(&command(fleet, &["thaw"]).ok(), &["Nothing is frozen"]);
}

#[cfg(feature = "rig-tests")]
#[test]
fn the_operator_holds_the_nodes_that_come_later_and_ends_a_freeze_on_time() {
    let fleet = &Fleet::real().with_rollout_rights();
    let mut operator = fleet.operator();
    fleet.populate("kept", none(), 1, "100%");
    fleet.api.apply("git", &fleet.manifest("plain", none())).unwrap();
    fleet.set_budget("plain", "100%");
    fleet.steady(1);
    for wrong in ["0s", "-1h", "2d"] {
        assert_has(&command(fleet, &["freeze", &format!("--for={wrong}")]).err, &["such as 90m or 48h"]);
    }
    let frozen = command(fleet, &["freeze", "--reason", "INC-7\n\u{1b}[31m"]).ok();
    assert_has(&frozen, &["kept: 1 node frozen", "plain: 0 nodes frozen", "froze it at", r#"for "INC-7\n\u{1b}[31m""#]);
    let unchanged = frozen.replacen(" (", ". An earlier freeze lasts longer, and stands (", 1);
    assert_eq!(command(fleet, &["freeze", "--for=1s"]).ok().lines().next(), unchanged.lines().next());

    fleet.scale("kept", "amd64", 2);
    fleet.scale("plain", "amd64", 2);
    let before = fleet.steady(4);
    until(|| fleet.held().len(), |held| *held == 4);
    fleet.api.apply("git", &fleet.manifest("plain", disk("60Gi"))).unwrap();
    fleet.declare("kept", disk("60Gi"), none());
    assert_has(&fleet.message("kept", "Frozen"), &["froze it at", "INC-7"]);
    until(|| fleet.drift().len(), |drifted| *drifted == 2);
    let freeze = command(fleet, &["status", "plain", "-o", "json"]).json()["classes"][0]["holds"][0]["freeze"].take();
    assert!(freeze["by"].is_string() && freeze["until"].is_null(), "{freeze}");
    assert_eq!(fleet.left_of(&before), 4);

    // With no operator, the end of a freeze passes, and `status` says so.
    command(fleet, &["thaw", "plain", "--yes"]).ok();
    until(|| fleet.left_of(&before), |left| *left == 2);
    operator.process.kill();
    command(fleet, &["thaw", "--yes"]).ok();
    command(fleet, &["freeze", "--for=2s"]).ok();
    until(|| command(fleet, &["status", "plain"]).out, |out| out.contains("that time has passed"));
    let _operator = fleet.operator();
    until(|| (fleet.held().len(), fleet.left_of(&before)), |counts| *counts == (0, 0));
    assert!(!json!(fleet.api.list(&fleet.classes())).to_string().contains("nodeclass-keeper.dev/frozen"));
}

#[test]
fn a_frozen_class_takes_no_change_but_is_repaired_and_rolled_back() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let keeper = |args: &[&str]| run(world.command(Operator::binary()).args(args), "").ok();
    let protected = json!({"protect": true});
    let first = world.keep("a", none(), protected.clone());
    world.karpenter().stamp("a");
    world.karpenter().launch("node", "a", "pool");
    until(|| world.dnc("a")["status"]["nodes"]["total"].take(), |total| total == 1);
    let second = world.keep("a", disk("60Gi"), protected.clone());
    assert_has(&keeper(&["freeze"]), &["Changes of its template wait", "Still launching, and so not held yet: 1"]);

    world.undeclare("a");
    world.keep("a", disk("60Gi"), none());
    world.declare("a", disk("70Gi"), none());
    assert_has(&world.message("a", "Frozen"), &["nodeclass-keeper thaw a"]);
    world.damage("a", lose_dns());
    world.restored(&second);
    assert_eq!(world.keep("a", none(), none())["spec"], first["spec"]);

    world.declare("a", disk("70Gi"), none());
    world.synced("a", "Frozen");
    assert_has(&keeper(&["thaw", "a", "--yes"]), &["A change of the template has been waiting"]);
    world.synced("a", "InSync");
}

#[test]
fn a_freeze_leaves_out_the_nodes_of_a_change_that_was_rolled_back() {
    let fleet = &Fleet::stand_in();
    let _operator = fleet.operator();
    fleet.populate("web", none(), 1, "0");
    fleet.established(1);
    let old = fleet.current("web");
    fleet.keep("web", disk("60Gi"), none());
    fleet.scale("web", "amd64", 2);
    until(|| fleet.current("web").len() + fleet.instances().len(), |count| *count == 3);
    command(fleet, &["abort", "web", "--yes"]).ok();
    until(|| fleet.current("web"), |current| *current == old);
    let frozen = command(fleet, &["freeze"]).ok();
    assert_has(&frozen, &["1 node frozen, 0 drifted", "because a rollback is replacing them: 1"]);
}

#[test]
fn without_the_rights_a_change_in_waves_is_held_and_names_the_chart_value() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let waves = json!({"rollout": {"waves": [{"nodes": 1}]}});
    let before = world.keep("a", none(), waves.clone());
    assert_has(&world.warns("a", &["WavesUnavailable"]), &["rollouts.enabled"]);
    world.karpenter().stamp("a");
    world.karpenter().launch("node", "a", "pool");
    until(|| world.dnc("a")["status"]["nodes"]["total"].take(), |total| total == 1);

    world.declare("a", disk("60Gi"), waves);
    assert_has(&world.message("a", "WavesUnavailable"), &["rollouts.enabled"]);
    assert_eq!(world.class("a")["spec"], before["spec"]);
    world.grant_rollout_rights();
    world.synced("a", "InSync");
    world.warns("a", &[]);
}
