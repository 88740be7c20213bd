//! Notices go to the log at once, and to the API server as Events when it has time.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta, Time};
use kube::Resource;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use crate::api::DesiredNodeClass;
use crate::backoff::Backoff;
use crate::cluster::{Cluster, Error};
use crate::reconcile::Notice;
use crate::{NAME, text};

/// The most Events that wait while the API server is away. The log and the metrics have them all.
const CAPACITY: usize = 2048;
/// An Event waits this long, so that it follows the status that it tells of, and is not in the way of a repair.
const DELAY: Duration = Duration::from_millis(150);

pub struct Outbox(mpsc::Sender<(Instant, Box<(ObjectReference, Notice)>)>);

impl Outbox {
    pub fn announce(&self, desired: &DesiredNodeClass, notice: Notice) {
        let (nodeclass, reason) = (desired.name(), notice.reason.as_str());
        match notice.is_warning {
            true => tracing::warn!(nodeclass, reason, "{}", notice.note),
            false => tracing::info!(nodeclass, reason, "{}", notice.note),
        }
        let _ = self.0.try_send((Instant::now() + DELAY, (desired.object_ref(&()), notice).into()));
    }
}

/// The outbox, and the work of emptying it.
pub fn outbox<'a>(cluster: &'a Cluster, instance: &'a str) -> (Outbox, impl Future<Output = ()> + 'a) {
    let (sender, mut waiting) = mpsc::channel::<(Instant, Box<(ObjectReference, Notice)>)>(CAPACITY);
    let delivery = async move {
        let mut sequence = 0u16;
        while let Some((due, next)) = waiting.recv().await {
            sleep_until(due).await;
            sequence = sequence.wrapping_add(1);
            deliver(cluster, &event(next.0, next.1, instance, sequence)).await;
        }
    };
    (Outbox(sender), delivery)
}

async fn deliver(cluster: &Cluster, event: &Event) {
    for failures in 0.. {
        match cluster.create_event(event).await {
            // A conflict means that an earlier try got through.
            Ok(()) | Err(Error::Conflict) => return,
            Err(Error::Unavailable(_)) => sleep(Backoff::PASSING.wait(failures, Timestamp::now())).await,
            Err(Error::Throttled { wait, .. }) => sleep(wait.max(Backoff::PASSING.first)).await,
            Err(error) => {
                return tracing::warn!(nodeclass = event.involved_object.name, %error, "cannot create an Event");
            }
        }
    }
}

/// `kubectl describe` sorts by `lastTimestamp`, which only the core API lets a client set, and within one second
/// leaves Events in the order of their names.
fn event(about: ObjectReference, notice: Notice, instance: &str, sequence: u16) -> Event {
    let prefix: String = about.name.iter().flat_map(|name| name.chars()).take(200).collect();
    let name = format!("{}.{:x}{sequence:04x}", prefix.trim_end_matches(['.', '-']), notice.time.as_nanosecond());
    Event {
        metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
        event_time: Some(MicroTime(notice.time)),
        first_timestamp: Some(Time(notice.time)),
        last_timestamp: Some(Time(notice.time)),
        count: Some(1),
        type_: Some(if notice.is_warning { "Warning" } else { "Normal" }.into()),
        action: Some("Reconcile".into()),
        reason: Some(notice.reason),
        message: Some(notice.note),
        involved_object: about,
        source: Some(EventSource { component: Some(NAME.into()), host: None }),
        reporting_component: Some(NAME.into()),
        reporting_instance: Some(text::clip(instance, 128)),
        ..Event::default()
    }
}
