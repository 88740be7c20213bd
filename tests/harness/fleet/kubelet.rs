//! A stand-in for every machine's kubelet: it registers the Node, and calls it and its pods ready.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::objects::*;
use super::{Boot, Instance, Shared};
use crate::harness::{condition, merged};

const JUST_AFTER_LAUNCH: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Kubelets {
    machines: BTreeMap<String, Machine>,
}

struct Machine {
    booted: Instant,
    registered: bool,
    has_suffered: bool,
}

impl Kubelets {
    pub fn round(&mut self, client: &Client, shared: &Shared) -> Option<()> {
        let (account, instances) = (&shared.account, &shared.instances());
        let (mut nodes, mut pods) = (client.list(NODES)?, client.list(PODS)?);
        let mut claims = None;
        for instance in instances {
            let machine = self.machines.entry(instance.id.clone()).or_insert_with(|| {
                let mut account = account.lock().unwrap();
                if let Some(boot) = account.next_faults.pop_front() {
                    account.fail(&instance.id, boot);
                }
                Machine { booted: Instant::now(), registered: false, has_suffered: false }
            });
            let fault = account.lock().unwrap().fault(instance);
            let joins = match fault {
                Some(Boot::NeverRegisters) => false,
                Some(Boot::Suffers(mishap)) => {
                    if machine.booted.elapsed() >= JUST_AFTER_LAUNCH && !machine.has_suffered {
                        machine.has_suffered = true;
                        shared.suffer(instance, mishap);
                    }
                    false
                }
                Some(Boot::JoinsAfter(delay)) => machine.booted.elapsed() >= delay,
                _ => true,
            };
            if let Some(node) = nodes.iter_mut().find(|node| name(node) == instance.id) {
                let ready = fault != Some(Boot::StaysNotReady);
                report(client, node, ready);
                for pod in pods.iter_mut().filter(|pod| runs_on(pod, node)) {
                    run(client, pod, ready && !(is_daemon(pod) && fault == Some(Boot::DaemonsNeverReady)));
                }
            } else if joins && !machine.registered {
                let claims = claims.get_or_insert_with(|| client.list(CLAIMS).unwrap_or_default());
                let claim = claims.iter().find(|claim| instance.backs(claim));
                machine.registered = claim.and_then(|claim| client.create(&node(instance, claim))).is_some();
            }
        }
        Some(())
    }
}

/// A real kubelet has its labels and taints from the user data, which Karpenter renders from the claim.
fn node(instance: &Instance, claim: &Value) -> Value {
    let unregistered = [json!({"key": "karpenter.sh/unregistered", "effect": "NoExecute"})];
    let taints = [&unregistered, items(&claim["spec"]["taints"]), items(&claim["spec"]["startupTaints"])].concat();
    let labels = merged(claim["metadata"]["labels"].clone(), json!({"kubernetes.io/hostname": instance.id}));
    json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": instance.id, "labels": labels},
        "spec": {"providerID": claim["status"]["providerID"], "taints": taints},
        "status": {"capacity": claim["status"]["capacity"], "allocatable": claim["status"]["allocatable"]},
    })
}

fn report(client: &Client, node: &mut Value, ready: bool) {
    let (status, reason) = if ready { ("True", "KubeletReady") } else { ("False", "KubeletNotReady") };
    if condition(node, "Ready")["status"] != status {
        let ready = json!({"type": "Ready", "status": status, "reason": reason, "lastTransitionTime": now()});
        client.patch(node, json!({"status": {"conditions": [ready]}}));
    }
}

fn run(client: &Client, pod: &mut Value, ready: bool) {
    let status = if ready { "True" } else { "False" };
    if is_deleted(pod) {
        client.delete(pod);
    } else if condition(pod, "Ready")["status"] != status {
        let conditions = json!([
            {"type": "PodScheduled", "status": "True"},
            {"type": "Ready", "status": status, "lastTransitionTime": now()},
        ]);
        client.patch(pod, json!({"status": {"phase": "Running", "conditions": conditions}}));
    }
}
