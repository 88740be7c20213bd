//! Nothing undeclared, nothing unapproved: copies, restores, and classes that were let go and edited.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::*;

/// A class as `kubectl get -o yaml` shows it, under another name.
fn dump(world: &World, name: &str, as_name: &str) -> Value {
    let class = world.class(name);
    let metadata = json!({"name": as_name, "annotations": class["metadata"]["annotations"]});
    json!({"apiVersion": class["apiVersion"], "kind": class["kind"], "metadata": metadata, "spec": class["spec"]})
}

/// Once the operator has seen the resource go, an edit of the class is nobody's to repair.
fn let_go(world: &World, name: &str) {
    world.undeclare(name);
    world.settle();
}

#[track_caller]
fn assert_same_generation(world: &World, earlier: &Value) {
    let now = world.class(earlier["metadata"]["name"].as_str().unwrap());
    assert_eq!((&now["spec"], &now["metadata"]["generation"]), (&earlier["spec"], &earlier["metadata"]["generation"]));
}

#[test]
fn a_dump_of_another_class_is_never_enforced_and_never_makes_a_class_managed() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let prod = world.resource("prod").keep();
    for size in ["60Gi", "70Gi", "80Gi"] {
        world.resource("staging").with(disk(size)).with(json!({"role": "staging"})).keep();
    }
    world.api.apply("kubectl", &dump(&world, "staging", "prod")).unwrap();
    world.restored(&prod);
    until(|| world.class("prod")["metadata"]["annotations"].take(), |now| *now == prod["metadata"]["annotations"]);

    world.api.create("kubectl", &dump(&world, "prod", "copy")).unwrap();
    let edited = world.damage("copy", json!({"role": "edited"}));
    world.resource("copy").manual().option(json!({"deletionPolicy": "Delete"})).declare();
    world.synced("copy", "AdoptionBlocked");
    world.undeclare("copy");
    assert_eq!(world.class("copy"), edited);
}

#[test]
fn a_class_declared_as_it_stands_gets_no_tag_even_if_the_first_write_fails() {
    let world = World::new(V1_14);
    let proxy = Proxy::start(&world);
    let _operator = Operator::start(&world, &proxy.url, &[]);
    world.resource("a").keep_with_a_node();
    let_go(&world, "a");
    let edited = world.damage("a", json!({"ipPrefixCount": 1}));

    // The dry run passes, and the write that follows it does not.
    proxy.set_for("force=true", Fault::Answer(503));
    world.resource("a").with(json!({"ipPrefixCount": 1})).declare();
    world.synced("a", "ApiError");
    proxy.set(Fault::None);
    world.synced("a", "InSync");
    assert_same_generation(&world, &edited);
}

#[test]
fn undoing_what_the_template_did_not_do_needs_an_approval_of_its_own() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    // In each case the approval of the template itself is still in Git.
    let approved = |name| {
        let resource = world.resource(name).manual();
        resource.keep_with_a_node();
        resource.approving(&world.dnc(name)["status"]["driftHash"])
    };

    let resource = approved("hotfixed");
    let_go(&world, "hotfixed");
    let hotfixed = world.damage("hotfixed", json!({"userData": user_data()}));
    let change = resource.held();
    assert_eq!(change["paths"], json!(["spec.userData"]));
    assert_same_generation(&world, &hotfixed);
    assert_eq!(resource.approving(&change["hash"]).keep()["spec"]["userData"], Value::Null);

    let resource = approved("ignored").with(disk("60Gi"));
    resource.held();
    resource.ignoring("/spec/tags/owner").held();
    let tagged = world.damage("ignored", json!({"tags": {"owner": "billing"}}));
    assert_has(&resource.held()["paths"].to_string(), &["spec.tags.owner"]);
    assert_same_generation(&world, &tagged);

    let policy = Webhook::admission(&world, |_| Ok(json!([{"op": "add", "path": "/spec/tags", "value": {"a": "b"}}])));
    let configuration =
        world.admit(&policy, none(), |probe| probe.as_ref().is_ok_and(|it| it["spec"]["tags"]["a"] == "b"));
    let resource = approved("admitted");
    let admitted = world.class("admitted");
    world.api.delete(&configuration).unwrap();
    until(|| world.probe(none()).unwrap()["spec"]["tags"].take(), Value::is_null);
    let_go(&world, "admitted");
    // The new resource goes on with what the policy once added, so there is nothing to approve.
    resource.keep();

    assert_same_generation(&world, &admitted);
}

