//! What `status` and `doctor` read of Pods and Nodes. Each list that fails is named, and the rest is still used.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;

use crate::cluster::{Cluster, Error, Resource};
use crate::explain::inventory::Workloads;
use crate::explain::report::NotRead;
use crate::text;
use crate::workloads::eviction::DisruptionBudgets;
use crate::workloads::{Census, Node, Pod, Roll, SandboxEvent, Sight, Sighting};

/// Of the nodes that are `managed`. What only holds up drifted nodes is read if there `is_drift`.
pub async fn read(cluster: &Cluster, managed: &HashSet<&str>, is_drift: bool) -> Workloads {
    let (mut found, mut census) = (Workloads::default(), Census::default());
    let (mut budgets, mut roll, mut has_trouble) = (DisruptionBudgets::default(), Roll::default(), false);
    let now = Timestamp::now();
    let budgets_and_pods = async {
        let listed = cluster.for_each(Resource::DISRUPTION_BUDGET, Cluster::pages(), |it| budgets.add(it)).await;
        let take = |pod: Pod| {
            if !managed.contains(pod.node()) {
                return;
            }
            if let Some(block) = pod.block(&budgets, now) {
                found.pod_blocks.entry(pod.node().into()).or_default().insert(block);
            }
            let budget = pod.uses_up(&budgets);
            let pod = Sighting::from(pod).using_up(budget);
            has_trouble |= pod.has_trouble();
            roll.set(pod);
        };
        (listed, cluster.for_each(Resource::POD, Cluster::pages(), take).await)
    };
    let keep = |node: Node| drop(census.nodes.insert(node.name.clone(), node));
    let nodes = cluster.for_each(Resource::NODE, Cluster::pages().limit(100).labels("karpenter.sh/nodepool"), keep);
    let events = async {
        for reason in ["DisruptionBlocked", "InsufficientCapacityError"].into_iter().filter(|_| is_drift) {
            let about_claims = Cluster::pages().fields(&format!("involvedObject.kind=NodeClaim,reason={reason}"));
            cluster.for_each(Resource::EVENT, about_claims, |event| found.events.push(event)).await?;
        }
        Ok(())
    };
    let ((budgets, pods), nodes, mut events) = tokio::join!(budgets_and_pods, nodes, events);
    let mut deployments = Ok(());
    if has_trouble {
        let sandboxes = Cluster::pages().fields(SandboxEvent::SELECTOR);
        events = events.and(cluster.for_each(Resource::EVENT, sandboxes, |it| census.note_sandbox(it)).await);
        deployments = cluster.for_each(Resource::DEPLOYMENT, Cluster::pages(), |it| census.note_deployment(it)).await;
    }
    (census.pods, census.taken) = (roll, Some(now));
    found.sight = if pods.is_ok() || nodes.is_ok() { Sight::Read(Arc::new(census)) } else { Sight::Denied };
    for (resource, result, lack) in [
        (Resource::POD, pods, "Pods may fail on new nodes, or block old ones, unseen"),
        (Resource::DISRUPTION_BUDGET, budgets, "They may block nodes unseen"),
        (Resource::NODE, nodes, "Workloads are not judged, and do-not-disrupt and NotReady nodes may block unseen"),
        (Resource::EVENT, events, "Lack of capacity, pods that fit nowhere else and failing sandboxes are not named"),
        (Resource::DEPLOYMENT, deployments, "Once no old node is left, a failing workload may go unseen"),
    ] {
        found.not_read.extend(result.err().map(|error| missing(resource, &error, lack)));
    }
    found
}

pub fn missing(resource: Resource, error: &Error, lack: &str) -> NotRead {
    let why = match error {
        Error::Denied(_) => "you may not list them".into(),
        other => text::clip(&other.to_string(), 200),
    };
    NotRead { resource: resource.plural(), message: format!("{} ({why}). {lack}.", resource.plural()) }
}
