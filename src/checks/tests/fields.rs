//! The checks of everything but userData. Most faults stand next to a neighbour that works.

use super::*;

fn kubelet(family: &str, kubelet: Value) -> Value {
    class(family, json!({"kubelet": kubelet}))
}

#[test]
fn a_value_holds_only_in_the_releases_that_fail_on_it() {
    let grace = |period: &str| {
        kubelet(
            "al2",
            json!({"evictionSoft": {"pid.available": "9%"}, "evictionSoftGracePeriod": {"pid.available": period}}),
        )
    };
    let hard = |family, signal: &str, value: &str| kubelet(family, json!({"evictionHard": {signal: value}}));
    let soft = json!({"evictionSoft": {"nodefs.available": ""}, "evictionSoftGracePeriod": {"nodefs.available": "1m"}});
    let reserved = |amount: &str| kubelet("al2023", json!({"systemReserved": {"memory": amount}}));
    assert_findings([
        (V1_0, grace("1m30s"), ""),
        (V1_0, grace("0"), ""),
        (V1_0, grace("45"), "DurationInvalid!"),
        (V1_14, grace("1d"), "DurationInvalid!"),
        (V1_14, grace("-1s"), "DurationInvalid"),
        (V1_15, grace("-1s"), "DurationInvalid!"),
        (V1_14, hard("al2023", "nodefs.available", "7.5%"), ""),
        (V1_14, hard("al2023", "nodefs.available", "0%"), ""),
        (V1_14, hard("al2023", "nodefs.available", ""), "QuantityInvalid!"),
        (V1_14, hard("al2023", "pid.available", ""), "QuantityInvalid"),
        (V1_15, hard("al2023", "pid.available", ""), "QuantityInvalid!"),
        (V1_15, hard("al2023", "pid.available", "101%"), "QuantityInvalid!"),
        (V1_15, hard("al2023", "memory.available", "0"), "QuantityInvalid"),
        (V1_14, hard("custom", "memory.available", ""), "QuantityInvalid! KubeletNotPassed"),
        (V1_0, kubelet("al2023", soft.clone()), "QuantityInvalid!"),
        (V1_14, kubelet("al2023", soft), "QuantityInvalid"),
        (V1_14, reserved("1e9"), ""),
        (V1_14, reserved("1e+1.5"), "QuantityInvalid!"),
        (V1_15, reserved("2GB"), "QuantityInvalid!"),
        (V1_15, reserved("11 * max_pods"), ""),
        (V1_15, reserved("255+max_pods"), ""),
        (V1_14, kubelet("al2", json!({"maxPods": i32::MAX})), ""),
        (V1_14, kubelet("al2", json!({"maxPods": 1u64 << 31})), "NumberTooLarge!"),
        (V1_14, kubelet("al2", json!({"maxPods": 0})), "KubeletInvalid"),
        (V1_14, kubelet("al2023", json!({"clusterDNS": ["fd00::a", "10.0.0.10"]})), ""),
        (V1_14, kubelet("al2023", json!({"clusterDNS": ["10.0.0.10:53"]})), "ClusterDNSInvalid"),
    ]);
}

