//! Rollouts are objects: few are kept, they outlive the resource, and nobody has to trust or read them.

use crate::support::*;

const FORGED: &str = "forged-context";

fn command(world: &World, args: &[&str]) -> Ran {
    run(world.command(Operator::binary()).args(args), "")
}

fn has_spec(rollout: &&Value) -> bool {
    rollout["spec"]["revision"]["template"]["spec"].is_object()
}

/// Edits every spec that the rollouts of a class store.
fn forge(world: &World, class: &str) {
    let rollouts = world.rollouts(class);
    assert!(rollouts.iter().any(|rollout| has_spec(&rollout)), "{rollouts:?}");
    for rollout in rollouts.iter().filter(has_spec) {
        let patch = json!({"spec": {"revision": {"template": {"spec": {"context": FORGED}}}}});
        let stored = world.api.merge("rival", &Api::url(rollout), &patch).unwrap();
        assert_eq!(stored["spec"]["revision"]["template"]["spec"]["context"], FORGED);
    }
}

#[test]
fn a_forged_spec_is_written_neither_by_a_rollback_nor_by_a_repair() {
    let world = World::new(V1_14);
    let operator = world.operator();
    let classes = ["aborted", "repaired", "recreated"];
    let before = classes.map(|class| world.resource(class).keep_with_a_node());
    // The current spec of the last two is not their template, so only what is stored says what to repair them to.
    let blocked = |class| world.resource(class).manual().with(disk("60Gi"));
    world.resource("aborted").with(disk("60Gi")).keep();
    world.rollout("aborted", "Template", "Progressing");
    for class in ["repaired", "recreated"] {
        blocked(class).held();
        world.rollout(class, "Template", "Pending");
    }

    drop(operator);
    let versions = world.api.record(&world.classes());
    classes.iter().for_each(|class| forge(&world, class));
    world.undeclare("recreated");
    blocked("recreated").declare();
    for class in ["repaired", "recreated"] {
        world.damage(class, lose_dns());
    }
    let operator = world.operator();
    classes.iter().for_each(|class| operator.wait_for_pass(class));
    let aborted = command(&world, &["abort", "aborted", "--yes"]);
    assert!(!aborted.out.contains(FORGED), "{aborted:?}");
    world.settle();

    // Git still has the last word.
    for (class, before) in classes.iter().zip(before) {
        assert_eq!(world.resource(class).keep()["spec"], before["spec"]);
    }
    let last = world.api.apply("git", &world.manifest("last", none())).unwrap();
    let forged: Vec<_> = versions.through(&last).into_iter().filter(|it| it["spec"]["context"] == FORGED).collect();
    assert!(forged.is_empty(), "{forged:?}");
}

#[test]
fn ten_rollouts_are_kept_and_a_spec_only_where_a_rollback_can_need_it() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    world.resource("other").keep();
    let first = world.resource("a").keep_with_a_node();
    let mut latest = world.rollout("a", "Adoption", "Succeeded");
    for size in 61..=72 {
        world.resource("a").with(disk(&format!("{size}Gi"))).keep();
        latest = world.rollout_after(&latest, "Template", "Progressing");
    }
    assert_eq!(latest["metadata"]["name"], "a-13");

    let is_pruned = |all: &Vec<Value>| all.len() == 10 && all.iter().filter(has_spec).count() <= 2;
    let kept = until(|| world.rollouts("a"), is_pruned);
    let stored = &kept[9]["spec"]["revision"]["template"]["spec"];
    assert_eq!(stored["blockDeviceMappings"], disk("72Gi")["blockDeviceMappings"]);
    assert_eq!(kept[8]["status"]["phase"], "Superseded");
    assert_eq!(world.rollouts("other").len(), 1);

    // No node has tried any of the twelve, so the stable spec is still the first, however old its rollout is.
    command(&world, &["abort", "a", "--yes"]).ok();
    world.restored(&first);
    until(|| world.rollouts("a"), |all| is_pruned(all) && all[9]["spec"]["cause"] == "Rollback");
}

#[test]
fn an_approval_outlives_the_resource() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    // The approved change still waits for another class, whose own change is not approved.
    let first = world.resource("first").manual().option(json!({"rollout": {"joinTimeout": "5s"}}));
    first.keep_with_a_node();
    let resource = world.resource("a").manual().option(json!({"rollout": {"after": ["first"]}}));
    resource.keep_with_a_node();
    first.with(disk("60Gi")).held();
    let changed = resource.with(disk("60Gi"));
    changed.held();
    command(&world, &["approve", "a", "--yes"]).ok();
    world.synced("a", "AwaitingOthers");
    let rollout = world.rollout("a", "Template", "Pending");

    world.undeclare("a");
    world.settle();
    changed.declare();
    world.synced("a", "AwaitingOthers");

    command(&world, &["approve", "first", "--yes"]).ok();
    world.synced("first", "InSync");
    world.karpenter().stamp("first");
    world.karpenter().launch("first-new", "first", "pool");
    world.api.delete(&format!("{}/first-node", world.nodes("nodeclaims"))).unwrap();
    world.synced("a", "InSync");
    assert_eq!(world.class("a")["spec"]["blockDeviceMappings"], disk("60Gi")["blockDeviceMappings"]);
    assert_eq!(actions(&world.rollout_reaches(&rollout, "Progressing")), ["Approve"]);
}

