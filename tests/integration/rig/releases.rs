//! AMI releases go through the gate by themselves. Karpenter, the scheduler and the controllers are real.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::command;
use super::fit::requiring;
use super::preflight::{generation, operator_with_rights, tried};
use crate::support::*;

const FIRST: &str = "v20250915";
const WATCH: &str = "nodeclass-keeper-releases-al2023";

fn alias(alias: &str) -> Value {
    json!({"amiSelectorTerms": [{"alias": alias}]})
}

fn latest() -> Value {
    alias("al2023@latest")
}

fn following(min_age: &str, rollout: Value) -> Value {
    json!({"rollout": merged(json!({"releases": {"minAge": min_age}}), rollout)})
}

fn pin(fleet: &Fleet, class: &str) -> String {
    fleet.class(class)["spec"]["amiSelectorTerms"][0]["alias"].as_str().unwrap_or_default().into()
}

#[track_caller]
fn reaches(fleet: &Fleet, class: &str, version: &str) {
    within(Duration::from_secs(300), || {
        let dnc = fleet.dnc(class);
        let is_done = ["Ready", "RolledOut"].iter().all(|type_| condition(&dnc, type_)["status"] == "True");
        let is_there =
            is_done && dnc["status"]["releases"]["inForce"] == version && pin(fleet, class).ends_with(version);
        is_there.then_some(()).ok_or(format!("{:#}", json!([dnc["status"]["releases"], dnc["status"]["conditions"]])))
    });
}

/// Waits until the release has this state, and returns it.
#[track_caller]
fn candidate(fleet: &Fleet, class: &str, version: &str, state: &str) -> Value {
    within(Duration::from_secs(180), || {
        let releases = fleet.dnc(class)["status"]["releases"].take();
        let mut all = releases["candidates"].as_array().into_iter().flatten();
        all.find(|it| it["version"] == version && it["state"] == state).cloned().ok_or(releases.to_string())
    })
}

/// A class that follows releases, with one NodePool of amd64 nodes.
fn populate(fleet: &Fleet, class: &str, options: Value, nodes: usize) {
    fleet.declare(class, latest(), options);
    fleet.set_budget(class, "100%");
    fleet.scale(class, "amd64", nodes);
}

fn plan(fleet: &Fleet, manifest: Value) -> Ran {
    let file = fleet.file("plan.json", &manifest.to_string());
    command(fleet, &["plan", "-f", file.to_str().unwrap()])
}

#[test]
fn a_commit_on_a_pin_whose_withdrawal_was_never_seen_goes_with_the_next_release() {
    let fleet = &Fleet::real();
    let _operator = fleet.operator();
    let options = following("168h", json!({"preflight": {"check": "Class"}}));
    populate(fleet, "web", options.clone(), 1);
    reaches(fleet, "web", FIRST);
    fleet.aws(|aws| {
        aws.publish("al2023@v20251001");
        aws.images.retain(|image| image.alias != ALIAS);
    });
    candidate(fleet, "web", "v20251001", "Waiting");

    fleet.declare("web", merged(latest(), disk("60Gi")), options);
    assert_has(&fleet.message("web", "PinNotResolving"), &["take web --release v20251001"]);
    command(fleet, &["take", "web", "--release", "v20251001", "--yes"]).ok();
    reaches(fleet, "web", "v20251001");
    fleet.steady_with(1, |instance| instance.volumes_gib == [60]);
}