#[test]
fn a_free_form_kubelet_is_held_to_the_rules_that_karpenter_applies_after_the_write() {
    let rows = [
        (json!({"serializeImagePulls": false, "imageMaximumGCAge": "2h", "maxPods": "vcpus * 8"}), ""),
        (json!({"maxPods": "110"}), "KubeletInvalid"),
        (json!({"maxPods": "110 pods"}), "KubeletInvalid!"),
        (json!({"kubeReserved": {"memory": "5%"}}), "QuantityInvalid!"),
        (json!({"kubeReserved": {"memory": "1 Gi"}}), "QuantityInvalid!"),
        (json!({"clusterDns": ["10.0.0.10"]}), "KubeletInvalid!"),
        (json!({"somethingEntirelyNew": true}), "KubeletInvalid"),
        (json!({"clusterDNS": "10.0.0.10"}), "KubeletInvalid!"),
        (json!({"kubeReserved": {"cpu": 1}}), "KubeletInvalid!"),
        (json!({"kubeReserved": {"gpu": "1"}}), "KubeletInvalid!"),
        (json!({"kubeReserved": {"cpu": "-1"}}), "KubeletInvalid!"),
        (json!({"shutdownGracePeriod": "30"}), "KubeletInvalid!"),
        (json!({"registerWithTaints": []}), "KubeletInvalid!"),
        (json!({"evictionHard": {"memory": "1Gi"}}), "KubeletInvalid!"),
        (json!({"evictionSoft": {"memory.available": "1Gi"}}), "KubeletInvalid!"),
        (json!({"imageGCHighThresholdPercent": 70, "imageGCLowThresholdPercent": 70}), "KubeletInvalid!"),
        (json!({"imageGCHighThresholdPercent": 101}), "KubeletInvalid!"),
        (json!({"featureGates": {"NodeSwap": true}, "podPidsLimit": 1u64 << 31}), ""),
        (json!({"featureGates": {"NodeSwap": "true"}}), "KubeletInvalid!"),
        (json!({"eventBurst": 1u64 << 31}), "KubeletInvalid!"),
        (json!({"podsPerCore": -1}), "KubeletInvalid!"),
    ];
    assert_findings(rows.map(|(fields, expected)| (V1_15, kubelet("al2023", fields), expected)));
}

#[test]
fn a_setting_that_the_family_drops_is_named() {
    let two = || json!({"clusterDNS": ["10.0.0.10", "10.0.0.11"]});
    let raid = |family, script: &str| class(family, json!({"instanceStorePolicy": "RAID0", "userData": script}));
    assert_findings([
        (V1_14, kubelet("al2023", two()), ""),
        (V1_14, kubelet("al2", two()), "ClusterDNSTruncated"),
        (V1_14, kubelet("windows2022", two()), "ClusterDNSTruncated"),
        (V1_15, kubelet("bottlerocket", two()), "ClusterDNSTruncated!"),
        (V1_14, kubelet("bottlerocket", json!({"podsPerCore": 4})), "SettingIgnored"),
        (V1_15, kubelet("bottlerocket", json!({"podsPerCore": 4})), "SettingIgnored!"),
        (V1_15, kubelet("al2", json!({"podsPerCore": 4})), ""),
        (V1_15, kubelet("al2", json!({"registryPullQPS": 4})), "SettingIgnored!"),
        (V1_14, kubelet("al2", json!({"registryPullQPS": 4})), "SettingIgnored!"),
        (V1_0, kubelet("bottlerocket", json!({"evictionMaxPodGracePeriod": 9})), "SettingIgnored"),
        (V1_14, kubelet("bottlerocket", json!({"evictionMaxPodGracePeriod": 9})), ""),
        (V1_14, raid("bottlerocket", ""), ""),
        (V1_0, raid("bottlerocket", ""), "SettingIgnored"),
        (V1_14, raid("windows2022", ""), "SettingIgnored"),
        (V1_14, raid("custom", "join --local-disks raid0"), ""),
    ]);
}

#[test]
fn a_custom_class_is_right_where_its_user_data_repeats_kubelet() {
    let rows = [
        (json!({"maxPods": 58}), "", "KubeletNotPassed"),
        (json!({"maxPods": 58}), "join --max-pods=58", ""),
        (json!({"maxPods": 58}), "join --max-pods=580", "KubeletNotPassed"),
        (json!({"maxPods": 58}), "# join --max-pods=58", "KubeletNotPassed"),
        (json!({"maxPods": 58}), "join --max-pods=${PODS}", ""),
        (json!({"maxPods": 58, "clusterDNS": ["10.0.0.2"]}), "maxPods: 58", "KubeletNotPassed"),
        (json!({"clusterDNS": ["10.0.0.2"]}), "join --dns-cluster-ip '10.0.0.2'", ""),
        (json!({"clusterDNS": ["10.0.0.2"]}), "cluster-dns-ip = '10.0.0.20'", "KubeletNotPassed"),
        (json!({"kubeReserved": {"cpu": "80m", "memory": "1Gi"}}), "--kube-reserved=cpu=80m,memory=1Gi", ""),
        (json!({}), "", ""),
    ];
    let custom = |kubelet, script| class("custom", json!({"kubelet": kubelet, "userData": script}));
    assert_findings(rows.map(|(kubelet, script, expected)| (V1_14, custom(kubelet, script), expected)));
}

