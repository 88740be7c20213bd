//! As much of Karpenter and AWS as one class needs: two NodePools, two architectures, and ways for each to go wrong.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::nodes::Machine;
use super::releases::{self, Published};
use super::server::{Server, merged, parse};
use crate::karpenter::label::ARCH;
use crate::karpenter::{self, NodeClaim, NodePool, Usage};
use crate::spec;

/// A NodePool and an architecture.
pub type Place = (&'static str, &'static str);
pub const PLACES: [Place; 3] = [("general", "amd64"), ("general", "arm64"), ("batch", "amd64")];

pub fn index(place: Place) -> usize {
    PLACES.iter().position(|other| *other == place).unwrap()
}

/// A spec's `context`, or the name of its AMI, begins with what is wrong with it. No node launches from this one.
pub const BAD: &str = "bad";
pub const BAD_FOR_ARM: &str = "no-arm";
/// Nodes join, and their pods crash.
pub const CRASHING: &str = "crashing";
/// Karpenter calls the class not ready, or never decides.
pub const UNREADY: &str = "unready";
pub const UNRESOLVED: &str = "unresolved";

/// What goes wrong through no fault of the class's spec.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    LaunchesRefused,
    NodesDoNotRegister,
    SubnetsUntagged,
    ClaimsUnreadable,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Boot {
    Joined,
    Refused,
    Unregistered,
}

/// Karpenter's hash of the class, the AMI, and how often the NodePool had been edited.
pub type Origin = (String, String, u32);

#[derive(Clone)]
pub struct Node {
    pub name: String,
    pub place: Place,
    pub created: Timestamp,
    pub boot: Boot,
    pub origin: Origin,
    /// The class's, at its launch.
    pub spec: Value,
    /// Only where the operator has the rights to see it.
    pub machine: Option<Machine>,
    object: Value,
    claim: Arc<NodeClaim>,
}

impl Node {
    /// Whether it has joined, and its pods run.
    pub fn is_healthy(&self) -> bool {
        self.boot == Boot::Joined && !is(&self.spec, CRASHING)
    }

    /// Whether Karpenter calls it drifted.
    pub fn is_marked(&self) -> bool {
        self.claim.drift.is_some()
    }

    /// Sets or removes the condition `Drifted`. Its time stays while only its reason changes.
    fn mark(&mut self, reason: Option<&str>, now: Timestamp) {
        if self.claim.drift.as_deref() == reason {
            return;
        }
        let since = self.claim.drifted_at.unwrap_or(now);
        let conditions = self.object["status"]["conditions"].as_array_mut().unwrap();
        conditions.retain(|condition| condition["type"] != "Drifted");
        if let Some(reason) = reason {
            conditions
                .push(json!({"type": "Drifted", "status": "True", "reason": reason, "lastTransitionTime": since}));
        }
        self.claim = parse(&self.object);
    }

    pub fn describe(&self) -> String {
        let Self { name, place, created, boot, origin: (_, ami, _), spec, .. } = self;
        let hold = if self.machine.as_ref().is_some_and(Machine::is_held) { ", held" } else { "" };
        format!("node {name} in {place:?}, {boot:?} at {created} from {ami} and {}{hold}", spec["context"])
    }
}

#[derive(Default)]
pub struct Fleet {
    pub nodes: Vec<Node>,
    /// Every node that has ever joined.
    pub joined: Vec<Node>,
    pub outage: Option<Outage>,
    /// How often the AMIs that a selector stands for have moved, as under `@latest`.
    pub releases: u32,
    /// Of the NodePool `batch`. After an odd number its nodes do not register.
    pub pool_edits: u32,
    /// Each pod has a PodDisruptionBudget, which it uses up if it crashes. Karpenter then leaves its node be.
    pub has_budgets: bool,
    pub published: Published,
    pools: Vec<Arc<NodePool>>,
}

impl Fleet {
    fn edits_of(&self, pool: &str) -> u32 {
        if pool == "batch" { self.pool_edits } else { 0 }
    }

    /// The NodePools are back when Karpenter next runs.
    pub fn remove_nodes_and_pools(&mut self) {
        self.nodes.clear();
        self.pools.clear();
    }

    pub fn usage(&self) -> Usage {
        let claims = self.nodes.iter().map(|node| node.claim.clone()).collect();
        Usage { claims: (self.outage != Some(Outage::ClaimsUnreadable)).then_some(claims), pools: self.pools.clone() }
    }
}

