//! NodePools that do not fit their class, against Karpenter's own code: it launches nothing for each that is called
//! unsafe, and a node for its nearest good neighbour.

use super::checks::verdicts;
use super::status::claims_of;
use crate::support::*;

const NO_TYPES: &str = "NoCompatibleInstanceTypes";

/// The edit of a NodePool that gives it these requirements, written as `KEY OPERATOR VALUE… [min=N]; …`. A key with no
/// slash is one of `karpenter.k8s.aws/instance-…`.
pub fn requiring(text: &str) -> Value {
    let one = |text: &str| {
        let (text, least) = text.split_once(" min=").map_or((text, None), |(text, n)| (text, n.parse::<u32>().ok()));
        let mut words = text.split_whitespace();
        let key = words.next().unwrap();
        let key = if key.contains('/') { key.into() } else { format!("karpenter.k8s.aws/instance-{key}") };
        let requirement = json!({"key": key, "operator": words.next(), "values": words.collect::<Vec<_>>()});
        merged(requirement, json!({"minValues": least}))
    };
    json!({"template": {"spec": {"requirements": text.split(';').map(one).collect::<Value>()}}})
}

/// One pod for this NodePool, whatever its nodes are like.
pub fn ask_for_node(fleet: &Fleet, pool: &str) {
    let selector = json!({"karpenter.sh/nodepool": pool, "kubernetes.io/arch": null});
    fleet.workload(
        pool,
        1,
        json!({"spec": {"nodeSelector": selector, "tolerations": [{"key": "a", "operator": "Exists"}]}}),
    );
}

fn pool_manifest(name: &str, class: &str, edit: Value) -> Value {
    let class = json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": class});
    let spec = merged(json!({"template": {"spec": {"nodeClassRef": class}}}), edit);
    json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec})
}

pub fn plan(fleet: &Fleet, manifests: &[Value], args: &[&str]) -> Ran {
    let documents: Vec<_> = manifests.iter().map(Value::to_string).collect();
    run(fleet.command(Operator::binary()).args(["plan", "-f", "-"]).args(args), documents.join("\n---\n"))
}

/// All that Karpenter has said of the NodePool and its NodeClaims.
fn said_of(fleet: &Fleet, pool: &str) -> String {
    let events = fleet.api.list(&format!("/api/v1/events?fieldSelector=involvedObject.name%3D{pool}"));
    let claims = claims_of(fleet, pool).into_iter();
    let own = fleet.api.get(&format!("{}/{pool}", fleet.nodes("nodepools")));
    events.into_iter().chain(claims.chain([own]).map(|mut it| it["status"].take())).collect::<Value>().to_string()
}