#[test]
fn a_pools_old_kubelet_overrides_the_class_only_in_karpenter_1_0() {
    let pools = [Arc::new(NodePool { old_kubelet: Some("{}".into()), ..NodePool::default() })];
    let found = |version, spec: &Value| brief(&run(&Subject { pools: &pools, ..subject(version, spec) }));
    assert_eq!(found(V1_0, &kubelet("al2", json!({"maxPods": 9}))), "KubeletOverridden");
    assert_eq!(found(V1_1, &kubelet("al2", json!({"maxPods": 9}))), "");
    assert_eq!(found(V1_0, &class("al2", json!({}))), "");
}

fn selecting(family: &str, field: &str, value: &str) -> Value {
    json!({"amiFamily": family, "amiSelectorTerms": [{field: value}]})
}

#[test]
fn an_ami_must_fit_its_family() {
    let alias = |alias: &str| json!({"amiSelectorTerms": [{"alias": alias}]});
    let parameter = "/aws/service/eks/optimized-ami/1.32/amazon-linux-2023/arm64/standard/recommended/image_id";
    assert_findings([
        (V1_14, alias("al2023@v20240807"), ""),
        (V1_14, alias("al2023@20240807"), "AliasInvalid"),
        (V1_14, alias("bottlerocket@1.39.1"), ""),
        (V1_14, alias("bottlerocket@v1.39"), "AliasInvalid"),
        (V1_14, alias("al2023@latest@v1"), "AliasInvalid!"),
        (V1_14, selecting("AL2", "name", "amazon-eks-gpu-node-1.31-*"), ""),
        (V1_14, selecting("AL2023", "name", "amazon-eks-gpu-node-1.31-*"), "AMIFamilyMismatch"),
        (V1_14, selecting("AL2", "name", "amazon-eks-node-al2023-x86_64-standard-1.32-*"), "AMIFamilyMismatch"),
        (V1_14, selecting("AL2023", "name", "amazon-eks-node-*"), ""),
        (V1_14, selecting("AL2023", "name", "ours-from-amazon-eks-node-1.32"), ""),
        (V1_14, selecting("Windows2022", "name", "bottlerocket-aws-k8s-1.32-aarch64-v1.40.0-*"), "AMIFamilyMismatch"),
        (V1_14, selecting("AL2023", "ssmParameter", parameter), ""),
        (V1_14, selecting("AL2", "ssmParameter", parameter), "AMIFamilyMismatch"),
        (V1_14, selecting("AL2023", "name", "al2023-ami-2023.*-x86_64"), "AMIFamilyMismatch"),
        (V1_14, selecting("AL2", "ssmParameter", "/aws/service/ami-amazon-linux-latest/amzn2"), "AMIFamilyMismatch"),
        (V1_14, selecting("Windows2022", "name", "Windows_Server-2022-English-Full-Base-*"), "AMIFamilyMismatch"),
        (V1_14, selecting("Custom", "name", "al2023-ami-2023.*-x86_64"), ""),
    ]);
}

