//! The life of one pod, and what its kubelet reports. The times follow recordings of a real kubelet.

use crate::health::PodSummary;
use crate::rollout::tests::trial::at;

pub const NEVER: i64 = i64::MAX;

/// What a pod does once its container has started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Behavior {
    Works,
    NeverReady,
    /// It crashes so many times, each after a run of so many seconds. It then works.
    Crashes {
        run: i64,
        times: u32,
    },
    /// Its readiness probe passes and fails in turn, for about so many seconds.
    Flaps {
        up: i64,
        down: i64,
    },
    /// The kubelet evicts it after so many seconds.
    Evicted(i64),
    Rejected,
    /// It is a Job's pod, and ends after so many seconds.
    Job {
        run: i64,
        fails: bool,
    },
}

pub const CRASHES_AT_ONCE: Behavior = Behavior::Crashes { run: 0, times: u32::MAX };
/// A program that waits 45 s for DNS in this way crashes four times.
pub const WAITS_BY_CRASHING: Behavior = Behavior::Crashes { run: 0, times: 4 };

pub const fn crashes_every(run: i64) -> Behavior {
    Behavior::Crashes { run, times: u32::MAX }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Unscheduled,
    Starting,
    Ready,
    Unready,
    BackingOff,
    /// It has this phase and reason, and will not run again.
    Ended(&'static str, &'static str),
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub id: usize,
    pub workload: usize,
    pub revision: usize,
    pub node: Option<usize>,
    /// It stands for a replica with a fault of its own, which its successors have too.
    pub is_cursed: bool,
    pub behavior: Behavior,
    pub state: State,
    /// When its state next changes by itself.
    pub next_at: i64,
    pub created: i64,
    scheduled: i64,
    ready_changed: i64,
    started: i64,
    restarts: u32,
    crashes_in_a_row: u32,
    /// When the container's last run began and ended.
    last_run: Option<(i64, i64)>,
}

impl Pod {
    pub fn new(id: usize, workload: usize, revision: usize, now: i64) -> Self {
        Self {
            id,
            workload,
            revision,
            node: None,
            is_cursed: false,
            behavior: Behavior::Works,
            state: State::Unscheduled,
            next_at: NEVER,
            created: now,
            scheduled: now,
            ready_changed: now,
            started: now,
            restarts: 0,
            crashes_in_a_row: 0,
            last_run: None,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.state == State::Ready
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Ended(..))
    }

    pub fn bind(&mut self, node: usize, behavior: Behavior, start_takes: i64, now: i64) {
        (self.node, self.behavior, self.state) = (Some(node), behavior, State::Starting);
        (self.scheduled, self.ready_changed, self.started) = (now, now, now);
        self.next_at = now + if behavior == Behavior::Rejected { 0 } else { start_takes };
    }

    /// Gives a pod that may be running already another behavior.
    pub fn turn(&mut self, behavior: Behavior, now: i64) {
        self.behavior = behavior;
        if matches!(self.state, State::Ready | State::Unready) {
            self.next_at = now;
        }
    }

    /// Makes the change that is due at `next_at`.
    pub fn step(&mut self, random: &mut fastrand::Rng) {
        let (now, was_ready) = (self.next_at, self.is_ready());
        let mut about = |seconds: i64| (seconds * random.i64(70..=130) / 100).max(1);
        if self.state == State::BackingOff {
            (self.restarts, self.started) = (self.restarts + 1, now);
        }
        let (state, lasts) = match (self.behavior, was_ready) {
            (Behavior::Works | Behavior::Crashes { times: 0, .. }, _) => (State::Ready, NEVER),
            (Behavior::NeverReady, _) => (State::Unready, NEVER),
            (Behavior::Rejected, _) => (State::Ended("Failed", "SysctlForbidden"), NEVER),
            (Behavior::Flaps { up, .. }, false) => (State::Ready, about(up)),
            (Behavior::Flaps { down, .. }, true) => (State::Unready, about(down)),
            (Behavior::Evicted(run) | Behavior::Job { run, .. }, false) => (State::Ready, run),
            (Behavior::Evicted(_), true) | (Behavior::Job { fails: false, .. }, true) => {
                (State::Ended("Succeeded", ""), NEVER)
            }
            (Behavior::Job { .. }, true) => (State::Ended("Failed", ""), NEVER),
            (Behavior::Crashes { run: run @ 1.., .. }, false) => (State::Ready, about(run)),
            (Behavior::Crashes { run, times }, _) => {
                self.behavior = Behavior::Crashes { run, times: times - 1 };
                (State::BackingOff, self.crash(now))
            }
        };
        (self.state, self.next_at) = (state, now.saturating_add(lasts));
        if self.is_ready() != was_ready {
            self.ready_changed = now;
        }
    }