#[test]
fn karpenter_launches_no_node_for_what_is_unsafe_and_one_for_its_neighbour() {
    let fleet = &Fleet::real();
    let reservation = Resource { id: "cr-1".into(), zone: "test-zone-1a".into(), ..Resource::default() };
    let (intel, windows) = fleet.aws(|aws| {
        aws.reservations.push(reservation);
        (aws.ami(ALIAS, "amd64"), aws.ami("windows2022@latest", "amd64"))
    });
    let by_id = |family, id: &str| {
        let terms = json!([{"id": id}]);
        json!({"amiFamily": family, "amiSelectorTerms": terms, "kubelet": null, "blockDeviceMappings": null})
    };
    for (name, edit) in [
        ("usual", none()),
        ("intel", by_id("AL2023", &intel)),
        ("custom", merged(by_id("Custom", &windows), json!({"userData": "<powershell></powershell>"}))),
        ("windows", by_id("Windows2022", &windows)),
        ("zone-a", json!({"subnetSelectorTerms": [{"id": "subnet-a"}]})),
        ("reserved", json!({"capacityReservationSelectorTerms": [{"id": "cr-1"}]})),
    ] {
        fleet.api.apply("git", &fleet.manifest(name, edit)).unwrap();
    }
    // The class and the requirements of the bad NodePool, and then of the good one.
    let pair = |[bad, good]: [&'static str; 2], text: &str, values: [&str; 2]| {
        let [wrong, right] = values.map(|value| requiring(&text.replace('_', value)));
        [(bad, wrong), (good, right)]
    };
    let usual = |text, values| pair(["usual"; 2], text, values);
    let tainted = |startup: &str| {
        let taint = |effect| json!([{"key": "a", "effect": effect}]);
        let taints =
            json!({"taints": taint("NoSchedule"), "startupTaints": (!startup.is_empty()).then(|| taint(startup))});
        ("usual", merged(requiring("family In m5"), json!({"template": {"spec": taints}})))
    };
    let (invalid, unmet) = ("NodePoolValidationFailed", "RequirementUnsatisfiable");
    let reserved = "karpenter.sh/capacity-type In reserved; topology.kubernetes.io/zone In _";
    let cases = [
        ("NodePoolInvalid", usual("family In _", ["m5,c6g", "m5 c6g"]), invalid),
        ("NodePoolInvalid", ["NoSchedule", ""].map(tainted), invalid),
        (unmet, usual("karpenter.sh/capacity-type In _", ["ondemand", "on-demand"]), invalid),
        (unmet, usual("kubernetes.io/arch In _", ["x86_64", "amd64"]), NO_TYPES),
        (unmet, usual("memory In _", ["8Gi", "8192"]), NO_TYPES),
        (unmet, usual("cpu Gt 2; cpu Lt _", ["3", "5"]), NO_TYPES),
        (unmet, usual("family In c6g; kubernetes.io/arch In _", ["amd64", "arm64"]), NO_TYPES),
        (unmet, usual("family In m5; generation Gt _", ["5", "4"]), NO_TYPES),
        (unmet, usual("category In m; gpu-count _", ["Exists", "DoesNotExist"]), NO_TYPES),
        ("OperatingSystemMismatch", pair(["custom", "windows"], "kubernetes.io/os In _", ["windows"; 2]), NO_TYPES),
        (
            "OperatingSystemMismatch",
            pair(
                ["windows"; 2],
                "kubernetes.io/os In windows; node.kubernetes.io/windows-build In _",
                ["10.0.17763", "10.0.20348"],
            ),
            NO_TYPES,
        ),
        (
            "MinValuesUnreachable",
            usual("node.kubernetes.io/instance-type In m5.large c6g.large; family Exists min=_", ["3", "2"]),
            "minValues",
        ),
        (
            "MinValuesUnreachable",
            pair(["zone-a", "usual"], "topology.kubernetes.io/zone Exists min=_", ["2"; 2]),
            "minValues",
        ),
        ("MinValuesUnreachable", usual("example.com/team In a b_", [" min=2", ""]), "minValues"),
        (
            "NoMatchingSubnet",
            pair(["zone-a"; 2], "topology.kubernetes.io/zone In _", ["test-zone-1b", "test-zone-1a"]),
            NO_TYPES,
        ),
        ("NoMatchingSubnet", pair(["zone-a"; 2], "topology.k8s.aws/zone-id In _", ["tstz1-1b", "tstz1-1a"]), NO_TYPES),
        ("NoMatchingReservation", pair(["usual", "reserved"], reserved, ["test-zone-1a"; 2]), NO_TYPES),
        ("NoMatchingReservation", pair(["reserved"; 2], reserved, ["test-zone-1b", "test-zone-1a"]), NO_TYPES),
        // Its NodeClaim stays unlaunched and so stops Karpenter, which is why it comes last.
        (
            "NoMatchingAMI",
            pair(["intel"; 2], "kubernetes.io/arch In _", ["arm64", "amd64"]),
            "no instance types satisfy requirements of amis",
        ),
    ];
    for (n, (_, [_, (class, edit)], _)) in cases.iter().enumerate() {
        fleet.node_pool(&format!("good-{n}"), class, edit.clone());
        ask_for_node(fleet, &format!("good-{n}"));
    }
    fleet.steady(cases.len());
    assert_eq!(verdicts(fleet), [].into());

    let bad = cases
        .iter()
        .enumerate()
        .map(|(n, (_, [(class, edit), _], _))| pool_manifest(&format!("bad-{n}"), class, edit.clone()));
    let bad: Vec<_> = bad.collect();
    let planned = plan(fleet, &bad, &["-o", "json", "--fail-on", "replace"]);
    assert_eq!(planned.code, 1, "{planned:?}");
    for (n, (reason, _, words)) in cases.iter().enumerate() {
        let name = format!("bad-{n}");
        let entry =
            planned.json()["nodePools"].as_array().unwrap().iter().find(|it| it["name"] == name).cloned().unwrap();
        assert_eq!(entry["attention"], json!([format!("Unsafe ({reason})")]), "{name}");
        fleet.api.apply("git", &bad[n]).unwrap();
        ask_for_node(fleet, &name);
        until(
            || {
                said_of(fleet, &name)
                    + &fleet.karpenter_log().lines().filter(|it| it.contains(&format!("{name}-"))).collect::<String>()
            },
            |said| said.contains(words),
        );
    }
    assert_eq!(fleet.instances().len(), cases.len());
    let expected = cases.iter().enumerate().map(|(n, (reason, ..))| format!("bad-{n} {reason} Unsafe"));
    assert_eq!(verdicts(fleet), expected.collect());
    // A fault that is there already is no reason to fail a pull request.
    assert_eq!(plan(fleet, &bad, &["--fail-on", "replace"]).code, 0);
}

