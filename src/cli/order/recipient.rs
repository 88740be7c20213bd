//! Giving one order to one resource, and waiting for its effect.

use std::time::Duration;

use crate::api::DesiredNodeClass;
use crate::cli::{Failure, diagnose, failure, print};
use crate::cluster::Cluster;
use crate::decide::Reason;
use crate::decide::lifecycle::order::Order;
use crate::decide::record::Record;
use crate::text::one_line;

/// Longer than a handover to a standby takes.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL_EVERY: Duration = Duration::from_millis(200);

const PAUSE: &str = " The operator writes nothing to the class, so nothing will abort a change. Karpenter goes on replacing \
                     nodes: `freeze` stops that.";

/// The resource as it was read, and where.
pub struct Recipient<'a> {
    pub cluster: &'a Cluster,
    pub desired: DesiredNodeClass,
    pub record: Record,
}

impl<'a> Recipient<'a> {
    pub async fn named(cluster: &'a Cluster, name: &str) -> Result<Self, Failure> {
        let desired = cluster.desired(name).await.map_err(failure(cluster))?;
        let missing =
            || format!("{}: there is no DesiredNodeClass {name}. `kubectl get dnc` lists them", cluster.url());
        Ok(Self::new(cluster, desired.ok_or_else(missing)?))
    }

    pub fn new(cluster: &'a Cluster, desired: DesiredNodeClass) -> Self {
        Self { cluster, record: Record::of(&desired), desired }
    }

    pub async fn give(&self, order: Order<'_>, has_acted: impl Fn(&DesiredNodeClass) -> bool) -> Result<bool, Failure> {
        // A question may stand on a screen for minutes. The operator would ignore an order about what has moved on
        // since, and whatever it did next would pass for the answer.
        let (name, token) = (self.desired.name(), order.token(&self.desired, &self.record));
        let now = self.cluster.desired(name).await.map_err(failure(self.cluster))?;
        let is_as_shown = |now: &DesiredNodeClass| {
            now.metadata.generation == self.desired.metadata.generation && order.token(now, &Record::of(now)) == token
        };
        if !now.as_ref().is_some_and(is_as_shown) {
            return Err(self.has_changed());
        }
        self.annotate((order.annotation(), Some(&token)), Some(order), has_acted).await
    }

    pub fn has_changed(&self) -> Failure {
        format!("nothing was done: {} has changed meanwhile. Run the command again", self.desired.name())
    }

    /// Sets the annotation `key`, or removes it, and waits for the effect.
    pub async fn annotate(
        &self,
        (key, value): (&str, Option<&str>),
        order: Option<Order<'_>>,
        has_acted: impl Fn(&DesiredNodeClass) -> bool,
    ) -> Result<bool, Failure> {
        let (cluster, name) = (self.cluster, self.desired.name());
        let overridden = order.and_then(Order::overrides).map(|key| (key, None));
        cluster
            .annotate(&self.desired, overridden.into_iter().chain([(key, value)]).collect())
            .await
            .map_err(failure(cluster))?;
        let deadline = tokio::time::Instant::now() + PATIENCE;
        while tokio::time::Instant::now() < deadline {
            tokio::time::sleep(POLL_EVERY).await;
            let Some(now) = cluster.desired(name).await.map_err(failure(cluster))? else { continue };
            if has_acted(&now) {
                let paused = if now.is_paused() { PAUSE } else { "" };
                return print(&format!("{name}: done.{paused} {}\n", state(&now))).map(|()| true);
            }
            if order.is_some_and(|order| !order.is_given(&now, &Record::of(&now))) {
                let message =
                    format!("{name} moved on before the operator could act, so that came to nothing. {}", state(&now));
                diagnose("warning", &message);
                return Ok(false);
            }
        }
        let message = format!(
            "the annotation {key} is {}, but the operator has not acted on it yet. It will once it can: check that it \
             runs. {}",
            if value.is_some() { "set" } else { "removed" },
            cluster.desired(name).await.map_err(failure(cluster))?.as_ref().map(state).unwrap_or_default()
        );
        diagnose("warning", &message);
        Ok(false)
    }
}

pub fn is_held(desired: &DesiredNodeClass, reason: Reason) -> bool {
    let status = desired.status.as_ref().filter(|_| desired.is_observed());
    status.is_some_and(|status| status.held.as_deref() == Some(reason.as_str()))
}

pub fn state(desired: &DesiredNodeClass) -> String {
    let status = desired.status.as_ref().filter(|_| desired.is_observed());
    match status.and_then(|status| status.condition("Synced")) {
        Some(synced) => {
            let wave = status.and_then(|status| status.rollout.as_ref()).map(|wave| format!(" {wave}"));
            one_line(&format!("It is {}: {}{}", synced.reason, synced.message, wave.unwrap_or_default()))
        }
        None => "The operator has not looked at its latest edit.".into(),
    }
}
