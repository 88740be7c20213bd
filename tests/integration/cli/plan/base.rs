//! `plan --base`, which needs no cluster.

use super::super::offline;
use super::{class, lines, pool, tainted};
use crate::support::*;

fn plan(base: &[Value], new: &[Value], flags: &[&str]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("all.json"), lines(base)).unwrap();
    run(offline(&["plan", "-f", "-"]).args(flags).arg("--base").arg(folder.path()), lines(new))
}

fn kept(edit: Value, options: Value) -> Value {
    desired(V1_14, "a", edit, options)
}

fn annotated(object: Value, key: &str, value: &str) -> Value {
    merged(object, json!({"metadata": {"annotations": {key: value}}}))
}

#[test]
fn the_same_files_are_no_change() {
    let overlay = json!({"apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": {"name": "o"}});
    let all = [kept(none(), none()), class("b", none()), pool("p", "a", none()), overlay];
    assert_has(&plan(&all, &all, &[]).ok(), &["2 classes and 1 NodePool: 0 to change, 0 refused. Replaces no nodes."]);
}

#[test]
fn an_edited_node_pool_beside_an_unchanged_class_is_no_all_clear() {
    let base = [kept(none(), none()), pool("p", "a", none())];
    let narrower = json!([{"key": "kubernetes.io/arch", "operator": "In", "values": ["arm64"]}]);
    for (edited, says, code) in [
        (pool("p", "a", tainted()), "Replaces nodes", 1),
        (pool("p", "b", none()), "Replaces nodes", 1),
        (pool("p", "a", json!({"template": {"spec": {"requirements": narrower}}})), "May replace nodes", 1),
        (pool("p", "a", json!({"limits": {"cpu": 10}})), "Replaces no nodes", 0),
    ] {
        let ran = plan(&base, &[base[0].clone(), edited], &["--fail-on=replace"]);
        assert_has(&ran.out, &[says]);
        assert_eq!(ran.code, code);
    }
}

