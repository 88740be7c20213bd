//! What the scenarios share: a class `web` with a NodePool of that name, and applications that really serve.

use crate::harness::lab::BUSYBOX;
use crate::support::*;

/// The last command of every application. Its page /release is the file of that name in its node's AMI.
const SERVE: &str = "exec httpd -f -p 8080 -h /ami";

/// A first wave of one node, and a rollback at a failure. A pod takes about five seconds to start here, and a node ten.
pub fn guarded(bake: &str) -> Value {
    json!({"rollout": {"onFailure": "Abort", "joinTimeout": "45s", "waves": [{"nodes": 1, "bake": bake}]}})
}

/// Creates the class and its NodePool, whose taint keeps the operator off its nodes.
pub fn web(lab: &Lab, options: Value) {
    lab.keep("web", none(), options);
    let taints = json!([{"key": "applications", "effect": "NoSchedule"}]);
    lab.node_pool("web", "web", json!({"template": {"spec": {"taints": taints}}}));
}

/// Returns a container that runs `script`, and then serves.
pub fn container(name: &str, cpu: &str, script: &str) -> Value {
    json!({
        "name": name, "image": BUSYBOX, "command": ["sh", "-ec", format!("{script}\n{SERVE}")],
        "resources": {"requests": {"cpu": cpu}},
        "readinessProbe": {"httpGet": {"path": "/release", "port": 8080}, "periodSeconds": 2, "timeoutSeconds": 5},
        "volumeMounts": [{"name": "ami", "mountPath": "/ami"}, {"name": "scratch", "mountPath": "/scratch"}],
    })
}

/// Applies a Deployment on the class's nodes, with `edit` merged into its pods' spec. Its PodDisruptionBudget lets one pod
/// be down.
pub fn deploy(lab: &Lab, name: &str, replicas: usize, main: Value, edit: Value) {
    let spec = json!({
        "containers": [main],
        "nodeSelector": {"karpenter.sh/nodepool": "web"}, "tolerations": [{"key": "applications", "operator": "Exists"}],
        "volumes": [{"name": "ami", "hostPath": {"path": "/var/lib/ami"}}, {"name": "scratch", "emptyDir": {}}],
    });
    lab.deployment(name, replicas, "0", json!({"spec": merged(spec, edit)}));
    lab.pod_budget(name, json!({"maxUnavailable": 1}));
}

/// Deploys `cart`, each of whose pods fills a node and runs `script` first. Returns the machines once all is steady.
#[track_caller]
pub fn cart(lab: &Lab, nodes: usize, script: &str) -> Vec<Instance> {
    deploy(lab, "cart", nodes, container("main", "1200m", script), none());
    lab.established(nodes);
    lab.instances()
}

/// Asks each pod of an application for the release of its node's AMI. A pod that does not answer is left out.
pub fn releases(lab: &Lab, app: &str) -> Vec<String> {
    let ask = |pod: &Value| {
        let server = Api::new(&format!("http://{}:8080", pod["status"]["podIP"].as_str()?), None, None);
        server.text("GET", "/release", "text/plain", String::new()).ok()
    };
    lab.pods_of(app).iter().filter(|pod| condition(pod, "Ready")["status"] == "True").filter_map(ask).collect()
}
