//! What on the nodes will keep Karpenter from replacing them, as `status` would say afterwards.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::Timestamp;

use super::entry::Entry;
use super::pace::{self, BLOCKED, Pool, Size, WAITS};
use super::server::{ApiServer, List, why_not_listed};
use crate::api::Warning;
use crate::explain::few;
use crate::health::eviction::{DisruptionBudgets, PodBlock, Shortage};
use crate::health::{Holder, Node, Pod};
use crate::karpenter::pool_drift::Member;
use crate::karpenter::{NodeClaim, NodePool, Stage, Taint};
use crate::text;

/// What is on the nodes that a plan replaces, by the name of the node.
#[derive(Default)]
pub struct Residents {
    pods: HashMap<String, Vec<Pod>>,
    /// Every one of Karpenter's.
    nodes: HashMap<String, Node>,
    budgets: DisruptionBudgets,
    pub not_checked: Vec<String>,
}

impl Residents {
    /// Each list that fails is named, and the rest is still used.
    pub async fn read(cluster: &impl ApiServer, nodes: &HashSet<&str>) -> Self {
        let mut found = Self::default();
        if nodes.is_empty() {
            return found;
        }
        let take_pod = |pod: Pod| {
            if nodes.contains(pod.node()) {
                found.pods.entry(pod.node().into()).or_default().push(pod);
            }
        };
        let take_node = |node: Node| drop(found.nodes.insert(node.name.clone(), node));
        let (pods, budgets, holds) = tokio::join!(
            cluster.for_each(List::Pods, take_pod),
            cluster.for_each(List::DisruptionBudgets, |it| found.budgets.add(it)),
            cluster.for_each(List::Nodes, take_node),
        );
        for (resource, result) in [("pods", pods), ("poddisruptionbudgets", budgets), ("nodes", holds)] {
            if let Err(error) = result {
                found.not_checked.push(format!("{resource} ({}). They may stop the rollout", why_not_listed(&error)));
            }
        }
        found
    }

    pub fn size_of(&self, pool: &str, members: &[Member]) -> Size<'_> {
        let claims = members.iter().map(|member| &member.claim);
        let counted = claims.filter(|it| it.pool.as_deref() == Some(pool) && it.stage == Stage::Initialized);
        let staying = counted.clone().filter(|claim| claim.deleted_at.is_none()).filter_map(|claim| self.node(claim));
        let unready = staying.filter(|node| !node.is_ready()).map(|node| node.name.as_str()).collect();
        Size { nodes: counted.map(|_| 1).sum(), unready }
    }

    fn node(&self, claim: &NodeClaim) -> Option<&Node> {
        self.nodes.get(claim.node.as_ref()?)
    }

    fn pods_on(&self, claim: &NodeClaim) -> &[Pod] {
        claim.node.as_ref().and_then(|node| self.pods.get(node)).map_or(&[], Vec::as_slice)
    }
}

/// One thing that bears on one node. Those that differ only in their objects are told together.
struct Block {
    reason: &'static str,
    /// Words that go before and after the names of the objects.
    phrase: (&'static str, String),
    objects: Vec<String>,
}

/// `old` has the NodePools as they are, and `new` as the plan leaves them.
pub fn judge(
    entry: &mut Entry,
    residents: &Residents,
    old: &BTreeMap<&str, Pool>,
    new: &BTreeMap<&str, Pool>,
    now: Timestamp,
) {
    let mut groups = BTreeMap::<_, (BTreeSet<&str>, BTreeSet<String>)>::new();
    for claim in entry.claims.iter().flatten() {
        let pods = residents.pods_on(claim);
        let protected =
            pods.iter().filter_map(|pod| pod.block(&residents.budgets, now)).map(|it| protection(&it, claim));
        let [was, is] = [old, new].map(|pools| pools.get(claim.pool.as_deref()?).map(|pool| &*pool.read));
        let displaced = pods.iter().filter_map(|pod| displacement(pod, was?, is?, new));
        for Block { reason, phrase, objects } in protected.chain(displaced).chain(hold(claim, residents)) {
            let (nodes, names) = groups.entry((reason, phrase)).or_default();
            nodes.insert(&claim.name);
            names.extend(objects);
        }
    }
    let warning = |((reason, (before, after)), (nodes, names)): ((_, (_, String)), (BTreeSet<_>, BTreeSet<_>))| {
        Warning::new(reason, format!("On {}: {before} {}{after}.", text::count(nodes.len(), "node"), few(names)))
    };
    let warnings: Vec<_> = groups.into_iter().map(warning).collect();
    warnings.into_iter().for_each(|warning| entry.alert(warning));
}

fn protection(block: &PodBlock, claim: &NodeClaim) -> Block {
    let (before, objects, after) = block.phrase();
    let (reason, outcome) = match block {
        _ if claim.has_grace_period => ("PodsForcedOut", ". The terminationGracePeriod overrides that".into()),
        PodBlock::DoNotDisrupt { until: Some(time), .. } => (WAITS, format!(" until {}", pace::shown(*time))),
        PodBlock::Budget { shortage: Shortage::ThisPod | Shortage::OtherPods, .. } => {
            (WAITS, " until more are ready".into())
        }
        _ => (BLOCKED, String::new()),
    };
    Block { reason, phrase: (before, after + &outcome), objects }
}

/// A node that merely waits for its wave is not blocked.
fn hold(claim: &NodeClaim, residents: &Residents) -> Option<Block> {
    let Node { name, hold, .. } = residents.node(claim)?;
    let (reason, before) = match hold.holder {
        Holder::Others => (BLOCKED, "karpenter.sh/do-not-disrupt is on node"),
        Holder::Us if hold.reasons.freeze.is_some() => (WAITS, "a freeze holds node"),
        Holder::Us | Holder::Nobody => return None,
    };
    Some(Block { reason, phrase: (before, String::new()), objects: vec![name.clone()] })
}

/// Karpenter starts on no node until it has found room for all its pods.
fn displacement(pod: &Pod, was: &NodePool, is: &NodePool, pools: &BTreeMap<&str, Pool>) -> Option<Block> {
    let is_new = |taint: &&Taint| !was.taints.contains(taint);
    let taint = is.taints.iter().filter(is_new).find(|taint| pod.is_movable() && pod.is_kept_off_by(taint))?;
    let open = pools.values().filter(|pool| pool.lack_of_room().is_none() && pod.may_run_in(&pool.read));
    let (reason, outcome) = match text::list(open.map(|pool| &pool.read.name)) {
        others if others.is_empty() => (BLOCKED, "No other NodePool will do, so add a toleration first".into()),
        others => ("PodsDisplaced", format!("What does not fit in NodePool {others} blocks its node")),
    };
    let after = format!(" for the new taint {} of NodePool {}. {outcome}", taint.key, is.name);
    Some(Block { reason, phrase: ("there is no toleration in pod", after), objects: vec![pod.key()] })
}
