//! A write of the operator's replaces nodes when it should, and only then.

use crate::support::*;

fn tag(class: &Value) -> Value {
    class["spec"]["tags"][TAG].clone()
}

/// For each blind spot: a release that has it, a first spec and two missed changes.
fn blind_spots() -> [(Release, [Value; 3]); 3] {
    let dns = |servers: &[&str]| json!({"kubelet": {"clusterDNS": servers}});
    let (a, b, c) = ("10.0.0.1", "10.0.0.2", "10.0.0.3");
    [
        (V0_33, ["50Gi", "100Gi", "1Ti"].map(disk)),
        (V1_0, [dns(&[a, b]), dns(&[b, a]), dns(&[a, b, c, c])]),
        (V1_14, [none(), json!({"ipPrefixCount": 1}), json!({"ipPrefixCount": 2})]),
    ]
}

#[test]
fn a_change_that_karpenter_misses_drifts_exactly_the_older_nodes() {
    for (release, [first, second, _]) in blind_spots() {
        let world = World::new(release);
        let karpenter = world.karpenter();
        world.api.apply("git", &world.manifest("bare", first.clone())).unwrap();
        karpenter.launch("bare-node", "bare", "pool");
        world.api.apply("git", &world.manifest("bare", second.clone())).unwrap();
        assert_eq!(karpenter.reconcile("bare"), [""; 0], "{release:?} misses it");

        let _operator = world.operator();
        world.keep("a", first.clone(), none());
        karpenter.stamp("a");
        karpenter.launch("old", "a", "pool");
        assert_eq!(world.keep("a", second, none())["metadata"]["generation"], 2, "the tag lands with the change");
        karpenter.launch("new", "a", "pool");
        assert_eq!(karpenter.reconcile("a"), ["old"]);
        world.keep("a", first, none());
        assert_eq!(karpenter.reconcile("a"), ["new"]);
    }
}

#[test]
fn the_tag_follows_every_row_of_its_table() {
    for (release, [first, second, third]) in blind_spots() {
        let mut world = World::new(release);
        let mut operator = world.operator();
        let seen = |spec: &Value| merged(spec.clone(), json!({"detailedMonitoring": true}));

        let created = world.keep("a", first.clone(), none());
        assert_eq!(created["spec"]["tags"], Value::Null, "creation");
        world.karpenter().stamp("a");
        world.api.apply("git", &world.manifest("adopted", second.clone())).unwrap();
        assert_eq!(world.keep("adopted", second.clone(), none())["spec"]["tags"], Value::Null, "adoption");
        let overwrite = json!({"adoption": "Overwrite"});
        world.api.apply("git", &world.manifest("overwritten", first.clone())).unwrap();
        assert!(
            tag(&world.keep("overwritten", second.clone(), overwrite)).is_string(),
            "adoption with a missed change"
        );

        let set = tag(&world.keep("a", second.clone(), none()));
        assert!(set.is_string(), "a missed change");
        assert!(![Value::Null, set.clone()].contains(&tag(&world.keep("a", third, none()))), "another");
        assert_eq!(tag(&world.keep("a", second.clone(), none())), set, "reverted");
        assert_eq!(world.keep("a", first.clone(), none())["spec"], created["spec"], "reverted to no tags at all");

        assert_eq!(tag(&world.keep("a", seen(&second), none())), set, "missed and seen together");
        let tagged = world.keep("a", second.clone(), none());
        assert_eq!(tag(&tagged), set, "only the seen one reverted");

        for damage in [json!({"tags": null}), json!({"tags": {TAG: "other"}})] {
            world.damage("a", damage);
            world.restored(&tagged);
        }
        world.undeclare("a");
        assert_eq!(world.keep("a", second.clone(), none())["spec"], tagged["spec"], "declared again");
        operator.process.kill();
        world.karpenter().finalize("a");
        world.api.delete(&world.class_url("a")).unwrap();
        let _operator = world.operator();
        world.restored(&tagged);

        if release == V1_0 {
            world.upgrade(V1_1);
        } else {
            let upgraded = if release == V0_33 { "v2" } else { "v6" };
            let stamp = json!({"metadata": {"annotations": {"karpenter.k8s.aws/ec2nodeclass-hash-version": upgraded}}});
            world.api.merge("karpenter", &world.class_url("a"), &stamp).unwrap();
        }
        assert_eq!(tag(&world.keep("a", seen(&second), none())), set, "an upgrade of Karpenter, then a seen change");
    }
}

