//! Every request that `status` makes.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::cli::{Failure, failure};
use crate::cluster::{Cluster, Error, Kind, Resource};
use crate::explain::Query;
use crate::explain::inventory::{Inventory, Workloads};
use crate::explain::objects::{Claim, Node, Pool};
use crate::explain::pods::{DisruptionBudgets, Pod};
use crate::explain::report::NotRead;
use crate::karpenter::{Class, Crd};
use crate::text;

/// How long a watch goes on with the same workloads. Listing every pod is by far its heaviest request.
const WORKLOADS_LAST: Duration = Duration::from_secs(30);

pub struct Reader<'a> {
    cluster: &'a Cluster,
    class_version: String,
    claim_version: String,
    pool_version: String,
    workloads: Option<(Instant, Rc<Workloads>)>,
}

impl<'a> Reader<'a> {
    pub async fn new(cluster: &'a Cluster, class_version: String) -> Result<Self, Failure> {
        let version = async |kind: Kind| {
            let crd: Option<Crd> = cluster.crd(kind).await.map_err(failure(cluster))?;
            crd.map(|crd| crd.storage_version().to_owned()).ok_or_else(|| {
                format!("{}: Karpenter's CRD {} is not installed. Install all its CRDs", cluster.url(), kind.crd_name())
            })
        };
        let (claim_version, pool_version) = tokio::try_join!(version(Kind::NODE_CLAIM), version(Kind::NODE_POOL))?;
        Ok(Self { cluster, class_version, claim_version, pool_version, workloads: None })
    }

    pub fn cluster(&self) -> &'a Cluster {
        self.cluster
    }

    pub async fn read(&mut self, query: &Query) -> Result<Inventory, Error> {
        // In the order in which a change travels, so that no object is older than the one that has caused its state.
        let mut not_read = Vec::new();
        let desired = match self.cluster.all_desired().await {
            Ok(desired) => desired,
            Err(Error::NotFound) => Vec::new(),
            Err(error @ (Error::Denied(_) | Error::Refused(_))) => {
                not_read.push(missing(Resource::DESIRED, &error, "Held and aborted changes are not shown"));
                Vec::new()
            }
            Err(error) => return Err(error),
        };
        let (classes, pools) = tokio::try_join!(
            self.cluster.list::<Class>(Kind::CLASS.at(&self.class_version)),
            self.cluster.list::<Pool>(Kind::NODE_POOL.at(&self.pool_version)),
        )?;
        let claims = self.cluster.list(Kind::NODE_CLAIM.at(&self.claim_version)).await?;
        let mut inventory = Inventory::new(classes, pools, claims, desired, Timestamp::now());
        (inventory.cluster, inventory.class_version) = (self.cluster.url().into(), self.class_version.clone());
        inventory.not_read = not_read;
        if inventory.desired.keys().any(|name| query.includes(name)) {
            inventory.leases = self.cluster.leases().await.ok();
        }

        let is_asked_for = |claim: &Claim| claim.class.as_ref().is_some_and(|class| query.includes(class));
        if inventory.claims.iter().any(|claim| claim.drift.is_some() && is_asked_for(claim)) {
            let fresh = self.workloads.take().filter(|(read, _)| read.elapsed() < WORKLOADS_LAST);
            let (read, workloads) = match fresh {
                Some(fresh) => fresh,
                None => {
                    let workloads = self.workloads(&inventory).await;
                    (Instant::now(), Rc::new(workloads))
                }
            };
            inventory.workloads = Rc::clone(&workloads);
            self.workloads = Some((read, workloads));
        }
        Ok(inventory)
    }

    async fn workloads(&self, inventory: &Inventory) -> Workloads {
        let (cluster, mut found) = (self.cluster, Workloads::default());
        let managed: HashSet<_> = inventory.claims.iter().filter_map(|claim| claim.node.as_deref()).collect();
        let mut budgets = DisruptionBudgets::default();
        let budgets_and_pods = async {
            let listed =
                cluster.for_each(Resource::DISRUPTION_BUDGET, Cluster::pages(), |budget| budgets.add(budget)).await;
            let judge = |pod: Pod| {
                if let Some(block) = managed.get(pod.node()).and_then(|_| pod.block(&budgets, inventory.now)) {
                    found.pod_blocks.entry(pod.node().into()).or_default().insert(block);
                }
            };
            (listed, cluster.for_each(Resource::POD, Cluster::pages(), judge).await)
        };
        let keep = |node: Node| drop(found.nodes.insert(node.name.clone(), node));
        let nodes = cluster.for_each(Resource::NODE, Cluster::pages().limit(100).labels("karpenter.sh/nodepool"), keep);
        let events = async {
            for reason in ["DisruptionBlocked", "InsufficientCapacityError"] {
                let about_claims = Cluster::pages().fields(&format!("involvedObject.kind=NodeClaim,reason={reason}"));
                cluster.for_each(Resource::EVENT, about_claims, |event| found.events.push(event)).await?;
            }
            Ok(())
        };
        let ((budgets, pods), nodes, events) = tokio::join!(budgets_and_pods, nodes, events);
        for (resource, result, lack) in [
            (Resource::POD, pods, "Pods and their PodDisruptionBudgets may block nodes unseen"),
            (Resource::DISRUPTION_BUDGET, budgets, "They may block nodes unseen"),
            (Resource::NODE, nodes, "do-not-disrupt and NotReady nodes may block unseen"),
            (Resource::EVENT, events, "Lack of capacity, and pods that fit nowhere else, may block unseen"),
        ] {
            found.not_read.extend(result.err().map(|error| missing(resource, &error, lack)));
        }
        found
    }
}

fn missing(resource: Resource, error: &Error, lack: &str) -> NotRead {
    let why = match error {
        Error::Denied(_) => "you may not list them".into(),
        other => text::clip(&other.to_string(), 200),
    };
    NotRead { resource: resource.plural(), message: format!("{} ({why}). {lack}.", resource.plural()) }
}