pub fn is(spec: &Value, fault: &str) -> bool {
    let names = [spec["context"].as_str(), spec["amiSelectorTerms"][0]["name"].as_str(), releases::fault(spec)];
    names.into_iter().flatten().any(|name| name.starts_with(fault))
}

pub fn is_bad(spec: &Value) -> bool {
    [BAD, UNREADY, UNRESOLVED].iter().any(|fault| is(spec, fault))
}

fn hash(spec: &Value) -> String {
    spec::digest(merged(spec.clone(), json!({"amiSelectorTerms": null})))
}

/// Returns Karpenter's annotations on a NodePool that has been edited so often, and on its NodeClaims.
fn pool_stamp(edits: u32) -> Value {
    json!({"karpenter.sh/nodepool-hash": edits.to_string(), "karpenter.sh/nodepool-hash-version": "v3"})
}

impl Server {
    fn ami(&self, spec: &Value, arch: &str) -> String {
        let name = spec["amiSelectorTerms"][0]["name"].as_str().unwrap_or("base");
        match releases::version(spec).map(|it| if it == "latest" { self.fleet.published.latest() } else { it }) {
            Some(version) => format!("amazon-eks-node-al2023-{arch}-standard-1.34-{version}"),
            None => format!("{name}-{}-{arch}", self.fleet.releases),
        }
    }

    /// What a node would be launched from now.
    pub fn origin(&self, place: Place) -> Origin {
        self.origins(&self.class["spec"])[index(place)].clone()
    }

    /// Returns what a node in each of [`PLACES`] would be launched from, if the class had this spec.
    pub fn origins(&self, spec: &Value) -> [Origin; 3] {
        let hash = hash(spec);
        PLACES.map(|(pool, arch)| (hash.clone(), self.ami(spec, arch), self.fleet.edits_of(pool)))
    }