#[test]
fn what_cannot_be_judged_is_listed_and_is_no_all_clear() {
    let claim = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": "n"}});
    let plain = || kept(none(), none());
    let manual = |hash| kept(none(), json!({"rollout": {"approval": "Manual", "approvedHash": hash}}));
    let broken = kept(json!({"blockDeviceMappings": [{"deviceName": "/dev/xvda"}]}), none());
    let patches = json!([{"path": "taint.yaml", "target": {"kind": "NodePool"}}]);
    let overlay = json!({"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "patches": patches});
    let flux = |patches| {
        let version = "kustomize.toolkit.fluxcd.io/v1";
        json!({"apiVersion": version, "kind": "Kustomization", "metadata": {"name": "a"}, "spec": {"patches": patches}})
    };
    for (base, new) in [
        (vec![plain(), overlay.clone()], vec![plain(), overlay]),
        (vec![plain(), flux(patches)], vec![plain(), flux(json!([]))]),
        (vec![plain()], vec![plain(), claim.clone()]),
        (vec![plain(), claim], vec![plain()]),
        (vec![manual("")], vec![manual("h0123456789abcde")]),
        (vec![manual("")], vec![plain()]),
        (vec![broken.clone()], vec![annotated(broken, "nodeclass-keeper.dev/allow", "BlockDeviceInvalid")]),
        (vec![], vec![plain()]),
        (vec![plain(), V1_14.crds()[2].clone()], vec![plain()]),
        (vec![plain()], vec![plain(), desired(V1_14, "b", none(), json!({"adoption": "Overwrite"}))]),
        (vec![kept(none(), json!({"mode": "typo"}))], vec![plain()]),
        (vec![kept(none(), json!({"mode": "Observe"}))], vec![plain()]),
        (vec![kept(none(), json!({"ignore": ["/spec/tags"]}))], vec![plain()]),
        (vec![desired(V0_33, "a", none(), none())], vec![plain()]),
    ] {
        let ran = plan(&base, &new, &["--fail-on=replace"]);
        assert_has(&ran.out, &["Not judged: ", "No all-clear: 1 object could not be judged."]);
        assert_eq!(ran.code, 1);
    }
}

#[test]
fn each_weakened_guard_is_named_and_a_strengthened_one_is_not() {
    let rollout = json!({"approval": "Manual", "onFailure": "Abort", "preflight": {"check": "Node"}, "after": ["b"], "releases": {}});
    let strict = kept(none(), json!({"protect": true, "rollout": rollout}));
    let with = |options| merged(strict.clone(), json!({"spec": options}));
    for (weaker, path) in [
        (with(json!({"rollout": {"approval": null}})), "spec.rollout.approval"),
        (with(json!({"rollout": {"onFailure": null}})), "spec.rollout.onFailure"),
        (with(json!({"rollout": {"forceDrift": false}})), "spec.rollout.forceDrift"),
        (with(json!({"rollout": {"preflight": {"check": "Class"}}})), "spec.rollout.preflight.check"),
        (with(json!({"rollout": {"after": null}})), "spec.rollout.after"),
        (with(json!({"rollout": {"releases": {"minAge": "1h"}}})), "spec.rollout.releases.minAge"),
        (with(json!({"protect": false})), "spec.protect"),
        (with(json!({"mode": "Observe"})), "spec.mode"),
        (with(json!({"deletionPolicy": "Delete"})), "spec.deletionPolicy"),
        (with(json!({"ignore": ["/spec/tags"]})), "spec.ignore"),
        (annotated(strict.clone(), "nodeclass-keeper.dev/allow", "AMINotPinned"), "metadata.annotations"),
        (annotated(strict.clone(), "nodeclass-keeper.dev/paused", "yes"), "metadata.annotations"),
    ] {
        let [strict, weaker] = [[strict.clone()], [weaker]];
        let ran = plan(&strict, &weaker, &[]);
        assert_has(&ran.out, &[&format!("Guard weakened: {path}"), "! Guard weakened: a", "1 to change"]);
        assert_eq!(ran.code, 1);
        assert!(!plan(&weaker, &strict, &[]).out.contains("weakened"), "{path}");
    }
}

#[test]
fn a_pin_that_no_file_has_stays_through_a_commit_and_goes_with_releases() {
    let aliased = |alias| json!({"amiSelectorTerms": [{"alias": alias}]});
    let follows = || json!({"rollout": {"releases": {}, "approval": "Manual"}});
    let (latest, pinned) = (aliased("al2023@latest"), aliased("al2023@v20250915"));
    let [plain, followed] = [none(), follows()].map(|options| kept(latest.clone(), options));
    for (base, new, says, code) in [
        (&plain, followed.clone(), "Replaces no nodes", 0),
        (&kept(pinned.clone(), none()), followed.clone(), "Replaces no nodes", 0),
        (&followed, followed.clone(), "0 to change", 0),
        (&followed, plain.clone(), r#""al2023@(pinned)" -> "al2023@latest""#, 1),
        (&followed, kept(pinned, follows()), "May replace nodes", 1),
        (&followed, kept(merged(latest.clone(), disk("60Gi")), follows()), "Its hash depends on an AMI release", 1),
    ] {
        let ran = plan(std::slice::from_ref(base), &[new], &["--fail-on=replace"]);
        assert_has(&ran.out, &[says]);
        assert!(
            ran.code == code && !ran.out.contains("Hash to approve") && !ran.out.contains("AMINotPinned"),
            "{ran:?}"
        );
    }
    let windows = kept(aliased("windows2022@latest"), follows());
    assert_has(&plan(&[plain], &[windows], &[]).out, &["Refused (InvalidTemplate)", "Windows has only @latest"]);
}

#[test]
fn an_unsafe_change_is_in_the_summary_unless_it_is_allowed() {
    let broken = || json!({"blockDeviceMappings": [{"deviceName": "/dev/xvda"}]});
    let base = [kept(none(), none()), class("b", none())];
    let ran = plan(&base, &[kept(broken(), none()), class("b", broken())], &[]);
    assert_has(&ran.out, &["! Held (UnsafeTemplate): a\n", "! Unsafe (BlockDeviceInvalid): EC2NodeClass b\n"]);
    let allowed = annotated(kept(broken(), none()), "nodeclass-keeper.dev/allow", "BlockDeviceInvalid");
    assert!(!plan(&base[..1], &[allowed], &[]).out.contains("UnsafeTemplate"));
}

#[test]
fn the_hash_shows_only_where_approval_is_needed() {
    for (approval, size, shows) in [("Manual", "60Gi", true), ("Automatic", "60Gi", false), ("Manual", "50Gi", false)] {
        let options = || json!({"rollout": {"approval": approval}});
        let ran = plan(&[kept(none(), options())], &[kept(disk(size), options())], &[]);
        assert_eq!(ran.out.contains("Hash"), shows, "{ran:?}");
    }
}

#[test]
fn a_removed_manifest_is_a_deletion_that_says_what_it_stops() {
    let base = [
        kept(none(), none()),
        desired(V1_14, "b", none(), json!({"deletionPolicy": "Delete"})),
        class("c", none()),
        annotated(class("d", none()), "helm.sh/resource-policy", "keep"),
        pool("gone", "a", none()),
        pool("stays", "c", none()),
    ];
    let ran = plan(&base, &base[5..], &["--fail-on=replace"]);
    assert_eq!(ran.code, 1);
    insta::assert_snapshot!("deletions", ran.out);
    assert_eq!(plan(&[base[2].clone(), base[5].clone()], &base[5..], &["--fail-on=replace"]).code, 1);
    assert_eq!(plan(&base, &[], &[]).code, 1);
    assert_eq!(plan(&[], &[], &[]).code, 2);
}

#[test]
fn one_tools_keep_annotation_does_not_clear_the_removal_of_a_node_pool() {
    let base = [kept(none(), none()), annotated(pool("p", "a", none()), "helm.sh/resource-policy", "keep")];
    let ran = plan(&base, &base[..1], &["--fail-on=replace"]);
    assert_has(&ran.out, &["may remove all its nodes", "helm.sh/resource-policy"]);
    assert_eq!(ran.code, 1);
}

#[test]
fn the_budgets_that_the_plan_leaves_are_those_that_block_it() {
    let budget = |budget| pool("p", "a", json!({"disruption": {"budgets": [budget]}}));
    let base = [kept(none(), none()), budget(json!({"nodes": "0"}))];
    let hour = jiff::Timestamp::now().as_second() / 3600 % 24;
    let window = json!({"nodes": "0", "schedule": format!("0 {hour} * * *"), "duration": "2h"});
    for (new, expected) in [
        (json!({"nodes": "0"}), json!(["RolloutBlocked"])),
        (window, json!(["RolloutWaits", "NoBudget"])),
        (json!({"nodes": "0", "reasons": ["Empty"]}), json!(["NoBudget"])),
        (json!({"nodes": "1", "schedule": format!("0 {hour} * * *"), "duration": "2h"}), json!(["NoBudget"])),
        (json!({"nodes": "1"}), json!([])),
    ] {
        let report = plan(&base, &[kept(disk("60Gi"), none()), budget(new)], &["-o", "json"]).json();
        assert_eq!(report["classes"][0]["attention"], expected);
        assert_eq!(
            report["nodePools"][0]["impact"],
            if expected[0] == "RolloutBlocked" { "None" } else { "MayReplace" }
        );
    }
}

#[test]
fn markdown_fits_a_comment_and_keeps_what_matters_most() {
    let tags: Value = (0..40).map(|n| (format!("tag-{n}"), "v".repeat(200))).collect();
    let all = |edit: &Value| (0..400).map(|n| class(&format!("class-{n}"), edit.clone())).collect::<Vec<_>>();
    let (mut base, mut new) = (all(&none()), all(&json!({"tags": tags})));
    base.push(desired(V1_14, "zzz", none(), json!({"protect": true})));
    new.push(desired(V1_14, "zzz", none(), none()));
    let out = plan(&base, &new, &["-o", "markdown"]).out;
    assert!(out.len() < 65_536, "{}", out.len());
    assert_has(&out, &["401 to change", "| DesiredNodeClass `zzz` |", "more left out for length", "Not checked"]);
    assert_eq!(out.matches("<details>").count(), out.matches("</details>").count());
}

#[test]
fn a_change_that_only_some_releases_miss_may_replace_the_nodes_of_a_plain_class() {
    let old = |edit| {
        let spec = merged(spec(V0_33), edit);
        json!({"apiVersion": "karpenter.k8s.aws/v1beta1", "kind": "EC2NodeClass", "metadata": {"name": "a"}, "spec": spec})
    };
    let dns = |first: &str, second: &str| class("a", json!({"kubelet": {"clusterDNS": [first, second]}}));
    for (base, new, impact) in [
        (old(disk("50Gi")), old(disk("100Gi")), "MayReplace"),
        (dns("10.0.0.1", "10.0.0.2"), dns("10.0.0.2", "10.0.0.1"), "MayReplace"),
        (class("a", none()), class("a", json!({"ipPrefixCount": 1})), "None"),
    ] {
        assert_eq!(plan(&[base], &[new], &["-o", "json"]).json()["classes"][0]["impact"], impact);
    }
}

#[test]
fn user_data_shows_neither_as_an_unknown_field_nor_in_a_copy_of_the_manifest() {
    let old = class("a", json!({"userData": "#cloud-config"}));
    let copy = class("a", json!({"userData": user_data()}));
    for (new, says) in [
        (merged(old.clone(), json!({"spec": {"password": SECRET}})), "+ spec.password: [redacted]"),
        (annotated(old.clone(), "kapp.k14s.io/original", &copy.to_string()), "no change"),
        (annotated(old.clone(), "example.com/source", &format!("spec:\n  userData: {SECRET}")), "[redacted]"),
    ] {
        let ran = plan(std::slice::from_ref(&old), &[new], &[]);
        assert!(ran.out.contains(says) && !ran.out.contains(SECRET), "{ran:?}");
    }
}

#[test]
fn a_hand_over_of_an_imported_class_changes_nothing_although_it_spells_out_the_defaults() {
    let options = json!({
        "httpEndpoint": "enabled", "httpProtocolIPv6": "disabled", "httpPutResponseHopLimit": 1, "httpTokens": "required",
    });
    let base = annotated(class("a", none()), "kustomize.toolkit.fluxcd.io/prune", "disabled");
    let ran = plan(&[base], &[kept(json!({"metadataOptions": options}), none())], &["--fail-on=replace"]);
    assert_has(&ran.ok(), &["a: adopt, with no change", "Replaces no nodes."]);
}

#[test]
fn a_comment_shows_a_routine_approval_unfolded_and_with_no_caution() {
    let with = |version: &str| {
        let terms = json!({"amiSelectorTerms": [{"alias": format!("al2023@{version}")}]});
        [kept(terms, json!({"rollout": {"approval": "Manual"}})), pool("p", "a", none())]
    };
    let out = plan(&with("v20250915"), &with("v20251001"), &["-o", "markdown"]).out;
    insta::assert_snapshot!("approval", out.split_once("<details>").unwrap().0);
}

#[test]
fn a_class_or_a_node_pool_that_is_a_hook_is_named() {
    let hooks = [class("a", none()), pool("p", "a", none())].map(|it| annotated(it, "helm.sh/hook", "post-upgrade"));
    assert_has(&plan(&hooks, &hooks, &[]).out, &["Helm deletes", "! RecreatedAsHook: EC2NodeClass a, NodePool p"]);
}

#[test]
fn a_default_that_comes_back_is_named() {
    let spelled = || json!({"metadataOptions": {"httpTokens": "required"}});
    for (base, new) in [(class("a", spelled()), class("a", none())), (kept(spelled(), none()), kept(none(), none()))] {
        let says = ["a: no change, as a default comes back", ": spec.metadataOptions.httpTokens is \"required\". For"];
        assert_has(&plan(&[base], &[new], &[]).ok(), &says);
    }
}

#[test]
fn an_edit_that_takes_a_brake_off_may_release_nodes() {
    let with = |edit| [pool("p", "a", edit)];
    let scheduled = json!({"disruption": {"budgets": [{"nodes": "1", "schedule": "0 0 1 1 *", "duration": "1h"}]}});
    let fixed = |nodes| json!({"replicas": nodes, "limits": {"nodes": nodes}});
    for (base, new, attention) in [
        (none(), scheduled, json!(["NoBudget"])),
        (json!({"limits": {"cpu": 0}}), json!({"limits": {"cpu": 1000}}), json!([])),
        (fixed(2), fixed(1), json!([])),
    ] {
        let entry = plan(&with(base), &with(new), &["-o", "json"]).json()["nodePools"][0].take();
        assert_eq!((&entry["impact"], &entry["attention"]), (&json!("MayReplace"), &attention));
    }
}

#[test]
fn a_join_timeout_of_zero_and_waves_that_shrink_are_refused() {
    let waves = |all: &[&str]| json!({"waves": all.iter().map(|nodes| json!({"nodes": nodes})).collect::<Value>()});
    for (rollout, says) in [
        (json!({"joinTimeout": "0s"}), "joinTimeout is zero"),
        (json!({"joinTimeout": "0h0m"}), "joinTimeout is zero"),
        (waves(&["5", "2"]), "waves[1] ends at 2 nodes, and an earlier wave at 5 nodes"),
        (waves(&["50%", "10%"]), "waves[1] ends at 10%"),
        (waves(&["50%", "20", "2"]), "waves[2] ends at 2 nodes, and an earlier wave at 50%"),
        (waves(&["1", "1", "25%"]), ""),
        (waves(&["5", "10%"]), ""),
    ] {
        let ran = plan(&[kept(none(), none())], &[kept(none(), json!({"rollout": rollout}))], &["--fail-on=replace"]);
        assert_has(&ran.out, &[says]);
        assert_eq!(ran.code, if says.is_empty() { 0 } else { 2 }, "{rollout}");
    }
}

#[test]
fn a_shorter_soak_weakens_only_a_node_preflight() {
    let with =
        |check: &str, soak: &str| kept(none(), json!({"rollout": {"preflight": {"check": check, "soak": soak}}}));
    for (before, is_weakened) in [("None", false), ("Class", false), ("Node", true)] {
        let ran = plan(&[with(before, "2m")], &[with("Node", "30s")], &[]);
        assert_eq!(ran.out.contains("Guard weakened"), is_weakened, "{ran:?}");
    }
}

#[test]
fn the_waves_of_its_class_pace_an_edit_of_a_node_pool() {
    for (mode, is_paced) in [("Enforce", true), ("Observe", false)] {
        let keeper = kept(none(), json!({"mode": mode, "rollout": {"waves": [{"nodes": 1, "bake": "5m"}]}}));
        let ran = plan(&[keeper.clone(), pool("p", "a", none())], &[keeper, pool("p", "a", tainted())], &[]);
        assert_eq!(ran.out.contains("Waves: 1 node, 5m, then the rest"), is_paced, "{ran:?}");
    }
}