#[test]
fn an_ami_must_fit_the_kubernetes_version() {
    let named =
        |minor: u32| selecting("Bottlerocket", "name", &format!("bottlerocket-aws-k8s-1.{minor}-x86_64-v1.45.0-*"));
    for (version, spec, minor, expected) in [
        (V1_14, class("al2", json!({})), Some(32), ""),
        (V1_14, class("al2", json!({})), Some(33), "AMIVersionUnsupported!"),
        (V1_14, class("al2", json!({})), None, ""),
        (V1_14, selecting("AL2", "id", "ami-1"), Some(34), ""),
        (V0, json!({"amiFamily": "AL2"}), Some(33), "AMIVersionUnsupported"),
        (V1_14, class("windows2025", json!({})), Some(34), "AMIVersionUnsupported!"),
        (V1_14, class("windows2025", json!({})), Some(35), ""),
        (V1_14, named(31), Some(34), ""),
        (V1_14, named(30), Some(34), "AMIVersionUnsupported"),
        (V1_14, named(35), Some(34), "AMIVersionUnsupported"),
    ] {
        let found = run(&Subject { kubernetes_minor: minor, ..subject(version, &spec) });
        assert_eq!(brief(&found), expected, "{spec} on {minor:?}");
    }
}

/// Returns the findings of `spec` for a class that has it, and this status.
fn with_status(spec: &Value, status: Value) -> Vec<Finding> {
    let live: Class = serde_json::from_str(&json!({"spec": spec, "status": status}).to_string()).unwrap();
    run(&Subject { live: Some(&live), ..subject(V1_14, spec) })
}

#[test]
fn an_ami_is_judged_by_the_name_that_karpenter_has_found_however_it_is_selected() {
    let newer = "amazon-eks-node-al2023-x86_64-standard-1.33-v20251120";
    for (spec, name, expected) in [
        (selecting("AL2023", "id", "ami-1"), newer, "AMIVersionUnsupported spec.amiSelectorTerms[0].id"),
        (selecting("AL2023", "name", "amazon-eks-*"), newer, "AMIVersionUnsupported spec.amiSelectorTerms[0].name"),
        (selecting("AL2023", "name", newer), newer, "AMIVersionUnsupported spec.amiSelectorTerms[0].name"),
        (selecting("AL2023", "id", "ami-1"), "amazon-eks-node-al2023-x86_64-standard-1.32-v20251120", ""),
        (
            selecting("AL2023", "id", "ami-1"),
            "amazon-eks-node-1.32-v2025",
            "AMIFamilyMismatch spec.amiSelectorTerms[0].id",
        ),
        (selecting("AL2023", "id", "ami-1"), "al2023-ami-2023.9", "AMIFamilyMismatch spec.amiSelectorTerms[0].id"),
        (selecting("AL2023", "alias", "al2023@latest"), newer, ""),
    ] {
        let ami = json!({"id": "ami-1", "name": name});
        let found = with_status(&spec, json!({"amis": [ami, ami]}));
        let found: Vec<_> = found.iter().map(|it| format!("{} {}", it.reason, it.path)).collect();
        assert_eq!(found.join(", "), expected, "{spec} as {name}");
    }
}

#[test]
fn a_selection_is_faulted_for_what_is_new_even_if_the_old_one_had_a_fault_of_that_reason() {
    let spec = selecting("AL2023", "id", "ami-1");
    let live = |minor: u32| -> Class {
        let name = format!("amazon-eks-node-al2023-x86_64-standard-1.{minor}-v20251120");
        let class = json!({"spec": spec, "status": {"amis": [{"id": "ami-1", "name": name}]}});
        serde_json::from_str(&class.to_string()).unwrap()
    };
    for (before, after, is_faulted) in [(32, 33, true), (27, 33, true), (27, 27, false), (27, 32, false)] {
        let (old, new) = (live(before), live(after));
        let [old, new] = [&old, &new].map(|live| Subject { live: Some(live), ..subject(V1_14, &spec) });
        assert_eq!(misselected(&new, &old).is_some(), is_faulted, "1.{before} to 1.{after}");
    }
}

