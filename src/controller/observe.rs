//! The watches. Each has its own connection and back-off, so a missing CRD or right holds up no other.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::Operator;
use super::cache::{Cache, Concerns, Mirror, Presence, ServerVersion, SyncState};
use super::queue::Queue;
use crate::NAME;
use crate::api::DesiredNodeClass;
use crate::backoff::Backoff;
use crate::cluster::{Error, Kind, Resource, Update};
use crate::karpenter::Crd;
use crate::sync::lock;

/// A new CRD is served a moment after it is stored. One that is still not served after this long never will be.
const SERVED_WITHIN: Duration = Duration::from_secs(5);
/// A pre-flight gives the operator 30 s to learn of an upgrade, before it fails an AMI for the new Kubernetes.
const VERSION_EVERY: Duration = Duration::from_secs(20);

/// Keeps the cache current and fills the queues. Never returns.
pub async fn observe(operator: &Operator) {
    tokio::join!(
        mirror(operator, Kind::CLASS, |cache| &mut cache.classes, &operator.urgent),
        desired(operator),
        rollouts(operator),
        mirror(operator, Kind::NODE_CLAIM, |cache| &mut cache.claims, &operator.routine),
        mirror(operator, Kind::NODE_POOL, |cache| &mut cache.pools, &operator.routine),
        presence(operator, Resource::POLICY, |cache| &mut cache.policy),
        presence(operator, Resource::BINDING, |cache| &mut cache.binding),
        server_version(operator),
    );
}

async fn desired(operator: &Operator) {
    let mut updates = operator.cluster.watch_desired();
    while let Some(update) = updates.next().await {
        let mut cache = lock(&operator.cache);
        note(&mut cache.desired_sync, &update, Resource::DESIRED.plural());
        match update {
            Update::Listed(all) => {
                // Before, for those that have gone, and after, for those that have come.
                operator.wake_all(&cache);
                cache.desired = all.into_iter().map(|object| (object.name, object.value)).collect();
                operator.wake_all(&cache);
            }
            Update::Changed(object) => {
                let old = cache.desired.insert(object.name.clone(), object.value.clone());
                let is_status_only = old.is_some_and(|old| differ_only_in_status(&old, &object.value));
                if is_status_only { &operator.routine } else { &operator.urgent }.push(&object.name);
                cache.later(&object.name).into_iter().for_each(|name| operator.routine.push(name));
            }
            Update::Deleted(object) => {
                cache.desired.remove(&object.name);
                cache.later(&object.name).into_iter().for_each(|name| operator.routine.push(name));
                operator.urgent.push(&object.name);
            }
            Update::Failed(_) => {}
        }
    }
}

async fn rollouts(operator: &Operator) {
    let mut updates = operator.cluster.watch(Resource::ROLLOUT, None);
    while let Some(update) = updates.next().await {
        let mut cache = lock(&operator.cache);
        let concerns_all = note(&mut cache.rollouts.sync, &update, Resource::ROLLOUT.plural());
        for name in cache.rollouts.apply(update) {
            let later = cache.later(&name).into_iter();
            later
                .chain(cache.desired.contains_key(&name).then_some(&*name))
                .for_each(|name| operator.routine.push(name));
        }
        if concerns_all {
            operator.wake_all(&cache);
        }
    }
}

fn differ_only_in_status(old: &DesiredNodeClass, new: &DesiredNodeClass) -> bool {
    let (old, new) = (&old.metadata, &new.metadata);
    (&old.uid, old.generation, &old.finalizers, &old.annotations)
        == (&new.uid, new.generation, &new.finalizers, &new.annotations)
}

async fn server_version(operator: &Operator) {
    let mut failures = 0u32;
    loop {
        let version = match operator.cluster.kubernetes_minor().await {
            Err(Error::Unavailable(_) | Error::Throttled { .. }) => {
                tokio::time::sleep(Backoff::PASSING.wait(failures, Timestamp::now())).await;
                failures = failures.saturating_add(1);
                continue;
            }
            answer => answer.ok().flatten().map_or(ServerVersion::Undisclosed, ServerVersion::Minor),
        };
        failures = 0;
        if std::mem::replace(&mut lock(&operator.cache).server_version, version) != version {
            operator.wake_all(&lock(&operator.cache));
        }
        tokio::time::sleep(VERSION_EVERY).await;
    }
}

