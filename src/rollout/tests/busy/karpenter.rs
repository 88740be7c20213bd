//! The nodes of the simulated cluster, and a Karpenter that provisions, replaces, consolidates and drains them.

use std::sync::Arc;

use serde_json::{Value, json};

use super::cluster::{Cluster, DAEMON_SETS, ROOM};
use super::kubelet::{Behavior, NEVER, Pod, State};
use crate::health::{self, Holder};
use crate::karpenter::label::ARCH;
use crate::karpenter::{HASH, NodeClaim};
use crate::rollout::tests::trial::{at, parse};

/// The name, class, architecture and percentage of the nodes of each NodePool.
pub const POOLS: [(&str, usize, &str, usize); 4] =
    [("general", 0, "amd64", 40), ("memory", 0, "amd64", 20), ("graviton", 0, "arm64", 15), ("other", 1, "amd64", 25)];
pub const ARM: usize = 2;

pub struct Node {
    pub id: usize,
    pub pool: usize,
    /// It was launched after its class was changed.
    pub is_new: bool,
    pub created: i64,
    pub joins_at: i64,
    pub has_joined: bool,
    /// It turns NotReady then.
    pub dies_at: i64,
    /// Its node agent finds fault with it from the start.
    pub has_bad_kernel: bool,
    /// It is a dud on which every application crashes.
    pub breaks_pods: bool,
    /// Its instance ends then, and Karpenter deletes it with no regard for PodDisruptionBudgets.
    pub ends_at: i64,
    pub tainted_until: i64,
    pub held_since: Option<i64>,
    /// Karpenter has chosen it, and waits for this node to replace it.
    pub awaits: Option<usize>,
    pub deleted_at: Option<i64>,
    /// Karpenter has taken it for being drifted.
    pub is_replaced: bool,
    pub pods: usize,
    pub claim: Arc<NodeClaim>,
}

impl Node {
    pub fn class(&self) -> usize {
        POOLS[self.pool].1
    }

    pub fn name(&self) -> String {
        format!("node-{}", self.id)
    }

    fn is_leaving(&self) -> bool {
        self.awaits.is_some() || self.deleted_at.is_some()
    }

    pub fn takes_pods(&self, now: i64) -> bool {
        self.has_joined && !self.is_leaving() && self.dies_at > now && self.tainted_until <= now
    }
}

fn condition(type_: &str, is_true: bool, since: i64) -> Value {
    json!({"type": type_, "status": if is_true { "True" } else { "False" }, "lastTransitionTime": at(since)})
}

pub fn ami(is_new: bool, arch: &str) -> String {
    format!("{}-{arch}", if is_new { "new" } else { "old" })
}

impl Cluster {
    pub fn launch(&mut self, pool: usize) -> usize {
        let (id, now) = (self.next_id(), self.now);
        let mut node = Node {
            id,
            pool,
            is_new: self.changed[POOLS[pool].1],
            created: now,
            joins_at: now + self.random.i64(45..90),
            has_joined: false,
            dies_at: NEVER,
            has_bad_kernel: false,
            breaks_pods: false,
            ends_at: NEVER,
            tainted_until: i64::MIN,
            held_since: None,
            awaits: None,
            deleted_at: None,
            is_replaced: false,
            pods: 0,
            claim: Arc::default(),
        };
        match (self.random.u32(..1000) < self.duds).then(|| self.random.u8(..3)) {
            Some(0) => node.joins_at = NEVER,
            Some(1) => node.dies_at = node.joins_at + self.random.i64(30..600),
            Some(_) => node.breaks_pods = true,
            None => {}
        }
        self.fault.iter().for_each(|fault| fault.spoil(&mut node));
        self.nodes.insert(id, node);
        self.publish(id);
        id
    }