#[test]
fn a_chain_of_three_classes_ends_on_the_last_good_release_and_only_the_first_meets_a_bad_one() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = operator_with_rights(fleet);
    for (class, after) in [("batch", None), ("web", Some(["batch"])), ("db", Some(["web"]))] {
        let waves = json!([{"nodes": 1, "bake": "10s"}]);
        let guards = tried(json!({"onFailure": "Abort", "joinTimeout": "60s", "waves": waves, "after": after}));
        populate(fleet, class, following("2s", guards["rollout"].clone()), 2);
    }
    fleet.scale("batch", "arm64", 2);
    fleet.established(8);

    fleet.release_ami("v20251001", None);
    ["batch", "web", "db"].iter().for_each(|class| reaches(fleet, class, "v20251001"));
    let written = |class| fleet.dnc(class)["status"]["history"][0]["time"].as_str().unwrap().to_owned();
    assert!(written("batch") < written("web") && written("web") < written("db"));
    fleet.established(8);
    let old = fleet.instances();

    fleet.release_ami("v20251002", Some(Boot::NeverRegisters));
    assert_has(&candidate(fleet, "batch", "v20251002", "Skipped").to_string(), &["failed its pre-flight"]);
    assert_eq!(fleet.left_of(&old), 8);

    let (_, crashing) = fleet.release_ailing("v20251003", "", Some(Ailment::Crashes));
    assert_has(&candidate(fleet, "batch", "v20251003", "Skipped").to_string(), &["aborted", "CrashLoopBackOff"]);
    reaches(fleet, "batch", "v20251001");
    fleet.steady_with(8, |instance| instance.image != crashing);
    println!("of 8 old nodes, {} are left", fleet.left_of(&old));
    for (arch, nodes) in [("amd64", 6), ("arm64", 2)] {
        let ami = fleet.aws(|aws| aws.ami("al2023@v20251001", arch));
        let group: Vec<_> = old.iter().filter(|it| it.image == ami).cloned().collect();
        assert!(group.len() == nodes && fleet.left_of(&group) >= nodes - 1, "{arch}");
    }
    for class in ["web", "db"] {
        let says = |releases: &Value| releases.to_string().matches("batch goes first, and has skipped it").count() == 2;
        assert_eq!(until(|| fleet.dnc(class)["status"]["releases"].take(), says)["next"], Value::Null);
    }
    let status = command(fleet, &["status"]);
    assert_has(&status.out, &["al2023@v20251001 is current", "v20251003 (Skipped): It was aborted"]);
    fleet.event("batch", "ReleaseSkipped: al2023@v20251003");

    fleet.release_ami("v20251004", None);
    ["batch", "web", "db"].iter().for_each(|class| reaches(fleet, class, "v20251004"));
    let last = ["amd64", "arm64"].map(|arch| fleet.aws(|aws| aws.ami("al2023@v20251004", arch)));
    fleet.steady_with(8, |instance| last.contains(&instance.image));
    // Each later class was created, and then written once for each good release.
    assert_eq!(["web", "db"].map(|class| generation(fleet, class)), [3, 3]);
    let history = fleet.dnc("batch")["status"]["history"].take();
    let outcomes = history.as_array().unwrap().iter().map(|past| &past["outcome"]);
    assert_eq!(Vec::from_iter(outcomes), ["RolledOut", "Aborted", "RolledOut"]);
    assert_eq!(history[0]["manager"], "nodeclass-keeper");
    until(|| fleet.api.list(&fleet.classes()).len(), |classes| *classes == 4);
    assert!(fleet.claims_of(WATCH).is_empty());
}

