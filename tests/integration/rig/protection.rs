//! `protect` stops people, and never Karpenter.

use crate::support::*;

const HASH: &str = "karpenter.k8s.aws/ec2nodeclass-hash";

/// Keeps the class `a`, and waits until it is protected. False on a server that has no admission policies.
fn protect(world: &World, edit: Value, options: Value) -> bool {
    world.keep("a", edit, merged(options, json!({"protect": true})));
    if world.minor_version() < 30 {
        world.warns("a", &["NotProtected"]);
        return false;
    }
    world.apply_file("deploy/protect/policy.yaml");
    let url = world.class_url("a") + "?dryRun=All";
    let attempt = || world.api.send("PATCH", &url, "application/merge-patch+json", &json!({"spec": lose_dns()}));
    assert_eq!(until(attempt, Result::is_err).unwrap_err().code, 403);
    true
}

/// Makes the server add a tag to every write of a class that Karpenter has stamped.
fn start_tagging(world: &World) -> Webhook {
    let tagger = Webhook::admission(world, |class| {
        let applies = class["metadata"]["annotations"][HASH].is_string() || class["metadata"]["name"] == "probe";
        Ok(json!(Vec::from_iter(applies.then(|| json!({"op": "add", "path": "/spec/tags", "value": {"team": "a"}})))))
    });
    world.admit(&tagger, none(), |probe| probe.as_ref().is_ok_and(|class| class["spec"]["tags"]["team"] == "a"));
    tagger
}

#[cfg(feature = "rig-tests")]
#[test]
fn no_write_of_karpenters_is_refused() {
    let fleet = &Fleet::real();
    let _operator = fleet.operator();
    if !protect(fleet, none(), json!({"deletionPolicy": "Delete"})) {
        return;
    }
    let pool = fleet.node_pool("general", "a", none());
    fleet.workload("web", 1, none());
    fleet.steady(1);

    // To stamp the class again, Karpenter must make a write that the webhook turns into an edit of the spec.
    let _tagger = start_tagging(fleet);
    let unstamp = json!({"metadata": {"annotations": {HASH: null}}});
    fleet.api.merge("admin", &fleet.class_url("a"), &unstamp).unwrap();
    fleet.steady_with(1, |instance| instance.tags.contains_key("team"));

    fleet.workload("web", 0, none());
    until(|| fleet.pods(), Vec::is_empty);
    fleet.api.delete(&Api::url(&pool)).unwrap();
    fleet.api.delete(&Api::url(&fleet.claims()[0])).unwrap();
    fleet.undeclare("a");
    until(|| fleet.class("a"), Value::is_null);

    let metrics = fleet.api.get("/metrics");
    let is_refusal =
        |line: &&str| line.starts_with(r#"apiserver_request_total{code="403""#) && line.contains("ec2nodeclasses");
    let refusals: Vec<_> = metrics.as_str().unwrap().lines().filter(is_refusal).collect();
    assert!(matches!(refusals[..], [ours] if ours.contains(r#"dry_run="All""#)), "{refusals:?}");
}

#[test]
fn only_karpenters_account_may_write_through_a_webhook_that_edits_the_spec() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    if !protect(&world, none(), none()) {
        return;
    }
    let _tagger = start_tagging(&world);
    let stamp = json!({"metadata": {"annotations": {HASH: "1"}}});
    let refusal = world.api.merge("karpenter", &world.class_url("a"), &stamp).unwrap_err();
    assert_has(&refusal.message, &["spec.tags is protected"]);
    world.api_as(&world.karpenter_token()).merge("karpenter", &world.class_url("a"), &stamp).unwrap();
}

/// From v0.36 to v1.0.3, Karpenter removes its finalizer by sending back the class as its Go types read it.
#[cfg(feature = "rig-tests")]
#[test]
fn a_typed_update_lets_a_terminating_class_go_whoever_sends_it() {
    let world = World::released(V1_0);
    let _operator = world.operator();
    let disks = json!({"blockDeviceMappings": [{"deviceName": "/dev/xvda", "rootVolume": false, "ebs": {"volumeSize": "1024Gi"}}]});
    assert!(protect(&world, disks.clone(), none()), "this needs Kubernetes 1.30");
    world.karpenter().stamp("a");
    world.api_as(&world.karpenter_token()).delete(&world.class_url("a")).unwrap_err();
    // Stands for a deletion from before the class was protected.
    world.keep("a", disks.clone(), none());
    until(|| world.api.delete(&world.class_url("a")), Result::is_ok).unwrap();
    world.declare("a", disks, json!({"protect": true}));

    let rig = Rig::start(V1_0);
    let update = |finalizers: Value, options: &str| {
        let class = world.class("a");
        let typed = merged(rig.call("roundTrip", &class).unwrap(), json!({"metadata": {"finalizers": finalizers}}));
        world.api.send("PUT", &(world.class_url("a") + options), "application/json", &typed)
    };
    let is_protected = |answer: &Result<Value, Refusal>| answer.as_ref().is_err_and(|refusal| refusal.code == 403);
    until(|| update(json!(["karpenter.k8s.aws/termination"]), "?dryRun=All"), is_protected).unwrap_err();
    until(|| update(Value::Null, ""), Result::is_ok).unwrap();
}