#[test]
fn a_restored_resource_does_not_create_a_class_under_running_nodes_unasked() {
    let world = World::new(V1_14);
    let mut operator = world.operator();
    let resource = world.resource("a").manual();
    resource.keep_with_a_node();
    let unapproved = resource.with(disk("60Gi"));
    unapproved.held();
    let backup = world.dnc("a");
    operator.process.kill();
    world.karpenter().finalize("a");
    world.api.delete(&world.class_url("a")).unwrap();

    for status in [Value::Null, backup["status"].clone()] {
        operator.process.kill();
        world.undeclare("a");
        unapproved.declare();
        let status = merged(status, json!({"observedGeneration": -1}));
        world.api.merge("velero", &(world.dnc_url("a") + "/status"), &json!({"status": status})).unwrap();
        operator = world.operator();
        assert_eq!(world.synced("a", "AwaitingApproval")["status"]["change"]["impact"], "MayReplace");
        assert_eq!(world.class("a"), Value::Null);
    }
    let hash = unapproved.held()["hash"].take();
    assert_eq!(unapproved.approving(&hash).keep()["spec"]["blockDeviceMappings"], disk("60Gi")["blockDeviceMappings"]);
}

#[test]
fn a_deleted_class_comes_back_with_its_ignored_values() {
    let world = World::new(V1_14);
    let mut operator = world.operator();
    world.resource("a").ignoring("/spec/userData").keep();
    let record = world.dnc("a")["status"]["record"].take();
    let theirs = world.damage("a", json!({"userData": user_data()}));
    until(|| world.dnc("a")["status"]["record"].take(), |now| *now != record);

    operator.process.kill();
    world.api.delete(&world.class_url("a")).unwrap();
    let _operator = world.operator();
    world.restored(&theirs);
}

#[test]
fn a_refusal_that_quotes_the_objects_shows_no_user_data_old_or_current() {
    let world = World::new(V1_14);
    let operator = world.operator();
    let script = |secret: &str| json!({"userData": format!("#!/bin/bash\nTOKEN={secret}\n")});
    let secrets = ["f1rst-s3cr3t-value", "s3c0nd-pa55w0rd-value", "th1rd-t0k3n-value"];
    run(world.kubectl().args(["apply", "-f", "-"]), world.manifest("a", script(secrets[0])).to_string()).ok();
    world.resource("a").with(script(secrets[1])).option(json!({"adoption": "Overwrite"})).keep();
    assert!(!world.class("a")["metadata"]["annotations"]["nodeclass-keeper.dev/mark"].to_string().contains("prod"));

    let record = world.dnc("a")["status"]["record"].take();
    let gossip = Webhook::admission(&world, move |class| {
        let encoded = BASE64_STANDARD.encode(class["spec"]["userData"].as_str().unwrap_or_default());
        Err(format!("no: {encoded} {record} {} {}", class["metadata"]["annotations"], class["spec"]["userData"]))
    });
    world.admit(&gossip, none(), Result::is_err);
    world.resource("a").with(script(secrets[2])).declare();
    assert_has(&world.message("a", "InvalidTemplate"), &["no: [redacted]"]);
    world.event("a", "InvalidTemplate");

    let manifest = desired(V1_14, "a", script(secrets[2]), none()).to_string();
    let plan = run(world.command(Operator::binary()).args(["plan", "-f", "-"]), manifest);
    let told = format!(
        "{} {:?} {} {plan:?}",
        world.dnc("a")["status"]["conditions"],
        world.events("a"),
        operator.process.log()
    );
    for secret in secrets {
        // In base64 a text reads differently at each of three offsets.
        let encoded = [0, 1, 2].map(|skip| BASE64_STANDARD.encode(&secret[skip..skip + 12]));
        assert!(!told.contains(&secret[..8]) && !encoded.iter().any(|form| told.contains(form)), "{secret}: {told}");
    }
}

#[test]
fn after_the_crd_loses_a_declared_field_the_rest_is_still_repaired() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    world.resource("a").with(json!({"ipPrefixCount": 1})).keep();
    let mut crd = V1_14.crds()[0].take();
    let fields = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    crd.pointer_mut(fields).unwrap().as_object_mut().unwrap().remove("ipPrefixCount");
    world.api.apply("helm", &crd).unwrap();
    until(|| world.probe(json!({"ipPrefixCount": 1})), Result::is_err).unwrap_err();

    world.damage("a", lose_dns());
    until(|| world.class("a"), has_dns);
    assert_has(&world.message("a", "FieldsNotPersisted"), &["spec.ipPrefixCount", "CRD"]);
}

