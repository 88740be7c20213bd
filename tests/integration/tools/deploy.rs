use super::run_pod;
use crate::support::*;

const CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/desirednodeclasses.nodeclass-keeper.dev";

/// Pod Security admits pods and not Deployments, so it takes the real controllers to find out.
fn assert_pods_are_admitted(world: &World, namespace: &str) {
    let labels = &world.api.get(&format!("/api/v1/namespaces/{namespace}"))["metadata"]["labels"];
    assert_eq!(labels["pod-security.kubernetes.io/enforce"], "restricted");
    let _controllers = world.controller_manager("deployment,replicaset");
    let pods = until(|| world.api.list(&format!("/api/v1/namespaces/{namespace}/pods")), |pods| pods.len() == 2);
    assert_eq!(pods[0]["spec"]["priority"], 2_000_000_000);

    let root = json!({"securityContext": {"runAsUser": 0}, "priority": null});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "root", "namespace": namespace}, "spec": merged(pods[0]["spec"].clone(), root)});
    assert_has(&world.api.create("test", &pod).unwrap_err().message, &["violates PodSecurity"]);
}

#[test]
fn the_chart_installs_upgrades_and_uninstalls_leaving_classes_editable() {
    let world = World::on(Plane::start(&[]), V1_14).with_karpenter();
    let namespace =
        merged(read_yaml(repo("deploy/base/namespace.yaml")).remove(0), json!({"metadata": {"name": "platform"}}));
    world.api.apply("git", &namespace).unwrap();
    let chart = repo("deploy/helm/nodeclass-keeper");
    let helm = |args: &[&str]| run(world.command("helm").args(["--namespace", "platform"]).args(args), "");

    // The chart as an earlier release had it, with a field missing from the CRD.
    let earlier = world.folder().join("earlier");
    run(world.command("cp").arg("-r").args([&chart, &earlier]), "").ok();
    let mut crd = read_yaml(chart.join("files/desirednodeclasses.yaml")).remove(0);
    let fields = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    crd.pointer_mut(fields).unwrap().as_object_mut().unwrap().remove("rollout").unwrap();
    std::fs::write(earlier.join("files/desirednodeclasses.yaml"), crd.to_string()).unwrap();
    helm(&["install", "keeper", earlier.to_str().unwrap()]).ok();
    assert_pods_are_admitted(&world, "platform");

    let upgrade = ["upgrade", "keeper", chart.to_str().unwrap(), "--set"];
    assert_has(&helm(&[&upgrade[..], &["replica=3"]].concat()).err, &["replica"]);
    helm(&[&upgrade[..], &["dashboard.enabled=true,log.level=debug,rollouts.enabled=true"]].concat()).ok();
    assert!(world.api.get(CRD).pointer(fields).unwrap()["rollout"].is_object());

    let operator = run_pod(&world, "platform", "::1");
    until(|| operator.probe("/readyz"), |code| *code == 200);
    let kept = world.keep("a", none(), json!({"protect": true, "deletionPolicy": "Delete"}));
    world.event("a", "Created");
    world.reaches("a", "WorkloadsHealthy", "NoRegression");
    let question = ["auth", "can-i", "--as=system:serviceaccount:platform:nodeclass-keeper", "patch", "nodes"];
    assert_eq!(run(world.kubectl().args(question), "").code == 0, world.minor_version() >= 30);
    let edit = |query: &str| {
        world.api.send(
            "PATCH",
            &(world.class_url("a") + query),
            "application/merge-patch+json",
            &json!({"spec": disk("1Gi")}),
        )
    };
    if world.minor_version() >= 30 {
        until(|| edit("?dryRun=All"), Result::is_err).unwrap_err();
    }
    let in_pod = world.kubeconfig(&world.url, &world.token_of("platform", "nodeclass-keeper"), "platform");
    let status = run(world.command(Operator::binary()).env("KUBECONFIG", in_pod).args(["status", "-o", "json"]), "");
    assert_eq!(status.json()["operator"], Value::Null, "{status:?}");
    drop(operator);

    helm(&["uninstall", "keeper"]).ok();
    assert_eq!(world.class("a"), kept);
    assert!(world.dnc("a").is_object());
    until(|| edit(""), Result::is_ok).unwrap();
}

#[test]
fn the_plain_manifests_install_and_grant_no_more_than_is_needed() {
    let world = World::on(Plane::start(&[]), V1_14).with_karpenter();
    let folder = repo(if world.minor_version() >= 30 { "deploy" } else { "deploy/base" });
    let applied = run(world.kubectl().args(["apply", "-k"]).arg(&folder), "");
    assert_eq!((applied.code, applied.err.as_str()), (0, ""));
    assert_pods_are_admitted(&world, "nodeclass-keeper");
    let operator = run_pod(&world, "nodeclass-keeper", "127.0.0.1");
    let kept = world.keep("a", none(), json!({"protect": true}));
    drop(operator);

    let may = |action: &str| {
        let question =
            ["auth", "can-i", "--as=system:serviceaccount:nodeclass-keeper:nodeclass-keeper", "-n=nodeclass-keeper"];
        run(world.kubectl().args(question).args(action.split(' ')), "").out.starts_with("yes")
    };
    assert!(may("patch ec2nodeclasses"));
    for action in [
        "get secrets",
        "patch nodepools",
        "delete nodeclaims",
        "list pods",
        "patch nodes",
        "delete dnc",
        "patch ec2nodeclasses --subresource=status",
        "update leases/other",
    ] {
        assert!(!may(action), "{action}");
    }
    assert!(!std::fs::read_to_string(repo("deploy/base/rbac.yaml")).unwrap().contains('*'));

    // The CRD goes first here, and the policy that names it must not then lock the class.
    run(world.kubectl().args(["delete", "-k"]).arg(repo("crds")), "").ok();
    assert_eq!(world.class("a"), kept);
    until(|| world.api.merge("user", &world.class_url("a"), &json!({"spec": disk("1Gi")})), Result::is_ok).unwrap();
}

/// `kubectl port-forward` connects to the loopback address inside the pod. The operator runs in a network namespace of its
/// own, with no way out.
#[test]
fn the_pod_answers_on_its_own_addresses_and_on_loopback_with_ipv4_and_ipv6() {
    const SCRIPT: &str = r#"
        ip link set lo up && ip address add 192.0.2.7/32 dev lo && ip address add 2001:db8::7/128 dev lo || exit
        "$0" run "$1" --kubeconfig "$2" 2>/dev/null &
        trap 'kill $!' EXIT
        for host in 127.0.0.1 '[::1]' 192.0.2.7 '[2001:db8::7]'; do
          curl --silent --globoff --noproxy '*' --retry 30 --retry-delay 1 --retry-connrefused "http://$host:8080/healthz"
        done"#;
    let folder = tempfile::tempdir().unwrap();
    let objects = read_yaml(repo("deploy/base/deployment.yaml"));
    let pod = &objects.iter().find(|object| object["kind"] == "Deployment").unwrap()["spec"]["template"]["spec"];
    let mut args = pod["containers"][0]["args"].as_array().unwrap().iter().filter_map(Value::as_str);
    let listen = args.find(|arg| arg.starts_with("--listen")).unwrap();
    let (kubeconfig, _) = crate::connections::dead_end(folder.path(), "none");
    let mut command = std::process::Command::new("unshare");
    command.args(["--net", "--map-root-user", "sh", "-c", SCRIPT]).arg(Operator::binary()).arg(listen).arg(kubeconfig);
    assert_eq!(run(&mut command, "").ok(), "ok\n".repeat(4));
}
