//! What has failed is remembered, and nothing else is.

use super::command;
use super::preflight::generation;
use super::web::*;
use super::workloads::nodes_with;
use crate::support::*;

const RELEASE: &str = "v20251001";

/// Pins a release that crashes pods on top of `base`, and reverts that once it is rolled back. Returns the bad edit.
#[track_caller]
fn fail_and_revert(fleet: &Fleet, base: Value) -> Value {
    web_with(fleet, base.clone(), canary("1s"), 1);
    let (edit, ami) = fleet.release_ailing(RELEASE, APP, Some(Ailment::Crashes));
    let edit = merged(base.clone(), edit);
    fleet.declare("web", edit.clone(), canary("1s"));
    fleet.synced("web", "Aborted");
    until(|| (nodes_with(fleet, &ami).len(), fleet.ready(APP)), |counts| *counts == (0, 1));
    fleet.keep("web", base, canary("1s"));
    fleet.rollout("web", "Rollback", "Succeeded");
    edit
}

#[test]
fn after_a_revert_history_says_what_failed_and_plan_warns_of_it() {
    let fleet = &Fleet::real().with_rollout_rights();
    let operator = fleet.operator();
    let base = json!({"userData": user_data()});
    let failed = fail_and_revert(fleet, base.clone());

    let plan = |edit: Value| {
        let file = fleet.file("web.json", &desired(fleet.release, "web", edit, canary("1s")).to_string());
        let ran = command(fleet, &["plan", "-f", file.to_str().unwrap()]);
        assert_eq!(ran.code, 1, "{ran:?}");
        ran.out
    };
    assert_has(&plan(failed.clone()), &["FailedBefore"]);
    assert_has(&plan(merged(failed, disk("60Gi"))), &["FailedBefore"]);
    assert!(!plan(merged(base.clone(), disk("60Gi"))).contains("FailedBefore"));
    assert!(!plan(merged(base, fleet.release_ami("v20251002", None))).contains("FailedBefore"));

    // A later rollout changes the secret itself. The history needs neither the operator nor the resource.
    fleet.set_budget("web", "0");
    fleet.keep("web", json!({"userData": user_data() + "echo joined\n"}), canary("1s"));
    fleet.rollout("web", "Template", "Progressing");
    let rolled_back = fleet.rollout("web", "Template", "RolledBack");
    drop(operator);
    fleet.undeclare("web");

    assert_has(message(&rolled_back), &[APP, "CrashLoopBackOff"]);
    let evidence = rolled_back["status"]["evidence"].as_array().unwrap();
    let crash = evidence.iter().find(|it| it["subject"].as_str().unwrap().contains(APP)).unwrap();
    assert!(crash["verdict"].as_str().unwrap().eq_ignore_ascii_case("fail"), "{crash}");
    let node = crash["nodes"][0].as_str().unwrap();
    let name = rolled_back["metadata"]["name"].as_str().unwrap();
    let json = command(fleet, &["history", "web", "-o", "json"]).json().to_string();
    assert_has(&json, &[node]);
    assert_has(&command(fleet, &["history"]).ok(), &[name, "RolledBack", "Rollback", APP]);
    for told in [command(fleet, &["history", "web"]).ok(), json] {
        assert_has(&told, &[name, "RolledBack", "Rollback", RELEASE, APP, "CrashLoopBackOff"]);
        assert!(!told.contains(SECRET) && !told.contains(LAST_WORDS), "{told}");
    }
}

#[test]
fn releases_skips_a_version_that_failed_when_it_was_pinned_by_hand() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    fail_and_revert(fleet, none());
    let (machines, written) = (fleet.instances(), generation(fleet, "web"));

    fleet.declare("web", latest(), following(canary("1s")));
    until(|| release_state(fleet, RELEASE), |state| state == "Skipped");
    assert_eq!((untouched(fleet, &machines), generation(fleet, "web")), (machines.len(), written));

    let (_, ami) = fleet.release_ailing("v20251002", "", None);
    fleet.steady_with(1, |instance| instance.image == ami);
}

#[test]
fn a_release_that_failed_together_with_a_commit_is_tried_again_alone() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    web_with(fleet, latest(), following(canary("1h")), 1);
    let before = fleet.class("web");
    fleet.set_budget("web", "0");
    let (_, ami) = fleet.release_ailing(RELEASE, "", None);
    fleet.wave("web", 1, "Blocked");
    let released = fleet.class("web");
    assert_has(&released["spec"].to_string(), &[RELEASE]);
    let release = fleet.rollout("web", "Release", "Progressing");

    // The first new node has both the release and the commit.
    fleet.keep("web", merged(latest(), bad_script(fleet)), following(canary("1h")));
    fleet.set_budget("web", "100%");
    fleet.synced("web", "Aborted");
    fleet.restored(&before);
    fleet.rollout_reaches(&release, "RolledBack");
    let commit = fleet.rollout("web", "Template", "RolledBack");

    fleet.declare("web", latest(), following(canary("1s")));
    let again = fleet.rollout_after(&commit, "Release", "Progressing");
    fleet.restored(&released);
    fleet.steady_with(1, |instance| instance.image == ami);
    fleet.rollout_reaches(&again, "Succeeded");
    assert_eq!(fleet.dnc("web")["status"]["releases"]["inForce"], RELEASE);
}
