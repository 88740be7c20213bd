//! `status` on a real API server. What it says of each cause and blocker is checked against Karpenter in `rig`.

use crate::support::*;

const LONG_AGO: &str = "2026-01-01T00:00:00Z";

/// A class of this name with a NodePool of the same name and one node, `NAME-0`, that has joined.
fn add_class(world: &World, name: &str) {
    world.api.apply("terraform", &world.manifest(name, none())).unwrap();
    world.karpenter().stamp(name);
    world.karpenter().node_pool(name, name, none());
    add_node(world, name, &format!("{name}-0"), &[]);
}

fn add_node(world: &World, class: &str, name: &str, more: &[(&str, &str, &str)]) {
    world.karpenter().launch(name, class, class);
    set_conditions(world, name, &[&[("Initialized", "True", "Initialized")], more].concat());
    let metadata = json!({"name": name, "labels": {"karpenter.sh/nodepool": class}});
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    world
        .api
        .create("kubelet", &json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}))
        .unwrap();
}

fn set_conditions(world: &World, claim: &str, conditions: &[(&str, &str, &str)]) {
    let condition = |(type_, status, reason): &(&str, &str, &str)| json!({"type": type_, "status": status, "reason": reason, "message": "", "lastTransitionTime": LONG_AGO});
    let conditions: Vec<_> = conditions.iter().map(condition).collect();
    let status = json!({"status": {"conditions": conditions, "nodeName": claim}});
    world.api.merge("karpenter", &format!("{}/{claim}/status", world.nodes("nodeclaims")), &status).unwrap();
}

fn remove_claim(world: &World, name: &str) {
    world.api.delete(&format!("{}/{name}", world.nodes("nodeclaims"))).unwrap();
}

/// A pod on the node, with a PodDisruptionBudget of the same name that allows nothing.
fn add_guarded_pod(world: &World, name: &str, node: &str) {
    let account = json!({"name": "default", "namespace": "default"});
    world.api.apply("git", &json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})).unwrap();
    let metadata = json!({"name": name, "namespace": "default", "labels": {"app": name}});
    let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "app"}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
    until(|| world.api.create("git", &pod), Result::is_ok).unwrap();
    let spec = json!({"maxUnavailable": 0, "selector": {"matchLabels": {"app": name}}});
    let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec});
    world.api.apply("git", &budget).unwrap();
}

/// The exit status, and the report on one class.
fn look(world: &World, args: &[&str]) -> (i32, Value) {
    let ran = world.cli(&[&["status", "-o", "json"], args].concat(), "");
    (ran.code, ran.json()["classes"][0].take())
}

fn watch(world: &World, args: &[&str]) -> Process {
    Process::spawn(world.command(Operator::binary()).args(["status", "--watch"]).args(args), &world.file("watch", ""))
}

#[track_caller]
fn says(watch: &Process, text: &str) {
    until(|| watch.log(), |log| log.contains(text));
}

fn exit_status(watch: &mut Process) -> i32 {
    until(|| (watch.exited(), watch.log()), |(status, _)| status.is_some()).0.unwrap().code().unwrap()
}

/// Each case has a class of its own, so that they share one control plane and wait together.
#[test]
fn status_needs_neither_the_operator_nor_its_crd() {
    let mut world = World::without_keeper(V1_14);
    // The proxy passes requests on with this token.
    world.operator_token = world.token.clone();
    assert_has(&world.cli(&["status"], "").ok(), &["has no EC2NodeClass"]);
    std::thread::scope(|scope| {
        for case in [
            a_mistyped_name_or_duration_is_an_error,
            what_may_not_be_read_is_said_and_not_taken_for_clear,
            the_printed_command_removes_only_what_never_initialized,
            a_watch_follows_a_change_from_before_karpenter_sees_it_to_its_end,
            a_watch_outlasts_an_api_server_that_is_away,
        ] {
            let world = &world;
            scope.spawn(move || case(world));
        }
    });
    // Last and alone: its NodeClaim that cannot launch blocks every class in the cluster.
    a_watch_ends_when_nodes_fail_or_time_runs_out(&world);
}