    /// Delivers the Node and the NodeClaim as they are now.
    pub fn publish(&mut self, id: usize) {
        let node = self.nodes.get_mut(&id).unwrap();
        let (name, (pool, class, arch, _)) = (node.name(), POOLS[node.pool]);
        let mut conditions = vec![condition("Launched", true, node.created)];
        conditions.extend(node.has_joined.then(|| condition("Initialized", true, node.joins_at)));
        conditions.extend((self.changed[class] && !node.is_new).then(|| condition("Drifted", true, 0)));
        let metadata = |created| {
            json!({
                "name": name, "creationTimestamp": at(created), "deletionTimestamp": node.deleted_at.map(at),
                "labels": {"karpenter.sh/nodepool": pool, ARCH: arch}, "annotations": {HASH: "same"},
            })
        };
        let (image, node_name) = (ami(node.is_new, arch), node.has_joined.then_some(&name));
        let status = json!({"conditions": conditions, "imageID": image, "nodeName": node_name});
        let claim = parse(&json!({"metadata": metadata(node.created), "status": status}));
        if node.has_joined {
            let is_ready = node.dies_at > self.now;
            let ready = condition("Ready", is_ready, if is_ready { node.joins_at } else { node.dies_at });
            let status = json!({"conditions": [ready, condition("KernelReady", !node.has_bad_kernel, node.joins_at)]});
            let taints = Vec::from_iter(node.is_leaving().then(|| json!({"key": "karpenter.sh/disrupted"})));
            let mut seen: health::Node =
                parse(&json!({"metadata": metadata(node.joins_at), "spec": {"taints": taints}, "status": status}));
            if let Some(since) = node.held_since {
                (seen.hold.holder, seen.hold.reasons.waves) = (Holder::Us, Some(at(since)));
            }
            Arc::make_mut(&mut self.cache).nodes.insert(name, seen.into());
        }
        node.claim = claim;
    }

    pub fn edit_node(&mut self, id: usize, edit: impl FnOnce(&mut Node)) {
        edit(self.nodes.get_mut(&id).unwrap());
        self.publish(id);
    }

    pub fn delete_node(&mut self, id: usize) {
        let now = self.now;
        self.edit_node(id, |node| node.deleted_at = node.deleted_at.or(Some(now)));
    }

    /// `since` is when it last ran.
    pub fn run_karpenter(&mut self, since: i64) {
        for id in self.nodes.keys().copied().collect::<Vec<_>>() {
            self.tend(id, since);
        }
        for pool in 0..POOLS.len() {
            self.provision(pool);
            while self.replace_one(pool) {}
        }
    }

    fn tend(&mut self, id: usize, since: i64) {
        let (node, now) = (&self.nodes[&id], self.now);
        let is_due = |time: i64| since < time && time <= now;
        let is_idle = node.has_joined && node.pods == 0 && node.held_since.is_none() && now - node.joins_at > 50;
        if let Some(deleted_at) = node.deleted_at {
            self.drain(id, deleted_at);
        } else if node.ends_at <= now || (!node.has_joined && now - node.created > 900) {
            self.delete_node(id);
        } else if !node.has_joined && node.joins_at <= now {
            self.edit_node(id, |node| node.has_joined = true);
            for index in 0..DAEMON_SETS {
                let position = self.create_pod(index, 0);
                self.bind(index, position, id);
            }
        } else if is_due(node.dies_at) {
            self.publish(id);
            self.turn_pods(Some(Behavior::NeverReady), |pod| pod.node == Some(id));
        } else if is_due(node.dies_at.saturating_add(300)) {
            self.evict(id, true);
        } else if let Some(replacement) = node.awaits {
            match self.nodes.get(&replacement).filter(|it| it.deleted_at.is_none() && now - it.created <= 600) {
                Some(replacement) if replacement.has_joined => self.delete_node(id),
                Some(_) => {}
                None => self.edit_node(id, |node| (node.awaits, node.is_replaced) = (None, false)),
            }
        } else if is_idle
            && node.dies_at > now
            && !self.nodes.values().any(|it| it.pool == node.pool && it.is_leaving())
        {
            self.delete_node(id);
        }
    }

    fn evict(&mut self, id: usize, is_forced: bool) {
        for index in DAEMON_SETS..self.workloads.len() {
            let may_go = |cluster: &Self| {
                let workload = &cluster.workloads[index];
                workload.pods.iter().position(|pod| pod.node == Some(id) && (is_forced || workload.lets_go(pod)))
            };
            while let Some(position) = may_go(self) {
                self.delete_pod(index, position, true);
            }
        }
    }

