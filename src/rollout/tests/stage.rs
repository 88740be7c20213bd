//! Pods on the nodes of a [`Trial`], with a letter for each.

use std::sync::Arc;

use serde_json::{Value, json};

use super::trial::{Look, Trial, at, merge, parse};
use crate::health::{Node, PodCache, PodView, ROLLBACK_TAINT};

/// | | | | |
/// |---|---|---|---|
/// | `w` | well since its node came | `s` | starting for ten seconds |
/// | `C` | keeps crashing | `N` | has never been ready, for an hour |
/// | `u` | turned unready ten seconds ago | `r` | has crashed once |
/// | `f` | is ready just now, and crashes every few minutes | `J` | a Job's, and crashes |
/// | `R` | of a new revision, and crashes | `o` | of another workload, and well |
/// | `E` | has been evicted | `j` | a Job's, and runs |
/// | `S` | is starting, after two minutes with no node | | |
pub fn pod(letter: char, name: &str, node: &str, started: i64, now: i64) -> Value {
    let (since, restarts, state) = match letter {
        'w' | 'o' | 'j' => (started, 0, json!({"running": {}})),
        's' | 'S' | 'u' => (now - 10, 0, json!({"running": {}})),
        'N' => (now - 3600, 0, json!({"running": {}})),
        'r' => (now - 10, 1, json!({"waiting": {"reason": "CrashLoopBackOff"}})),
        'E' => (now - 10, 0, json!({"terminated": {}})),
        'f' => (now - 120, 30, json!({"running": {"startedAt": at(now - 120)}})),
        _ => (now - 10, 5, json!({"waiting": {"reason": "CrashLoopBackOff"}})),
    };
    let is_ready = "wojf".contains(letter);
    let last_run = match letter {
        'f' => json!({"terminated": {"startedAt": at(since - 180), "finishedAt": at(since)}}),
        _ => json!({}),
    };
    let uid = if "RoJ".contains(letter) { letter } else { 'w' };
    let ready =
        json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": at(since)});
    json!({
        "metadata": {
            "namespace": "shop", "name": name, "labels": {"pod-template-hash": "6d4"},
            "creationTimestamp": at(if letter == 'S' { since - 120 } else { since }),
            "ownerReferences": [{"kind": "ReplicaSet", "name": "web-6d4", "uid": uid}],
        },
        "spec": {"nodeName": node, "restartPolicy": if "Jj".contains(letter) { "OnFailure" } else { "Always" }},
        "status": {
            "phase": if letter == 'E' { "Failed" } else { "Running" }, "startTime": at(if letter == 'u' { since - 60 } else { since }), "conditions": [ready],
            "containerStatuses": [{"name": "main", "ready": is_ready, "restartCount": restarts, "state": state, "lastState": last_run}],
        },
    })
}

/// `-` is a node with no pod. `X` is one that has been NotReady for six minutes, `x` for one, and `K` one with a bad
/// kernel. `T` has our taint.
fn node(letter: char, name: &str, started: i64, now: i64) -> Node {
    let condition = |type_, status, since| json!({"type": type_, "status": status, "lastTransitionTime": at(since)});
    let conditions = match letter {
        'X' => json!([condition("Ready", "Unknown", now - 360)]),
        'x' => json!([condition("Ready", "False", now - 60)]),
        'K' => json!([condition("Ready", "True", started), condition("KernelReady", "False", now - 360)]),
        _ => json!([condition("Ready", "True", started)]),
    };
    let mut node =
        json!({"metadata": {"name": name, "creationTimestamp": at(started)}, "status": {"conditions": conditions}});
    if letter == 'T' {
        merge(&mut node, json!({"spec": {"taints": [{"key": ROLLBACK_TAINT, "effect": "NoSchedule"}]}}));
    }
    parse(&node)
}

impl Trial {
    /// `pods` has a letter for each node, laid out as the fleet is. A fourth part has the nodes of another class, which came
    /// after the change, and a fifth the pods that have no node. Karpenter expects those on the last of p's amd64 nodes.
    pub fn running(&mut self, pods: &str) -> &mut Self {
        let mut cache = PodCache::default();
        let expected = format!("nodeclaim/p-amd64-{}", pods.split('/').next().unwrap().len().saturating_sub(1));
        for (place, letters) in ["p-amd64", "p-arm64", "q-amd64", "other", ""].into_iter().zip(pods.split('/')) {
            for (index, letter) in letters.chars().enumerate() {
                let (name, started) = (format!("{place}-{index}"), 60 * (index as i64 + 2));
                if place.is_empty() {
                    cache.pods.set(parse(&pod(letter, &name, "", started, self.now)));
                    let pod = json!({"namespace": "shop", "name": name});
                    cache
                        .note_event(parse(&json!({"involvedObject": pod, "reason": "Nominated", "message": expected})));
                    continue;
                }
                cache.nodes.insert(name.clone(), node(letter, &name, started, self.now).into());
                if !"-XxKT".contains(letter) {
                    cache.pods.set(parse(&pod(letter, &name, &name, started, self.now)));
                }
            }
        }
        self.pod_view = PodView::Read(Arc::new(cache));
        self
    }

    /// Each scene is `FLEET:PODS`, and a second after the one before. `+` lets `joinTimeout` pass and repeats the scene.
    /// Returns the last look.
    pub fn play(&mut self, scenes: &str) -> Look {
        let (mut last, mut scene) = (None, "");
        for word in scenes.split(' ') {
            if word == "+" {
                self.now += self.join_timeout;
            } else {
                (self.now, scene) = (self.now + 1, word);
            }
            let (fleet, pods) = scene.split_once(':').unwrap();
            last = Some(self.running(pods).look(fleet));
        }
        last.unwrap()
    }
}
