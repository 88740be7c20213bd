//! Each check that blocks a template, against Karpenter's own code: Karpenter fails on the bad class, and works on
//! its nearest good neighbour. Both pass the released CRD, and the verdicts are those of the real binary.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use crate::support::*;

/// The reason that holds, the edits that make the bad and the good class, and Karpenter's words for the failure.
struct Case {
    reason: &'static str,
    bad: Value,
    good: Value,
    failure: &'static str,
}

fn case(reason: &'static str, [bad, good]: [Value; 2], failure: &'static str) -> Case {
    Case { reason, bad, good, failure }
}

fn alias(alias: &str) -> Value {
    json!({"amiSelectorTerms": [{"alias": alias}], "blockDeviceMappings": null})
}

fn user_data_on(family: &str, text: impl Into<String>) -> Value {
    let mut edit = alias(&format!("{family}@latest"));
    edit["userData"] = text.into().into();
    edit
}

/// What `doctor` finds in the spec of each class and NodePool, as `name reason severity`.
pub fn verdicts(world: &World) -> BTreeSet<String> {
    let report = run(world.command(Operator::binary()).args(["doctor", "-o", "json"]), "").json();
    let checks = report["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"].is_string());
    checks
        .map(|found| format!("{} {} {}", found["name"], found["reason"], found["severity"]).replace('"', ""))
        .collect()
}

/// Stores the classes `bad-N` and `good-N`, and asserts that the bad are held and the good have no finding at all.
#[track_caller]
fn store_and_judge(world: &World, cases: &[Case]) {
    for (n, case) in cases.iter().enumerate() {
        for (name, edit) in [(format!("bad-{n}"), &case.bad), (format!("good-{n}"), &case.good)] {
            world.api.apply("git", &world.manifest(&name, edit.clone())).unwrap();
        }
    }
    let expected = cases.iter().enumerate().map(|(n, case)| format!("bad-{n} {} Unsafe", case.reason));
    assert_eq!(verdicts(world), expected.collect());
}

/// These would end a running Karpenter, or keep it from reading any class, so each gets a process of its own.
#[test]
fn karpenter_cannot_decode_or_panics_on_what_is_held() {
    let kubelet = |field: &str, key: &str, value: &str| json!({"kubelet": {field: {key: value}}});
    let grace = |period| {
        merged(
            kubelet("evictionSoft", "pid.available", "5%"),
            kubelet("evictionSoftGracePeriod", "pid.available", period),
        )
    };
    let mapping =
        |edit: Value| json!({"blockDeviceMappings": [merged(disk("50Gi")["blockDeviceMappings"][0].take(), edit)]});
    let cases = [
        case("DurationInvalid", ["120", "120s"].map(grace), "missing unit in duration"),
        case(
            "QuantityInvalid",
            ["", "5%"].map(|v| kubelet("evictionHard", "nodefs.available", v)),
            "panic: cannot parse",
        ),
        case("QuantityInvalid", ["1e1.5", "1e1"].map(|v| kubelet("kubeReserved", "memory", v)), "panic: cannot parse"),
        case("AliasInvalid", ["al2023@latest@", "al2023@latest"].map(alias), "failed to parse AMI alias"),
        case("BlockDeviceInvalid", [json!({"ebs": null}), none()].map(mapping), "nil pointer dereference"),
        case("BlockDeviceInvalid", [json!({"deviceName": null}), none()].map(mapping), "nil pointer dereference"),
    ];
    let world = World::released(V1_14);
    store_and_judge(&world, &cases);
    for (n, case) in cases.iter().enumerate() {
        let rig = Rig::start(V1_14);
        rig.call("render", &world.class(&format!("good-{n}"))).unwrap();
        let error = rig.call("render", &world.class(&format!("bad-{n}"))).unwrap_err();
        assert_has(&format!("{error}\n{}", rig.log()), &[case.failure]);
    }

    // Whether the CRD lets this one through depends on the API server's version.
    let rig = Rig::start(V1_14);
    let with_pods = |pods: i64| rig.call("render", &world.manifest("a", json!({"kubelet": {"maxPods": pods}})));
    with_pods(i32::MAX.into()).unwrap();
    assert_has(&with_pods(1 << 31).unwrap_err(), &["of type int32"]);
}