#[test]
fn a_class_change_that_strands_a_node_pool_is_held_until_that_follows() {
    let fleet = &Fleet::real();
    let _operator = fleet.operator();
    let in_zone = |zone| requiring(&format!("family In m5; topology.kubernetes.io/zone In test-zone-1{zone}"));
    fleet.keep("a", none(), none());
    fleet.node_pool("general", "a", in_zone("b"));
    ask_for_node(fleet, "general");
    fleet.steady(1);

    let only_a = json!({"subnetSelectorTerms": [{"id": "subnet-a"}]});
    let plain = plan(fleet, &[fleet.manifest("a", only_a.clone())], &[]).out;
    assert_has(&plain, &["! Unsafe (NoMatchingSubnet): EC2NodeClass a"]);
    let together = [fleet.manifest("a", only_a.clone()), pool_manifest("general", "a", in_zone("a"))];
    assert!(!plan(fleet, &together, &[]).out.contains("NoMatchingSubnet"));

    let unknown = fleet.manifest("a", json!({"subnetSelectorTerms": [{"tags": {"Name": "subnet-a"}}]}));
    assert_has(&plan(fleet, &[unknown], &[]).out, &["Not checked: whether NodePool general gets a subnet"]);

    fleet.declare("a", only_a, none());
    assert_has(&fleet.message("a", "UnsafeTemplate"), &["NoMatchingSubnet: NodePool general", "only in test-zone-1a"]);
    assert_eq!(fleet.class("a")["metadata"]["generation"], 1);
    fleet.node_pool("general", "a", in_zone("a"));
    fleet.synced("a", "InSync");
    fleet.steady_with(1, |instance| instance.subnet == "subnet-a");
}

#[test]
fn what_is_only_likely_to_go_wrong_is_a_warning() {
    let fleet = &Fleet::real();
    let reservation = Resource { id: "cr-1".into(), zone: "test-zone-1a".into(), ..Resource::default() };
    fleet.aws(|aws| aws.reservations.push(reservation));
    let standard =
        json!({"amiFamily": "AL2023", "amiSelectorTerms": [{"name": "amazon-eks-node-al2023-x86_64-standard-*"}]});
    for (name, class, pool) in [
        ("gpu", standard, requiring("gpu-manufacturer In nvidia")),
        ("idle", json!({"capacityReservationSelectorTerms": [{"id": "cr-1"}]}), none()),
        ("typo", none(), requiring("karpenter.sh/capacity-type In spot ondemand")),
    ] {
        fleet.api.apply("git", &fleet.manifest(name, class)).unwrap();
        fleet.node_pool(name, name, pool);
        ask_for_node(fleet, name);
    }
    fleet.steady(3);
    let expected = ["gpu AcceleratorDriverMissing", "idle ReservationUnused", "typo RequirementValueUnknown"];
    assert_eq!(verdicts(fleet), expected.map(|it| format!("{it} Warning")).into());
}
