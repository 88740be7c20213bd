//! The objects of a large cluster, as Karpenter and the kubelets make them. A busy node runs 30 pods of 600 workloads.

use crate::harness::{Api, Value, World, json, merged};

pub const RELEASE: &str = "v20250915";
pub const PODS_PER_NODE: usize = 30;
const NAMESPACES: usize = 20;

/// Stamps the class, says what it resolves to, and returns it.
pub fn resolve(world: &World, class: &str) -> Value {
    let ami = |arch: &str, name: &str| {
        let requirements = json!([{"key": "kubernetes.io/arch", "operator": "In", "values": [arch]}]);
        let name = format!("amazon-eks-node-al2023-{name}-standard-1.{}-{RELEASE}", world.minor_version());
        json!({"id": ami_id(arch), "name": name, "requirements": requirements})
    };
    let subnet = |n: usize| json!({"id": format!("subnet-{n:017x}"), "zone": zone(n), "zoneID": format!("euw1-az{n}")});
    let status = json!({
        "amis": [ami("amd64", "x86_64"), ami("arm64", "arm64")], "subnets": [subnet(0), subnet(1), subnet(2)],
        "securityGroups": [{"id": "sg-0123456789abcdef0"}],
    });
    set_status(world, &world.class(class), status);
    world.karpenter().stamp(class);
    world.class(class)
}

/// Gives the class a NodePool of its own name, and returns the class.
pub fn add_pool(world: &World, class: &str) -> Value {
    world.karpenter().node_pool(class, class, json!({}));
    resolve(world, class)
}

/// Makes what the pods need.
pub fn add_teams(world: &World) {
    let create = |object: Value| drop(world.api.create("git", &object).unwrap());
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
}

pub fn node_name(index: usize) -> String {
    format!("ip-{index}.eu-west-1.compute.internal")
}

pub fn claim_url(world: &World, index: usize) -> String {
    format!("{}/node-{index}", world.nodes("nodeclaims"))
}

/// Adds a NodeClaim that has joined and has these further conditions, and its Node.
pub fn add_empty_node(world: &World, class: &Value, index: usize, further: &[&str]) {
    add_claim(world, class, index);
    world.api.create("kubelet", &node(&node_name(index), &labels(class, index))).unwrap();
    set_joined(world, index, further);
}

pub fn add_claim(world: &World, class: &Value, index: usize) {
    let (pool, labels) = (class["metadata"]["name"].as_str().unwrap(), labels(class, index));
    let types: Vec<_> = (0..60).map(|n| format!("m7i.{n}xlarge")).collect();
    let requirements = json!([{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": types}]);
    let claim = world.karpenter().node_claim(&format!("node-{index}"), class, pool);
    let claim = merged(claim, json!({"metadata": {"labels": labels}, "spec": {"requirements": requirements}}));
    world.api.create("karpenter", &claim).unwrap();
}

/// Writes the whole status of a NodeClaim, with these further conditions.
pub fn set_joined(world: &World, index: usize, further: &[&str]) {
    let types = [&["Launched", "Registered", "Initialized", "ConsistentStateFound", "Ready"], further].concat();
    let room = json!({"cpu": "16", "memory": "62Gi", "ephemeral-storage": "50Gi", "pods": "234"});
    let status = json!({
        "conditions": conditions(&types), "capacity": room, "allocatable": room, "imageID": ami_id("amd64"),
        "providerID": format!("aws:///{}/i-{index:017x}", zone(index)), "nodeName": node_name(index),
    });
    world.api.merge("karpenter", &(claim_url(world, index) + "/status"), &json!({"status": status})).unwrap();
}

/// Those that Karpenter gives a NodeClaim at its launch.
fn labels(class: &Value, index: usize) -> Value {
    let instance = json!({
        "capability-flex": "false", "category": "m", "cpu": "16", "cpu-manufacturer": "intel",
        "cpu-sustained-clock-speed-mhz": "3200", "ebs-bandwidth": "10000", "encryption-in-transit-supported": "true",
        "family": "m7i", "generation": "7", "hypervisor": "nitro", "memory": "65536", "network-bandwidth": "6250",
        "size": "4xlarge", "tenancy": "default",
    });
    let instance = instance.as_object().unwrap().iter();
    let instance = instance.map(|(key, value)| (format!("karpenter.k8s.aws/instance-{key}"), value.clone())).collect();
    let name = &class["metadata"]["name"];
    let others = json!({
        "karpenter.k8s.aws/ec2nodeclass": name, "karpenter.sh/nodepool": name, "karpenter.sh/capacity-type": "on-demand",
        "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux", "node.kubernetes.io/instance-type": "m7i.4xlarge",
        "topology.k8s.aws/zone-id": format!("euw1-az{}", index % 3), "topology.kubernetes.io/region": "eu-west-1",
        "topology.kubernetes.io/zone": zone(index),
    });
    merged(instance, others)
}

fn zone(index: usize) -> &'static str {
    ["eu-west-1a", "eu-west-1b", "eu-west-1c"][index % 3]
}

fn ami_id(arch: &str) -> &'static str {
    if arch == "amd64" { "ami-0123456789abcdef0" } else { "ami-0123456789abcdef1" }
}

/// The same with its pods.
pub fn add_node(world: &World, class: &Value, index: usize, further: &[&str]) {
    add_empty_node(world, class, index, further);
    (0..PODS_PER_NODE).for_each(|app| add_pod(world, index, app));
}

pub fn add_pod(world: &World, node: usize, app: usize) {
    world.api.create("git", &pod(node, app, &node_name(node))).unwrap();
    set_pod_status(world, node, app, 0);
}

/// Writes the status of a ready pod, whose container has restarted so many times.
pub fn set_pod_status(world: &World, node: usize, app: usize, restarts: usize) {
    let conditions = conditions(&["Initialized", "Ready", "ContainersReady", "PodScheduled"]);
    let container = json!({
        "name": "main", "ready": true, "restartCount": restarts, "image": image(app), "imageID": image(app),
        "state": {"running": {}},
    });
    let status = json!({"phase": "Running", "conditions": conditions, "containerStatuses": [container]});
    set_status(world, &pod(node, app, ""), status);
}

pub fn remove_pod(world: &World, node: usize, app: usize) {
    remove(world, &Api::url(&pod(node, app, "")));
}

pub fn remove_node(world: &World, index: usize) {
    (0..PODS_PER_NODE).for_each(|app| remove_pod(world, index, app));
    remove(world, &format!("/api/v1/nodes/{}", node_name(index)));
    remove(world, &claim_url(world, index));
}

fn remove(world: &World, url: &str) {
    world.api.send("DELETE", url, "application/json", &json!({"gracePeriodSeconds": 0})).unwrap();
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
