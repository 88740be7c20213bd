use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use jiff::Timestamp;
use kube::Api;
use kube::runtime::watcher::{self, Event};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

use super::resource::{Desired, Wire};
use super::{Cluster, Error, Object, Resource};
use crate::api::DesiredNodeClass;
use crate::backoff::Backoff;

/// The server ends each watch after this long, which is what lets a dead connection be told from a quiet one.
const WATCH_SECONDS: u32 = 30;

#[derive(Debug)]
pub enum Update<T, All = Vec<Object<T>>> {
    /// Everything there is. Whatever is not in it has gone.
    Listed(All),
    Changed(Object<T>),
    Deleted(Object<T>),
    /// The next update other than this is `Listed`.
    Failed(Error),
}

struct Watch<T, All> {
    cluster: Cluster,
    api: Api<Wire<T>>,
    config: watcher::Config,
    events: BoxStream<'static, watcher::Result<Event<Wire<T>>>>,
    started: Instant,
    failures: u32,
    /// The objects so far, while a list is under way.
    listing: Option<All>,
}

impl Cluster {
    /// Watches for ever: all objects of a resource, or the one that is named.
    pub fn watch<T>(&self, resource: Resource, name: Option<&str>) -> BoxStream<'static, Update<T>>
    where
        T: Clone + Debug + DeserializeOwned + Send + 'static,
    {
        self.watch_into(resource, name.map(|name| format!("metadata.name={name}")))
    }

    /// The same for those with these `fields`, and with each list collected into an `All`.
    pub fn watch_into<T, All>(&self, resource: Resource, fields: Option<String>) -> BoxStream<'static, Update<T, All>>
    where
        T: Clone + Debug + DeserializeOwned + Send + 'static,
        All: Default + Extend<Object<T>> + Send + 'static,
    {
        let mut config = watcher::Config::default().timeout(WATCH_SECONDS).page_size(page_size(resource));
        config.field_selector = fields;
        let api = Api::all_with(self.client.clone(), &resource.dynamic());
        let events = watcher::watcher(api.clone(), config.clone()).boxed();
        let (cluster, started) = (self.clone(), Instant::now());
        let watch = Watch { cluster, api, config, events, started, failures: 0, listing: None };
        stream::unfold(watch, |mut watch| async { Some((watch.next().await, watch)) }).boxed()
    }

    pub fn watch_desired(&self) -> impl stream::Stream<Item = Update<Arc<DesiredNodeClass>>> + use<> {
        let unwrap = |Object { name, version, value: Desired(value) }| Object { name, version, value: Arc::new(value) };
        self.watch(Resource::DESIRED, None).map(move |update| match update {
            Update::Listed(all) => Update::Listed(all.into_iter().map(unwrap).collect()),
            Update::Changed(object) => Update::Changed(unwrap(object)),
            Update::Deleted(object) => Update::Deleted(unwrap(object)),
            Update::Failed(error) => Update::Failed(error),
        })
    }
}

impl<T: Clone + Debug + DeserializeOwned + Send + 'static, All: Default + Extend<Object<T>>> Watch<T, All> {
    async fn next(&mut self) -> Update<T, All> {
        loop {
            let event = match self.listing {
                Some(_) => timeout(self.cluster.deadline, self.events.next()).await.ok().flatten(),
                None => self.events.next().await,
            };
            let update = match event {
                Some(Ok(Event::Init)) => {
                    self.listing = Some(All::default());
                    None
                }
                Some(Ok(Event::InitApply(object))) => {
                    self.listing.get_or_insert_default().extend(object.read());
                    None
                }
                Some(Ok(Event::InitDone)) => self.listing.take().map(Update::Listed),
                Some(Ok(Event::Apply(object))) => object.read().map(Update::Changed),
                Some(Ok(Event::Delete(object))) => object.read().map(Update::Deleted),
                Some(Err(error)) => Some(self.restart(failure(error))),
                None => Some(self.restart(self.cluster.timed_out())),
            };
            if let Some(update) = update {
                return update;
            }
        }
    }

    /// Starts again from a list. A resumed watch says nothing until the next change, so nobody would know it is well.
    fn restart(&mut self, error: Error) -> Update<T, All> {
        let has_lasted = self.started.elapsed() > 2 * Backoff::PASSING.longest;
        self.failures = if has_lasted { 0 } else { self.failures.saturating_add(1) };
        let asked_for = if let Error::Throttled { wait, .. } = error { wait } else { Duration::ZERO };
        let wait = Backoff::PASSING.wait(self.failures, Timestamp::now()).max(asked_for);
        self.started = Instant::now() + wait;
        self.listing = None;
        let events = watcher::watcher(self.api.clone(), self.config.clone());
        self.events = stream::once(sleep(wait)).filter_map(|()| async { None }).chain(events).boxed();
        Update::Failed(error)
    }
}

/// Pages are held in memory whole, and each connection keeps a buffer for the largest. Pods are by far the most, so
/// they come in larger ones.
fn page_size(resource: Resource) -> u32 {
    if resource.plural() == Resource::POD.plural() { 50 } else { 20 }
}

fn failure(error: watcher::Error) -> Error {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => super::interpret(error, &[]),
        WatchError(status) => super::interpret(kube::Error::Api(status), &[]),
        other => Error::Unavailable(other.to_string()),
    }
}
