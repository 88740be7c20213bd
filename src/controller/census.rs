//! The watches on Pods and Nodes. Unlike the others they run only on the leader, and only while some change needs them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::sync::watch::Receiver;
use tokio::time::{sleep, timeout};

use super::Operator;
use crate::cluster::{Error, Resource, Update};
use crate::decide::backoff::Backoff;
use crate::sync::lock;
use crate::workloads::{Census, Node, SandboxEvent, Sight};

/// How often missing rights are tried again: at rest, and while a change is waiting for them.
const AT_REST: Duration = Duration::from_secs(300);
const IN_NEED: Duration = Duration::from_secs(15);
/// One change often follows another, and a repair can make a rollout look over for a moment.
const LINGER: Duration = Duration::from_secs(5);

/// The resources whose change needs pods.
pub type Readers = BTreeSet<String>;

/// Never returns.
pub async fn take(operator: &Operator, mut readers: Receiver<Readers>) {
    let others = readers.clone();
    loop {
        show(operator, check_rights(operator).await);
        if timeout(AT_REST, readers.wait_for(|it| !it.is_empty())).await.is_err() {
            continue;
        }
        tokio::select! {
            pause = watch(operator, &others) => {
                show(operator, Sight::Denied);
                drop(timeout(pause, until_unneeded(&mut readers)).await);
            }
            () = until_unneeded(&mut readers) => tracing::info!("no longer watching pods"),
        }
    }
}

async fn until_unneeded(readers: &mut Receiver<Readers>) {
    loop {
        drop(readers.wait_for(BTreeSet::is_empty).await);
        if timeout(LINGER, readers.wait_for(|it| !it.is_empty())).await.is_err() {
            return;
        }
    }
}

/// How things stand at rest.
async fn check_rights(operator: &Operator) -> Sight {
    let mut failures = 0u32;
    loop {
        match operator.cluster.check_rollout_rights().await {
            Ok(()) => return Sight::Unread,
            Err(Error::Denied(_) | Error::Refused(_) | Error::NotFound) => return Sight::Denied,
            Err(_) => show(operator, Sight::Failed),
        }
        sleep(Backoff::PASSING.wait(failures, Timestamp::now())).await;
        failures = failures.saturating_add(1);
    }
}

fn show(operator: &Operator, sight: Sight) {
    let mut cache = lock(&operator.cache);
    let is_news = cache.sight.as_ref().map(std::mem::discriminant) != Some(std::mem::discriminant(&sight));
    cache.sight = Some(sight);
    if is_news {
        operator.wake_all(&cache);
    }
}

/// The census as it is put together. It goes into the cache once both lists have come, and is then changed in place.
struct Taker<'a> {
    operator: &'a Operator,
    /// None while the cache has it.
    unfinished: Option<Arc<Census>>,
    has_nodes: bool,
    has_pods: bool,
}

/// Returns only if a right is missing, with how long to wait before the next try.
async fn watch(operator: &Operator, readers: &Receiver<Readers>) -> Duration {
    let cluster = &operator.cluster;
    let mut nodes = cluster.watch::<Node>(Resource::NODE, None);
    // Not before the Nodes have come. The rights of a pre-flight would let every pod be listed, and then not watched.
    let (mut pods, mut events) = (stream::pending().boxed(), stream::pending().boxed());
    let mut is_started = false;
    let mut taker = Taker { operator, unfinished: Some(Arc::default()), has_nodes: false, has_pods: false };
    loop {
        let has_changed = tokio::select! {
            Some(update) = nodes.next() => match update {
                Update::Failed(Error::Denied(_)) => return IN_NEED,
                update => taker.node(update),
            },
            Some(update) = pods.next() => match update {
                Update::Failed(error @ Error::Denied(_)) => {
                    tracing::warn!(%error, "cannot watch pods");
                    return AT_REST;
                }
                Update::Failed(error) => taker.fail(&error, |it| it.has_pods = false),
                Update::Listed(roll) => {
                    taker.has_pods = true;
                    taker.edit(|census| census.pods = roll).is_some()
                }
                Update::Changed(pod) => taker.edit(|census| census.pods.set(pod.value)) == Some(true),
                Update::Deleted(pod) => taker.edit(|census| census.pods.remove(pod.value)) == Some(true),
            },
            Some(update) = events.next() => taker.event(update),
        };
        if taker.has_nodes && !std::mem::replace(&mut is_started, true) {
            tracing::info!("watching pods");
            pods = cluster.watch_pods();
            events = cluster.watch_into(Resource::EVENT, Some(SandboxEvent::SELECTOR.into()));
        }
        if let Some(census) = taker.unfinished.take_if(|_| taker.has_nodes && taker.has_pods) {
            show(operator, Sight::Read(census));
        } else if has_changed {
            readers.borrow().iter().for_each(|name| operator.routine.push(name));
        }
    }
}

impl Taker<'_> {
    /// No step runs meanwhile, so nothing else holds the census and it is not copied.
    fn edit<T>(&mut self, edit: impl FnOnce(&mut Census) -> T) -> Option<T> {
        match (&mut self.unfinished, &mut lock(&self.operator.cache).sight) {
            (Some(census), _) | (None, Some(Sight::Read(census))) => Some(edit(Arc::make_mut(census))),
            (None, _) => None,
        }
    }

    /// A pod that is not seen to get ready must not run out of time, so nothing is judged until the watch is back.
    fn fail(&mut self, error: &Error, forget: impl FnOnce(&mut Self)) -> bool {
        if let Some(Sight::Read(census)) = &lock(&self.operator.cache).sight {
            tracing::warn!(%error, "cannot watch pods and nodes; retrying");
            self.unfinished = Some(census.clone());
        }
        forget(self);
        show(self.operator, Sight::Failed);
        false
    }

    fn node(&mut self, update: Update<Node>) -> bool {
        match update {
            Update::Failed(error) => return self.fail(&error, |it| it.has_nodes = false),
            Update::Listed(all) => {
                self.has_nodes = true;
                self.edit(|census| census.nodes = all.into_iter().map(|node| (node.name, node.value)).collect());
            }
            Update::Changed(node) => drop(self.edit(|census| census.nodes.insert(node.name, node.value))),
            Update::Deleted(node) => drop(self.edit(|census| census.nodes.remove(&node.name))),
        }
        true
    }

    /// Without Events, a pod that gets no sandbox fails only later, as one that is not ready.
    fn event(&mut self, update: Update<SandboxEvent>) -> bool {
        let events = match update {
            Update::Listed(all) => all,
            Update::Changed(event) => vec![event],
            Update::Deleted(_) | Update::Failed(_) => return false,
        };
        self.edit(|census| events.into_iter().for_each(|event| census.note_sandbox(event.value))).is_some()
    }
}