/// Mirrors one of Karpenter's kinds at its storage version, starting afresh whenever its CRD changes.
async fn mirror<T>(operator: &Operator, kind: Kind, select: fn(&mut Cache) -> &mut Mirror<T>, queue: &Queue)
where
    T: Concerns + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let name = kind.crd_name();
    let mut crds = operator.cluster.watch::<Arc<Crd>>(Resource::CRD, Some(&name));
    let (mut objects, mut started) = (stream::pending().boxed(), Instant::now());
    loop {
        tokio::select! {
            // The CRD first: once the storage version has moved, the objects are at a version that loses fields.
            biased;
            Some(update) = crds.next() => {
                let mut cache = lock(&operator.cache);
                if note(&mut select(&mut cache).crd_sync, &update, &name) {
                    operator.wake_all(&cache);
                }
                let mirror = select(&mut cache);
                let crd = match update {
                    Update::Listed(all) => all.into_iter().next().map(|object| object.value),
                    Update::Changed(object) => Some(object.value),
                    Update::Deleted(_) => None,
                    Update::Failed(_) => continue,
                };
                if crd == mirror.crd && (crd.is_some() || mirror.sync == SyncState::NotInstalled) {
                    continue;
                }
                let version = crd.as_deref().map(Crd::storage_version);
                tracing::info!(crd = name, storage_version = version.unwrap_or("not installed"), "watching");
                objects = version.map_or(stream::pending().boxed(), |it| operator.cluster.watch(kind.at(it), None));
                started = Instant::now();
                mirror.sync = if crd.is_some() { SyncState::Pending } else { SyncState::NotInstalled };
                mirror.crd = crd;
                mirror.clear();
                operator.wake_all(&cache);
            }
            Some(update) = objects.next() => {
                if matches!(update, Update::Failed(Error::NotFound)) && started.elapsed() < SERVED_WITHIN {
                    continue;
                }
                let mut cache = lock(&operator.cache);
                let concerns_all = note(&mut select(&mut cache).sync, &update, &name);
                let concerned = select(&mut cache).apply(update);
                concerned.iter().filter(|name| cache.desired.contains_key(*name)).for_each(|name| queue.push(name));
                concerned.iter().flat_map(|name| cache.followers(name)).for_each(|name| operator.routine.push(name));
                if concerns_all {
                    operator.wake_all(&cache);
                }
            }
        }
    }
}

async fn presence(operator: &Operator, resource: Resource<'_>, select: fn(&mut Cache) -> &mut Presence) {
    let mut updates = operator.cluster.watch::<IgnoredAny>(resource, Some(NAME));
    while let Some(mut update) = updates.next().await {
        // Kubernetes before 1.30 does not serve the kind at all.
        if let Update::Failed(Error::NotFound) = update {
            update = Update::Listed(Vec::new());
        }
        let mut cache = lock(&operator.cache);
        let presence = select(&mut cache);
        let before = (presence.sync == SyncState::Pending, presence.exists);
        note(&mut presence.sync, &update, resource.plural());
        presence.exists = match update {
            Update::Listed(all) => !all.is_empty(),
            Update::Changed(_) => true,
            Update::Deleted(_) => false,
            Update::Failed(_) => presence.exists,
        };
        if before != (false, presence.exists) {
            operator.wake_all(&cache);
        }
    }
}

fn note<T>(sync: &mut SyncState, update: &Update<T>, resource: &str) -> bool {
    let news = sync.note(update, Instant::now());
    match update {
        Update::Failed(error) if news => tracing::warn!(resource, %error, "cannot watch; retrying"),
        Update::Failed(error) => tracing::debug!(resource, %error, "watch failed; retrying"),
        _ => {}
    }
    news
}
