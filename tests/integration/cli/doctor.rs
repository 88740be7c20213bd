use crate::rollback::{fail_a_launch, next_second};
use crate::support::*;

fn findings(world: &World, args: &[&str]) -> (i32, Vec<String>) {
    let ran = world.cli(&[&["doctor", "-o", "json"], args].concat(), "");
    let brief =
        |finding: &Value| format!("{} {} {}", finding["name"], finding["reason"], finding["fixed"]).replace('"', "");
    (ran.code, ran.json()["findings"].as_array().unwrap().iter().map(brief).collect())
}

#[test]
fn after_doctor_fix_plain_applies_stop_losing_cluster_dns() {
    let world = World::without_keeper(V1_0);
    assert_eq!(world.cli(&["doctor"], "").ok(), "Examined 0 EC2NodeClasses and 0 NodePools: healthy.\n");
    world.born_at_v1beta1("a");
    world.karpenter().set_ready("a", "True", "Ready");
    let apply =
        |n: u32| world.api.apply("terraform", &world.manifest("a", json!({"tags": {"n": n.to_string()}}))).unwrap();
    assert!(!has_dns(&apply(0)));
    let spec = json!({
        "disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "1m"},
        "template": {"spec": {"nodeClassRef": {"name": "a", "kind": "EC2NodeClass"}, "requirements": []}},
    });
    let pool =
        json!({"apiVersion": "karpenter.sh/v1beta1", "kind": "NodePool", "metadata": {"name": "pool"}, "spec": spec});
    world.api.apply("terraform", &pool).unwrap();

    let before = world.class("a");
    let found = world.cli(&["doctor"], "");
    assert_eq!((found.code, world.class("a")), (1, before.clone()));
    insta::assert_snapshot!("doctor", found.out);
    assert_eq!(
        findings(&world, &["--fix"]),
        (0, vec!["a StaleManagedFields true".into(), "pool StaleManagedFields true".into()])
    );
    let unowned = |class: Value| merged(class, json!({"metadata": {"managedFields": null, "resourceVersion": null}}));
    assert_eq!(unowned(world.class("a")), unowned(before));
    assert!((1..=20).all(|n| has_dns(&apply(n))));
    assert_eq!(findings(&world, &[]), (0, vec![]));
}

#[test]
fn doctor_finds_what_it_cannot_fix() {
    let mut world = World::without_keeper(V0_33);
    world.upgrade(V1_0);
    world.api.apply("git", &world.manifest("custom", json!({"amiFamily": "Custom"}))).unwrap();
    for name in ["overridden", "stuck"] {
        world.api.apply("git", &world.manifest(name, none())).unwrap();
        world.karpenter().stamp(name);
    }
    world.karpenter().node_pool(
        "pool",
        "overridden",
        json!({"compatibility.karpenter.sh/v1beta1-kubelet-conversion": "{}"}),
    );
    world.karpenter().launch("node", "stuck", "pool");
    world.api.delete(&world.class_url("stuck")).unwrap();
    let expected = [
        "ec2nodeclasses.karpenter.k8s.aws OldStoredVersion",
        "custom UserDataWrongFormat",
        "custom KubeletNotPassed",
        "overridden KubeletOverridden",
        "stuck ClassTerminating",
        "nodepools.karpenter.sh OldStoredVersion",
        "pool KubeletConversionAnnotation",
        "nodeclaims.karpenter.sh OldStoredVersion",
    ];
    assert_eq!(findings(&world, &["--fix"]), (1, expected.map(|finding| format!("{finding} false")).into()));

    world.retype("size", json!({"type": "integer"}), json!(1));
    world.damage("custom", json!({"size": 50}));
    world.retype("size", json!({"type": "string"}), json!("1"));
    assert_has(
        &world.cli(&["doctor"], "").out,
        &["custom: SchemaMismatch", "spec.size: must be of type string, not integer"],
    );
}

/// A class that Karpenter has stamped and calls ready.
fn ready_class(world: &World, name: &str, edit: Value) {
    world.api.apply("git", &world.manifest(name, edit)).unwrap();
    world.karpenter().stamp(name);
}

