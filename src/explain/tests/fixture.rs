//! Clusters written out by hand, at a fixed time.

use std::rc::Rc;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::api::{Change, Phase, RolloutCause};
use crate::class::{Keeping, Lifecycle, Record, Revision, rollouts};
use crate::explain::inventory::{Inventory, Workloads};
use crate::explain::report::{ClassReport, Report};
use crate::explain::{self, Query};
use crate::health::eviction::{PodBlock, Shortage};
use crate::karpenter::{HASH, HASH_VERSION};
use crate::rollout::{History, Rollout};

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
    rollouts: Vec<Arc<Rollout>>,
    pub workloads: Workloads,
}

impl Cluster {
    pub fn class(mut self, name: &str, edits: &[Value]) -> Self {
        let class = json!({
            "metadata": {"name": name, "generation": 1, "annotations": {HASH: "now", HASH_VERSION: "v5"}},
            "spec": {},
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
        let desired =
            json!({"metadata": metadata, "spec": {"template": {"spec": {}}}, "status": {"observedGeneration": 1}});
        self.desired.push(edits.iter().fold(merged(desired, &with(&["Synced=True:InSync"])), merged));
        self
    }

    /// Gives the resource that was added last a change of its AMIs that has yet to succeed, and can be aborted.
    pub fn candidate(mut self, seconds_ago: i64, phase: Phase) -> Self {
        let revision = |spec| {
            let template = serde_json::from_value(json!({"apiVersion": "karpenter.k8s.aws/v1", "spec": spec})).unwrap();
            Revision { template, additions: json!({}), ..Revision::default() }
        };
        let (stable, current) = (revision(json!({"role": "stable"})), revision(json!({})));
        let desired = self.desired.last_mut().unwrap();
        let mut history = History::new(desired["metadata"]["name"].as_str().unwrap(), []);
        history.add(Rollout::succeeded(rollouts::spec_of(RolloutCause::Adoption, &stable, None), ago(9 * DAY)));
        let mut spec = rollouts::spec_of(RolloutCause::Template, &current, Some(change("spec.amiSelectorTerms")));
        spec.requested_by = Some("argocd-controller".into());
        spec.write_id = Some("write".into());
        let mut candidate = Rollout::starting(spec, ago(seconds_ago));
        candidate.status.phase = phase;
        history.add(candidate);
        self.rollouts.extend(history.iter().cloned());

        let keeping = Keeping { current: current.into(), stable: Some(stable.digest()), missed: None };
        let record = Record { lifecycle: Lifecycle::Keeping(keeping), ..Record::default() };
        desired["status"]["record"] = record.encode().into();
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
        let mut inventory =
            Inventory::new(read(self.classes), read(self.pools), read(self.claims), read(self.desired), ago(0));
        (inventory.class_version, inventory.workloads) = ("v1".into(), Rc::new(self.workloads));
        inventory.rollouts = Some(self.rollouts);
        inventory.leases =
            Some(read(vec![json!({"spec": {"holderIdentity": "pod", "renewTime": format!("{:.6}", ago(1))}})]));
        explain::report(&inventory, &Query::default()).unwrap()
    }

    /// The gravest class.
    pub fn first(self) -> ClassReport {
        self.report().classes.remove(0)
    }
}

/// One class with one NodePool.
pub fn one(class: &[Value], pool: &[Value]) -> Cluster {
    Cluster::default().class("a", class).pool("p", pool)
}

pub fn budget(budget: Value) -> Value {
    json!({"spec": {"disruption": {"budgets": [budget]}}})
}

pub fn booting(seconds_ago: i64) -> [Value; 2] {
    let unregistered = "Registered=Unknown:NodeNotFound:Node not registered with cluster";
    [with(&["Launched=True", unregistered]), created(seconds_ago)]
}

pub fn history(seconds_ago: i64, path: &str, outcome: &str) -> Value {
    let change = json!({
        "time": ago(seconds_ago), "hash": "5d41402a", "manager": "argocd-controller", "impact": "Replace",
        "paths": [path], "outcome": outcome,
        "values": [{"path": format!("{path}[0].name"), "before": "\"platform-2026-02-10\"", "after": "\"platform-2026-03-11\""}],
    });
    json!({"status": {"history": [change]}})
}

fn change(path: &str) -> Change {
    let listed = history(0, path, "RollingOut")["status"]["history"][0].take();
    serde_json::from_value(merged(listed, &json!({"reasons": []}))).unwrap()
}

pub fn deleted(seconds_ago: i64) -> Value {
    json!({"metadata": {"deletionTimestamp": ago(seconds_ago)}})
}

pub fn tight_budget() -> PodBlock {
    PodBlock::Budget { name: "shop/postgres".into(), healthy: 3, required: 3, shortage: Shortage::NoSlack }
}

/// Eight classes and 495 NodeClaims, on a bad day.
pub fn bad_day() -> Report {
    let amis = |id, name| json!({"status": {"amis": [{"id": id, "name": name}]}});
    let image = |id| json!({"status": {"imageID": id}});
    let (old, new) = ("ami-0a1b2c3d4e5f60718", "ami-0f9e8d7c6b5a40312");
    let [unregistered, recent] = booting(12 * MINUTE);
    let office_hours = budget(json!({"nodes": "0", "schedule": "0 9 * * mon-fri", "duration": "8h"}));
    Cluster::default()
        .class("default", &[amis(new, "platform-2026-03-11"), changed(crate::NAME, 14 * MINUTE)])
        .desired(&[history(14 * MINUTE, "spec.amiSelectorTerms", "RollingOut")])
        .candidate(14 * MINUTE, Phase::Halted)
        .pool("general", &[])
        .claims(147, &[drifted("AMIDrift"), image(old)])
        .claims(5, &[unregistered, recent, image(new)])
        .pool("spot", &[])
        .claims(60, &[drifted("AMIDrift"), image(old)])
        .class("batch", &[amis("ami-05c4b3a2918070f6e", "")])
        .pool("batch", &[office_hours])
        .claims(90, &[drifted("AMIDrift"), image(old)])
        .class("data", &[])
        .pool("data", &[changed("helm", 200 * MINUTE)])
        .claims(21, &[])
        .claims(3, &[drifted("NodePoolDrifted")])
        .pod(3, &tight_budget())
        .class("web", &[changed("terraform", 25 * MINUTE)])
        .pool("web", &[])
        .claims(48, &[])
        .claims(4, &booting(40))
        .claims(4, &[with(&["Initialized=True", "Drifted=True:NodeClassDrift", "DisruptionReason=True"])])
        .claims(30, &[drifted("NodeClassDrift")])
        .class("arm", &[])
        .pool("arm", &[])
        .claims(40, &[])
        .pool("arm-spot", &[])
        .claims(20, &[])
        .class("gpu", &[])
        .pool("gpu", &[])
        .claims(14, &[])
        .class("system", &[])
        .pool("system", &[])
        .claims(9, &[])
        .class("windows", &[])
        .report()
}