fn a_mistyped_name_or_duration_is_an_error(world: &World) {
    add_class(world, "calm");
    assert_has(&world.cli(&["status", "calm"], "").ok(), &["1 class, 1 NodeClaim: 1 Done."]);
    for (args, expected) in [
        (&["status", "calm", "clam"][..], "there is no EC2NodeClass clam. It has "),
        (&["status", "--watch", "--timeout=30"], "write a duration such as 90s"),
    ] {
        let ran = world.cli(args, "");
        assert_eq!((ran.code, ran.out.as_str()), (2, ""), "{ran:?}");
        assert_has(&ran.err, &[expected]);
    }
}

fn what_may_not_be_read_is_said_and_not_taken_for_clear(world: &World) {
    add_class(world, "guarded");
    add_node(world, "guarded", "guarded-1", &[("Drifted", "True", "SubnetDrift")]);
    add_guarded_pod(world, "db", "guarded-1");
    let (code, class) = look(world, &["guarded"]);
    assert_eq!((code, &class["state"]), (3, &json!("Blocked")));
    assert_eq!(class["blockers"][0]["objects"], json!(["default/db"]));

    let metadata = json!({"name": "viewer", "namespace": "default"});
    let rbac = "rbac.authorization.k8s.io/v1";
    let rules = json!([
        {"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "verbs": ["get"]},
        {"apiGroups": ["karpenter.sh", "karpenter.k8s.aws"], "resources": ["*"], "verbs": ["list"]},
    ]);
    for object in [
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
        json!({"apiVersion": rbac, "kind": "ClusterRole", "metadata": {"name": "viewer"}, "rules": rules}),
        json!({
            "apiVersion": rbac, "kind": "ClusterRoleBinding", "metadata": {"name": "viewer"},
            "roleRef": {"kind": "ClusterRole", "name": "viewer"}, "subjects": [merged(metadata, json!({"kind": "ServiceAccount"}))],
        }),
    ] {
        world.api.apply("git", &object).unwrap();
    }
    let viewer = world.kubeconfig(&world.url, &world.token_of("default", "viewer"), "default");
    let as_viewer = || world.cli(&["status", "guarded", "--kubeconfig", viewer.to_str().unwrap()], "");
    let ran = until(as_viewer, |ran| ran.code == 3);
    assert_has(&ran.out, &["1 of 2 nodes to replace. Some possible blockers could not be read."]);
    for resource in ["desirednodeclasses", "pods", "poddisruptionbudgets", "nodes", "events"] {
        assert_has(&ran.out, &[&format!("Not read: {resource} (you may not list them)")]);
    }
}

fn the_printed_command_removes_only_what_never_initialized(world: &World) {
    add_class(world, "stranded");
    for name in ["stranded-1", "stranded-2"] {
        world.karpenter().launch(name, "stranded", "stranded");
        set_conditions(
            world,
            name,
            &[("Registered", "True", "Registered"), ("Initialized", "Unknown", "NodeNotReady")],
        );
    }
    assert_eq!(look(world, &["stranded"]).1["neverInitialized"], json!([]));

    let kubeconfig = world.file("it's mine", &std::fs::read_to_string(world.admin_kubeconfig()).unwrap());
    let args = ["stranded", "--join-timeout=1s", "--kubeconfig", kubeconfig.to_str().unwrap()];
    let (_, class) = until(|| look(world, &args), |(_, class)| class["nodes"]["failed"] == 2);
    let script = format!("kubectl() {{ \"$0\" \"$@\"; }}; {}", class["removeCommand"].as_str().unwrap());
    let mut shell = world.command("sh");
    shell.env("KUBECONFIG", "/nonexistent/kubeconfig").args(["-c", &script]).arg(assets::binary("kubectl"));
    run(&mut shell, "").ok();
    assert_eq!(
        look(world, &args).1["nodes"],
        json!({"total": 1, "current": 1, "joining": 0, "failed": 0, "drifted": 0, "leaving": 0})
    );
}

fn a_watch_follows_a_change_from_before_karpenter_sees_it_to_its_end(world: &World) {
    add_class(world, "web");
    world.api.apply("terraform", &world.manifest("web", json!({"userData": user_data()}))).unwrap();
    let mut watch = watch(world, &["web"]);
    says(&watch, "web  1/1 current  Pending: Karpenter has yet to look at the class");
    world.karpenter().stamp("web");
    says(&watch, "web  0/1 current  Pending, 1 drifted");
    set_conditions(world, "web-0", &[("Initialized", "True", "Initialized"), ("Drifted", "True", "NodeClassDrift")]);
    add_node(world, "web", "web-1", &[]);
    says(&watch, "web  1/2 current  RollingOut, 1 drifted");
    // Creation times are whole seconds, and a node of the same second as the change might yet drift.
    let changed = look(world, &["web"]).1["changes"][0]["time"].take();
    assert!(world.api.get(&format!("{}/web-1", world.nodes("nodeclaims")))["metadata"]["creationTimestamp"] != changed);
    remove_claim(world, "web-0");
    assert_eq!(exit_status(&mut watch), 0);
    let log = watch.log();
    assert_has(&log, &["No node is left to replace.", "1 class, 1 NodeClaim: 1 Done."]);
    assert_eq!(log.matches("current  Done").count(), 1, "{log}");
    assert!(!log.contains(['\u{1b}', '\r']) && !log.contains(SECRET), "{log:?}");
}

fn a_watch_ends_when_nodes_fail_or_time_runs_out(world: &World) {
    add_class(world, "doomed");
    set_conditions(world, "doomed-0", &[("Initialized", "True", "Initialized"), ("Drifted", "True", "AMIDrift")]);
    let (code, class) = look(world, &["doomed", "--watch", "--timeout=1s"]);
    assert_eq!((code, &class["state"]), (3, &json!("RollingOut")));

    let mut watch = watch(world, &["doomed"]);
    says(&watch, "RollingOut");
    world.karpenter().launch("doomed-1", "doomed", "doomed");
    set_conditions(world, "doomed-1", &[("Launched", "Unknown", "AMINotFound")]);
    assert_eq!(exit_status(&mut watch), 1);
    assert_has(&watch.log(), &["doomed: New nodes do not join.", "AMINotFound"]);
}

fn a_watch_outlasts_an_api_server_that_is_away(world: &World) {
    add_class(world, "patient");
    add_node(world, "patient", "patient-1", &[("Drifted", "True", "AMIDrift")]);
    let proxy = Proxy::start(world);
    let kubeconfig = world.kubeconfig(&proxy.url, &world.token, "default");
    let mut watch = watch(world, &["patient", "--kubeconfig", kubeconfig.to_str().unwrap()]);
    says(&watch, "RollingOut");
    proxy.set(Fault::Answer(503));
    says(&watch, "Trying again");
    remove_claim(world, "patient-1");
    proxy.set(Fault::None);
    assert_eq!(exit_status(&mut watch), 0);
}

#[test]
fn status_shows_the_operators_held_change_and_history_at_v1beta1() {
    let world = World::new(V0_33);
    let _operator = world.operator();
    let manual = |hash: &Value| json!({"rollout": {"approval": "Manual", "approvedHash": hash}});
    world.keep("a", none(), manual(&json!("")));
    world.karpenter().stamp("a");
    world.karpenter().node_pool("a", "a", none());
    add_node(&world, "a", "a-0", &[]);

    let edit = json!({"userData": user_data()});
    world.declare("a", edit.clone(), manual(&json!("")));
    world.synced("a", "AwaitingApproval");
    let (code, class) = until(|| look(&world, &["a"]), |(_, class)| class["state"] == "Held");
    assert_eq!(code, 3);
    assert_has(class["advice"].as_str().unwrap(), &["nodeclass-keeper approve a"]);

    world.keep("a", edit, manual(&class["held"]["hash"]));
    world.karpenter().stamp("a");
    let out = world.cli(&["status"], "").out;
    assert_has(&out, &["1: the class's spec changed", "Changed"]);
    assert!(!out.contains(SECRET), "{out}");
}
