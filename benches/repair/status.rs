//! `status` on a large cluster whose every node is drifted, beside a bare paged list of its pods.

use std::time::{Duration, Instant};

use serde::Deserialize;

use crate::figures::quantiles;
use crate::fleet::spread;
use crate::harness::{Api, Operator, Process, Release, Value, World, json, merged};
use crate::try_memory;

const PODS_PER_NODE: usize = 30;
const NAMESPACES: usize = 20;
const ROUNDS: usize = 7;

/// `STATUS_NODES` sets another size than 1,000 nodes.
pub fn run() {
    let nodes = std::env::var("STATUS_NODES").map_or(1000, |nodes| nodes.parse().unwrap());
    let world = World::new(Release::V1_14);
    println!(
        "status: {nodes} nodes, {} pods; Kubernetes {}",
        nodes * PODS_PER_NODE,
        world.api.get("/version")["gitVersion"]
    );
    fill(&world, nodes);
    // In turns, so that both meet the same noise.
    let (mut bare, mut ours, mut peak, mut bytes) = (Vec::new(), Vec::new(), 0f64, 0);
    for _ in 0..ROUNDS {
        let start = Instant::now();
        bytes = list_pods(&world);
        bare.push(start.elapsed());
        let (time, memory) = status(&world, nodes);
        ours.push(time);
        peak = peak.max(memory);
    }
    let ([ours, _], [bare, _]) = (quantiles(ours), quantiles(bare));
    println!(
        "  median {ours:.2?}; a paged list of the pods ({} MB) {bare:.2?}; ratio {:.2}",
        bytes / 1_000_000,
        ours.div_duration_f64(bare)
    );
    println!("  peak memory {peak:.1} MiB");
}

/// Pages of 500, as kubectl asks for them. Returns how many bytes they had.
fn list_pods(world: &World) -> usize {
    #[derive(Deserialize)]
    struct Page {
        metadata: kube::core::ListMeta,
    }
    let (mut bytes, mut token) = (0, String::new());
    loop {
        let url = format!("/api/v1/pods?limit=500&continue={token}");
        let text = world.api.text("GET", &url, "application/json", String::new()).unwrap();
        bytes += text.len();
        token = serde_json::from_str::<Page>(&text).unwrap().metadata.continue_.unwrap_or_default();
        if token.is_empty() {
            return bytes;
        }
    }
}

/// The time and the peak memory of one run, which must have found the pod that holds each node.
fn status(world: &World, nodes: usize) -> (Duration, f64) {
    let mut command = world.command(Operator::binary());
    command.args(["status", "-o", "json"]);
    let (log, start) = (world.file("status.json", ""), Instant::now());
    let (mut process, mut peak) = (Process::spawn(&mut command, &log), 0.0);
    while process.exited().is_none() {
        peak = try_memory(&process, "VmHWM").unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(5));
    }
    let time = start.elapsed();
    let report: Value = serde_json::from_str(&process.log()).unwrap_or_else(|_| panic!("{}", process.log_tail()));
    assert_eq!((&report["notRead"], &report["classes"][0]["blockers"][0]["count"]), (&json!([]), &json!(nodes)));
    (time, peak)
}

fn fill(world: &World, nodes: usize) {
    let create = |object: Value| drop(world.api.create("git", &object).unwrap());
    world.api.apply("git", &world.manifest("default", json!({}))).unwrap();
    world.karpenter().stamp("default");
    world.karpenter().node_pool("pool", "default", json!({}));
    for namespace in (0..NAMESPACES).map(|n| format!("team-{n}")) {
        create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}));
        create(
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": namespace}}),
        );
        for app in 0..PODS_PER_NODE {
            let metadata = json!({"name": format!("app-{app}"), "namespace": namespace});
            let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": format!("app-{app}")}}});
            let budget =
                json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec});
            create(budget.clone());
            set_status(world, &budget, json!({"disruptionsAllowed": i32::from(app > 0)}));
        }
    }
    let class = world.class("default");
    spread(0..nodes, |index| {
        let name = format!("ip-{index}.eu-west-1.compute.internal");
        let labels: Value = (0..25).map(|n| (format!("example.com/instance-property-{n}"), "some-value")).collect();
        let labels = merged(labels, json!({"karpenter.sh/nodepool": "pool"}));
        let types: Vec<_> = (0..60).map(|n| format!("m7i.{n}xlarge")).collect();
        let requirements = json!([{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": types}]);
        let claim = world.karpenter().node_claim(&format!("pool-{index}"), &class, "pool");
        let claim = merged(claim, json!({"metadata": {"labels": labels}, "spec": {"requirements": requirements}}));
        create(claim.clone());
        let conditions = conditions(&["Launched", "Registered", "Initialized", "Ready", "Drifted"]);
        set_status(world, &claim, json!({"conditions": conditions, "nodeName": name}));
        create(node(&name, &labels));
        for app in 0..PODS_PER_NODE {
            let pod = pod(index, app, &name);
            create(pod.clone());
            let conditions = self::conditions(&["Initialized", "Ready", "ContainersReady", "PodScheduled"]);
            let container = json!({"name": "main", "ready": true, "image": image(app), "imageID": image(app), "state": {"running": {}}});
            set_status(
                world,
                &pod,
                json!({"phase": "Running", "conditions": conditions, "containerStatuses": [container]}),
            );
        }
    });
}

fn set_status(world: &World, object: &Value, status: Value) {
    let url = Api::url(object) + "/status";
    world.api.merge("controller", &url, &json!({"status": status})).unwrap();
}

fn conditions(types: &[&str]) -> Value {
    let condition = |type_| json!({"type": type_, "status": "True", "reason": type_, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    types.iter().map(condition).collect()
}

fn image(app: usize) -> String {
    format!("registry.example.com/apps/app-{app}@sha256:{app:064x}")
}

fn node(name: &str, labels: &Value) -> Value {
    let images: Value =
        (0..PODS_PER_NODE).map(|app| json!({"names": [image(app)], "sizeBytes": 100_000_000})).collect();
    let status = json!({"conditions": conditions(&["Ready"]), "images": images});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status})
}

fn pod(node_index: usize, app: usize, node: &str) -> Value {
    let env: Value = (0..10).map(|n| json!({"name": format!("SETTING_{n}"), "value": "some-value"})).collect();
    let container = json!({
        "name": "main", "image": image(app), "env": env, "ports": [{"containerPort": 8080}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
    });
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("app-{app}"), "uid": format!("uid-{app}")});
    let metadata = json!({
        "name": format!("app-{app}-{node_index}"), "namespace": format!("team-{}", node_index % NAMESPACES),
        "labels": {"app": format!("app-{app}"), "pod-template-hash": "6d4cf56db6", "team": "platform"},
        "annotations": {"prometheus.io/scrape": "true"}, "ownerReferences": [owner],
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": node, "containers": [container]}})
}
