//! Stand-ins for kube-scheduler, and for the controllers of Nodes, ReplicaSets, DaemonSets and PodDisruptionBudgets.
//! They go with the stand-in for Karpenter, so that plain `cargo test` needs nothing beyond an API server.

use serde_json::{Value, json};

use super::objects::*;
use crate::harness::{condition, merged};

const NOT_READY: &str = "node.kubernetes.io/not-ready";

pub fn round(client: &Client) -> Option<()> {
    let (mut pods, mut nodes) = (client.list(PODS)?, client.list(NODES)?);
    nodes.iter_mut().for_each(|node| taint_while_not_ready(client, node));
    let is_stranded = |pod: &Value| pod["spec"]["nodeName"].is_string() && !nodes.iter().any(|node| runs_on(pod, node));
    pods.extract_if(.., |pod| is_stranded(pod)).for_each(|pod| client.delete(&pod));

    for set in client.list("/apis/apps/v1/replicasets")? {
        let own: Vec<_> = pods.iter().filter(|pod| owns(&set, pod) && !is_deleted(pod)).collect();
        let replicas = set["spec"]["replicas"].as_u64()? as usize;
        own.iter().skip(replicas).for_each(|pod| client.delete(pod));
        for _ in own.len()..replicas {
            client.create(&pod_of(&set, None));
        }
    }
    for mut set in client.list("/apis/apps/v1/daemonsets")? {
        run_daemons(client, &mut set, &nodes, &pods);
    }
    for index in 0..pods.len() {
        if pods[index]["spec"]["nodeName"].is_null() {
            schedule(client, &mut pods, index, &nodes);
        }
    }
    for mut budget in client.list(BUDGETS)? {
        count_disruptions(client, &mut budget)?;
    }
    Some(())
}

fn taint_while_not_ready(client: &Client, node: &mut Value) {
    let (ready, mut taints) = (is_true(node, "Ready"), items(&node["spec"]["taints"]).to_vec());
    if taints.iter().any(|taint| taint["key"] == NOT_READY) == ready {
        taints.retain(|taint| taint["key"] != NOT_READY);
        taints.extend((!ready).then(|| json!({"key": NOT_READY, "effect": "NoSchedule"})));
        client.patch(node, json!({"spec": {"taints": taints}}));
    }
}

fn owns(set: &Value, pod: &Value) -> bool {
    pod["metadata"]["ownerReferences"][0]["uid"] == set["metadata"]["uid"]
}

fn pod_of(set: &Value, node: Option<&str>) -> Value {
    let (uid, namespace) = (&set["metadata"]["uid"], &set["metadata"]["namespace"]);
    let owner =
        json!({"apiVersion": "apps/v1", "kind": set["kind"], "name": name(set), "uid": uid, "controller": true});
    let metadata =
        json!({"generateName": format!("{}-", name(set)), "namespace": namespace, "ownerReferences": [owner]});
    let own = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": node}});
    merged(set["spec"]["template"].clone(), own)
}

fn fits(spec: &Value, node: &Value) -> bool {
    !is_deleted(node) && admits(spec, &node["metadata"]["labels"], items(&node["spec"]["taints"]))
}

fn run_daemons(client: &Client, set: &mut Value, nodes: &[Value], pods: &[Value]) {
    let own: Vec<_> = pods.iter().filter(|pod| owns(set, pod)).collect();
    for node in nodes.iter().filter(|node| fits(&set["spec"]["template"]["spec"], node)) {
        if !own.iter().any(|pod| runs_on(pod, node)) {
            client.create(&pod_of(set, Some(name(node))));
        }
    }
    let ready = own.iter().filter(|pod| is_true(pod, "Ready")).count();
    let status =
        json!({"desiredNumberScheduled": own.len(), "currentNumberScheduled": own.len(), "numberReady": ready});
    client.patch(set, json!({"status": status}));
}

/// A node has room for one pod besides its daemons.
fn schedule(client: &Client, pods: &mut [Value], index: usize, nodes: &[Value]) {
    let is_free = |node: &&Value| {
        node["spec"]["unschedulable"] != true && !pods.iter().any(|pod| runs_on(pod, node) && !is_daemon(pod))
    };
    let node = nodes.iter().filter(is_free).find(|node| fits(&pods[index]["spec"], node));
    let pod = &mut pods[index];
    if let Some(node) = node {
        let target = json!({"kind": "Node", "name": name(node)});
        client.post(pod, "binding", &json!({"metadata": {"name": name(pod)}, "target": target}));
        pod["spec"]["nodeName"] = name(node).into();
    } else if condition(pod, "PodScheduled").is_null() {
        // Karpenter acts only on pods that the scheduler has given up on.
        let unschedulable = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
        client.patch(pod, json!({"status": {"conditions": [unschedulable]}}));
    }
}

/// An eviction changes the budget and then its pod, so the pods are read after the budget.
fn count_disruptions(client: &Client, budget: &mut Value) -> Option<()> {
    let mut pods = client.list(PODS)?;
    pods.retain(|pod| covers(budget, pod) && !is_deleted(pod));
    let is_evicted = |pod: &Value| budget["status"]["disruptedPods"][name(pod)].is_string();
    if pods.iter().any(is_evicted) {
        return Some(());
    }
    let sets = client.list("/apis/apps/v1/replicasets")?;
    let sets = sets.iter().filter(|set| pods.iter().any(|pod| owns(set, pod)));
    let expected = sets.filter_map(|set| set["spec"]["replicas"].as_u64()).sum::<u64>() as usize;
    let healthy = pods.iter().filter(|pod| is_true(pod, "Ready")).count();
    let desired = match share(&budget["spec"]["maxUnavailable"], expected) {
        Some(unavailable) => expected.saturating_sub(unavailable),
        None => share(&budget["spec"]["minAvailable"], expected).unwrap_or(0),
    };
    let status = json!({
        "observedGeneration": budget["metadata"]["generation"], "expectedPods": expected, "currentHealthy": healthy,
        "desiredHealthy": desired, "disruptionsAllowed": healthy.saturating_sub(desired), "disruptedPods": null,
    });
    client.patch(budget, json!({"status": status}));
    Some(())
}
