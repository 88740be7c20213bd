//! One operator process: its memory, how far its watches have come, and its requests on their way.

use std::sync::Arc;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::json;

use super::checker::Checker;
use super::server::Server;
use crate::decide::machine::{Answer, Call, Effect, Event, Memory};
use crate::decide::{Error, Karpenter, Snapshot, step};
use crate::health::PodView;

pub struct Process {
    state: Memory,
    /// How many versions of the resource and of the class its watches have delivered.
    desired_seen: usize,
    class_seen: usize,
    /// The version up to which it has seen the Nodes.
    nodes_seen: u64,
    /// Requests that the server has yet to get, and answers that the process has.
    requests: Vec<Call>,
    answers: Vec<(Call, Result<Answer, Error>)>,
    timer: Timestamp,
    wants_turn: bool,
}

impl Process {
    pub fn start(server: &Server) -> Self {
        let (desired_seen, class_seen) = (server.desired_versions.len(), server.class_versions.len());
        let (state, requests, answers) = Default::default();
        let nodes_seen = server.version + 1;
        Self { state, desired_seen, class_seen, nodes_seen, requests, answers, timer: server.now, wants_turn: false }
    }

    pub fn snapshot(&self, server: &Server) -> Option<Snapshot> {
        let (classes_seen_to, class) = server.class_versions[..self.class_seen].last().cloned().unwrap_or_default();
        let crd = serde_json::from_value(json!({"spec": {"versions": [{"name": "v1", "storage": true}]}})).unwrap();
        Some(Snapshot {
            desired: server.desired_versions[..self.desired_seen].last()?.1.clone()?,
            pinned: None,
            earlier: Default::default(),
            release_watch: server.scratch_named(&crate::karpenter::scratch::watch_name("al2023")),
            desired_is_watched: true,
            karpenter: Karpenter::Installed(Arc::new(crd)),
            class,
            classes_seen_to,
            usage: server.fleet.usage(),
            claims_installed: true,
            pools_are_listed: true,
            scratch: server.scratch(),
            pod_view: if server.grants_rollout_rights { server.pod_view(self.nodes_seen) } else { PodView::Denied },
            policy_installed: true,
            kubernetes_minor: None,
            is_complete: true,
            now: server.now,
        })
    }

    fn step(&mut self, event: Event, server: &Server) {
        let state = std::mem::take(&mut self.state);
        self.timer = Timestamp::MAX;
        let Some(seen) = self.snapshot(server) else { return };
        let (state, effects) = step(state, event, &seen);
        self.state = state;
        // The operator does this after every step, which would slow the simulation by a fifth.
        if server.version.is_multiple_of(8) {
            self.state.shelve(&seen.desired);
        }
        for effect in effects {
            match effect {
                Effect::Send(call) => self.requests.push(*call),
                Effect::WakeAt(time) => self.timer = time,
                Effect::AskTurn => self.wants_turn = true,
                Effect::Announce(_) | Effect::Failed(_) | Effect::Repaired(_) | Effect::Measured(_) => {}
                Effect::ReadPods => {}
            }
        }
    }

    /// One of the watches delivers some of what it is behind with.
    pub fn watch(&mut self, server: &Server, random: &mut Rng) {
        let (seen, all) = match random.bool() {
            true => (&mut self.desired_seen, server.desired_versions.len()),
            false => (&mut self.class_seen, server.class_versions.len()),
        };
        *seen = if random.bool() { all } else { all.min(*seen + 1) };
        if server.grants_rollout_rights && random.bool() {
            self.nodes_seen = server.version + 1;
        }
        self.step(Event::Changed, server);
    }

    pub fn wakes_at(&self) -> Timestamp {
        self.timer
    }

    pub fn wake(&mut self, server: &Server) {
        if self.timer <= server.now {
            self.step(Event::Timer, server);
        }
        if std::mem::take(&mut self.wants_turn) {
            self.step(Event::Turn, server);
        }
    }

    /// One request reaches the server, or one answer the process, or both.
    pub fn serve(&mut self, server: &mut Server, checker: &mut Checker, random: &mut Rng) {
        if let Some(call) = take_any(&mut self.requests, random) {
            let result = checker.watch(server, &call);
            self.answers.push((call, result));
            if random.u8(..4) == 0 {
                return;
            }
        }
        if let Some((call, result)) = take_any(&mut self.answers, random) {
            self.step(Event::Answered(call.into(), result), server);
        }
    }

    pub fn lose_answer(
        &mut self,
        server: &mut Server,
        checker: &mut Checker,
        random: &mut Rng,
    ) -> Option<&'static str> {
        let call = take_any(&mut self.requests, random)?;
        drop(checker.watch(server, &call));
        self.answers.push((call, Err(Error::Unavailable("no answer".into()))));
        Some("lost response")
    }

    pub fn fail_request(&mut self, random: &mut Rng) -> Option<&'static str> {
        let call = take_any(&mut self.requests, random)?;
        self.answers.push((call, Err(Error::Unavailable("refused a connection".into()))));
        Some("failed request")
    }

    pub fn die(self, server: &mut Server, checker: &mut Checker, random: &mut Rng) {
        self.requests.iter().filter(|_| random.bool()).for_each(|call| drop(checker.watch(server, call)));
    }

    pub fn catch_up(&mut self, server: &mut Server, checker: &mut Checker, random: &mut Rng) {
        self.desired_seen = server.desired_versions.len();
        self.class_seen = server.class_versions.len();
        self.nodes_seen = server.version + 1;
        if self.timer > server.now {
            self.step(Event::Changed, server);
        }
        self.wake(server);
        for _ in 0..200 {
            if self.requests.is_empty() && self.answers.is_empty() {
                return;
            }
            self.serve(server, checker, random);
        }
        checker.fail("it never stops making requests");
    }
}

fn take_any<T>(items: &mut Vec<T>, random: &mut Rng) -> Option<T> {
    (!items.is_empty()).then(|| items.swap_remove(random.usize(..items.len())))
}
