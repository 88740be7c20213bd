//! `cleanup`, after the operator has been uninstalled.

use super::command;
use super::web::*;
use crate::support::*;

#[test]
fn cleanup_leaves_only_the_holds_of_drifted_nodes_until_it_is_asked_to_release_them() {
    let fleet = &Fleet::real().with_rollout_rights();
    fleet.apply_file("deploy/preflight/rbac.yaml");
    let mut operator = Operator::start(fleet, &fleet.url, &["--leader-elect"]);
    let options = merged(following(canary("1h")), json!({"deletionPolicy": "Delete"}));
    let old = web_with(fleet, latest(), options.clone(), 3);
    fleet.keep("web", merged(latest(), disk("60Gi")), options);
    fleet.wave("web", 1, "Baking");
    let tried = super::preflight::tried(super::preflight::soak("1h"));
    fleet.populate("other", tried.clone(), 1, "100%");
    until(|| fleet.current("other").len(), |nodes| *nodes == 1);
    fleet.declare("other", disk("60Gi"), tried);
    fleet.scratch_claim("other", "Initialized");
    command(fleet, &["freeze", "other"]).ok();
    let node = format!("/api/v1/nodes/{}", fleet.claims_of("other")[0]["status"]["nodeName"].as_str().unwrap());

    assert_has(&command(fleet, &["cleanup", "--yes"]).err, &["nothing was done: the operator is still running"]);
    operator.process.kill();
    let taint = json!({"spec": {"taints": [{"key": "nodeclass-keeper.dev/taken-back", "effect": "NoSchedule"}]}});
    fleet.api.merge("nodeclass-keeper", &node, &taint).unwrap();
    let unasked = command(fleet, &["cleanup"]);
    assert_has(&unasked.out, &["other: this ends the freeze, and lifts 1 hold, which releases 0 drifted nodes"]);
    assert_eq!((unasked.code, fleet.held().len()), (2, 3));

    let cleaned = command(fleet, &["cleanup", "--yes"]);
    assert_has(&cleaned.out, &["nodeclass-keeper-releases-al2023: this deletes it", "2 drifted nodes of web"]);
    assert_eq!((cleaned.code, fleet.held().len(), tainted(fleet)), (1, 2, 0));
    until(|| fleet.api.list(&fleet.classes()).len(), |classes| *classes == 2);
    fleet.undeclare("web");
    assert_eq!((fleet.class("web").is_object(), fleet.left_of(&old)), (true, 2));

    let released = command(fleet, &["cleanup", "--release-drifted", "--yes"]).ok();
    assert_has(&released, &["web: this lifts 2 holds, which releases 2 drifted nodes", "Nothing is left"]);
    until(|| fleet.left_of(&old), |left| *left == 0);
}

#[test]
fn cleanup_removes_the_finalizers_although_karpenter_has_gone_first() {
    let world = World::new(V1_14);
    let mut operator = world.operator();
    world.keep("web", none(), json!({"deletionPolicy": "Delete"}));
    operator.process.kill();
    let crds = ["ec2nodeclasses.karpenter.k8s.aws", "nodeclaims.karpenter.sh", "nodepools.karpenter.sh"];
    run(world.kubectl().args(["delete", "crd", "--ignore-not-found"]).args(crds), "").ok();

    let cleaned = run(world.command(Operator::binary()).args(["cleanup", "--yes"]), "").ok();
    assert_has(&cleaned, &["DesiredNodeClass web: this removes its finalizer", "Nothing is left"]);
    assert_eq!(world.dnc("web")["metadata"]["finalizers"], Value::Null);
}
