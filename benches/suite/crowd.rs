//! A large cluster: the class `default`, with nodes that each run 30 pods of 600 workloads.

use crate::harness::{Api, Value, World, json, merged};

pub const PODS_PER_NODE: usize = 30;
const NAMESPACES: usize = 20;

/// Makes all but the nodes, and returns the class.
pub fn prepare(world: &World) -> Value {
    let create = |object: Value| drop(world.api.create("git", &object).unwrap());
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
    world.class("default")
}

pub fn node_name(index: usize) -> String {
    format!("ip-{index}.eu-west-1.compute.internal")
}

/// Adds a NodeClaim that has joined and has these further conditions, and its Node.
pub fn add_empty_node(world: &World, class: &Value, index: usize, further: &[&str]) {
    let create = |object: Value| drop(world.api.create("git", &object).unwrap());
    let name = node_name(index);
    let labels: Value = (0..25).map(|n| (format!("example.com/instance-property-{n}"), "some-value")).collect();
    let labels = merged(labels, json!({"karpenter.sh/nodepool": "pool"}));
    let types: Vec<_> = (0..60).map(|n| format!("m7i.{n}xlarge")).collect();
    let requirements = json!([{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": types}]);
    let claim = world.karpenter().node_claim(&format!("pool-{index}"), class, "pool");
    let claim = merged(claim, json!({"metadata": {"labels": labels}, "spec": {"requirements": requirements}}));
    create(claim.clone());
    let conditions = conditions(&[&["Launched", "Registered", "Initialized", "Ready"], further].concat());
    set_status(world, &claim, json!({"conditions": conditions, "nodeName": name}));
    create(node(&name, &labels));
}

/// The same with its pods.
pub fn add_node(world: &World, class: &Value, index: usize, further: &[&str]) {
    add_empty_node(world, class, index, further);
    for app in 0..PODS_PER_NODE {
        let pod = pod(index, app, &node_name(index));
        world.api.create("git", &pod).unwrap();
        let conditions = conditions(&["Initialized", "Ready", "ContainersReady", "PodScheduled"]);
        let container = json!({"name": "main", "ready": true, "image": image(app), "imageID": image(app), "state": {"running": {}}});
        set_status(
            world,
            &pod,
            json!({"phase": "Running", "conditions": conditions, "containerStatuses": [container]}),
        );
    }
}

pub fn remove_node(world: &World, index: usize) {
    let pods = (0..PODS_PER_NODE).map(|app| Api::url(&pod(index, app, "")));
    let rest = [format!("/api/v1/nodes/{}", node_name(index)), format!("{}/pool-{index}", world.nodes("nodeclaims"))];
    for url in pods.chain(rest) {
        world.api.send("DELETE", &url, "application/json", &json!({"gracePeriodSeconds": 0})).unwrap();
    }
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
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("app-{app}"), "uid": format!("uid-{app}-{}", node_index % NAMESPACES)});
    let metadata = json!({
        "name": format!("app-{app}-{node_index}"), "namespace": format!("team-{}", node_index % NAMESPACES),
        "labels": {"app": format!("app-{app}"), "pod-template-hash": "6d4cf56db6", "team": "platform"},
        "annotations": {"prometheus.io/scrape": "true"}, "ownerReferences": [owner],
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": node, "containers": [container]}})
}