#[test]
fn turning_it_on_replaces_no_node_and_a_release_that_is_incomplete_or_withdrawn_is_not_taken() {
    let fleet = &Fleet::real();
    let _operator = fleet.operator();
    let families = [("al2023", FIRST, "v20251001", "v20251002"), ("bottlerocket", "v1.45.0", "v1.46.0", "v1.47.0")];
    let class = |family: &str| merged(alias(&format!("{family}@latest")), json!({"blockDeviceMappings": []}));
    for (family, first, ..) in families {
        fleet.aws(|aws| aws.publish_for_gpus(&format!("{family}@{first}")));
        fleet.api.apply("git", &fleet.manifest(family, class(family))).unwrap();
        fleet.node_pool(family, family, requiring("family In m5 c6g g4dn"));
        fleet.scale(family, "amd64", 1);
        fleet.scale(family, "arm64", 1);
        let selector = json!({"karpenter.sh/nodepool": family, "karpenter.k8s.aws/instance-family": "g4dn"});
        fleet.steady(if family == "al2023" { 2 } else { 5 });
        fleet.workload(&format!("{family}-gpu"), 1, json!({"spec": {"nodeSelector": selector}}));
    }
    fleet.established(6);
    let old = fleet.instances();
    assert_eq!(std::collections::BTreeSet::from_iter(old.iter().map(|it| &it.image)).len(), 6);

    // One is kept already, and the other is taken over by the same commit.
    let manual = |min_age| following(min_age, json!({"approval": "Manual"}));
    fleet.keep("al2023", class("al2023"), json!({"rollout": {"approval": "Manual"}}));
    assert_has(&fleet.warns("al2023", &["AMINotPinned"]), &["spec.rollout.releases"]);
    for (family, first, ..) in families {
        let planned = plan(fleet, desired(fleet.release, family, class(family), manual("1s")));
        assert_has(&planned.out, &[&format!("\"{family}@latest\" -> \"{family}@{first}\""), "Replaces no nodes"]);
        fleet.declare(family, class(family), manual("1s"));
        reaches(fleet, family, first);
        fleet.warns(family, &[]);
    }

    for (family, first, incomplete, withdrawn) in families {
        fleet.aws(|aws| aws.publish(&format!("{family}@{incomplete}")));
        assert_has(&candidate(fleet, family, incomplete, "Incomplete").to_string(), &["nvidia"]);
        assert_has(&command(fleet, &["take", family, "--yes"]).err, &["cannot take", "nvidia"]);

        let release = format!("{family}@{withdrawn}");
        fleet.aws(|aws| (aws.publish(&release), aws.publish_for_gpus(&release)));
        assert_eq!(fleet.synced(family, "AwaitingApproval")["status"]["change"]["nodes"], 3);
        fleet.aws(|aws| aws.images.retain(|image| image.alias != release));
        candidate(fleet, family, withdrawn, "Withdrawn");
        fleet.synced(family, "InSync");
        assert_eq!((pin(fleet, family), generation(fleet, family)), (format!("{family}@{first}"), json!(2)));
    }
    assert!(fleet.drift().is_empty() && fleet.left_of(&old) == 6 && fleet.instances().len() == 6);

    // The variant comes late. A person calls the release off at the gate, and then wants it after all.
    fleet.aws(|aws| aws.publish_for_gpus("al2023@v20251001"));
    fleet.synced("al2023", "AwaitingApproval");
    assert_has(&command(fleet, &["abort", "al2023", "--yes"]).ok(), &["\"al2023@v20250915\" -> \"al2023@v20251001\""]);
    candidate(fleet, "al2023", "v20251001", "Skipped");
    assert_has(&command(fleet, &["take", "al2023", "--yes"]).err, &["has skipped v20251001", "--release v20251001"]);
    command(fleet, &["retry", "al2023"]).ok();
    fleet.synced("al2023", "AwaitingApproval");
    command(fleet, &["approve", "al2023", "--yes"]).ok();
    reaches(fleet, "al2023", "v20251001");
}

