//! How one pod or one node fares, in as few bytes as will tell. The operator has this of every pod.

use jiff::{SignedDuration, Timestamp};

pub use crate::api::Key;
use crate::text;

/// An outage reaches the pods of old and new nodes a moment apart, and their times are whole seconds.
const MOMENT: SignedDuration = SignedDuration::from_secs(2);
/// A pod with no readiness probe is ready between any two crashes.
const RECOVERY: SignedDuration = SignedDuration::from_secs(30);
/// On a new EKS node the first sandboxes often fail, until the CNI has addresses.
const CREATION: SignedDuration = SignedDuration::from_mins(2);
/// Long enough for Karpenter to delete a node whose instance was interrupted with no notice.
const NODE_OUTAGE: SignedDuration = SignedDuration::from_mins(5);
/// The kubelet forgets a container's crashes once it has run this long.
pub(super) const STABLE: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    /// One revision of one owner.
    pub workload: Key,
    /// It is a pod that moves when its node goes. A DaemonSet's is on every node, even an empty one.
    pub is_movable: bool,
    /// When it last turned ready or unready.
    pub since: Timestamp,
    /// None if it is ready, and has never restarted.
    pub trouble: Option<Box<Trouble>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    /// Such as "Deployment shop/web". None for a node.
    pub workload: Option<Box<str>>,
    /// Of the pod or the node.
    pub name: Box<str>,
    /// The kubelet's, with the container that it is about.
    pub reason: Box<str>,
    /// The PodDisruptionBudget that it has used up, where those were read.
    pub budget: Option<Box<str>>,
    pub(super) sign: Sign,
    /// What the pod's own probes allow it for starting.
    pub(super) allowance: SignedDuration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sign {
    /// It has never been ready, and nothing has gone wrong.
    Starting,
    Unready,
    Uncreatable,
    Crashing,
    /// The kubelet will not run it with the node's settings.
    Rejected,
    /// It is ready, and has run since then.
    Restarted {
        at: Timestamp,
        keeps_crashing: bool,
        last_run: SignedDuration,
    },
    SickNode,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum HealthState {
    Well,
    /// It says nothing either way.
    Starting,
    /// Something has gone wrong that may pass.
    Unwell,
    Failing,
}

#[derive(Clone, Copy)]
pub struct Clock {
    pub now: Timestamp,
    pub join_timeout: SignedDuration,
}

impl Health {
    /// Its health, and when that changes with no event.
    pub fn state(&self, clock: Clock) -> (HealthState, Option<Timestamp>) {
        let Some(trouble) = &self.trouble else { return (HealthState::Well, None) };
        let limit = clock.join_timeout.max(MOMENT);
        let not_ready = limit.saturating_add(trouble.allowance);
        let (from, lasts, before, after) = match trouble.sign {
            Sign::Starting => (self.since, not_ready, HealthState::Starting, HealthState::Failing),
            Sign::Unready => (self.since, not_ready, HealthState::Unwell, HealthState::Failing),
            Sign::Uncreatable => (self.since, limit.min(CREATION), HealthState::Unwell, HealthState::Failing),
            Sign::Crashing | Sign::Rejected => (self.since, MOMENT, HealthState::Unwell, HealthState::Failing),
            Sign::SickNode => (self.since, limit.min(NODE_OUTAGE), HealthState::Unwell, HealthState::Failing),
            Sign::Restarted { at, keeps_crashing: true, last_run } => {
                // One that crashes every few minutes must not be well in between.
                let outlasted = last_run.saturating_mul(2).min(STABLE);
                (at, limit.min(RECOVERY).max(outlasted), HealthState::Failing, HealthState::Well)
            }
            Sign::Restarted { at, .. } => (at, limit.min(RECOVERY), HealthState::Unwell, HealthState::Well),
        };
        let change = from.checked_add(lasts).unwrap_or(Timestamp::MAX);
        if clock.now < change { (before, Some(change)) } else { (after, None) }
    }

    /// Until the kubelet has forgotten its crashes, a pod does not vouch for its workload.
    pub fn keeps_crashing(&self, now: Timestamp) -> bool {
        let sign = self.trouble.as_ref().map(|trouble| trouble.sign);
        matches!(sign, Some(Sign::Restarted { at, keeps_crashing: true, .. }) if now.duration_since(at) < STABLE)
    }

    /// The kubelet could not create the pod's sandbox at that time. Only an Event says so, and none says when it has
    /// succeeded, so it is a failure only if it happens late.
    pub(super) fn sandbox_failed(&mut self, time: Timestamp, message: &str) {
        let Some(trouble) = self.trouble.as_mut().filter(|it| time >= self.since && it.awaits_creation()) else {
            return;
        };
        trouble.reason = format!("FailedCreatePodSandBox: {message}").into();
        if time.duration_since(self.since) >= CREATION {
            trouble.sign = Sign::Uncreatable;
        }
    }
}

impl Trouble {
    /// `finding`, with this as its example. A budget comes first: whoever reads that one blocks a rollout will loosen it,
    /// and so let the outage spread.
    pub fn told(&self, node: &str, finding: &str) -> String {
        let warning =
            |budget| format!("Failing pods on new nodes use up PodDisruptionBudget {budget}: do not loosen it. ");
        let pod = self.workload.as_ref().map_or("Node".into(), |_| format!("Pod {} on", self.name));
        let budget = self.budget.as_ref().map(warning).unwrap_or_default();
        text::one_line(&format!("{budget}{finding}. {pod} {node}: {}", self.reason))
    }

    fn awaits_creation(&self) -> bool {
        self.sign == Sign::Starting
            && ["ContainerCreating", "PodInitializing"].iter().any(|reason| self.reason.starts_with(reason))
    }
}