#[test]
fn several_security_groups_are_a_finding_only_if_each_is_known_to_have_the_clusters_tag() {
    let (by_tag, discovery) =
        (json!({"tags": {"kubernetes.io/cluster/prod": "owned"}}), json!({"tags": {"karpenter.sh/discovery": "prod"}}));
    for (terms, names, is_found) in [
        (json!([by_tag]), ["nodes", "eks-cluster-sg-prod-1"], true),
        (json!([by_tag]), ["nodes", "more"], true),
        (json!([by_tag, {"id": "sg-1"}]), ["nodes", "eks-cluster-sg-prod-1"], true),
        (json!([by_tag, {"id": "sg-1"}]), ["nodes", "database"], false),
        (json!([by_tag, {"name": "data*"}]), ["nodes", "database"], false),
        (json!([by_tag, discovery]), ["nodes", "more"], false),
        (json!([discovery]), ["nodes", "eks-cluster-sg-prod-1"], false),
    ] {
        let groups = json!([{"id": "sg-0", "name": names[0]}, {"id": "sg-1", "name": names[1]}]);
        let spec = class("al2023", json!({"securityGroupSelectorTerms": terms}));
        let found = brief(&with_status(&spec, json!({"securityGroups": groups})));
        assert_eq!(found, if is_found { "SeveralClusterSecurityGroups" } else { "" }, "{terms} {names:?}");
    }
}

#[test]
fn the_latest_ami_is_a_finding_only_with_manual_approval() {
    for (version, spec, expected) in [
        (V1_14, class("bottlerocket", json!({})), "AMINotPinned"),
        (V1_14, selecting("AL2023", "alias", "al2023@v20240807"), ""),
        (
            V1_14,
            selecting("Bottlerocket", "ssmParameter", "/aws/service/bottlerocket/aws-k8s-1.32/arm64/latest/image_id"),
            "AMINotPinned",
        ),
        (V0, json!({"amiFamily": "Bottlerocket"}), "AMINotPinned"),
        (V1_14, selecting("AL2023", "name", "amazon-eks-node-al2023-x86_64-standard-1.32-*"), "AMINotPinned"),
        (V1_14, selecting("AL2023", "name", "amazon-eks-node-al2023-*-standard-1.32-v202511??"), "AMINotPinned"),
        (V1_14, selecting("AL2023", "name", "amazon-eks-node-al2023-*-standard-1.32-v20251120"), ""),
        (V1_14, selecting("Bottlerocket", "name", "bottlerocket-aws-k8s-1.32-x86_64-v1.45.*"), "AMINotPinned"),
        (V1_14, selecting("Bottlerocket", "name", "bottlerocket-aws-k8s-1.32-x86_64-v1.45.0-*"), ""),
        (V1_14, selecting("AL2023", "name", "golden"), ""),
        (V1_14, selecting("AL2023", "name", "golden-1.34.2-*"), "AMINotPinned"),
        (V1_14, selecting("AL2023", "name", "golden-111122223333-*"), "AMINotPinned"),
        (V1_14, selecting("AL2023", "name", "golden-*-2025-11-20"), ""),
        (V1_14, json!({"amiFamily": "AL2023", "amiSelectorTerms": [{"tags": {"commit": "9f3ab1c"}}]}), ""),
        (V1_14, json!({"amiFamily": "AL2023", "amiSelectorTerms": [{"tags": {"stage": "prod"}}]}), "AMINotPinned"),
        (V1_14, json!({"amiFamily": "AL2023", "amiSelectorTerms": [{"tags": {"version": "2.4.1"}}]}), ""),
    ] {
        assert_eq!(brief(&run(&subject(version, &spec))), "", "{spec}");
        assert_eq!(brief(&run(&Subject { manual_approval: true, ..subject(version, &spec) })), expected, "{spec}");
    }
}