    pub fn readiness(&self, spec: &Value) -> &'static str {
        match self.fleet.outage {
            _ if is(spec, UNRESOLVED) => "Unknown",
            Some(Outage::SubnetsUntagged) => "False",
            _ if is(spec, UNREADY) => "False",
            _ => "True",
        }
    }

    fn class_status(&self, class: &Value) -> Value {
        let generation = class["metadata"]["generation"].as_i64().unwrap_or(0);
        let ready =
            json!({"type": "Ready", "status": self.readiness(&class["spec"]), "observedGeneration": generation});
        let amis = ["amd64", "arm64"].map(|arch| {
            let ami = self.ami(&class["spec"], arch);
            json!({"id": ami, "name": ami, "requirements": [{"key": ARCH, "operator": "In", "values": [arch]}]})
        });
        json!({"conditions": [ready], "amis": amis})
    }

    fn boot(&self, spec: &Value, (pool, arch): Place) -> Boot {
        match self.fleet.outage {
            _ if is(spec, BAD) || (is(spec, BAD_FOR_ARM) && arch == "arm64") => Boot::Refused,
            Some(Outage::LaunchesRefused) => Boot::Refused,
            Some(Outage::NodesDoNotRegister) => Boot::Unregistered,
            _ if self.fleet.edits_of(pool) % 2 == 1 => Boot::Unregistered,
            _ => Boot::Joined,
        }
    }

    fn claim_status(&self, spec: &Value, arch: &str, boot: Boot) -> Value {
        let image = self.ami(spec, arch);
        match boot {
            Boot::Joined => {
                json!({"conditions": [{"type": "Initialized", "status": "True"}], "nodeName": "node", "imageID": image})
            }
            Boot::Refused => {
                json!({"conditions": [{"type": "Launched", "status": "Unknown", "reason": "Unauthorized"}]})
            }
            Boot::Unregistered => json!({"conditions": [{"type": "Launched", "status": "True"}], "imageID": image}),
        }
    }

    /// Stamps the class, gives its verdict on it and on scratch objects, and marks the nodes that have drifted.
    pub fn tend(&mut self) {
        let stamp = json!({karpenter::HASH: hash(&self.class["spec"]), karpenter::HASH_VERSION: "v5"});
        self.patch_class(json!({"metadata": {"annotations": stamp}, "status": self.class_status(&self.class)}));
        let status = |object: &Value| {
            let class = self.scratch.iter().find(|it| it["metadata"]["name"] == object["spec"]["nodeClassRef"]["name"]);
            let arch = if object["spec"]["requirements"][0]["values"][0] == "arm64" { "arm64" } else { "amd64" };
            match class.map(|class| &class["spec"]) {
                Some(spec) => self.claim_status(spec, arch, self.boot(spec, ("", arch))),
                None if object["kind"] == karpenter::KIND => self.class_status(object),
                None => object["status"].clone(),
            }
        };
        self.scratch =
            self.scratch.iter().map(|object| merged(object.clone(), json!({"status": status(object)}))).collect();

        self.fleet.pools = ["general", "batch"].map(|name| self.pool(name)).into();
        self.mark_drifted();
    }

    fn pool(&self, name: &str) -> Arc<NodePool> {
        let edits = self.fleet.edits_of(name);
        let stamp = format!("v3/{edits}");
        if let Some(pool) = self.fleet.pools.iter().find(|it| it.name == name && it.hash.as_deref() == Some(&stamp)) {
            return pool.clone();
        }
        let write = json!({"manager": "kubectl", "time": self.second(), "fieldsV1": {"f:spec": {}}});
        let metadata = json!({"name": name, "annotations": pool_stamp(edits), "managedFields": [write]});
        parse(&json!({"metadata": metadata, "spec": {"template": {"edits": edits}}}))
    }

    /// Karpenter gives the first reason that it finds, and compares only NodeClaims that have launched.
    fn mark_drifted(&mut self) {
        if self.class.is_null() {
            return;
        }
        let (origins, now) = (self.origins(&self.class["spec"]), self.second());
        for node in self.fleet.nodes.iter_mut().filter(|node| node.boot != Boot::Refused) {
            let (hash, ami, edits) = &origins[index(node.place)];
            let reasons = [
                (node.origin.2 != *edits, "NodePoolDrifted"),
                (node.origin.0 != *hash, "NodeClassDrift"),
                (node.origin.1 != *ami, "AMIDrift"),
            ];
            node.mark(reasons.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason), now);
        }
    }

    /// As Karpenter, it launches nothing from a class that it has not called ready.
    pub fn launch(&mut self, place: Place) -> Option<Boot> {
        self.tend();
        let spec = self.class.get("spec").filter(|spec| self.readiness(spec) == "True")?.clone();
        let (boot, origin) = (self.boot(&spec, place), self.origin(place));
        let stamp = (boot != Boot::Refused).then(|| json!({karpenter::HASH: origin.0, karpenter::HASH_VERSION: "v5"}));
        let created = self.second();
        let name = self.next_version().to_string();
        let metadata = json!({
            "name": name, "creationTimestamp": created, "annotations": merged(pool_stamp(origin.2), stamp.unwrap_or(json!({}))),
            "labels": {"karpenter.sh/nodepool": place.0, ARCH: place.1},
        });
        let mut object = json!({"metadata": metadata, "status": self.claim_status(&spec, place.1, boot)});
        let machine = (boot == Boot::Joined && self.grants_rollout_rights).then(|| Machine::new(&name, self));
        if machine.is_some() {
            object["status"]["nodeName"] = name.as_str().into();
        }
        let node = Node { name, place, created, boot, origin, spec, machine, claim: parse(&object), object };
        self.fleet.joined.extend((boot == Boot::Joined).then(|| node.clone()));
        self.fleet.nodes.push(node);
        Some(boot)
    }

    /// The oldest node there goes once its replacement has joined. What has not joined makes room for the next try.
    pub fn replace(&mut self, place: Place) {
        self.fleet.nodes.retain(|node| node.place != place || node.boot == Boot::Joined);
        let oldest = self.fleet.nodes.iter().position(|node| node.place == place);
        if let (Some(Boot::Joined), Some(oldest)) = (self.launch(place), oldest) {
            self.fleet.nodes.remove(oldest);
        }
    }

    pub fn replace_all_nodes(&mut self) {
        self.fleet.nodes.clear();
        for place in PLACES.into_iter().chain(PLACES.into_iter().take(1)) {
            self.launch(place);
        }
    }

    pub fn run_karpenter(&mut self, random: &mut fastrand::Rng) {
        self.tend();
        if self.grants_rollout_rights {
            self.replace_unheld();
        } else if random.bool() {
            self.replace(random.choice(PLACES).unwrap());
        }
    }
}
