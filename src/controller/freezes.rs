//! Carries out the requests for frozen classes. They have a loop of their own, because such a class may have no resource.

use std::time::Duration;

use jiff::Timestamp;

use super::Operator;
use crate::NAME;
use crate::cluster::{Error, Kind};
use crate::karpenter::{Class, Freeze};
use crate::rollout::freeze::FreezeRequest;
use crate::sync::lock;

const EVERY: Duration = Duration::from_secs(1);
/// Rights may be missing for days.
const AFTER_FAILURE: Duration = Duration::from_secs(15);

/// Never returns.
pub async fn keep(operator: &Operator) {
    loop {
        let mut pause = EVERY;
        let requests = lock(&operator.cache).freeze_requests(Timestamp::now());
        for (class, version, request) in requests {
            match send(operator, &class, &version, request).await {
                Ok(()) | Err(Error::Conflict | Error::NotFound) => {}
                Err(error) => {
                    tracing::warn!(nodeclass = class.name, %error, "cannot keep a freeze; retrying");
                    pause = AFTER_FAILURE;
                }
            }
        }
        tokio::time::sleep(pause).await;
    }
}

async fn send(operator: &Operator, class: &Class, version: &str, request: FreezeRequest) -> Result<(), Error> {
    let cluster = &operator.cluster;
    match request {
        FreezeRequest::PatchHolds(patches) => {
            // The cache may show the Nodes after a `thaw`, and the class before it.
            let stored = cluster.class(version, &class.name).await?.ok_or(Error::NotFound)?;
            if Freeze::of(&stored) != Freeze::of(class) {
                return Err(Error::Conflict);
            }
            cluster.patch_holds(&patches, NAME).await
        }
        FreezeRequest::RemoveAnnotations => {
            cluster.merge(Kind::CLASS.at(version), &class.name, Freeze::patch(None, class), NAME).await?;
            tracing::info!(nodeclass = class.name, "the freeze has ended");
            Ok(())
        }
    }
}
