use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::api::ALLOW;
use crate::karpenter::Class;
use crate::karpenter::label::*;

fn parse<T: serde::de::DeserializeOwned>(object: Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

fn merged(mut base: Value, edit: Value) -> Value {
    json_patch::merge(&mut base, &edit);
    base
}

/// Written as `arch In amd64 arm64; family Exists min=3`.
fn requirements(text: &str) -> Value {
    let one = |text: &str| {
        let (text, least) = text.split_once(" min=").map_or((text, None), |(text, n)| (text, n.parse::<u32>().ok()));
        let mut words = text.split_whitespace();
        let key = match words.next().unwrap() {
            "arch" => ARCH.into(),
            "os" => OS.into(),
            "build" => WINDOWS_BUILD.into(),
            "zone" => ZONE.into(),
            "zone-id" => ZONE_ID.into(),
            "capacity" => CAPACITY_TYPE.into(),
            "reservation" => RESERVATION.into(),
            "type" => INSTANCE_TYPE.into(),
            whole if whole.contains('/') => whole.into(),
            short => format!("karpenter.k8s.aws/instance-{short}"),
        };
        json!({"key": key, "operator": words.next(), "values": words.collect::<Vec<_>>(), "minValues": least})
    };
    text.split_terminator(';').map(one).collect()
}

fn pool(text: &str, edit: Value) -> Arc<NodePool> {
    let spec = json!({"template": {"spec": {"requirements": requirements(text)}}});
    parse(merged(json!({"metadata": {"name": "p"}, "spec": spec}), edit))
}

fn usage(pools: impl IntoIterator<Item = Arc<NodePool>>) -> Usage {
    Usage { claims: None, pools: pools.into_iter().collect() }
}

/// For AL2023, with a standard AMI for each architecture, and subnets in the zones a and b.
fn class(edit: Value) -> Class {
    let ami = |arch| {
        let requirements = requirements(&format!("arch In {arch}; gpu-count DoesNotExist"));
        json!({"id": format!("ami-{arch}"), "name": "amazon-eks-node-al2023-standard", "requirements": requirements})
    };
    let subnet = |zone| json!({"id": format!("subnet-{zone}"), "zone": zone, "zoneID": format!("az-{zone}")});
    let spec = json!({"amiSelectorTerms": [{"alias": "al2023@latest"}], "subnetSelectorTerms": [{"tags": {"a": "b"}}]});
    let status = json!({"amis": [ami("amd64"), ami("arm64")], "subnets": [subnet("a"), subnet("b")]});
    parse(merged(json!({"spec": spec, "status": status}), edit))
}

/// The reasons, with `!` after those that are unsafe.
fn brief(found: &[Misfit]) -> String {
    let mark = |misfit: &Misfit| if misfit.severity == Severity::Unsafe { "!" } else { "" };
    found.iter().map(|misfit| format!("{}{}", misfit.reason, mark(misfit))).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_fits(offer: &Offer, rows: &[(&str, &str)]) {
    for (text, expected) in rows {
        let found = run(offer, &usage([pool(text, json!({}))]), "");
        assert_eq!(brief(&found), *expected, "{text}: {found:?}");
    }
}

#[test]
fn requirements_that_no_instance_meets_need_no_class_to_be_found() {
    const NONE: &str = "RequirementUnsatisfiable!";
    let rows = [
        ("", ""),
        ("capacity In ondemand", NONE),
        ("capacity In spot ondemand", "RequirementValueUnknown"),
        ("capacity NotIn spot on-demand reserved", NONE),
        ("arch In x86_64", NONE),
        ("beta.kubernetes.io/arch In arm64; arch In amd64", NONE),
        ("os In Linux", NONE),
        ("os In windows; arch In arm64", NONE),
        ("tenancy In host", NONE),
        ("memory In 8Gi", NONE),
        ("memory In 8192", ""),
        ("cpu Gt 4; cpu Lt 5", NONE),
        ("cpu Gte 4; cpu Lt 5", ""),
        ("cpu DoesNotExist", NONE),
        ("gpu-count DoesNotExist", ""),
        ("gpu-manufacturer In NVIDIA", NONE),
        ("type In m5large", NONE),
        ("type In m5.large,m5.xlarge", "NodePoolInvalid!"),
        ("family In m5.large", NONE),
        ("category In m5", NONE),
        ("type In m5.large; category In c", NONE),
        ("type In m5.large c5.large; category In c", ""),
        ("type In m5.large; size NotIn large", NONE),
        ("family In m5; generation Gt 5", NONE),
        ("family In m5 m6i; generation Gt 5", ""),
        ("family In c7gn a1 im4gn; arch In amd64", NONE),
        ("family In g4dn m7i-flex; arch In arm64", NONE),
        ("category In c m; gpu-manufacturer In nvidia", NONE),
        ("family In g5; gpu-count DoesNotExist", NONE),
        ("category In inf; accelerator-count Gt 0", ""),
        // Names that say too little.
        ("family In u-6tb1 p6e-gb200; arch In arm64; generation In 1 6", ""),
        ("family In dl2q; accelerator-count Exists", ""),
        // A label of one's own may be left out, and has no values for minValues to count.
        ("example.com/team In a; example.com/team In b", ""),
        ("example.com/team In a b min=2", "MinValuesUnreachable!"),
        ("type In m5.large m5.xlarge c5.large; family Exists min=3", "MinValuesUnreachable!"),
        ("type In m5.large m5.xlarge c5.large; family Exists min=2", ""),
        ("category In c m; family Exists min=9", ""),
    ];
    assert_fits(&Offer::default(), &rows);
}

#[test]
fn a_node_pool_needs_the_system_an_ami_and_a_subnet_of_its_class() {
    let rows = [
        ("os In linux; arch In arm64; zone In b c", ""),
        ("os In windows", "OperatingSystemMismatch!"),
        ("build Exists", "OperatingSystemMismatch!"),
        ("family In g5", "NoMatchingAMI!"),
        ("family In g5 m5", ""),
        ("zone In c", "NoMatchingSubnet!"),
        ("zone In a; zone-id In az-b", "NoMatchingSubnet!"),
        ("zone-id In az-b", ""),
        ("zone Exists min=3", "MinValuesUnreachable!"),
        ("zone In a c min=2", ""),
        ("capacity In reserved", "NoMatchingReservation!"),
        ("reservation Exists", "NoMatchingReservation!"),
        ("capacity In reserved on-demand", ""),
    ];
    assert_fits(&Offer::of(&class(json!({}))), &rows);

    let windows = json!({"amiSelectorTerms": [{"alias": "windows2022@latest"}]});
    let mismatch = "OperatingSystemMismatch!";
    let rows = [("", ""), ("build In 10.0.20348", ""), ("build In 10.0.17763", mismatch), ("family In c6g", mismatch)];
    assert_fits(&Offer::foreseen(&windows, None), &rows);
}

#[test]
fn new_terms_are_judged_only_where_it_is_known_what_they_select() {
    let live = class(json!({}));
    let (arm, in_b, gpu) = ("arch In arm64", "zone In b", "family In g5");
    let standard = "amazon-eks-node-al2023-x86_64-standard-1.34-*";
    for (edit, text, expected) in [
        (json!({"amiSelectorTerms": [{"id": "ami-amd64"}]}), arm, "NoMatchingAMI!"),
        (json!({"amiSelectorTerms": [{"id": "ami-amd64"}, {"id": "ami-new"}]}), arm, ""),
        (json!({"amiSelectorTerms": [{"name": standard}]}), arm, "NoMatchingAMI!"),
        (json!({"amiSelectorTerms": [{"name": "ours-*"}]}), arm, ""),
        (json!({"amiSelectorTerms": [{"name": standard}]}), gpu, "AcceleratorDriverMissing"),
        (json!({"amiSelectorTerms": [{"id": "ami-amd64"}]}), gpu, "AcceleratorDriverMissing"),
        (json!({"amiSelectorTerms": [{"name": standard.replace("standard", "nvidia")}]}), gpu, ""),
        (json!({"amiSelectorTerms": [{"name": standard}]}), "", ""),
        (json!({"subnetSelectorTerms": [{"id": "subnet-a"}]}), in_b, "NoMatchingSubnet!"),
        (json!({"subnetSelectorTerms": [{"id": "subnet-a"}, {"tags": {"c": "d"}}]}), in_b, ""),
    ] {
        assert_fits(&Offer::foreseen(&merged(live.spec.clone(), edit), Some(&live)), &[(text, expected)]);
    }
}

#[test]
fn a_reservation_is_of_use_only_to_a_node_pool_that_allows_its_type_and_zone() {
    let selecting = |term: Value| {
        let reservations = json!([{"id": "cr-1", "instanceType": "m5.large", "availabilityZone": "a"}]);
        let spec = json!({"capacityReservationSelectorTerms": [term]});
        class(json!({"spec": spec, "status": {"capacityReservations": reservations}}))
    };
    let rows = [
        ("capacity In reserved", ""),
        ("", ""),
        ("capacity In on-demand", "ReservationUnused"),
        ("family In c5", "ReservationUnused"),
        ("capacity In reserved; zone In b", "NoMatchingReservation! ReservationUnused"),
        ("reservation In cr-2", "NoMatchingReservation! ReservationUnused"),
    ];
    assert_fits(&Offer::of(&selecting(json!({"id": "cr-1"}))), &rows);
    let by_tag = selecting(json!({"tags": {"team": "ml"}}));
    assert_fits(&Offer::of(&by_tag), &[("capacity In reserved; zone In b", "NoMatchingReservation ReservationUnused")]);
    assert_eq!(run(&Offer::of(&by_tag), &usage([]), ""), []);
}

#[test]
fn labels_and_taints_count_too() {
    let taint = json!([{"key": "a", "effect": "NoSchedule"}]);
    for (template, expected) in [
        (json!({"metadata": {"labels": {CAPACITY_TYPE: "spot"}}}), "RequirementUnsatisfiable!"),
        (json!({"metadata": {"labels": {"team": "a b"}}}), "NodePoolInvalid!"),
        (json!({"spec": {"taints": taint, "startupTaints": taint}}), "NodePoolInvalid!"),
        (json!({"metadata": {"labels": {"team": ""}}, "spec": {"taints": taint}}), ""),
    ] {
        let pools = usage([pool("capacity In on-demand", json!({"spec": {"template": template}}))]);
        assert_eq!(brief(&run(&Offer::default(), &pools, "")), expected, "{template}");
    }
}

#[test]
fn min_values_are_passed_over_where_they_are_allowed_or_karpenter_relaxes_them() {
    const REASON: &str = "MinValuesUnreachable";
    let found = |usage: Usage, allow| brief(&run(&Offer::default(), &usage, allow));
    let pools = |edit| usage([pool("type In m5.large; family Exists min=3", edit)]);
    let relaxed = parse(json!({"metadata": {"annotations": {"karpenter.sh/nodeclaim-min-values-relaxed": "true"}}}));
    assert_eq!(found(pools(json!({})), ""), "MinValuesUnreachable!");
    assert_eq!(found(pools(json!({})), REASON), "");
    assert_eq!(found(pools(json!({"metadata": {"annotations": {ALLOW: REASON}}})), ""), "");
    assert_eq!(found(Usage { claims: Some(vec![relaxed]), ..pools(json!({})) }, ""), "");
}

#[test]
fn a_change_strands_only_a_node_pool_that_could_launch_before() {
    let live = class(json!({}));
    let spec = merged(live.spec.clone(), json!({"subnetSelectorTerms": [{"id": "subnet-a"}]}));
    let offers = [&Offer::of(&live), &Offer::foreseen(&spec, Some(&live))];
    for (text, expected) in
        [("zone In b", "NoMatchingSubnet!"), ("zone In a", ""), ("zone In c", ""), ("zone In b; arch In x86", "")]
    {
        assert_eq!(brief(&stranded(offers, &usage([pool(text, json!({}))]), "")), expected, "{text}");
    }
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(21), failure_persistence: None, ..Config::default() })]

    /// Each requirement is one that a c6g.large on demand in zone b meets.
    #[test]
    fn a_node_pool_that_some_machine_meets_is_never_unsafe(met in prop::sample::subsequence(vec![
        "type In c6g.large m5.large", "type NotIn m5.large", "family In c6g g5", "family NotIn c5", "category In c t",
        "generation Gt 5", "generation Lte 6", "size NotIn nano", "arch NotIn amd64", "arch In arm64 amd64", "os Exists",
        "cpu In 2 4", "memory Gt 2048", "gpu-count DoesNotExist", "gpu-name NotIn t4", "build DoesNotExist",
        "zone In b c", "zone-id NotIn az-a", "capacity NotIn spot", "reservation DoesNotExist", "example.com/a Exists",
    ], 0..8)) {
        let pools = usage([pool(&met.join(";"), json!({}))]);
        prop_assert_eq!(run(&Offer::of(&class(json!({}))), &pools, ""), []);
    }
}
