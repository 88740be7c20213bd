//! What `status` and `doctor` read of Pods, Nodes and Events. Each list that fails is named, and the rest is still used.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;

use crate::cluster::{Cluster, Error, Resource};
use crate::explain::inventory::Workloads;
use crate::explain::objects::Event;
use crate::explain::pools::NO_INSTANCE_TYPES;
use crate::explain::report::NotRead;
use crate::health::eviction::DisruptionBudgets;
use crate::health::{Node, Pod, PodCache, PodEvent, PodSummary, PodView, PodsByNode};
use crate::plan::why_not_listed;

const EVENTS_LACK: &str = "Lack of capacity or instance types, interruptions, pods that fit nowhere else and the causes \
                           of failing pods are not named";

/// Of the nodes that are `managed`. What only explains a node that is to go is read if one `is_moving`.
pub async fn read(cluster: &Cluster, managed: &HashSet<&str>, is_moving: bool) -> Workloads {
    let (mut found, mut pod_cache) = (Workloads::default(), PodCache::default());
    let (mut budgets, mut by_node, mut has_trouble) = (DisruptionBudgets::default(), PodsByNode::default(), false);
    let now = Timestamp::now();
    let budgets_and_pods = async {
        let listed = cluster.for_each(Resource::DISRUPTION_BUDGET, Cluster::pages(), |it| budgets.add(it)).await;
        let take = |pod: Pod| {
            // A workload is counted in the whole cluster.
            if !managed.contains(pod.node()) {
                by_node.set(pod.into());
                return;
            }
            if let Some(block) = pod.block(&budgets, now) {
                found.pod_blocks.entry(pod.node().into()).or_default().insert(block);
            }
            let budget = pod.uses_up(&budgets);
            let pod = PodSummary::from(pod).using_up(budget);
            has_trouble |= pod.has_trouble();
            by_node.set(pod);
        };
        (listed, cluster.for_each(Resource::POD, Cluster::pages(), take).await)
    };
    let keep = |node: Node| drop(pod_cache.nodes.insert(node.name.clone(), node.into()));
    let nodes = cluster.for_each(Resource::NODE, Cluster::pages().limit(100).labels("karpenter.sh/nodepool"), keep);
    let events = read_events(cluster, is_moving, &mut found.events);
    let ((budgets, pods), nodes, mut events) = tokio::join!(budgets_and_pods, nodes, events);
    let mut deployments = Ok(());
    if has_trouble {
        let warnings = Cluster::pages().fields(PodEvent::WARNINGS);
        events = events.and(cluster.for_each(Resource::EVENT, warnings, |it| _ = pod_cache.note_event(it)).await);
        deployments =
            cluster.for_each(Resource::DEPLOYMENT, Cluster::pages(), |it| pod_cache.note_deployment(it)).await;
    }
    (pod_cache.pods, pod_cache.taken) = (by_node, Some(now));
    found.pod_view = if pods.is_ok() || nodes.is_ok() { PodView::Read(Arc::new(pod_cache)) } else { PodView::Denied };
    for (resource, result, lack) in [
        (Resource::POD, pods, "Pods may fail on new nodes, or block old ones, unseen"),
        (Resource::DISRUPTION_BUDGET, budgets, "They may block nodes unseen"),
        (Resource::NODE, nodes, "Workloads are not judged, and do-not-disrupt and NotReady nodes may block unseen"),
        (Resource::EVENT, events, EVENTS_LACK),
        (Resource::DEPLOYMENT, deployments, "Once no old node is left, a failing workload may go unseen"),
    ] {
        found.not_read.extend(result.err().map(|error| missing(resource, &error, lack)));
    }
    found
}

/// For NodePools that have no node.
pub async fn read_without_nodes(cluster: &Cluster) -> Workloads {
    let mut found = Workloads::default();
    let failure = read_events(cluster, false, &mut found.events).await.err();
    found.not_read.extend(failure.map(|error| missing(Resource::EVENT, &error, EVENTS_LACK)));
    found
}

async fn read_events(cluster: &Cluster, is_moving: bool, events: &mut Vec<Event>) -> Result<(), Error> {
    let about = |kind, selector| Cluster::pages().fields(&format!("involvedObject.kind={kind},{selector}"));
    let no_types = format!("reason={NO_INSTANCE_TYPES}");
    cluster.for_each(Resource::EVENT, about("NodePool", no_types.as_str()), |event| events.push(event)).await?;
    // Lack of capacity may be why a NodePool has no instance type.
    let wanted = [("type=Warning", is_moving || !events.is_empty()), ("reason=DisruptionBlocked", is_moving)];
    for (selector, _) in wanted.into_iter().filter(|(_, is_wanted)| *is_wanted) {
        cluster.for_each(Resource::EVENT, about("NodeClaim", selector), |event| events.push(event)).await?;
    }
    Ok(())
}

pub fn missing(resource: Resource, error: &Error, lack: &str) -> NotRead {
    let why = why_not_listed(error);
    NotRead { resource: resource.plural(), message: format!("{} ({why}). {lack}.", resource.plural()) }
}