#[test]
fn karpenter_launches_no_node_from_what_is_held_and_one_from_its_neighbour() {
    let archive = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/x-shellscript\n\n#!/bin/sh\n";
    let settings = |line: &str| user_data_on("bottlerocket", format!("[settings.kubernetes]\n{line}\n"));
    let script = |bytes: usize| user_data_on("al2023", format!("#!/bin/sh\n{}", "x".repeat(bytes)));
    let data_volume = |size: Value| {
        let mut edit = alias("bottlerocket@latest");
        edit["blockDeviceMappings"] = json!([{"deviceName": "/dev/xvdb", "ebs": {"volumeSize": size}}]);
        edit
    };
    let cases = [
        case(
            "UserDataInvalid",
            ["", "--b\n"].map(|end| user_data_on("al2023", format!("{archive}{end}"))),
            "unexpected EOF",
        ),
        case("UserDataInvalid", ["event-qps 9", "event-qps = 9"].map(settings), "invalid UserData"),
        case("UserDataInvalid", ["event-qps = '9'", "event-qps = 9"].map(settings), "cannot decode TOML string"),
        case("UserDataTooLarge", [14_700, 13_500].map(script), "User data is limited to"),
        case("VolumeTooSmall", [json!("1Gi"), json!("2Gi")].map(data_volume), "filtered out all instance types"),
        case("VolumeSizeInBytes", [json!(50), json!(50u64 << 30)].map(data_volume), "filtered out all instance types"),
    ];
    let fleet = Fleet::real();
    // v0.33's CRD takes a bare number. The rig has no controllers of that release, but they count storage alike.
    let ebs = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let mapping = json!({"type": "object", "properties": {"deviceName": {"type": "string"}, "ebs": ebs}});
    let in_bytes = data_volume(json!(50))["blockDeviceMappings"].take();
    fleet.retype("blockDeviceMappings", json!({"type": "array", "items": mapping}), in_bytes);
    store_and_judge(&fleet, &cases);
    // The good go first: while a NodeClaim has not launched, Karpenter provisions nothing else.
    let ask_for_node = |name: &str| {
        fleet.node_pool(name, name, none());
        fleet.workload(name, 1, json!({"spec": {"nodeSelector": {"karpenter.sh/nodepool": name}}}));
    };
    (0..cases.len()).for_each(|n| ask_for_node(&format!("good-{n}")));
    fleet.steady(cases.len());
    for (n, case) in cases.iter().enumerate() {
        let name = format!("bad-{n}");
        ask_for_node(&name);
        let said = || {
            let log = fleet.karpenter_log();
            let lines = log.lines().filter(|line| line.contains(&name)).map(str::to_owned);
            lines.chain([fleet.class(&name)["status"]["conditions"].to_string()]).collect::<String>()
        };
        until(said, |said| said.contains(case.failure));
    }
    assert_eq!(fleet.instances().len(), cases.len());
}

#[test]
fn karpenter_refuses_an_alias_on_exactly_the_versions_where_it_is_held() {
    let fleet = Fleet::real();
    for (family, refused, accepted) in [("al2", 33, 32), ("windows2025", 34, 35)] {
        for (minor, reason) in [(refused, "UnsupportedAlias"), (accepted, "AMIsReady")] {
            fleet.aws(|account| {
                account.kubernetes_version = format!("1.{minor}");
                account.publish(&format!("{family}@latest"))
            });
            let name = format!("{family}-{minor}");
            fleet.api.apply("git", &fleet.manifest(&name, alias(&format!("{family}@latest")))).unwrap();
            until(|| fleet.class(&name), |class| condition(class, "AMIsReady")["reason"] == reason);
        }
        // `doctor` goes by the API server's own version.
        let is_refused =
            if refused > accepted { fleet.minor_version() >= refused } else { fleet.minor_version() <= refused };
        assert_eq!(verdicts(&fleet).contains(&format!("{family}-{refused} AMIVersionUnsupported Unsafe")), is_refused);
    }
}

#[test]
fn karpenters_examples_are_not_held_on_a_version_that_they_support() {
    let module = ["list", "-m", "-f", "{{.Dir}}", "github.com/aws/karpenter-provider-aws"];
    let folder = run(Command::new(repo("scripts/rig-go")).arg(Release::of_rig().name()).args(module), "").ok();
    let world = World::released(Release::of_rig());
    let mut stored = 0;
    for file in
        std::fs::read_dir(Path::new(folder.trim()).join("examples/v1")).unwrap().map(|file| file.unwrap().path())
    {
        let stem = file.file_stem().unwrap().to_str().unwrap();
        for (n, mut object) in read_yaml(&file).into_iter().enumerate() {
            if object["kind"] == "NodePool" {
                object["metadata"]["name"] = format!("{stem}-{n}").into();
                // One of them has a group that the CRD refuses.
                object["spec"]["template"]["spec"]["nodeClassRef"] =
                    json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": stem});
            } else {
                object["metadata"]["name"] = stem.into();
            }
            world.api.apply("git", &object).unwrap();
            stored += 1;
        }
    }
    assert!(stored >= 40, "{stored}");
    // This one gives a shell script to Bottlerocket, to show that an alias and amiFamily may differ.
    let mut expected = BTreeSet::from(["custom-family-with-alias UserDataWrongFormat Warning".to_owned()]);
    // This one has the alias of AL2023, and still edits AL2's kubelet file.
    expected.insert("al2-kubelet-log-query UserDataWrongFormat Warning".into());
    expected.extend((world.minor_version() < 35).then(|| "windows-2025 AMIVersionUnsupported Unsafe".into()));
    assert_eq!(verdicts(&world), expected);
}
