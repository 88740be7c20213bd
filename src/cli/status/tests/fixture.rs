//! Clusters written out by hand, at a fixed time.

use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::cli::status::pods::PodBlock;
use crate::cli::status::report::{ClassReport, Report};
use crate::cli::status::snapshot::{Snapshot, Workloads};
use crate::cli::status::{Request, explain};
use crate::karpenter::{HASH, HASH_VERSION};

pub const MINUTE: i64 = 60;
pub const DAY: i64 = 24 * 60 * MINUTE;

/// So many seconds before 10:30 on a Wednesday.
pub fn ago(seconds: i64) -> Timestamp {
    "2026-03-11T10:30:00Z".parse::<Timestamp>().unwrap() - SignedDuration::from_secs(seconds)
}

pub fn merged(mut base: Value, edit: &Value) -> Value {
    json_patch::merge(&mut base, edit);
    base
}

/// Conditions written as `Type=Status:Reason:message`, of which the last two parts may be left out.
pub fn with(conditions: &[&str]) -> Value {
    let condition = |text: &&str| {
        let [type_, status, reason, message] = [0, 1, 2, 3].map(|n| text.splitn(4, ['=', ':']).nth(n).unwrap_or(""));
        json!({"type": type_, "status": status, "reason": reason, "message": message, "lastTransitionTime": ago(DAY)})
    };
    json!({"status": {"conditions": conditions.iter().map(condition).collect::<Vec<_>>()}})
}

pub fn drifted(reason: &str) -> Value {
    with(&["Initialized=True", &format!("Drifted=True:{reason}")])
}

pub fn created(seconds_ago: i64) -> Value {
    json!({"metadata": {"creationTimestamp": ago(seconds_ago)}})
}

/// A second generation, which Karpenter has seen.
pub fn changed(manager: &str, seconds_ago: i64) -> Value {
    let write = json!({"manager": manager, "time": ago(seconds_ago), "fieldsV1": {"f:spec": {}}});
    let ready = json!({"type": "Ready", "status": "True", "observedGeneration": 2});
    json!({"metadata": {"generation": 2, "managedFields": [write]}, "status": {"conditions": [ready]}})
}

/// Each method adds an object that is healthy, apart from the JSON merge patches in `edits`.
#[derive(Default)]
pub struct Cluster {
    classes: Vec<Value>,
    pools: Vec<Value>,
    claims: Vec<Value>,
    desired: Vec<Value>,
    pub workloads: Workloads,
}

impl Cluster {
    pub fn class(mut self, name: &str, edits: &[Value]) -> Self {
        let class = json!({
            "metadata": {"name": name, "generation": 1, "annotations": {HASH: "now", HASH_VERSION: "v5"}},
            "status": {"amis": [{"id": "ami-now"}], "conditions": [{"type": "Ready", "status": "True"}]},
        });
        self.classes.push(edits.iter().fold(class, merged));
        self
    }

    /// It uses the class that was added last.
    pub fn pool(mut self, name: &str, edits: &[Value]) -> Self {
        let template = json!({"spec": {"nodeClassRef": {"name": self.classes.last().unwrap()["metadata"]["name"]}}});
        let pool = json!({
            "metadata": {"name": name, "generation": 1, "annotations": {"karpenter.sh/nodepool-hash": "now"}},
            "spec": {"template": template, "disruption": {"budgets": [{"nodes": "10%"}]}},
        });
        self.pools.push(edits.iter().fold(pool, merged));
        self
    }

    /// They belong to the NodePool that was added last, and their nodes are named `node-N` through the whole cluster.
    pub fn claims(mut self, count: usize, edits: &[Value]) -> Self {
        let pool = self.pools.last().unwrap();
        let name = pool["metadata"]["name"].as_str().unwrap();
        for n in self.claims.len()..self.claims.len() + count {
            let claim = json!({
                "metadata": {
                    "name": format!("{name}-{n:05}"), "creationTimestamp": ago(DAY),
                    "labels": {"karpenter.sh/nodepool": name, "kubernetes.io/arch": "amd64"},
                    "annotations": {HASH: "now", HASH_VERSION: "v5", "karpenter.sh/nodepool-hash": "now"},
                },
                "spec": pool["spec"]["template"]["spec"],
                "status": {"imageID": "ami-now", "nodeName": format!("node-{n}")},
            });
            self.claims.push(edits.iter().fold(merged(claim, &with(&["Initialized=True"])), merged));
        }
        self
    }

    /// For the class that was added last.
    pub fn desired(mut self, edits: &[Value]) -> Self {
        let metadata = json!({"name": self.classes.last().unwrap()["metadata"]["name"], "generation": 1});
        let desired = json!({"metadata": metadata, "status": {"observedGeneration": 1}});
        self.desired.push(edits.iter().fold(merged(desired, &with(&["Synced=True:InSync"])), merged));
        self
    }

    /// On each of the last `nodes` nodes.
    pub fn pod(mut self, nodes: usize, block: &PodBlock) -> Self {
        for n in self.claims.len() - nodes..self.claims.len() {
            self.workloads.pod_blocks.entry(format!("node-{n}")).or_default().insert(block.clone());
        }
        self
    }

    pub fn report(self) -> Report {
        fn read<T: serde::de::DeserializeOwned>(all: Vec<Value>) -> Vec<T> {
            serde_json::from_str(&Value::from(all).to_string()).unwrap()
        }
        let mut snapshot =
            Snapshot::new(read(self.classes), read(self.pools), read(self.claims), read(self.desired), ago(0));
        (snapshot.class_version, snapshot.workloads) = ("v1".into(), Rc::new(self.workloads));
        explain::report(&snapshot, &Request::default()).unwrap()
    }

    /// The gravest class.
    pub fn first(self) -> ClassReport {
        self.report().classes.remove(0)
    }
}