#[test]
fn a_cancellation_outlives_the_resource() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let before = world.resource("a").keep_with_a_node();
    let changed = world.resource("a").with(disk("60Gi"));
    changed.manual().held();
    command(&world, &["abort", "a", "--yes"]).ok();
    world.synced("a", "Aborted");

    // The new resource asks for no approval, so only the cancellation keeps the change out.
    world.undeclare("a");
    world.settle();
    changed.declare();
    world.synced("a", "Aborted");
    assert_eq!(world.class("a")["metadata"]["generation"], before["metadata"]["generation"]);
    assert_eq!(actions(&world.rollout("a", "Template", "Rejected")), ["Abort"]);

    command(&world, &["retry", "a"]).ok();
    world.synced("a", "InSync");
    assert_eq!(world.class("a")["spec"]["blockDeviceMappings"], disk("60Gi")["blockDeviceMappings"]);
}

#[test]
fn a_reader_who_may_not_list_rollouts_gets_plan_and_status() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    world.resource("a").keep_with_a_node();
    world.resource("a").with(disk("60Gi")).keep();
    world.karpenter().reconcile("a");
    world.reaches("a", "RolledOut", "NodesDrifted");
    world.rollout("a", "Template", "Progressing");

    let (metadata, rbac) = (json!({"name": "reader", "namespace": "default"}), "rbac.authorization.k8s.io/v1");
    let groups = ["", "apps", "policy", "apiextensions.k8s.io", "karpenter.sh", "karpenter.k8s.aws"];
    let rules = json!([
        {"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list"]},
        {"apiGroups": ["nodeclass-keeper.dev"], "resources": ["desirednodeclasses"], "verbs": ["get", "list"]},
        // The dry runs of `plan` take the rights of a write.
        {"apiGroups": ["karpenter.k8s.aws"], "resources": ["ec2nodeclasses"], "verbs": ["patch"]},
        {"apiGroups": ["nodeclass-keeper.dev"], "resources": ["desirednodeclasses"], "verbs": ["patch"]},
    ]);
    for object in [
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
        json!({"apiVersion": rbac, "kind": "ClusterRole", "metadata": {"name": "reader"}, "rules": rules}),
        json!({
            "apiVersion": rbac, "kind": "ClusterRoleBinding", "metadata": {"name": "reader"},
            "roleRef": {"kind": "ClusterRole", "name": "reader"},
            "subjects": [merged(metadata, json!({"kind": "ServiceAccount"}))],
        }),
    ] {
        world.api.apply("git", &object).unwrap();
    }
    let token = world.token_of("default", "reader");
    let api = world.api_as(&token);
    until(|| api.try_get(&world.dncs()), Result::is_ok).unwrap();
    assert_eq!(api.try_get(ROLLOUTS).unwrap_err().code, 403);
    let kubeconfig = world.kubeconfig(&world.url, &token, "default");
    let as_reader = |args: &[&str]| command(&world, &[args, &["--kubeconfig", kubeconfig.to_str().unwrap()]].concat());

    let manifest = world.file("a.json", &desired(V1_14, "a", disk("70Gi"), none()).to_string());
    let plan = as_reader(&["plan", "-f", manifest.to_str().unwrap()]);
    assert_eq!(plan.code, 1, "{plan:?}");
    assert_has(&plan.out, &[r#""60Gi" -> "70Gi""#, "1 node"]);

    let status = as_reader(&["status", "a"]);
    assert_eq!(status.code, 3, "{status:?}");
    assert_has(&status.out, &["1 of 1 node"]);

    let history = as_reader(&["history", "a"]);
    assert_eq!((history.code, history.out.as_str()), (2, ""));
    assert_has(&history.err, &["nodeclassrollouts"]);
}

#[test]
fn kubectl_lists_each_rollout_with_its_cause_phase_and_progress() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    world.resource("a").keep_with_a_node();
    world.resource("a").with(disk("60Gi")).keep();
    world.karpenter().stamp("a");
    until(|| world.rollout("a", "Template", "Progressing"), |it| it["status"]["replaced"] == "0/1");
    let table = run(world.kubectl().args(["get", "nodeclassrollouts"]), "").ok();
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[0], ["NAME", "CLASS", "CAUSE", "PHASE", "WAVE", "REPLACED", "AGE", "MESSAGE"]);
    assert_eq!(rows[1][..4], ["a-1", "a", "Adoption", "Succeeded"]);
    assert_eq!(rows[2][..6], ["a-2", "a", "Template", "Progressing", "1/1", "0/1"]);
}
