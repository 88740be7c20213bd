//! The cluster in which a drill takes place: one class, three NodePools and thirty nodes.

use std::ops::Deref;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::harness::{
    Account, Fleet, Instance, Operator, Refusal, Value, condition, json, merged, read_yaml, repo, until, within,
};

pub const CLASS: &str = "default";
/// The only zone that the NodePool `batch` may use.
const BATCH_ZONE: &str = "test-zone-1c";
/// Longer than any drill.
pub const LONG: Duration = Duration::from_secs(1200);

/// A NodePool with Karpenter's default budget, and a Deployment that has one pod on each of its nodes.
pub struct Pool {
    pub name: &'static str,
    pub workload: &'static str,
    arch: &'static str,
    pub nodes: usize,
}

pub const POOLS: [Pool; 3] = [
    Pool { name: "general", workload: "shop", arch: "amd64", nodes: 14 },
    Pool { name: "batch", workload: "worker", arch: "amd64", nodes: 10 },
    Pool { name: "graviton", workload: "cache", arch: "arm64", nodes: 6 },
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guards {
    /// A plain EC2NodeClass, and no operator.
    None,
    /// examples/recommended.yaml.
    All,
}

pub struct Stage {
    pub guards: Guards,
    /// The machines from before the incident.
    pub old: Vec<Instance>,
    /// When the incident began.
    pub began: OnceLock<Instant>,
    /// When the API server refused it, if it did.
    pub refused: OnceLock<Instant>,
    operator: Mutex<Option<Operator>>,
    fleet: Fleet,
}

impl Deref for Stage {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        &self.fleet
    }
}

impl Stage {
    pub fn new(guards: Guards) -> Self {
        let (old, began, refused, operator) = Default::default();
        let mut stage = Self { guards, old, began, refused, operator, fleet: Fleet::real() };
        if guards == Guards::All {
            ["deploy/protect/policy.yaml", "deploy/preflight/rbac.yaml"].iter().for_each(|it| stage.apply_file(it));
            stage.grant_rollout_rights();
            stage.restart_operator();
        }
        stage.api.apply("git", &stage.in_git(json!({}))).unwrap();
        until(|| stage.class(CLASS), |class| condition(class, "Ready")["status"] == "True");
        stage.daemon_set("agent", json!({}));
        for pool in &POOLS {
            stage.edit_pool(pool, json!({}));
            stage.scale_to(pool, pool.nodes);
        }
        stage.pod_budget("shop", json!({"maxUnavailable": 1}));
        stage.established(POOLS.iter().map(|pool| pool.nodes).sum());
        if guards == Guards::All {
            stage.reaches(CLASS, "RolledOut", "NodesCurrent");
        }
        stage.old = stage.instances();
        stage
    }

    /// What the team keeps in Git, with `edit` merged into the spec of the class.
    fn in_git(&self, edit: Value) -> Value {
        let mut resource = read_yaml(repo("examples/recommended.yaml")).remove(0);
        let spec = merged(resource["spec"]["template"]["spec"].take(), edit);
        if self.guards == Guards::None {
            return json!({"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": CLASS}, "spec": spec});
        }
        // Only the times are shorter, as Karpenter's own are.
        for wave in resource["spec"]["rollout"]["waves"].as_array_mut().unwrap() {
            wave["bake"] = "10s".into();
        }
        let times = json!({"joinTimeout": "40s", "preflight": {"soak": "2s"}, "releases": {"minAge": "2s"}});
        merged(resource, json!({"spec": {"rollout": times, "template": {"spec": spec}}}))
    }

    pub fn restart_operator(&self) {
        let mut operator = self.operator.lock().unwrap();
        drop(operator.take());
        *operator = (self.guards == Guards::All).then(|| Operator::start(self, &self.url, &[]));
    }

    pub fn edit_pool(&self, pool: &Pool, edit: Value) {
        let one_of = |key, values: &[&str]| json!({"key": key, "operator": "In", "values": values});
        let mut requirements = vec![
            one_of("node.kubernetes.io/instance-type", &["m5.large", "c6g.large"]),
            one_of("kubernetes.io/arch", &[pool.arch]),
            one_of("karpenter.sh/capacity-type", &["on-demand"]),
        ];
        requirements.extend((pool.name == "batch").then(|| one_of("topology.kubernetes.io/zone", &[BATCH_ZONE])));
        let spec = json!({"template": {"spec": {"requirements": requirements}}, "disruption": {"budgets": [{"nodes": "10%"}]}});
        self.node_pool(pool.name, CLASS, merged(spec, edit));
    }

    pub fn scale_to(&self, pool: &Pool, pods: usize) {
        let selector = json!({"karpenter.sh/nodepool": pool.name, "kubernetes.io/arch": pool.arch});
        self.deployment(pool.workload, pods, "1200m", json!({"spec": {"nodeSelector": selector}}));
    }

    /// Starts the clock, and does what begins the incident.
    pub fn begin<T>(&self, act: impl FnOnce() -> Result<T, Refusal>) {
        self.began.get_or_init(Instant::now);
        if let Err(refusal) = act() {
            assert!(
                ["is protected", "not declared in schema"].iter().any(|it| refusal.message.contains(it)),
                "{refusal:?}"
            );
            self.refused.get_or_init(Instant::now);
        }
    }

    /// Someone merges `edit` of the class's spec.
    pub fn commit(&self, edit: Value) {
        self.begin(|| self.api.apply("git", &self.in_git(edit)));
    }

    /// AWS publishes AMIs. `spoil` gets their ids for amd64 and arm64.
    pub fn publish(&self, spoil: impl FnOnce(&mut Account, [&str; 2])) {
        self.begin(|| {
            self.aws(|aws| {
                let [amd64, arm64] = aws.publish("al2023@v20251001");
                spoil(aws, [&amd64, &arm64]);
            });
            Ok(())
        });
    }

    pub fn is_old(&self, machine: &str) -> bool {
        self.old.iter().any(|old| old.id == machine)
    }

    /// Waits until so many old nodes have gone, or until the operator has stopped the change.
    pub fn await_losses(&self, nodes: usize) {
        let is_there = || self.old.len() - self.left_of(&self.old) >= nodes || self.objection().is_some();
        within(LONG, || is_there().then_some(()).ok_or("nodes are not replaced".into()));
    }

    /// The resource. Null with no guards, and while the API server is away.
    pub fn resource(&self) -> Value {
        self.api.try_get(&self.dnc_url(CLASS)).unwrap_or_default()
    }

    /// The word with which the cluster says that something is wrong.
    pub fn objection(&self) -> Option<String> {
        let word = |reason: &Value| reason.as_str().map(String::from);
        if self.guards == Guards::None {
            let class = self.api.try_get(&self.class_url(CLASS)).unwrap_or_default();
            let ready = condition(&class, "Ready");
            return word(&ready["reason"]).filter(|_| ready["status"] == "False");
        }
        let resource = self.resource();
        let (status, stalled) = (&resource["status"], condition(&resource, "Stalled"));
        let mut warnings = status["warnings"].as_array().into_iter().flatten().map(|warning| &warning["reason"]);
        (word(&stalled["reason"]).filter(|_| stalled["status"] == "True"))
            .or(warnings.find(|reason| *reason == "ReleaseSkipped").and_then(word))
            .or(status["lastReassertion"].is_object().then(|| "Reasserted".into()))
    }
}
