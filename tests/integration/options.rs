//! Observe, ignore, protect, fights and readiness.

use std::time::Duration;

use crate::support::*;

#[test]
fn observe_reports_and_never_writes() {
    let world = World::new(V1_0);
    let operator = world.operator();
    let observe = json!({"mode": "Observe"});
    let kept = world.keep("paused", none(), none());
    world.keep("paused", none(), observe.clone());
    world.born_at_v1beta1("stale");
    let before = world.audit().len();

    world.declare("missing", none(), observe.clone());
    assert_has(&world.message("missing", "Diverged"), &["does not exist"]);
    world.declare("stale", none(), observe);
    world.synced("stale", "Diverged");
    world.damage("paused", lose_dns());
    assert_eq!(world.synced("paused", "Diverged")["status"]["differences"][0]["path"], "spec.kubelet.clusterDNS");
    assert_has(&world.event("paused", "Diverged"), &["spec.kubelet.clusterDNS"]);
    assert_eq!(operator.metric(r#"differences{nodeclass="paused"}"#), Some(1.0));
    assert_eq!(operator.metric(r#"sync_state{nodeclass="paused",reason="Diverged"}"#), Some(1.0));
    assert_eq!(world.class_writes_since(before, ""), [""; 0]);

    assert_eq!(world.keep("paused", none(), none())["spec"], kept["spec"]);
}

#[test]
fn an_ignored_path_is_set_at_creation_and_then_left_to_others() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let ignore = json!({"ignore": ["/spec/tags/a~1owner", "/spec/kubelet/maxPods"]});
    let template = |owner: &str| json!({"tags": {"a/owner": owner}, "kubelet": {"maxPods": 10}});
    let created = world.keep("a", template("first"), ignore.clone());
    assert_eq!(created["spec"]["tags"]["a/owner"], "first");

    // An apply without force works only on a field that the operator has released.
    let claim = merged(world.manifest("a", none()), json!({"spec": null}));
    let claim = merged(claim, json!({"spec": {"tags": {"a/owner": "theirs"}}}));
    world
        .api
        .send("PATCH", &(world.class_url("a") + "?fieldManager=billing"), "application/apply-patch+yaml", &claim)
        .unwrap();
    let theirs = world.damage("a", json!({"kubelet": {"maxPods": null}}));
    for damage in [lose_dns(), json!({"context": "x"})] {
        world.damage("a", damage);
        world.restored(&theirs);
    }
    let edited = world.keep("a", merged(template("second"), disk("60Gi")), ignore);
    assert_eq!(edited["spec"], merged(theirs["spec"].clone(), disk("60Gi")));

    world.api.delete(&world.class_url("a")).unwrap();
    world.restored(&edited);

    // Karpenter tells `tags: {}` from no tags, so only the template decides which it is.
    for (name, tags, damage) in [("bare", json!(null), json!({"stray": "x"})), ("empty", json!({}), json!(null))] {
        let kept = world.keep(name, json!({"tags": tags}), json!({"ignore": ["/spec/tags/owner"]}));
        assert_eq!(kept["spec"]["tags"], tags);
        world.damage(name, json!({"tags": damage}));
        world.restored(&kept);
    }

    world.keep("b", none(), json!({"ignore": ["/spec/tag/owner", "/spec/ipPrefixCount"]}));
    assert_has(&world.warns("b", &["IgnoreMatchesNothing"]), &["/spec/tag/owner names"]);
    for pointer in ["spec/tags", "/metadata/labels", "/spec", "/spec/a~2", "/spec//a"] {
        let refusal = world.api.apply("git", &desired(V1_14, "a", none(), json!({"ignore": [pointer]}))).unwrap_err();
        assert_has(&refusal.message, &["spec.ignore[0]"]);
    }
    world.declare("a", none(), json!({"ignore": ["/spec/blockDeviceMappings/0/ebs"]}));
    assert_has(&world.message("a", "InvalidTemplate"), &["points into a list", "\"/spec/blockDeviceMappings\""]);
}

#[test]
#[ignore = "slow"]
fn a_fight_is_slowed_and_named_and_ends_after_a_quiet_minute() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let (fought, other) = (world.keep("fought", none(), none()), world.keep("other", none(), none()));
    for round in 1..=7 {
        world.damage("fought", disk("20Gi"));
        world.restored(&fought);
        if round == 5 {
            world.synced("fought", "InSync");
        }
    }
    world.damage("fought", disk("20Gi"));
    world.damage("other", disk("20Gi"));
    world.restored(&other);
    world.synced("other", "InSync");
    assert_has(&world.message("fought", "Contested"), &["rival", "spec.ignore"]);

    world.restored(&fought);
    within(Duration::from_secs(120), || {
        let dnc = world.dnc("fought");
        (condition(&dnc, "Synced")["status"] == "True").then_some(()).ok_or(dnc["status"].to_string())
    });
}

#[test]
fn protection_refuses_others_and_ends_without_the_operator() {
    let world = World::new(V1_14);
    let mut operator = world.operator();
    let protect = json!({"protect": true, "ignore": ["/spec/tags/owner"]});
    for name in ["a", "b"] {
        world.keep(name, none(), protect.clone());
    }
    world.keep("open", none(), none());
    world.warns("a", &["NotProtected"]);
    if world.minor_version() < 30 {
        assert_eq!(world.api.get("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"), Value::Null);
        return;
    }
    world.api.apply("git", &world.manifest("blocked", disk("1Gi"))).unwrap();
    world.declare("blocked", none(), protect.clone());
    world.synced("blocked", "AdoptionBlocked");
    world.apply_file("deploy/protect/policy.yaml");
    world.warns("a", &[]);

    let attempt = |name: &str, patch: Value| {
        world.api.send("PATCH", &(world.class_url(name) + "?dryRun=All"), "application/merge-patch+json", &patch)
    };
    let edit = |name: &str| attempt(name, json!({"spec": lose_dns()}));
    let refusal = until(|| edit("a"), Result::is_err).unwrap_err();
    assert_has(&refusal.message, &["spec.kubelet is protected", "DesiredNodeClass a"]);
    assert_has(&world.api.delete(&world.class_url("a")).unwrap_err().message, &["DesiredNodeClass a"]);
    for patch in [
        json!({"spec": {"context": "x"}}),
        json!({"spec": disk("1Gi")}),
        json!({"metadata": {"annotations": {"nodeclass-keeper.dev/record": "x"}}}),
        json!({"metadata": {"annotations": {"nodeclass-keeper.dev/mark": "x"}}}),
    ] {
        assert_has(&attempt("a", patch).unwrap_err().message, &["is protected"]);
    }
    world.damage("a", json!({"tags": {"owner": "them"}}));
    world.karpenter().stamp("a");
    edit("open").and(edit("blocked")).unwrap();
    let change = desired(V1_14, "a", disk("60Gi"), protect.clone()).to_string();
    let plan = run(world.command(Operator::binary()).args(["plan", "-f", "-"]), change);
    assert_eq!(plan.code, 1, "{plan:?}");
    world.keep("a", disk("60Gi"), protect.clone());

    operator.process.kill();
    world.declare("a", disk("60Gi"), merged(protect, json!({"mode": "Observe"})));
    until(|| edit("a"), Result::is_ok).unwrap();
    edit("b").unwrap_err();
    let pause = |value: Value| {
        let patch = json!({"metadata": {"annotations": {"nodeclass-keeper.dev/paused": value}}});
        world.api.merge("admin", &world.dnc_url("b"), &patch).unwrap();
    };
    pause(json!(""));
    until(|| edit("b"), Result::is_ok).unwrap();
    pause(Value::Null);
    until(|| edit("b"), Result::is_err).unwrap_err();
    world.undeclare("b");
    until(|| edit("b"), Result::is_ok).unwrap();
}

#[test]
fn ready_relays_karpenters_verdict_on_the_current_generation() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let kstatus = |reason| {
        let dnc = world.reaches("a", "Ready", reason);
        ["Ready", "Reconciling", "Stalled"].map(|type_| condition(&dnc, type_)["status"] == "True")
    };
    world.keep("a", none(), none());
    assert_eq!(kstatus("AwaitingKarpenter"), [false, true, false]);
    world.karpenter().set_ready("a", "False", "SubnetsNotFound");
    assert_eq!(kstatus("SubnetsNotFound"), [false, false, true]);
    world.karpenter().stamp("a");
    assert_eq!(kstatus("InSync"), [true, false, false]);

    world.keep("a", disk("60Gi"), none());
    assert_eq!(condition(&world.dnc("a"), "Ready")["reason"], "AwaitingKarpenter");

    world.add_node("a");
    world.resource("a").manual().with(disk("70Gi")).held();
    world.karpenter().set_ready("a", "False", "SubnetsNotFound");
    world.reaches("a", "RolledOut", "ClassNotReady");
}