#[test]
fn a_release_keeps_its_age_through_a_restart_and_a_new_resource_and_the_class_keeps_its_pin() {
    let fleet = &Fleet::real();
    let mut operator = fleet.operator();
    let options = |min_age| merged(following(min_age, none()), json!({"protect": true}));
    populate(fleet, "web", options("45s"), 1);
    fleet.established(1);
    let waiting = |operator: &Operator| operator.metric(r#"release_waiting_seconds{nodeclass="web"}"#);
    until(|| waiting(&operator), |seconds| *seconds == Some(0.0));

    let published = Timestamp::now();
    fleet.release_ami("v20251001", None);
    let seen = candidate(fleet, "web", "v20251001", "Waiting");
    assert_has(&command(fleet, &["status", "web"]).ok(), &["v20251001 (next): It is due at"]);
    until(|| waiting(&operator), |seconds| *seconds >= Some(5.0));
    operator.process.kill();
    let operator = fleet.operator();
    assert!(until(|| waiting(&operator), Option::is_some) >= Some(5.0));
    assert_eq!(candidate(fleet, "web", "v20251001", "Waiting"), seen);

    fleet.undeclare("web");
    until(|| fleet.class(WATCH), Value::is_null);
    let imported = command(fleet, &["import"]).ok();
    assert_has(&imported, &["alias: al2023@latest", "minAge: \"45s\""]);
    run(fleet.kubectl().args(["apply", "-f", "-"]), imported).ok();
    fleet.synced("web", "InSync");
    assert_eq!(fleet.dnc("web")["status"]["releases"]["candidates"][0], seen);
    assert_eq!(generation(fleet, "web"), 1);
    reaches(fleet, "web", "v20251001");
    let written: Timestamp = fleet.dnc("web")["status"]["history"][0]["time"].as_str().unwrap().parse().unwrap();
    assert!(written.duration_since(published) >= SignedDuration::from_secs(44), "{published} {written}");

    // A commit goes ahead with the current pin, and an urgent release does not wait.
    fleet.keep("web", latest(), options("168h"));
    fleet.release_ami("v20251002", None);
    candidate(fleet, "web", "v20251002", "Waiting");
    let edit = merged(latest(), disk("60Gi"));
    assert!(!plan(fleet, desired(fleet.release, "web", edit.clone(), options("168h"))).out.contains("alias"));
    fleet.keep("web", edit.clone(), options("168h"));
    reaches(fleet, "web", "v20251001");
    let off = plan(fleet, desired(fleet.release, "web", edit.clone(), none()));
    assert_has(&off.out, &["may replace 1 node", "al2023@latest is v20251002, so all its nodes", "Guard weakened"]);
    command(fleet, &["take", "--all", "--yes"]).ok();
    reaches(fleet, "web", "v20251002");

    fleet.keep("web", edit, none());
    assert_eq!((pin(fleet, "web"), &fleet.dnc("web")["status"]["releases"]), ("al2023@latest".into(), &Value::Null));
    until(|| fleet.class(WATCH), Value::is_null);
}

#[test]
fn a_class_whose_pin_is_withdrawn_or_does_not_exist_for_the_new_kubernetes_moves_to_one_that_does() {
    let fleet = &Fleet::real();
    let _operator = fleet.operator();
    populate(fleet, "web", following("168h", json!({"joinTimeout": "30s", "approval": "Manual"})), 1);
    fleet.established(1);
    let take = |version| {
        candidate(fleet, "web", version, "Waiting");
        command(fleet, &["take", "web", "--release", version, "--yes"]).ok();
    };
    let approve = |version| {
        assert_has(&fleet.synced("web", "AwaitingApproval")["status"]["change"]["values"].to_string(), &[version]);
        command(fleet, &["approve", "--all", "--yes"]).ok();
        reaches(fleet, "web", version);
        fleet.established(1);
    };
    let succeeds = || until(|| fleet.rollouts("web").pop().unwrap(), |latest| latest["status"]["phase"] == "Succeeded");
    fleet.release_ami("v20251001", None);
    take("v20251001");
    approve("v20251001");
    succeeds();

    fleet.aws(|aws| aws.images.retain(|image| image.alias != "al2023@v20251001"));
    assert_has(&fleet.warns("web", &["ReleaseWithdrawn"]), &["al2023@v20251001"]);
    assert_has(&command(fleet, &["doctor"]).out, &["ReleaseWithdrawn"]);
    take(FIRST);
    approve(FIRST);
    succeeds();

    fleet.aws(|aws| {
        aws.move_kubernetes(1);
        aws.publish("al2023@v20251015")
    });
    fleet.synced("web", "AwaitingApproval");
    assert_eq!(condition(&fleet.class("web"), "Ready")["status"], "True");
    approve("v20251015");
    assert_has(&command(fleet, &["abort", "web", "--yes"]).err, &["Rolling back could stop every launch"]);
}

#[test]
fn a_abort_leads_neither_to_latest_nor_to_a_pin_from_before_an_upgrade() {
    let fleet = &Fleet::real();
    let _operator = fleet.operator();
    fleet.declare("web", latest(), none());
    fleet.set_budget("web", "0");
    fleet.scale("web", "amd64", 1);
    fleet.established(1);
    let nodes = fleet.current("web");

    fleet.keep("web", merged(latest(), disk("60Gi")), following("168h", none()));
    fleet.release_ami("v20251001", None);
    candidate(fleet, "web", "v20251001", "Waiting");
    command(fleet, &["abort", "web", "--yes"]).ok();
    until(|| fleet.current("web"), |current| *current == nodes);
    assert_eq!(pin(fleet, "web"), ALIAS);

    fleet.keep("web", latest(), following("168h", none()));
    command(fleet, &["take", "web", "--yes"]).ok();
    until(|| fleet.drift(), |reasons| *reasons == ["AMIDrift"]);
    fleet.aws(|aws| {
        aws.move_kubernetes(1);
        aws.publish("al2023@v20251001")
    });
    fleet.event("web", "AbortUnavailable");
    assert_has(&command(fleet, &["abort", "web", "--yes"]).err, &["the control plane has been upgraded"]);
}

#[test]
fn a_watch_class_is_reported_once_nobody_follows_it_and_no_operator_deletes_it() {
    let fleet = &Fleet::real();
    let mut operator = fleet.operator();
    populate(fleet, "web", following("168h", none()), 1);
    until(|| fleet.class(WATCH), Value::is_object);
    let mentions = || ["doctor", "status"].map(|name| command(fleet, &[name]).out.contains("follows the releases of"));
    assert_eq!(mentions(), [false, false]);

    operator.process.kill();
    fleet.api.merge("git", &fleet.dnc_url("web"), &json!({"spec": {"rollout": {"releases": null}}})).unwrap();
    assert_eq!(mentions(), [true, true]);
}

#[test]
fn a_followed_class_keeps_its_pin_and_its_node_through_edits_a_restore_and_the_way_out() {
    let fleet = &Fleet::real();
    let _operator = fleet.operator();
    fleet.apply_file("deploy/protect/policy.yaml");
    let options = merged(following("168h", none()), json!({"protect": true, "ignore": ["/spec/amiFamily"]}));
    populate(fleet, "web", options.clone(), 1);
    fleet.established(1);
    let (old, url) = (fleet.instances(), fleet.class_url("web"));
    fleet.release_ami("v20251001", None);
    candidate(fleet, "web", "v20251001", "Waiting");

    let edit = json!({"spec": latest()});
    let unpin = || fleet.api.send("PATCH", &format!("{url}?dryRun=All"), "application/merge-patch+json", &edit);
    assert_eq!(until(unpin, Result::is_err).unwrap_err().code, 403);
    fleet.api.merge("admin", &url, &json!({"spec": {"amiFamily": "AL2023"}})).unwrap();

    let unfollowable = [
        (alias("windows2022@latest"), none(), "Windows has only @latest"),
        (json!({"amiFamily": "AL2023", "amiSelectorTerms": [{"name": "golden-*"}]}), none(), "a name pattern"),
        (latest(), json!({"ignore": ["/spec/amiFamily", "/spec/amiSelectorTerms"]}), "Remove that pointer"),
    ];
    for (edit, more, why) in unfollowable {
        fleet.declare("web", edit, merged(options.clone(), more));
        assert_has(&fleet.message("web", "InvalidTemplate"), &[why]);
    }
    let backup = fleet.keep("web", latest(), options.clone());
    assert_eq!((pin(fleet, "web"), &backup["spec"]["amiFamily"]), (ALIAS.into(), &json!("AL2023")));

    // Both objects are lost while the node runs.
    fleet.undeclare("web");
    until(|| fleet.api.delete(&url), Result::is_ok).unwrap();
    fleet.api.merge("admin", &url, &json!({"metadata": {"finalizers": null}})).unwrap();
    until(|| fleet.class("web"), Value::is_null);
    let anew = json!({"status": null, "metadata": {"uid": null, "resourceVersion": null, "managedFields": null}});
    fleet.api.create("admin", &merged(backup.clone(), anew)).unwrap();
    fleet.declare("web", latest(), options);
    reaches(fleet, "web", FIRST);
    candidate(fleet, "web", "v20251001", "Waiting");

    fleet.undeclare("web");
    until(|| fleet.class(WATCH), Value::is_null);
    let plain = merged(fleet.manifest("web", none()), json!({"spec": backup["spec"]}));
    until(|| fleet.api.apply("git", &plain), Result::is_ok).unwrap();
    fleet.established(1);
    assert_eq!((generation(fleet, "web"), fleet.left_of(&old)), (json!(1), 1));
    assert_eq!(fleet.class("web")["spec"], backup["spec"]);
}