#[test]
fn doctor_is_healthy_only_while_every_class_and_pool_can_get_nodes() {
    let world = World::without_keeper(V1_14);
    for name in ["fine", "unready", "unjoined"] {
        // In this order, since a NodePool that is written in a later second than its class is a suspect.
        world.karpenter().node_pool(name, name, none());
        ready_class(&world, name, none());
    }
    world.karpenter().launch("joined", "fine", "fine");
    assert_eq!(world.cli(&["doctor"], "").ok(), "Examined 3 EC2NodeClasses and 3 NodePools: healthy.\n");

    let condition = |type_: &str, status: &str, reason: &str, message: &str| json!({"type": type_, "status": status, "reason": reason, "message": message, "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let set_conditions = |url: String, conditions: Value| {
        world.api.merge("karpenter", &(url + "/status"), &json!({"status": {"conditions": conditions}})).unwrap()
    };
    let unready = json!([
        condition("SubnetsReady", "False", "SubnetsNotFound", "SubnetSelector did not match any Subnets"),
        condition("Ready", "False", "UnhealthyDependents", "SubnetsReady=False"),
    ]);
    set_conditions(world.class_url("unready"), unready);
    let claim = world.karpenter().node_claim("refused", &world.class("unjoined"), "unjoined");
    let claim = world.api.apply("karpenter", &claim).unwrap();
    set_conditions(
        Api::url(&claim),
        json!([condition("Launched", "Unknown", "AMIAuthorizationFailure", "Not authorized")]),
    );
    world.karpenter().node_pool("orphan", "gone", none());
    let dns = format!("[settings.kubernetes]\ncluster-dns-ip = '{SECRET}'\n");
    let bottlerocket = json!([{"alias": "bottlerocket@latest"}]);
    ready_class(
        &world,
        "dns",
        json!({"amiSelectorTerms": bottlerocket, "userData": dns, "kubelet": null, "blockDeviceMappings": null}),
    );

    let found = world.cli(&["doctor"], "");
    assert_eq!(found.code, 1);
    insta::assert_snapshot!("doctor_nodes", found.out);
}

#[test]
fn doctor_takes_approval_and_allowed_reasons_from_the_resource_and_the_class() {
    let world = World::new(V1_14);
    let edit = json!({"amiSelectorTerms": [{"alias": "al2023@latest"}], "userData": "echo no interpreter"});
    ready_class(&world, "a", edit.clone());
    world.declare("a", edit, json!({"rollout": {"approval": "Manual"}}));
    let allow = |url: String, reasons: &str| {
        world
            .api
            .merge("git", &url, &json!({"metadata": {"annotations": {"nodeclass-keeper.dev/allow": reasons}}}))
            .unwrap()
    };
    assert_eq!(findings(&world, &[]).1, ["a UserDataWrongFormat false", "a AMINotPinned false"]);
    allow(world.class_url("a"), "UserDataWrongFormat");
    assert_eq!(findings(&world, &[]).1, ["a AMINotPinned false"]);
    allow(world.dnc_url("a"), "AMINotPinned");
    assert_eq!(findings(&world, &[]), (0, vec![]));
}

#[test]
fn doctor_finds_the_webhook_that_drops_kubelet_or_says_that_it_could_not_look() {
    let world = World::without_keeper(V1_0);
    world.api.apply("git", &world.manifest("a", none())).unwrap();
    let webhook = Webhook::admission(&world, |_| Ok(json!([{"op": "add", "path": "/spec/context", "value": "seen"}])));
    let register = |version: &str| {
        let rule = json!({
            "apiGroups": ["karpenter.k8s.aws"], "apiVersions": [version], "resources": ["ec2nodeclasses"], "operations": ["CREATE", "UPDATE"],
        });
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "left-over"},
            "webhooks": [{
                "name": "defaults.example.com", "clientConfig": webhook.client_config, "rules": [rule],
                "sideEffects": "None", "admissionReviewVersions": ["v1"],
            }],
        });
        world.api.apply("git", &configuration).unwrap();
    };
    let writes = |keep_dns: bool| {
        until(|| world.probe(none()).unwrap(), |class| class["spec"]["context"] == "seen" && has_dns(class) == keep_dns)
    };
    register("v1");
    writes(true);
    assert_eq!(findings(&world, &[]), (0, vec![]));
    register("v1beta1");
    writes(false);
    assert_eq!(findings(&world, &[]), (1, vec!["left-over WebhookDropsKubelet false".into()]));

    // The rights that the first release asked for.
    let rbac = "rbac.authorization.k8s.io";
    let rules = json!([
        {"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "verbs": ["get"]},
        {"apiGroups": ["karpenter.k8s.aws", "karpenter.sh"], "resources": ["*"], "verbs": ["list"]},
    ]);
    let account = json!({"kind": "ServiceAccount", "name": "reader", "namespace": "default"});
    for object in [
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "reader", "namespace": "default"}}),
        json!({"apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": {"name": "reader"}, "rules": rules}),
        json!({
            "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRoleBinding", "metadata": {"name": "reader"},
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "reader"}, "subjects": [account],
        }),
    ] {
        world.api.apply("git", &object).unwrap();
    }
    let kubeconfig = world.kubeconfig(&world.url, &world.token_of("default", "reader"), "default");
    let limited =
        until(|| world.cli(&["doctor", "--kubeconfig", kubeconfig.to_str().unwrap()], ""), |ran| ran.code != 2);
    insta::assert_snapshot!("doctor_not_checked", limited.ok());
}

