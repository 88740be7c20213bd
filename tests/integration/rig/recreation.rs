//! A resource that is deleted and created again, as Terraform does on each edit, goes on where the last one stopped.

use super::command;
use super::web::*;
use super::workloads::nodes_with;
use crate::support::*;

#[test]
fn a_new_resource_goes_on_with_the_wave_and_rolls_it_back() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    let old = web(fleet, canary("1h"), 3);
    let before = fleet.class("web");
    let (edit, ami) = fleet.release_ailing("v20251001", "", None);
    let recreate = || {
        fleet.undeclare("web");
        fleet.settle();
        fleet.declare("web", edit.clone(), canary("1h"));
    };
    fleet.keep("web", edit.clone(), canary("1h"));
    let baking = fleet.wave("web", 1, "Baking");
    let rollout = fleet.rollout("web", "Template", "Progressing");

    recreate();
    assert_eq!(fleet.wave("web", 1, "Baking")["bakeEnds"], baking["bakeEnds"]);
    assert_eq!((untouched(fleet, &old), fleet.held().len()), (2, 2));

    fleet.aws(|aws| aws.afflict(&ami, APP, Ailment::Crashes));
    let restored = fleet.restored(&before);
    fleet.rollout_reaches(&rollout, "RolledBack");

    // The next resource comes in the middle of the rollback, and still has the bad template.
    recreate();
    assert_has(&fleet.message("web", "Aborted"), &["CrashLoopBackOff"]);
    until(|| (nodes_with(fleet, &ami).len(), fleet.ready(APP)), |counts| *counts == (0, 3));
    assert_eq!(untouched(fleet, &old), 2);
    assert_eq!(fleet.class("web")["metadata"]["generation"], restored["metadata"]["generation"]);
    let causes: Vec<_> = fleet.rollouts("web").iter().map(|it| it["spec"]["cause"].clone()).collect();
    assert_eq!(causes, ["Adoption", "Template", "Rollback"]);
}

#[test]
fn a_new_resource_whose_template_awaits_approval_still_protects_repairs_and_paces() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    fleet.apply_file("deploy/protect/policy.yaml");
    let options = merged(canary("1h"), json!({"protect": true, "rollout": {"approval": "Manual"}}));
    let old = web(fleet, options.clone(), 3);
    let (before, url) = (fleet.class("web"), fleet.class_url("web"));
    let damage = json!({"spec": lose_dns()});
    let by_hand = || fleet.api.send("PATCH", &format!("{url}?dryRun=All"), "application/merge-patch+json", &damage);
    fleet.declare("web", disk("60Gi"), options.clone());
    fleet.synced("web", "AwaitingApproval");
    let pending = fleet.rollout("web", "Template", "Pending");
    until(by_hand, Result::is_err).unwrap_err();

    fleet.undeclare("web");
    until(by_hand, Result::is_ok).unwrap();
    fleet.declare("web", disk("60Gi"), options);
    fleet.synced("web", "AwaitingApproval");
    assert_eq!(until(by_hand, Result::is_err).unwrap_err().code, 403);

    // Karpenter's own writes pass the protection.
    fleet.api_as(&fleet.karpenter_token()).merge("karpenter", &url, &damage).unwrap();
    fleet.restored(&before);
    fleet.established(3);

    drift_from_outside(fleet, || label_pool(fleet, Some("edited")));
    fleet.wave("web", 1, "Baking");
    assert_eq!((untouched(fleet, &old), fleet.held().len()), (2, 2));
    assert_eq!(fleet.class("web")["spec"], before["spec"]);
    fleet.rollout("web", "NodePool", "Progressing");
    fleet.rollout_reaches(&pending, "Pending");
}

#[test]
fn a_halted_rollout_that_is_deleted_halts_again_and_a_deleted_rollback_goes_on() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    let options = json!({"rollout": {"waves": [{"nodes": 1, "bake": "1h"}]}});
    let old = web(fleet, options.clone(), 3);
    let before = fleet.class("web");
    let delete = |rollout: Value| fleet.api.delete(&Api::url(&rollout)).unwrap();
    fleet.keep("web", bad_script(fleet), options);
    let halted = fleet.rollout("web", "Template", "Halted");
    until(|| fleet.left_of(&old), |left| *left == 2);

    delete(halted);
    assert_has(message(&fleet.rollout("web", "Template", "Halted")), &["CrashLoopBackOff"]);
    assert_eq!(untouched(fleet, &old), 2);

    assert_has(&command(fleet, &["abort", "web", "--yes"]).ok(), &["at most 1. Nodes that stay: 2."]);
    let restored = fleet.restored(&before);
    delete(fleet.rollout("web", "Rollback", "Progressing"));
    until(|| fleet.ready(APP), |ready| *ready == 3);
    fleet.synced("web", "Aborted");
    assert_eq!(untouched(fleet, &old), 2);
    assert_eq!(fleet.class("web")["metadata"]["generation"], restored["metadata"]["generation"]);
    assert_eq!(story(fleet)[1], "Template RolledBack");
}

#[test]
fn neither_a_commit_that_mends_nothing_nor_the_loss_of_all_rollouts_ends_a_halt() {
    let fleet = &Fleet::real().with_rollout_rights();
    let operator = fleet.operator();
    let options = json!({"rollout": {"waves": [{"nodes": 1, "bake": "1s"}]}});
    let old = web(fleet, options.clone(), 3);
    fleet.keep("web", bad_script(fleet), options.clone());
    let halted = fleet.rollout("web", "Template", "Halted");
    until(|| fleet.left_of(&old), |left| *left == 2);

    let terms = json!([{"tags": {"karpenter.sh/discovery": "prod"}}, {"id": "subnet-d"}]);
    fleet.keep("web", merged(bad_script(fleet), json!({"subnetSelectorTerms": terms})), options);
    fleet.rollout_after(&halted, "Template", "Halted");
    assert_eq!(untouched(fleet, &old), 2);

    drop(operator);
    fleet.rollouts("web").iter().for_each(|rollout| drop(fleet.api.delete(&Api::url(rollout)).unwrap()));
    let _operator = fleet.operator();
    assert_has(message(&fleet.rollout("web", "Other", "Halted")), &["CrashLoopBackOff"]);
    assert_eq!(untouched(fleet, &old), 2);
}
