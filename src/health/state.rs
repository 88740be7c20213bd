//! Whether one pod or one node is steady. Waves, pre-flights and the commands all ask here.
//!
//! A pod is steady while it is ready and does not restart. After a lapse it must stay ready for twice as long as it had
//! lasted, so that one which crashes every three minutes is never steady in between. It is failing once it has not been
//! steady for `joinTimeout`, plus its own time to start. A known symptom only shortens that wait.

use jiff::{SignedDuration, Timestamp};

use super::lapses::{Lapse, Lapses, Spell};
pub use crate::api::Key;
use crate::text;
use crate::time::later;

/// An outage reaches the pods of old and new nodes a moment apart, and their times are whole seconds.
const MOMENT: SignedDuration = SignedDuration::from_secs(2);
/// On a new node, many programs crash while they wait for DNS or credentials. With the kubelet's back-off, the sixth crash
/// comes about three minutes after the first.
const CRASHES: u32 = 6;
/// A controller's longest back-off is 1,000 s.
const CREATION_RETRY: SignedDuration = SignedDuration::from_mins(20);

#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    /// Identifies one revision of one owner, or one condition of a node.
    pub workload: Key,
    pub role: Role,
    /// When it last turned ready or unready, or restarted.
    pub since: Timestamp,
    /// How many seconds lay between the pod's start and `since`.
    pub(super) seconds_to_ready: u16,
    /// None if it is ready, and has never had a lapse.
    pub trouble: Option<Box<Trouble>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    /// A pod that moves when its node goes.
    #[default]
    Replica,
    /// A DaemonSet's pod, or a condition of the node itself. Every node has one, even an empty node.
    PerNode,
    /// A pod that runs to completion.
    Job(JobState),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobState {
    Waiting,
    Running,
    Completed,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trouble {
    /// Such as "Deployment shop/web". None for a node.
    pub workload: Option<Box<str>>,
    /// The name of the node, or the namespace and name of the pod.
    pub name: Box<str>,
    /// The kubelet's or the scheduler's reason, with the container that it is about.
    pub reason: Box<str>,
    /// The PodDisruptionBudget that it has used up, where those were read.
    pub budget: Option<Box<str>>,
    pub(super) sign: Sign,
    pub created: Timestamp,
    /// The time that the pod's own probes allow it for starting.
    pub(super) probes_allow: SignedDuration,
    /// How often its worst container has crashed.
    pub(super) crashes: u32,
    pub(super) lapses: Lapses,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Sign {
    Unscheduled,
    /// Its ReplicaSet could not create it, and last tried at this time.
    Uncreated(Timestamp),
    /// It has never been ready, and nothing has gone wrong.
    Starting,
    #[default]
    Unready,
    /// It is ready, after a lapse.
    Recovering,
    /// The kubelet has evicted it after this run, or will not run it with the node's settings.
    Evicted(SignedDuration),
    /// The kubelet has ended it after this run for another reason, such as `OutOfcpu`. As a rule that is a race.
    Ended(SignedDuration),
    SickNode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HealthState {
    Steady,
    /// It says nothing either way.
    Starting,
    /// Something has gone wrong that may pass.
    Unsteady,
    Failing,
}

#[derive(Clone, Copy)]
pub struct Clock {
    pub now: Timestamp,
    pub join_timeout: SignedDuration,
    /// How long the pods of this workload took to start on old nodes.
    pub usual_start: SignedDuration,
}

impl Clock {
    pub fn new(now: Timestamp, join_timeout: SignedDuration) -> Self {
        Self { now, join_timeout: join_timeout.max(MOMENT), usual_start: SignedDuration::ZERO }
    }

    pub fn times(self, factor: i32) -> SignedDuration {
        self.join_timeout.saturating_mul(factor)
    }

    /// Returns the state of a pod that has been waiting for a node since that time. It has the time of two launches, since
    /// the first may be a dud.
    pub fn awaiting_node(self, since: Timestamp) -> (HealthState, Option<Timestamp>) {
        self.changing(HealthState::Starting, later(since, self.times(2)), HealthState::Failing)
    }

    fn changing(self, before: HealthState, at: Timestamp, after: HealthState) -> (HealthState, Option<Timestamp>) {
        if self.now < at { (before, Some(at)) } else { (after, None) }
    }

    /// A pod with no readiness probe is ready between any two crashes, so a short run asks for 30 s by default.
    fn least_recovery(self) -> SignedDuration {
        (self.join_timeout / 20).max(MOMENT)
    }
}

impl Health {
    /// Returns its state, and when that changes with no event.
    pub fn state(&self, clock: Clock) -> (HealthState, Option<Timestamp>) {
        use HealthState::{Failing, Starting, Steady, Unsteady};
        let Some(trouble) = &self.trouble else { return (Steady, None) };
        let (began, limit) = (self.trouble_since(clock), clock.join_timeout);
        let deadline = later(began, limit.saturating_add(trouble.probes_allow.max(clock.usual_start)));
        let keeps_crashing = trouble.crashes >= CRASHES && trouble.lapses.latest().is_some_and(|it| it.run < limit);
        let deadline = match keeps_crashing {
            true => deadline.min(later(began, clock.usual_start.saturating_mul(2).max(MOMENT))),
            false => deadline,
        };
        match trouble.sign {
            Sign::Unscheduled => clock.awaiting_node(self.since),
            Sign::Uncreated(_) if clock.now < deadline.min(self.last_try_ends()) => (Starting, Some(deadline)),
            Sign::Uncreated(_) => clock.changing(Failing, self.last_try_ends(), Steady),
            Sign::Starting => clock.changing(Starting, deadline, Failing),
            Sign::Unready => clock.changing(Unsteady, deadline, Failing),
            Sign::Recovering => {
                let is_overdue = trouble.lapses.latest().is_some_and(|lapse| lapse.at >= deadline);
                clock.changing(if is_overdue { Failing } else { Unsteady }, self.recovered_at(limit, clock), Steady)
            }
            // An eviction after a long run is as little as one restart is.
            Sign::Evicted(run) if run < limit => clock.changing(Failing, later(self.since, limit), Steady),
            Sign::Evicted(_) | Sign::Ended(_) => (Steady, None),
            // Half of the default is long enough for Karpenter to delete a node whose instance ended with no notice.
            Sign::SickNode => clock.changing(Unsteady, later(self.since, (limit / 2).max(MOMENT)), Failing),
        }
    }

    pub fn is_steady(&self, clock: Clock) -> bool {
        self.state(clock).0 == HealthState::Steady && !self.has_ended()
    }

    /// Returns when the ReplicaSet of a pod that could not be created will have tried again, if it still wants the pod.
    pub(super) fn last_try_ends(&self) -> Timestamp {
        match self.trouble.as_ref().map(|trouble| trouble.sign) {
            Some(Sign::Uncreated(time)) => later(time, CREATION_RETRY),
            _ => Timestamp::MAX,
        }
    }

    /// Whether it is only the memory of a pod that the kubelet has ended, or that could not be created.
    pub fn has_ended(&self) -> bool {
        self.trouble
            .as_ref()
            .is_some_and(|trouble| matches!(trouble.sign, Sign::Evicted(_) | Sign::Ended(_) | Sign::Uncreated(_)))
    }

    /// Whether a steady pod has had lapses in the last hour, by default, that it has yet to outlast. An app that flaps
    /// slowly is steady for minutes at a time, and must not vouch for its workload meanwhile.
    pub fn is_flaky(&self, clock: Clock) -> bool {
        self.trouble.is_some() && clock.now < self.recovered_at(clock.times(6), clock)
    }

    fn spell(&self, limit: SignedDuration) -> Option<Spell> {
        let spell = self.trouble.as_ref()?.lapses.spell(limit)?;
        (self.since.duration_since(spell.latest) < limit).then_some(spell)
    }

    fn recovered_at(&self, limit: SignedDuration, clock: Clock) -> Timestamp {
        let Some(spell) = self.trouble.as_ref().and_then(|it| it.lapses.spell(limit)) else { return self.since };
        later(self.since, spell.longest_run.saturating_mul(2).max(clock.least_recovery()).min(limit))
    }

    /// Returns since when it has not been steady.
    pub fn trouble_since(&self, clock: Clock) -> Timestamp {
        self.spell(clock.join_timeout).map_or(self.since, |spell| spell.began.min(self.since))
    }

    /// Whether it had been steady for `joinTimeout` when its trouble began.
    pub fn had_settled(&self, clock: Clock) -> bool {
        self.spell(clock.join_timeout).is_some_and(|spell| spell.follows_long_run)
    }

    /// Returns how long another pod must have been steady for this one's trouble to be news. A pod that has been ready
    /// for a minute says nothing about a crash after three.
    pub fn outlasted_by(&self, clock: Clock) -> SignedDuration {
        let run = match self.trouble.as_ref().map(|trouble| trouble.sign) {
            Some(Sign::Evicted(run)) => run,
            _ => self.spell(clock.join_timeout).map(|spell| spell.longest_comeback).unwrap_or_default(),
        };
        run.saturating_mul(2).saturating_add(MOMENT)
    }

    /// Returns how long a steady pod took to start, unless it has worked and lapsed since. A lapse from before the
    /// operator's own start leaves no trace but a long time, so one of over an hour, by default, is not believed.
    pub fn start_took(&self, clock: Clock) -> Option<SignedDuration> {
        let took = SignedDuration::from_secs(self.seconds_to_ready.into());
        let spell = self.trouble.as_ref().and_then(|trouble| trouble.lapses.spell(SignedDuration::MAX));
        let has_worked = spell.is_some_and(|spell| spell.longest_run >= clock.least_recovery());
        (!has_worked && took < clock.times(6)).then_some(took)
    }

    /// Carries on the lapses of the same pod's earlier health. A status shows only the latest crash, and no earlier
    /// change of readiness.
    pub(super) fn following(mut self, earlier: &Self) -> Self {
        let mut lapses = earlier.trouble.as_ref().map(|trouble| trouble.lapses.clone()).unwrap_or_default();
        let shown = self.trouble.as_ref().and_then(|trouble| trouble.lapses.latest());
        let crash = shown.filter(|crash| lapses.latest().is_none_or(|latest| crash.at > latest.at));
        if let Some(crash) = crash {
            lapses.push(crash);
        } else if earlier.is_ready() && !self.is_ready() {
            lapses.push(Lapse {
                at: self.since,
                run: self.since.duration_since(earlier.since).max(SignedDuration::ZERO),
            });
        }
        if lapses.latest().is_some() {
            let recovering =
                |it: &Trouble| Trouble { sign: Sign::Recovering, reason: FLAPS.into(), ..it.clone() }.into();
            self.trouble = self.trouble.or_else(|| earlier.trouble.as_deref().map(recovering));
            self.trouble.iter_mut().for_each(|trouble| trouble.lapses.clone_from(&lapses));
        }
        self
    }

    fn is_ready(&self) -> bool {
        self.trouble.as_ref().is_none_or(|trouble| trouble.sign == Sign::Recovering)
    }
}

const FLAPS: &str = "Ready just now, after it had turned unready";

impl Trouble {
    /// Returns `finding`, with this as its example. A budget comes first: whoever reads that one blocks a rollout will
    /// loosen it, and so let the outage spread.
    pub fn told(&self, node: &str, finding: &str) -> String {
        let warning =
            |budget| format!("Failing pods on new nodes use up PodDisruptionBudget {budget}: do not loosen it. ");
        let example = match (&self.workload, node) {
            (None, _) => format!("Node {node}"),
            (Some(_), "") => format!("Pod {}", self.name),
            (Some(_), _) => format!("Pod {} on {node}", self.name),
        };
        let budget = self.budget.as_ref().map(warning).unwrap_or_default();
        text::one_line(&format!("{budget}{finding}. {example}: {}", self.reason))
    }
}
