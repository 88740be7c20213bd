//! What outlives a resource. Its scratch objects are removed: the garbage collector does that too, but in its own time,
//! and an unlaunched NodeClaim stops Karpenter meanwhile. So is a watch class that nobody follows. Its
//! holds stay, and so are counted here.

use std::time::Duration;

use super::Operator;
use super::requests::CLAIM_VERSION;
use crate::cluster::{Error, Kind};
use crate::sync::lock;

const EVERY: Duration = Duration::from_secs(2);

/// Never returns.
pub async fn sweep(operator: &Operator) {
    loop {
        tokio::time::sleep(EVERY).await;
        let (orphans, crd) = {
            let cache = lock(&operator.cache);
            operator.metrics.count_holds(cache.holds());
            (cache.orphans(), cache.classes.crd.clone().unwrap_or_default())
        };
        let claims = orphans.claims.iter().map(|claim| (Kind::NODE_CLAIM.at(CLAIM_VERSION), &claim.name));
        let classes = orphans.classes.iter().map(|class| (Kind::CLASS.at(crd.storage_version()), &class.name));
        for (resource, name) in claims.chain(classes) {
            match operator.cluster.delete(resource, name).await {
                Ok(()) | Err(Error::NotFound) => tracing::info!(name, "deleted a scratch object"),
                Err(error) => tracing::warn!(name, %error, "cannot delete a scratch object"),
            }
        }
    }
}