    /// Returns the kubelet's back-off, which doubles up to five minutes and is forgotten after a run of ten.
    fn crash(&mut self, now: i64) -> i64 {
        let began = if self.state == State::Starting { now } else { self.started };
        self.crashes_in_a_row = if now - began >= 600 { 1 } else { self.crashes_in_a_row + 1 };
        self.last_run = Some((began, now));
        [1, 13, 27, 42, 85, 165].get(self.crashes_in_a_row as usize - 1).copied().unwrap_or(300)
    }

    /// Returns the pod as a watch delivers it. Its startup probe allows it `probe_allows` seconds.
    pub fn report(&self, kind: &str, probe_allows: i64) -> PodSummary {
        let Self { id, workload, revision, restarts, .. } = self;
        let (created, scheduled, changed) = (at(self.created), at(self.scheduled), at(self.ready_changed));
        let node = self.node.map(|node| format!("node-{node}")).unwrap_or_default();
        let (is_ready, policy) = (self.is_ready(), if kind == "Job" { "Never" } else { "Always" });
        let (phase, reason, state) = match self.state {
            State::Unscheduled | State::Starting => {
                ("Pending", "", r#""waiting":{"reason":"ContainerCreating"}"#.into())
            }
            State::Ready | State::Unready => {
                ("Running", "", format!(r#""running":{{"startedAt":"{}"}}"#, at(self.started)))
            }
            State::BackingOff => ("Running", "", r#""waiting":{"reason":"CrashLoopBackOff"}"#.into()),
            State::Ended(phase, reason) => (phase, reason, terminated((self.started, self.ready_changed))),
        };
        let (last, ready) =
            (self.last_run.map(terminated).unwrap_or_default(), if is_ready { "True" } else { "False" });
        let status = match self.node {
            None => r#""conditions":[{"type":"PodScheduled","status":"False","reason":"Unschedulable"}]"#.into(),
            Some(_) => format!(
                r#""startTime":"{scheduled}","conditions":[{{"type":"Ready","status":"{ready}","lastTransitionTime":"{changed}"}}],
                "containerStatuses":[{{"name":"main","ready":{is_ready},"restartCount":{restarts},"state":{{{state}}},"lastState":{{{last}}}}}]"#
            ),
        };
        // A `json!` value would take most of the simulation's time.
        let pod = format!(
            r#"{{"metadata":{{"namespace":"apps","name":"pod-{id}","creationTimestamp":"{created}",
                "ownerReferences":[{{"kind":"{kind}","name":"app-{workload}","uid":"{workload}-{revision}"}}]}},
            "spec":{{"nodeName":"{node}","restartPolicy":"{policy}",
                "containers":[{{"startupProbe":{{"periodSeconds":1,"failureThreshold":{probe_allows}}}}}]}},
            "status":{{"phase":"{phase}","reason":"{reason}",{status}}}}}"#
        );
        serde_json::from_str(&pod).unwrap()
    }
}

fn terminated((began, ended): (i64, i64)) -> String {
    format!(
        r#""terminated":{{"exitCode":1,"reason":"Error","startedAt":"{}","finishedAt":"{}"}}"#,
        at(began),
        at(ended)
    )
}