#[test]
fn doctor_is_not_healthy_before_any_node_of_a_class_has_joined() {
    let world = World::without_keeper(V1_14);
    ready_class(&world, "a", none());
    world.api.apply("karpenter", &world.karpenter().node_claim("booting", &world.class("a"), "pool")).unwrap();
    let waiting = world.cli(&["doctor"], "").ok();
    assert!(waiting.contains("a is waiting for 1 NodeClaim") && !waiting.contains("healthy"), "{waiting}");
    world.karpenter().launch("joined", "a", "pool");
    assert_has(&world.cli(&["doctor"], "").ok(), &["healthy"]);
}

#[test]
fn doctor_and_status_show_the_same_warnings_and_a_note_fails_neither() {
    let fleet = Fleet::stand_in().with_rollout_rights();
    let _operator = fleet.operator();
    let tracked = |annotations: Value| {
        let manifest = merged(fleet.manifest("a", none()), json!({"metadata": {"annotations": annotations}}));
        fleet.api.apply("helm", &manifest).unwrap();
    };
    let both_show = |reason: &str| {
        for command in ["doctor", "status"] {
            assert_has(&fleet.cli(&[command], "").out, &[reason]);
        }
    };
    let reasons = |list: &Value| list.as_array().unwrap().iter().map(|it| it["reason"].clone()).collect::<Vec<_>>();

    // These are the steps of adopting a class, whose alias is pinned.
    tracked(json!({"meta.helm.sh/release-name": "a"}));
    fleet.keep("a", none(), none());
    fleet.warns("a", &["OldOwnerMayDelete"]);
    both_show("OldOwnerMayDelete");
    let found = fleet.cli(&["doctor", "-o", "json"], "");
    assert!(found.code == 1 && reasons(&found.json()["findings"]).contains(&json!("OldOwnerMayDelete")));

    tracked(json!({}));
    fleet.keep("a", none(), json!({"rollout": {"releases": {}}}));
    fleet.warns("a", &["ReleasesNotFollowed"]);
    both_show("ReleasesNotFollowed");
    let noted = until(|| fleet.cli(&["doctor", "-o", "json"], ""), |ran| ran.code == 0);
    assert_eq!(reasons(&noted.json()["notes"]), ["ReleasesNotFollowed"]);
    until(|| fleet.cli(&["status"], "").code, |code| *code == 0);
}

#[test]
fn doctor_is_not_healthy_while_status_fails_for_an_aborted_change() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    world.resource("a").keep_with_a_node();
    world.resource("a").manual().with(disk("60Gi")).held();
    world.cli(&["abort", "a", "--yes"], "").ok();
    world.synced("a", "Aborted");
    assert_eq!(world.cli(&["status"], "").code, 1);
    let (code, found) = findings(&world, &[]);
    assert!(code == 1 && found.contains(&"a Aborted false".into()), "{found:?}");
    assert_has(&run(world.kubectl().args(["get", "dnc", "--no-headers"]), "").ok(), &["Aborted   True"]);
}

#[test]
fn the_advice_for_a_failure_allows_for_a_pause_and_for_a_fix_that_waits_for_a_thaw() {
    let world = World::new(V1_14);
    world.grant_rollout_rights();
    let _operator = world.operator();
    let both_say = |words: &str| {
        for command in ["doctor", "status"] {
            until(|| world.cli(&[command], "").out, |report| report.contains(words));
        }
    };
    world.resource("a").keep_with_a_node();
    next_second();
    world.resource("a").with(disk("60Gi")).keep();
    fail_a_launch(&world, "refused");
    world.rollout("a", "Template", "Halted");
    both_say("`nodeclass-keeper abort a` rolls back");
    assert_has(&world.cli(&["history", "a"], "").ok(), &["UTC  Failed"]);

    world.cli(&["pause", "a"], "").ok();
    both_say("`nodeclass-keeper resume a`");
    assert!(!world.cli(&["doctor"], "").out.contains("abort a"));
    world.resource("a").with(disk("70Gi")).declare();
    world.synced("a", "Diverged");
    assert_has(&world.cli(&["doctor"], "").out, &["Diverged"]);
    assert_has(&world.cli(&["status"], "").out, &["differs from its template"]);

    world.cli(&["freeze", "a", "--reason", "first"], "").ok();
    let second = world.cli(&["freeze", "a", "--for", "10m", "--reason", "second"], "").ok();
    assert_has(&second, &["An earlier freeze lasts longer", "first"]);
    world.cli(&["resume", "a"], "").ok();
    both_say("If that is the fix, run `nodeclass-keeper thaw a`");
}