    fn drain(&mut self, id: usize, deleted_at: i64) {
        self.evict(id, self.nodes[&id].ends_at <= self.now);
        if self.nodes[&id].pods == 0 && self.now - deleted_at >= 45 {
            for index in 0..DAEMON_SETS {
                while let Some(position) = self.workloads[index].pods.iter().position(|pod| pod.node == Some(id)) {
                    self.delete_pod(index, position, false);
                }
            }
            let node = self.nodes.remove(&id).unwrap();
            self.replaced[node.pool] += usize::from(node.is_replaced);
            Arc::make_mut(&mut self.cache).remove_node(&node.name());
        }
    }

    fn provision(&mut self, pool: usize) {
        let own = self.workloads.iter().filter(|workload| workload.pools.first() == Some(&pool));
        let is_pending = |pod: &&Pod| pod.state == State::Unscheduled && pod.created < self.now;
        let pending: Vec<_> = own.flat_map(|it| &it.pods).filter(is_pending).map(|pod| pod.id).collect();
        let is_coming = |node: &&Node| node.pool == pool && !node.has_joined && node.deleted_at.is_none();
        for pods in pending.chunks(ROOM).skip(self.nodes.values().filter(is_coming).count()) {
            let message = format!("Pod should schedule on: nodeclaim/node-{}", self.launch(pool));
            for pod in pods {
                let pod = json!({"namespace": "apps", "name": format!("pod-{pod}")});
                let event = json!({"involvedObject": pod, "reason": "Nominated", "message": message});
                Arc::make_mut(&mut self.cache).note_event(parse(&event));
            }
        }
    }

    /// Returns the nodes that Karpenter may disrupt now. Each NodePool has the default budget of 10%.
    fn candidates(&self, pool: usize) -> impl Iterator<Item = &Node> {
        let own = self.nodes.values().filter(move |node| node.pool == pool && node.has_joined);
        let busy = own.clone().filter(|node| node.is_leaving() || node.dies_at <= self.now).count();
        let has_budget = busy < own.clone().count().div_ceil(10);
        own.filter(move |node| has_budget && !node.is_leaving() && node.held_since.is_none())
    }

    fn can_be_drained(&self, node: &Node) -> bool {
        let blocks = |workload: &super::cluster::Workload| {
            workload.pods.iter().any(|pod| pod.node == Some(node.id) && !workload.lets_go(pod))
        };
        !self.workloads.iter().any(blocks)
    }

    fn fits_elsewhere(&self, node: &Node) -> bool {
        let own = self.nodes.values().filter(|it| it.pool == node.pool && it.id != node.id);
        let (staying, leaving): (Vec<_>, Vec<_>) = own.partition(|it| it.takes_pods(self.now));
        let room: usize = staying.iter().map(|it| ROOM - it.pods).sum();
        room >= node.pods + leaving.iter().map(|it| it.pods).sum::<usize>()
    }

    fn replace_one(&mut self, pool: usize) -> bool {
        let is_due = |node: &&Node| self.changed[node.class()] && !node.is_new && self.can_be_drained(node);
        let Some(node) = self.candidates(pool).find(is_due) else { return false };
        let id = node.id;
        if self.fits_elsewhere(node) {
            self.delete_node(id);
        } else {
            let replacement = self.launch(pool);
            self.edit_node(id, |node| node.awaits = Some(replacement));
        }
        self.edit_node(id, |node| node.is_replaced = true);
        true
    }

    /// Removes the emptiest node of the NodePool, if its pods fit on the others.
    pub fn consolidate(&mut self, pool: usize) {
        let emptiest = self.candidates(pool).filter(|node| self.now - node.joins_at > 60).min_by_key(|node| node.pods);
        if let Some(node) = emptiest.filter(|node| self.fits_elsewhere(node) && self.can_be_drained(node)) {
            self.delete_node(node.id);
        }
    }
}