#[test]
fn without_force_drift_there_is_a_warning_and_the_switch_replaces_nothing() {
    let world = World::new(V0_33);
    let _operator = world.operator();
    let off = json!({"rollout": {"forceDrift": false}});
    world.keep("a", none(), off.clone());
    world.karpenter().launch("node", "a", "pool");
    let untagged = world.keep("a", disk("100Gi"), off.clone());
    assert_eq!(tag(&untagged), Value::Null);
    assert_has(&world.warns("a", &["ChangeNotRolledOut"]), &["Running nodes will not get", "volumeSize"]);
    assert_eq!(world.dnc("a")["status"]["change"]["impact"], "None");

    assert_eq!(world.keep("a", disk("100Gi"), none()), untagged);
    let tagged = world.keep("a", disk("200Gi"), none());
    assert!(tag(&tagged).is_string());
    world.warns("a", &[]);
    assert_eq!(world.keep("a", disk("200Gi"), off), tagged);
}

#[test]
#[ignore = "slow"]
fn rolled_out_is_never_true_before_karpenter_has_noticed() {
    for release in Release::ALL {
        let world = World::new(release);
        let (operator, karpenter) = (world.operator(), world.karpenter());
        world.keep("a", none(), none());
        let old = karpenter.launch("old", "a", "pool");
        karpenter.reconcile("a");
        until(|| world.dnc("a")["status"]["nodes"]["total"].take(), |total| total == 1);
        world.reaches("a", "RolledOut", "NodesCurrent");

        let statuses = world.api.record(&world.dncs());
        // On 1.0 a change of kubelet leaves the class's hash as it was.
        world.keep("a", if release == V1_0 { json!({"kubelet": {"maxPods": 9}}) } else { disk("100Gi") }, none());
        world.reaches("a", "RolledOut", "AwaitingKarpenter");
        karpenter.reconcile("a");
        let drifted = world.reaches("a", "RolledOut", "NodesDrifted");
        assert_eq!(drifted["status"]["nodes"]["causes"], json!([{"reason": "NodeClassDrift", "count": 1}]));
        assert_eq!(operator.metric(r#"nodes_drifted{nodeclass="a"}"#), Some(1.0));
        for version in statuses.through(&drifted) {
            let rolled_out = condition(&version, "RolledOut");
            assert!(rolled_out["observedGeneration"] != 2 || rolled_out["status"] == "False", "{version}");
        }

        world.api.delete(&Api::url(&old)).unwrap();
        run(world.kubectl().args(["wait", "--for=condition=RolledOut", "dnc/a", "--timeout=60s"]), "").ok();
    }
}

#[test]
fn an_edit_reverted_before_karpenter_noticed_is_rolled_out() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    world.keep("a", none(), none());
    world.karpenter().launch("node", "a", "pool");
    world.karpenter().stamp("a");
    world.keep("a", disk("100Gi"), none());
    world.reaches("a", "RolledOut", "AwaitingKarpenter");
    world.keep("a", none(), none());
    // Its hash stays as it was all along.
    world.karpenter().stamp("a");
    world.reaches("a", "RolledOut", "NodesCurrent");
}

#[test]
fn repairs_need_no_node_claim_crd() {
    let world = World::on(Plane::start(&[]), V1_14).with_keeper();
    let [classes, claims, _] = V1_14.crds();
    world.api.apply("helm", &classes).unwrap();
    let _operator = world.operator();
    let kept = world.keep("a", none(), none());
    world.reaches("a", "RolledOut", "NodeClaimsUnavailable");
    world.damage("a", lose_dns());
    world.restored(&kept);
    world.api.apply("helm", &claims).unwrap();
    world.karpenter().stamp("a");
    world.reaches("a", "RolledOut", "NodesCurrent");
}

#[test]
fn settings_that_cannot_reach_nodes_are_warned_of() {
    let world = World::new(V1_0);
    let _operator = world.operator();
    world.keep("a", none(), none());
    world.karpenter().stamp("a");
    let pool =
        world.karpenter().node_pool("old", "a", json!({"compatibility.karpenter.sh/v1beta1-kubelet-conversion": "{}"}));
    assert_has(&world.warns("a", &["KubeletOverridden"]), &["NodePool old"]);
    world.api.delete(&Api::url(&pool)).unwrap();

    let registers = "#!/bin/bash\nkubelet --register-with-taints=karpenter.sh/unregistered:NoExecute\n";
    world.keep("a", json!({"amiFamily": "Custom", "userData": registers}), none());
    world.warns("a", &["KubeletNotPassed"]);
    let two = json!({"amiSelectorTerms": [{"alias": "bottlerocket@latest"}], "kubelet": {"clusterDNS": [DNS, "10.0.0.10"]}, "blockDeviceMappings": null});
    world.keep("a", two, none());
    world.karpenter().launch("node", "a", "pool");
    let future = json!({"metadata": {"annotations": {"karpenter.k8s.aws/ec2nodeclass-hash-version": "v99"}}});
    world.api.merge("karpenter", &world.class_url("a"), &future).unwrap();
    world.warns("a", &["ClusterDNSTruncated", "UnknownKarpenterVersion", "KarpenterUpgrading"]);
}

/// A random spec as an edit, and a description of the nodes that it gives.
fn random_spec(release: Release, random: &mut fastrand::Rng) -> (Value, String) {
    let (size, gib) =
        random.choice([("50Gi", 50), ("53G", 50), ("100Gi", 100), ("1024Gi", 1024), ("1Ti", 1024)]).unwrap();
    let dns = random.choice([
        &["10.0.0.1", "10.0.0.2"][..],
        &["10.0.0.2", "10.0.0.1"],
        &["10.0.0.3"],
        &["10.0.0.3", DNS, DNS],
    ]);
    let rest = match release {
        V0_33 => json!({"context": random.choice(["a", "b"])}),
        _ => json!({"kubelet": {"clusterDNS": dns}, "ipPrefixCount": random.u8(1..3)}),
    };
    let (size, gib) = if release == V0_33 { (size, gib) } else { ("50Gi", 50) };
    (merged(disk(size), rest.clone()), format!("{gib} {rest}"))
}

#[test]
#[ignore = "slow"]
fn over_random_edits_reverts_and_restarts_every_wrong_node_is_drifted() {
    for release in [V0_33, V1_14] {
        let world = World::new(release);
        let (mut operator, karpenter) = (world.operator(), world.karpenter());
        let mut random = fastrand::Rng::with_seed(release as u64);
        let mut history = vec![random_spec(release, &mut random)];
        let (mut nodes, mut drifted) = (Vec::new(), Vec::new());
        for step in 0..50 {
            let kind = if step == 0 { 0 } else { random.u8(0..8) };
            match kind {
                0..4 => history.push(random_spec(release, &mut random)),
                4 | 5 => history.push(history[history.len() - 2].clone()),
                6 => world.undeclare("a"),
                _ => {
                    operator.process.kill();
                    operator = world.operator();
                    operator.wait_for_pass("a");
                }
            }
            let (edit, gives) = history.last().unwrap();
            world.keep("a", edit.clone(), none());
            let before = std::mem::replace(&mut drifted, karpenter.reconcile("a"));
            assert!(kind < 6 || drifted == before, "step {step}: a restart drifted a node");
            for (node, _) in nodes.iter().filter(|(_, got)| got != gives) {
                assert!(drifted.contains(node), "step {step}: {node} is not drifted after {history:?}");
            }
            nodes.push((format!("node-{step}"), gives.clone()));
            karpenter.launch(&format!("node-{step}"), "a", "pool");
        }
    }
}