#[test]
fn a_change_waits_while_karpenter_stamps_a_new_hash_version() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let kept = world.resource("a").keep_with_a_node();
    let claim = format!("{}/a-node", world.nodes("nodeclaims"));
    let stamp =
        |version| json!({"metadata": {"annotations": {"karpenter.k8s.aws/ec2nodeclass-hash-version": version}}});
    world.api.merge("karpenter", &claim, &stamp("v4")).unwrap();
    world.warns("a", &["KarpenterUpgrading"]);

    world.resource("a").with(disk("60Gi")).declare();
    assert_eq!(condition(&world.synced("a", "KarpenterUpgrading"), "Reconciling")["status"], "True");
    assert_same_generation(&world, &kept);
    world.api.merge("karpenter", &claim, &stamp("v5")).unwrap();
    world.synced("a", "InSync");
}

#[test]
fn a_template_that_introduces_a_fault_is_held_and_a_class_that_has_it_is_kept() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let broken = json!({"amiSelectorTerms": [{"alias": "bottlerocket@v1.45.0"}], "userData": "not = = toml", "blockDeviceMappings": null});
    world.api.apply("git", &world.manifest("adopted", broken.clone())).unwrap();
    let adopted = world.resource("adopted").with(broken.clone()).keep();
    world.warns("adopted", &["UserDataInvalid"]);
    world.damage("adopted", json!({"userData": null}));
    world.restored(&adopted);

    let kept = world.resource("a").keep();
    world.resource("a").with(broken).declare();
    assert_has(
        &world.message("a", "UnsafeTemplate"),
        &["spec.userData", "nodeclass-keeper.dev/allow: UserDataInvalid"],
    );
    assert_same_generation(&world, &kept);
    let allow = json!({"metadata": {"annotations": {"nodeclass-keeper.dev/allow": "UserDataInvalid"}}});
    world.api.merge("on-call", &world.dnc_url("a"), &allow).unwrap();
    world.synced("a", "InSync");
    world.warns("a", &[]);
}

#[test]
fn what_the_defaulting_webhook_of_v0_3x_respells_is_not_lost() {
    let world = World::new(V0_33);
    let operator = world.operator();
    let round_trip = Webhook::admission(&world, |class| {
        let spec = class["spec"].to_string().replace("1024Gi", "1Ti").replace(r#","rootVolume":false"#, "");
        Ok(
            json!([{"op": "add", "path": "/spec", "value": merged(serde_json::from_str(&spec).unwrap(), json!({"tags": null}))}]),
        )
    });
    let mut typed = merged(disk("1024Gi"), json!({"tags": {}}));
    typed["blockDeviceMappings"][0]["rootVolume"] = false.into();
    world.admit(&round_trip, typed.clone(), |probe| probe.as_ref().is_ok_and(|class| class["spec"]["tags"].is_null()));

    let kept = world.resource("a").with(typed.clone()).keep();
    assert_eq!(kept["spec"], world.probe(typed.clone()).unwrap()["spec"]);
    assert_eq!(operator.reassertions("a", "blockDeviceMappings", "changed"), Some(0.0));
    world.resource("a").with(typed).with(json!({"tags": {"team": "ml"}})).declare();
    assert_has(&world.message("a", "FieldsNotPersisted"), &["spec.tags"]);
}

#[test]
fn on_1_0_a_kubelet_change_counts_no_node_whose_pool_overrides_it() {
    let world = World::new(V1_0);
    let _operator = world.operator();
    world.karpenter().node_pool("old", "a", json!({"compatibility.karpenter.sh/v1beta1-kubelet-conversion": "{}"}));
    let resource = world.resource("a").manual();
    resource.keep_with_a_node();
    world.karpenter().launch("overridden", "a", "old");
    until(|| world.dnc("a")["status"]["nodes"]["total"].take(), |total| total == 2);
    assert_eq!(resource.with(json!({"kubelet": {"maxPods": 9}})).held()["nodes"], 1);
    assert_eq!(resource.with(disk("60Gi")).held()["nodes"], 2);
}

#[test]
fn a_class_that_is_deleted_during_a_pause_comes_back_with_its_ignored_values() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let resource = world.resource("a").ignoring("/spec/userData");
    resource.keep();
    resource.option(json!({"mode": "Observe"})).keep();
    let record = world.dnc("a")["status"]["record"].take();
    let theirs = world.damage("a", json!({"userData": user_data()}));
    until(|| world.dnc("a")["status"]["record"].take(), |now| *now != record);
    world.api.delete(&world.class_url("a")).unwrap();
    world.synced("a", "Diverged");
    assert_eq!(resource.keep()["spec"], theirs["spec"]);
}