#[test]
fn disks_must_fit_the_family_and_leave_pods_room() {
    let disk = |device: &str, size: Value| json!({"deviceName": format!("/dev/{device}"), "ebs": {"volumeSize": size}});
    let gib = |device, size: u32| disk(device, format!("{size}Gi").into());
    let with = |mut value: Value, edit: Value| {
        json_patch::merge(&mut value, &edit);
        value
    };
    let root = |disk| with(disk, json!({"rootVolume": true}));
    let ebs = |edit: Value| with(gib("xvda", 40), json!({"ebs": edit}));
    let nameless = || json!({"ebs": {"volumeSize": "40Gi"}});
    let on = |family, disks: &[Value]| class(family, json!({"blockDeviceMappings": disks}));
    assert_findings([
        (V0, on("al2", &[disk("xvda", 80.into())]), "VolumeSizeInBytes!"),
        (V0, on("al2", &[disk("xvdf", 80.into())]), "VolumeSizeInBytes"),
        (V0, on("al2", &[disk("xvda", (80u64 << 30).into())]), ""),
        (V1_14, on("al2023", &[json!({"deviceName": "/dev/xvdf"})]), "BlockDeviceInvalid!"),
        (V1_14, on("al2023", &[nameless()]), "BlockDeviceInvalid!"),
        (V1_14, on("al2023", &[gib("xvda", 40), nameless()]), "BlockDeviceInvalid"),
        (V1_14, on("al2023", &[gib("xvda", 40), gib("xvda", 40)]), "BlockDeviceInvalid"),
        (V1_14, on("al2023", &[ebs(json!({"volumeType": "gp3", "iops": 4000, "throughput": 200}))]), ""),
        (V1_14, on("al2023", &[ebs(json!({"volumeType": "gp2", "throughput": 200}))]), "BlockDeviceInvalid"),
        (V1_14, on("al2023", &[ebs(json!({"volumeType": "io2"}))]), "BlockDeviceInvalid"),
        (V1_14, on("al2023", &[disk("xvda", "Ti".into())]), "VolumeTooSmall!"),
        (V1_14, on("al2023", &[gib("xvda", 19)]), "VolumeTooSmall"),
        (V1_14, on("al2023", &[disk("xvda", "21G".into())]), ""),
        (V1_14, on("custom", &[gib("xvda", 8)]), ""),
        (V1_14, on("bottlerocket", &[gib("xvdb", 1)]), "VolumeTooSmall!"),
        (V1_14, on("bottlerocket", &[gib("xvdb", 2)]), ""),
        (V1_14, with(on("bottlerocket", &[gib("xvdb", 1)]), json!({"instanceStorePolicy": "RAID0"})), ""),
        (
            V1_14,
            with(on("al2", &[gib("xvda", 20)]), json!({"kubelet": {"systemReserved": {"ephemeral-storage": "18Gi"}}})),
            "VolumeTooSmall!",
        ),
        (V1_14, on("bottlerocket", &[gib("xvda", 10)]), ""),
        (V1_14, on("bottlerocket", &[gib("xvda", 80)]), "WrongVolumeSized"),
        (V1_14, on("bottlerocket", &[gib("xvda", 80), gib("xvdb", 4)]), "WrongVolumeSized"),
        (V1_14, on("bottlerocket", &[gib("xvda", 50), gib("xvdb", 200)]), ""),
        (V1_14, on("windows2022", &[gib("xvda", 80)]), "WrongVolumeSized"),
        (V1_14, on("al2023", &[gib("xvdf", 80)]), ""),
        (V1_14, on("bottlerocket", &[root(gib("xvda", 6)), gib("xvdb", 90)]), "RootVolumeMisplaced"),
        (V1_14, on("bottlerocket", &[gib("xvda", 6), root(gib("xvdb", 90))]), ""),
        (V1_14, on("al2023", &[root(gib("xvdb", 90))]), "RootVolumeMisplaced"),
        (V1_14, with(on("al2023", &[root(gib("xvdb", 90))]), json!({"userData": "#!/bin/sh\nmount-it"})), ""),
    ]);
}
