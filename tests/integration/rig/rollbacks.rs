//! A rollback leads to the stable spec, and never costs more than it saves.

use std::time::Duration;

use super::command;
use super::web::*;
use super::workloads::{lands_on, nodes_with};
use crate::support::*;

#[test]
fn a_rollback_to_an_ami_that_no_longer_suits_the_pods_halts_in_its_first_wave() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    let old_ami = web(fleet, canary("1s"), 3).remove(0).image;
    let before = fleet.class("web");
    let (edit, ami) = fleet.release_ailing("v20251001", "", None);
    fleet.keep("web", edit, canary("1s"));
    let machines = fleet.steady_with(3, |instance| instance.image == ami);
    fleet.rollout("web", "Template", "Succeeded");

    fleet.aws(|aws| aws.afflict(&old_ami, APP, Ailment::Crashes));
    command(fleet, &["abort", "web", "--yes"]).ok();
    fleet.restored(&before);
    lands_on(fleet, &old_ami, APP);
    let halted = fleet.rollout("web", "Rollback", "Halted");
    assert_eq!((untouched(fleet, &machines), fleet.ready(APP)), (2, 2));
    is_stalled(fleet);
    assert_eq!(halted["status"]["wave"], "1/2");
    assert_has(message(&halted), &[APP, "CrashLoopBackOff"]);
    assert_eq!(fleet.class("web")["spec"], before["spec"]);
}

#[test]
fn pods_run_while_a_rollback_cannot_replace_a_node_and_then_it_goes_in_waves_without_approval() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    web(fleet, none(), 3);
    let before = fleet.class("web");
    fleet.keep("web", disk("60Gi"), none());
    let machines = fleet.steady_with(3, |instance| instance.volumes_gib == [60]);

    let waves = |bake| json!([{"nodes": 1, "bake": bake}, {"nodes": 2, "bake": "1h", "approval": "Manual"}]);
    fleet.set_rollout("web", json!({"approval": "Manual", "waves": waves("1h")}));
    edit_pool(fleet, json!({"limits": {"cpu": "6"}, "disruption": {"budgets": [{"nodes": "0"}]}}));
    command(fleet, &["abort", "web", "--yes"]).ok();
    fleet.restored(&before);
    until(|| tainted(fleet), |nodes| *nodes == 3);
    past_the_second_of(jiff::Timestamp::now());
    fleet.deployment("small", 2, "10m", none());
    until(|| fleet.ready("small"), |ready| *ready == 2);
    assert_eq!((untouched(fleet, &machines), fleet.claims().len()), (3, 3));

    let rollback = fleet.rollout("web", "Rollback", "Progressing");
    edit_pool(fleet, json!({"limits": null, "disruption": {"budgets": [{"nodes": "100%"}]}}));
    fleet.wave("web", 1, "Baking");
    assert_eq!(untouched(fleet, &machines), 2);
    fleet.set_rollout("web", json!({"waves": waves("1s")}));
    fleet.wave("web", 2, "Baking");
    assert_eq!(untouched(fleet, &machines), 1);
    assert_eq!(fleet.rollout_reaches(&rollback, "Progressing")["status"]["wave"], "2/3");
    assert_eq!(actions(&fleet.rollout("web", "Template", "RolledBack")), ["Abort"]);
}

#[test]
fn a_scale_up_and_a_second_commit_do_not_make_a_bad_spec_the_stable_one() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    web(fleet, canary("1h"), 2);
    let first = fleet.class("web");
    let (edit, ami) = fleet.release_ailing("v20251001", "", None);
    fleet.keep("web", edit.clone(), canary("1h"));
    fleet.wave("web", 1, "Baking");
    fleet.scale("web", "amd64", 5);
    until(|| (fleet.current("web").len(), fleet.ready(APP)), |counts| *counts == (4, 5));
    until(|| fleet.dnc("web")["status"]["nodes"].take(), |nodes| nodes["total"] == 5 && nodes["joining"] == 0);

    fleet.keep("web", merged(edit, json!({"tags": {"team": "shop"}})), canary("1h"));
    fleet.aws(|aws| aws.afflict(&ami, APP, Ailment::Crashes));
    fleet.restored(&first);
    fleet.synced("web", "Aborted");

    // A node that was launched for the second commit may have no pod yet. It is healthy, so it waits for a wave.
    set_bake(fleet, "1s");
    until(|| (nodes_with(fleet, &ami).len(), fleet.ready(APP)), |counts| *counts == (0, 5));
    assert_eq!(story(fleet)[..3], ["Adoption Succeeded", "Template RolledBack", "Template RolledBack"]);
}

#[test]
fn a_second_bad_change_fails_although_no_node_ran_the_revert_before_it() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    web(fleet, none(), 2);
    let (first, first_ami) = fleet.release_ailing("v20251001", "", None);
    let (second, second_ami) = fleet.release_ailing("v20251002", APP, Some(Ailment::Crashes));
    fleet.keep("web", first, none());
    fleet.steady_with(2, |instance| instance.image == first_ami);
    fleet.aws(|aws| aws.afflict(&first_ami, APP, Ailment::Crashes));
    fleet.reaches("web", "WorkloadsHealthy", "WorkloadsFailing");
    let failed = fleet.rollout("web", "Template", "Halted");

    // No alias can be looked up while Karpenter lags.
    fleet.allow("web", "PinNotResolving");
    fleet.while_karpenter_lags(|| {
        fleet.keep("web", none(), none());
        fleet.keep("web", second, none());
    });
    lands_on(fleet, &second_ami, APP);
    until(|| nodes_with(fleet, &first_ami), Vec::is_empty);
    let halted = fleet.rollout_after(&failed, "Template", "Halted");
    fleet.settle();
    let dnc = fleet.reaches("web", "WorkloadsHealthy", "WorkloadsFailing");
    assert_eq!(["RolledOut", "Stalled"].map(|it| &condition(&dnc, it)["status"]), ["False", "True"]);
    assert_eq!(command(fleet, &["status", "web"]).code, 1);
    assert_has(message(&halted), &[APP, "CrashLoopBackOff"]);
}

#[test]
fn a_failure_that_outlasts_the_rollback_stalls_the_class_and_does_not_mark_the_release() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    let old = web_with(fleet, latest(), following(canary("1h")), 3);
    let before = fleet.class("web");

    // As when an image has left its registry, the app works only on the machines that have run it.
    fleet.aws(|aws| {
        aws.afflict("", APP, Ailment::Crashes);
        old.iter().for_each(|machine| aws.afflict(&machine.id, APP, Ailment::StartsSlowly(Duration::ZERO)));
    });
    let (_, ami) = fleet.release_ailing("v20251001", "", None);
    let release = fleet.rollout("web", "Release", "RolledBack");
    fleet.restored(&before);
    let halted = fleet.rollout_after(&release, "Rollback", "Halted");
    until(|| nodes_with(fleet, &ami), Vec::is_empty);
    until(|| release_state(fleet, "v20251001"), |state| state.is_string() && state != "Skipped");
    is_stalled(fleet);

    assert_eq!((untouched(fleet, &old), fleet.ready(APP)), (2, 2));
    assert_has(message(&halted), &[APP]);
    assert_eq!(story(fleet), ["Adoption Succeeded", "Release RolledBack", "Rollback Halted"]);
}
