//! From registration to the end of the soak. `Initialized` never goes back, so whether a node stays well shows only on
//! its Node and its pods.

use jiff::Timestamp;

use super::report::{Inspected, ReadyState, names};
use super::scratch::ScratchRequest;
use super::{Isolation, Phase, Preflight, ScratchNode};
use crate::class::Snapshot;

use crate::karpenter::Stage;
use crate::text;
use crate::time::later;

/// A pod that lapses, or is new, starts the soak again. A DaemonSet that does so this often does not work.
const MOST_RESTARTS: usize = 3;
const UNTAINTED: &str = "lacks its taint, as with the label karpenter.sh/do-not-sync-taints, so real pods could land on \
                         it. Set the chart value rollouts.enabled=true, or apply deploy/rollouts, to have it cordoned.";
/// It is stored in status.
const MOST_UNTRIED: usize = 32;

impl Preflight {
    /// The Node to read, once it has registered.
    pub fn node<'a>(&self, seen: &'a Snapshot) -> Option<&'a str> {
        self.claim(seen).filter(|claim| claim.stage >= Stage::Registered)?.node.as_deref()
    }

    /// Returns the write that the Node needs, if it needs one.
    pub fn inspected(&mut self, report: &Inspected, seen: &Snapshot) -> Option<ScratchRequest> {
        match (self.isolation, &report.scratch.scheduling) {
            (Some(Isolation::Cordon), Some((version, scheduling))) => {
                if let Some(patch) = scheduling.next_patch(version) {
                    return Some(ScratchRequest::PatchNode(self.node(seen)?.into(), patch));
                }
            }
            (Some(Isolation::Taint), Some((_, scheduling))) if !scheduling.has_our_taint() => {
                self.phase = Phase::Failed { why: self.about_node(UNTAINTED, seen) };
                return None;
            }
            _ => {}
        }
        if let Phase::Joining { node, .. } | Phase::Soaking { node, .. } = &mut self.phase {
            node.excused.extend(report.already_failing(seen.facts().clock()));
        }
        self.phase = match self.phase.clone() {
            // Its DaemonSets have had no time while they were kept off, for which the operator may have been down.
            Phase::Joining { node, .. } if !node.is_open && self.isolation == Some(Isolation::Cordon) => {
                self.join(ScratchNode { is_open: true, ..node }, seen.now, report, seen)
            }
            Phase::Joining { node, since } => self.join(node, since, report, seen),
            Phase::Soaking { node, ready_at, began } => self.soak(node, [ready_at, began], report, seen),
            other => other,
        };
        None
    }

    /// All that must be ready.
    fn members(&self, node: &ScratchNode, report: &Inspected) -> Vec<ReadyState> {
        let counts = |it: &&ReadyState| it.daemon_set.as_ref().is_none_or(|name| !node.excused.contains(name));
        let devices = report.missing_devices().filter(|_| self.isolation == Some(Isolation::Cordon));
        let devices = devices.map(|what| ReadyState { what, ..ReadyState::default() });
        report.scratch.members.iter().filter(counts).cloned().chain(devices).collect()
    }

    fn join(&mut self, node: ScratchNode, since: Timestamp, report: &Inspected, seen: &Snapshot) -> Phase {
        let (members, clock) = (self.members(&node, report), seen.facts().clock());
        let uninitialized = self.claim(seen).filter(|claim| claim.stage != Stage::Initialized);
        let has_time = members.iter().all(|it| it.is_steady(clock) || it.has_time(clock));
        let why = match (uninitialized, names(&members, |it| !it.is_steady(clock))) {
            (None, None) => {
                let ready_at = members.iter().map(|it| it.since).max().unwrap_or_default();
                return Phase::Soaking { node, ready_at, began: seen.now };
            }
            _ if seen.now < later(since, seen.desired.spec.rollout.join_timeout()) => {
                return Phase::Joining { node, since };
            }
            // One reading cannot tell that a pod keeps flapping or being replaced, so its own time has a limit too.
            (None, Some(_)) if has_time && seen.now < later(since, clock.times(3)) => {
                return Phase::Joining { node, since };
            }
            (None, Some(unready)) => format!("failed: {unready} did not get ready in time."),
            (Some(claim), unready) => {
                let unready = unready.map(|names| format!(" Not ready: {names}.")).unwrap_or_default();
                format!("was not initialized in time: {}{unready}", self.karpenters_words(claim, seen))
            }
        };
        let absent = Some(text::list(report.absent())).filter(|names| !names.is_empty());
        let hint = absent.map(|names| format!(" DaemonSet {names} runs on real nodes, and did not run on it."));
        self.failure(&(why + &hint.unwrap_or_default()), seen)
    }

    fn soak(&mut self, mut node: ScratchNode, times: [Timestamp; 2], report: &Inspected, seen: &Snapshot) -> Phase {
        let ([ready_at, began], mut changed) = (times, self.members(&node, report));
        let clock = seen.facts().clock();
        changed.retain(|it| !it.is_steady(clock) || it.since > ready_at);
        // On a new node many pods crash a few times, so the soak waits for those. The node itself must not lapse.
        if let Some(lapsed) = names(&changed, |it| it.daemon_set.is_none()) {
            return self.failure(&format!("failed: {lapsed} did not stay ready."), seen);
        }
        if changed.is_empty() {
            let is_over = seen.now >= later(began, seen.desired.spec.rollout.preflight.soak());
            return if is_over { self.pass_node(node, report, seen) } else { Phase::Soaking { node, ready_at, began } };
        }
        node.restarts.extend(changed.into_iter().filter_map(|it| it.daemon_set));
        let count = |name: &String| node.restarts.iter().filter(|other| *other == name).count();
        match node.restarts.iter().find(|name| count(name) >= MOST_RESTARTS) {
            Some(name) => self.failure(
                &format!("failed: DaemonSet {name} does not stay ready: its pod keeps restarting, or being replaced."),
                seen,
            ),
            None => self.join(node, seen.now, report, seen),
        }
    }

    fn pass_node(&mut self, node: ScratchNode, report: &Inspected, seen: &Snapshot) -> Phase {
        let mut untried: Vec<_> = self.peers(seen).iter().filter_map(|peers| peers.left_out()).collect();
        untried.extend(report.missing_devices());
        untried.extend(node.excused.iter().map(|name| format!("DaemonSet {name}, which is not ready on a real node")));
        let absent = report.absent().into_iter().filter(|name| !node.excused.contains(*name));
        untried.extend(absent.map(|name| format!("DaemonSet {name}")));
        self.untried.extend(untried.into_iter().take(MOST_UNTRIED.saturating_sub(self.untried.len())));
        self.tried.extend(node.kind);
        if !self.booted.contains(&node.ami) {
            self.booted.push(node.ami);
        }
        (self.doubt, self.dud) = (None, None);
        self.next_node(seen)
    }
}
