//! The requests about Pods and Nodes that a rollout needs.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Taint;
use kube::core::params::ListParams;
use serde_json::json;

use super::{Cluster, Error, Object, Resource, Update};
use crate::NAME;
use crate::health::eviction::{DisruptionBudgets, PodBlock};
use crate::health::{HoldPatch, Pod, PodSummary, PodsByNode};

impl Extend<Object<PodSummary>> for PodsByNode {
    fn extend<I: IntoIterator<Item = Object<PodSummary>>>(&mut self, pods: I) {
        pods.into_iter().for_each(|pod| _ = self.set(pod.value));
    }
}

impl Cluster {
    /// The list goes into the cache page by page, so it is never in memory whole.
    pub fn watch_pods(&self) -> BoxStream<'static, Update<PodSummary, PodsByNode>> {
        self.watch_into(Resource::POD, None)
    }

    /// From the server's cache, which has an index by node. Otherwise each list would go through every pod in etcd.
    pub(super) fn on_node(name: &str) -> ListParams {
        ListParams::default().fields(&format!("spec.nodeName={name}")).match_any()
    }

    /// What keeps the pods on each of these nodes from being evicted.
    pub async fn pod_blocks(&self, nodes: &[String]) -> Result<BTreeMap<String, BTreeSet<PodBlock>>, Error> {
        let (mut budgets, mut found) = (DisruptionBudgets::default(), BTreeMap::<_, BTreeSet<_>>::new());
        self.for_each(Resource::DISRUPTION_BUDGET, Self::pages(), |budget| budgets.add(budget)).await?;
        for node in nodes {
            let blocks = found.entry(node.clone()).or_default();
            let take = |pod: Pod| blocks.extend(pod.block(&budgets, Timestamp::now()));
            self.for_each(Resource::POD, Self::on_node(node), take).await?;
        }
        Ok(found)
    }

    /// A Node that has changed or gone meanwhile is passed over.
    pub async fn patch_holds(&self, patches: &[HoldPatch], manager: &str) -> Result<(), Error> {
        let patch = async |HoldPatch { node, resource_version, annotations }: &HoldPatch| {
            let patch = json!({"metadata": {"resourceVersion": resource_version, "annotations": annotations}});
            self.merge(Resource::NODE, node, patch, manager).await.err()
        };
        let failures = stream::iter(patches).map(patch).buffer_unordered(Self::AT_ONCE).filter_map(future::ready);
        let mut failures =
            pin!(failures.filter(|error| future::ready(!matches!(error, Error::Conflict | Error::NotFound))));
        let mut last = None;
        while let Some(error) = failures.next().await {
            // Only an admission policy's refusal is about one Node. Anything else would meet them all.
            if !matches!(last.insert(error), Error::Refused(_)) {
                break;
            }
        }
        last.map_or(Ok(()), Err)
    }

    pub async fn set_taints(&self, node: &str, resource_version: &str, taints: &[Taint]) -> Result<(), Error> {
        let patch = json!({"metadata": {"resourceVersion": resource_version}, "spec": {"taints": taints}});
        self.merge(Resource::NODE, node, patch, NAME).await
    }
}
