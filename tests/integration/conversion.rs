//! Classes with a past: stale managedFields, retired versions and changed schemas.

use crate::support::*;

fn overwrite() -> Value {
    json!({"adoption": "Overwrite"})
}

#[test]
fn cluster_dns_survives_thirty_edits_where_a_bare_apply_loses_it() {
    cluster_dns_survives(&World::new(V1_0));
}

#[cfg(feature = "rig-tests")]
#[test]
fn cluster_dns_survives_karpenters_own_converter_where_a_bare_apply_loses_it() {
    cluster_dns_survives(&World::released(V1_0));
}

fn cluster_dns_survives(world: &World) {
    let born = world.born_at_v1beta1("a");
    let edit = |n: usize| json!({"tags": {format!("edit-{}", n % 2): n.to_string()}});
    let bare: Vec<_> =
        (0..3).map(|n| has_dns(&world.api.apply("bare", &world.manifest("a", edit(n))).unwrap())).collect();
    assert_eq!(bare, [true, false, false], "only a manager's first apply keeps it");

    let versions = world.api.record(&world.classes());
    let _operator = world.operator();
    for n in 0..30 {
        assert_eq!(world.keep("a", edit(n), overwrite())["spec"]["tags"], edit(n)["tags"]);
    }
    let versions = versions.through(&world.class("a"));
    assert!(versions.len() >= 30);
    for version in &versions {
        assert!(has_dns(version), "{version}");
        assert_eq!(version["metadata"]["uid"], born["metadata"]["uid"]);
        assert_eq!(version["metadata"]["finalizers"], born["metadata"]["finalizers"]);
    }
}

#[test]
fn a_write_at_v1beta1_is_undone_and_its_entry_migrated() {
    let world = World::new(V1_0);
    let operator = world.operator();
    let kept = world.keep("a", json!({"amiFamily": "AL2023"}), none());
    let old_url = "/apis/karpenter.k8s.aws/v1beta1/ec2nodeclasses/a";
    world.api.merge("old-client", old_url, &json!({"metadata": {"labels": {"seen": "yes"}}})).unwrap();

    until(|| operator.reassertions("a", "kubelet.clusterDNS", "lost"), |count| *count == Some(1.0));
    let class = world.restored(&kept);
    assert_eq!(class["metadata"]["labels"]["seen"], "yes");
    let entries = class["metadata"]["managedFields"].as_array().unwrap();
    assert!(entries.iter().all(|entry| entry["apiVersion"] == "karpenter.k8s.aws/v1"));
    assert!(entries.iter().any(|entry| entry["manager"] == "old-client"));
}

#[test]
fn a_class_converges_after_v1beta1_has_left_the_crd() {
    let mut world = World::new(V1_0);
    let born = world.born_at_v1beta1("a");
    world.upgrade(V1_1);
    until(|| world.api.get("/apis/karpenter.k8s.aws/v1beta1/ec2nodeclasses/a"), Value::is_null);
    let refusal = world.api.apply("terraform", &world.manifest("a", none())).unwrap_err();
    assert_has(&refusal.message, &["invalid group/version"]);

    let _operator = world.operator();
    let class = world.keep("a", none(), overwrite());
    assert!(has_dns(&class));
    assert_eq!(class["metadata"]["uid"], born["metadata"]["uid"]);
}

#[test]
fn a_corrected_template_lands_after_the_crd_changes_a_type() {
    let world = World::new(V1_14);
    world.retype("size", json!({"type": "integer"}), json!(1));
    let _operator = world.operator();
    let before = world.keep("a", json!({"size": 50}), none());
    world.retype("size", json!({"type": "string"}), json!("1"));
    let refusal = world.api.apply("bare", &world.manifest("a", json!({"size": "50Gi"}))).unwrap_err();
    assert_has(&refusal.message, &["failed to create typed live object"]);

    let after = world.keep("a", json!({"size": "50Gi"}), none());
    assert_eq!((&after["spec"]["size"], &after["metadata"]["uid"]), (&json!("50Gi"), &before["metadata"]["uid"]));
    world.damage("a", lose_dns());
    world.restored(&after);
}

#[test]
fn the_operator_follows_karpenter_from_no_crd_to_v1beta1_to_v1() {
    let mut world = World::on(Plane::start(&[]), V0_33).with_keeper();
    let operator = world.operator();
    world.declare("a", none(), none());
    assert_eq!(condition(&world.synced("a", "KarpenterMissing"), "Reconciling")["status"], "True");
    assert_eq!(operator.probe("/readyz"), 200);

    world.upgrade(V0_33);
    world.synced("a", "InSync");
    let edit = json!({"amiFamily": "AL2", "amiSelectorTerms": [{"id": "ami-0123"}]});
    let old = world.keep("a", merged(edit.clone(), disk("60Gi")), none());
    assert!(old["spec"]["tags"][TAG].is_string());

    let before = world.audit().len();
    world.upgrade(V1_0);
    assert_has(&world.message("a", "ApiVersionMismatch"), &["v1beta1", "stores karpenter.k8s.aws/v1,"]);
    assert_eq!(world.class_writes_since(before, "a"), [""; 0]);

    let new = world.keep("a", merged(edit, disk("60Gi")), none());
    assert!(has_dns(&new));
    assert_eq!((&new["metadata"]["uid"], &new["spec"]["tags"]), (&old["metadata"]["uid"], &old["spec"]["tags"]));
    assert!(world.writes_since(before).iter().all(|write| !write.contains("v1beta1")));
}
