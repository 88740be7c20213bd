//! Every request that `status` makes.

use std::rc::Rc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::cli::workloads::{self, missing};
use crate::cli::{Failure, failure};
use crate::cluster::{Cluster, Error, Kind, Resource};
use crate::explain::Query;
use crate::explain::inventory::{Inventory, Workloads};
use crate::explain::objects::Pool;
use crate::karpenter::{Class, Crd};

/// Listing every pod is by far the heaviest request. A watch goes on with the answer for ten times as long as it took, and
/// at most this long.
const WORKLOADS_LAST: Duration = Duration::from_secs(30);

pub struct Reader<'a> {
    cluster: &'a Cluster,
    class_version: String,
    claim_version: String,
    pool_version: String,
    kubernetes_minor: Option<u32>,
    /// With the time until which they will do.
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
        let kubernetes_minor = cluster.kubernetes_minor().await.ok().flatten();
        Ok(Self { cluster, class_version, claim_version, pool_version, kubernetes_minor, workloads: None })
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
                not_read.push(missing(
                    Resource::DESIRED,
                    &error,
                    "Changes that are blocked at the gate or aborted are not shown",
                ));
                Vec::new()
            }
            Err(error) => return Err(error),
        };
        let rollouts = match self.cluster.rollouts(None).await {
            Ok(rollouts) => Some(rollouts),
            Err(Error::NotFound) => Some(Vec::new()),
            Err(error @ (Error::Denied(_) | Error::Refused(_))) => {
                let lack = "Which rollout a failure belongs to is not shown";
                not_read.extend((!desired.is_empty()).then(|| missing(Resource::ROLLOUT, &error, lack)));
                None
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
        inventory.rollouts = rollouts;
        (inventory.not_read, inventory.kubernetes_minor) = (not_read, self.kubernetes_minor);
        if inventory.desired.keys().any(|name| query.includes(name)) {
            inventory.leases = self.cluster.leases().await.ok();
        }

        let asked_for =
            inventory.claims.iter().filter(|it| it.class.as_ref().is_some_and(|class| query.includes(class)));
        if asked_for.clone().any(|claim| claim.node.is_some() || claim.drift.is_some()) {
            let (until, workloads) = match self.workloads.take().filter(|(until, _)| Instant::now() < *until) {
                Some(fresh) => fresh,
                None => {
                    let managed = inventory.claims.iter().filter_map(|claim| claim.node.as_deref()).collect();
                    let is_moving = asked_for.clone().any(|claim| claim.drift.is_some() || claim.deleted_at.is_some());
                    let start = Instant::now();
                    let workloads = workloads::read(self.cluster, &managed, is_moving).await;
                    (Instant::now() + (10 * start.elapsed()).min(WORKLOADS_LAST), Rc::new(workloads))
                }
            };
            inventory.workloads = Rc::clone(&workloads);
            self.workloads = Some((until, workloads));
        } else if inventory.pools.values().any(|pool| pool.class.as_ref().is_some_and(|class| query.includes(class))) {
            inventory.workloads = Rc::new(workloads::read_without_nodes(self.cluster).await);
        }
        Ok(inventory)
    }

    /// A rollout must not be called done on pods that were read before its last node came.
    pub fn forget_workloads(&mut self) {
        self.workloads = None;
    }
}
