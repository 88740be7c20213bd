mod fields;
mod user_data;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::*;
use crate::karpenter::{Class, HASH_VERSION};

pub const V0: &str = "v1";
pub const V1_0: &str = "v3";
pub const V1_1: &str = "v4";
pub const V1_14: &str = "v5";
pub const V1_15: &str = "v6";

const SECRET: &str = "hunter2";

/// A class on Kubernetes 1.32, with no NodePool, automatic approval and nothing allowed.
pub fn subject<'a>(hash_version: &str, spec: &'a Value) -> Subject<'a> {
    let class: Class =
        serde_json::from_value(json!({"metadata": {"annotations": {HASH_VERSION: hash_version}}})).unwrap();
    let release = Release::of(Some(&class), if hash_version == V0 { "v1beta1" } else { "v1" });
    Subject { spec, live: None, release, kubernetes_minor: Some(32), pools: &[], manual_approval: false, allow: "" }
}

/// A spec for the latest AMI of a family, with `edit` merged in. `custom` has an AMI of its own.
pub fn class(family: &str, edit: Value) -> Value {
    let mut spec = match family {
        "custom" => json!({"amiFamily": "Custom", "amiSelectorTerms": [{"id": "ami-1"}]}),
        _ => json!({"amiSelectorTerms": [{"alias": format!("{family}@latest")}]}),
    };
    json_patch::merge(&mut spec, &edit);
    spec
}

/// The reasons, with `!` after those that hold.
fn brief(findings: &[Finding]) -> String {
    let mark = |finding: &Finding| if finding.severity == Severity::Unsafe { "!" } else { "" };
    findings.iter().map(|finding| format!("{}{}", finding.reason, mark(finding))).collect::<Vec<_>>().join(" ")
}

/// Takes rows of a hash version, a spec, and the [`brief`] of its findings.
#[track_caller]
fn assert_findings(rows: impl IntoIterator<Item = (&'static str, Value, &'static str)>) {
    let mut wrong = Vec::new();
    for (version, spec, expected) in rows {
        let found = run(&subject(version, &spec));
        if brief(&found) != expected || found.iter().any(|finding| finding.message.contains(SECRET)) {
            wrong.push(format!(
                "{version} {}\n  expected {expected:?}, found {found:?}",
                text::clip(&spec.to_string(), 400)
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn two_faults() -> Value {
    class("al2023", json!({"kubelet": {"evictionHard": {"memory.available": ""}, "clusterDNS": ["dns"]}}))
}

#[test]
fn an_allowed_reason_is_neither_shown_nor_held() {
    let spec = two_faults();
    let allowing = |allow| Subject { allow, ..subject(V1_14, &spec) };
    assert_eq!(brief(&run(&allowing(""))), "QuantityInvalid! ClusterDNSInvalid");
    assert_eq!(brief(&run(&allowing("QuantityInvalid"))), "ClusterDNSInvalid");
    assert_eq!(brief(&run(&allowing(" ClusterDNSInvalid ,\nQuantityInvalid,"))), "");
    assert_eq!(brief(&introduced(&allowing("QuantityInvalid"), None)), "");
}

#[test]
fn a_misspelled_reason_allows_nothing_and_is_a_warning() {
    let spec = two_faults();
    let found = run(&Subject { allow: "quantityinvalid", ..subject(V1_14, &spec) });
    assert_eq!(brief(&found), "QuantityInvalid! ClusterDNSInvalid AllowMatchesNothing");
    assert!(found[2].message.contains("did you mean QuantityInvalid?"), "{found:?}");
}

#[test]
fn only_a_fault_that_is_new_is_introduced() {
    let toml = |text: &str| class("bottlerocket", json!({"userData": text}));
    let disks = |disks: Value| class("al2023", json!({"blockDeviceMappings": disks}));
    let (bare, good) =
        (json!({"deviceName": "/dev/xvdc"}), json!({"deviceName": "/dev/xvdb", "ebs": {"volumeSize": "9Gi"}}));
    for (before, after, expected) in [
        (None, two_faults(), "QuantityInvalid!"),
        (Some(class("al2023", json!({}))), two_faults(), "QuantityInvalid!"),
        (Some(two_faults()), two_faults(), ""),
        (Some(toml("broken")), toml("# moved down\nbroken"), ""),
        (Some(class("al2", json!({"userData": "#!/bin/sh\nls"}))), toml("#!/bin/sh\nls"), "UserDataInvalid!"),
        (Some(disks(json!([bare]))), disks(json!([good, bare])), ""),
        (Some(disks(json!([bare]))), disks(json!([bare, {"deviceName": "/dev/xvdd"}])), "BlockDeviceInvalid!"),
    ] {
        assert_eq!(brief(&introduced(&subject(V1_14, &after), before.as_ref())), expected, "{before:?} to {after}");
    }
}

#[test]
fn every_reason_is_in_the_manual() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/checks.md")).unwrap();
    for reason in CHECKS.iter().map(|(reason, _)| *reason).chain(fit::reasons()) {
        assert!(manual.contains(&format!("| `{reason}` |")), "{reason}");
    }
}

#[test]
fn a_huge_spec_gets_a_few_short_findings() {
    let many = |value: Value| (0..5000).map(|n| (format!("{n}{}", "k".repeat(200)), value.clone())).collect::<Value>();
    let mut kubelet = many(json!(1));
    for field in ["evictionHard", "evictionSoftGracePeriod", "kubeReserved"] {
        kubelet[field] = many(json!(""));
    }
    let keys: String = (0..5000).map(|n| format!("key{n} = 1\n")).collect();
    for (family, user_data) in [
        ("bottlerocket", format!("{keys}[settings.kubernetes]\n{keys}")),
        ("bottlerocket", format!("a = {}", "[".repeat(50_000))),
        ("bottlerocket", format!("{}a = 1", "a.".repeat(50_000))),
        ("al2023", "[".repeat(16_000)),
        ("al2023", format!("Content-Type: multipart/mixed; boundary=b\n\n{}--b--", "--b\n\n".repeat(5000))),
        ("custom", keys.clone()),
    ] {
        let spec = class(
            family,
            json!({"kubelet": kubelet, "userData": user_data, "blockDeviceMappings": vec![json!({}); 5000]}),
        );
        let found = run(&subject(V1_15, &spec));
        assert!((1..40).contains(&found.len()), "{}", brief(&found));
        assert!(found.iter().all(|finding| finding.message.len() < 1024), "{found:?}");
    }
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_finding_quotes_user_data(
        family in prop::sample::select(vec!["al2", "al2023", "bottlerocket", "windows2022", "custom"]),
        version in prop::sample::select(vec![V0, V1_0, V1_14, V1_15]),
        pieces in prop::collection::vec(prop::sample::select(vec![
            SECRET, SECRET, "\n", "\n", "\r\n", " ", "é", "\u{a0}", " = ", ": ", "\"", "--b", "--", "#!", "---\n",
            "Content-Type: multipart/mixed; boundary=b\n\n", "Content-Type: ", "[settings.kubernetes]\n", "max-pods",
            "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n", "/etc/eks/bootstrap.sh ",
        ]), 0..10),
    ) {
        let spec = class(family, json!({"userData": pieces.concat(), "kubelet": {"maxPods": 9}}));
        for finding in run(&subject(version, &spec)) {
            prop_assert!(!finding.message.contains(SECRET) && finding.message.starts_with(&finding.path), "{finding:?}");
        }
    }
}
