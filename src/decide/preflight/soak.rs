//! The soak. `Initialized` never goes back, so whether a node stays well shows only on its Node and its pods.

use jiff::Timestamp;

use super::{Phase, Preflight};
use crate::decide::Snapshot;
use crate::decide::backoff::later;
use crate::karpenter::Stage;
use crate::text;

/// A Node and its DaemonSet pods, as read just now.
#[derive(Clone, Debug, Default)]
pub struct NodeReport(pub Vec<ReadyState>);

#[derive(Clone, Debug)]
pub struct ReadyState {
    /// Such as `pod kube-system/aws-node-x7k2p`.
    pub what: String,
    pub created: Timestamp,
    pub is_ready: bool,
    /// When that last changed. It shows a lapse that fell between two readings.
    pub since: Timestamp,
}

impl Preflight {
    /// The Node to read, once its NodeClaim is Initialized.
    pub(in crate::decide) fn node<'a>(&self, seen: &'a Snapshot) -> Option<&'a str> {
        self.claim(seen).filter(|claim| claim.stage == Stage::Initialized)?.node.as_deref()
    }

    pub(in crate::decide) fn inspected(&mut self, NodeReport(all): &NodeReport, seen: &Snapshot) {
        let (ami, since) = match self.phase.clone() {
            Phase::Joining { ami, since } => (ami, since),
            // A pod that comes late in a long soak gets as long to start as the first ones did.
            Phase::Soaking { ami, .. } => (ami, seen.now),
            _ => return,
        };
        let rollout = &seen.desired.spec.rollout;
        let names = |these: Vec<&ReadyState>| text::list(these.iter().map(|it| &it.what));
        let unready: Vec<_> = all.iter().filter(|it| !it.is_ready).collect();
        let latest = all.iter().map(|it| it.since).max().unwrap_or(seen.now);

        if let Phase::Soaking { ready_at, began, .. } = self.phase {
            // A pod that came after the soak began has not lapsed. It has yet to start, and the soak waits for it.
            let has_lapsed = |it: &&ReadyState| it.created < ready_at && (!it.is_ready || it.since > ready_at);
            let lapsed: Vec<_> = all.iter().filter(has_lapsed).collect();
            if !lapsed.is_empty() {
                self.phase = Phase::Failed { why: format!("With {ami}, {} did not stay ready.", names(lapsed)) };
                return;
            }
            if unready.is_empty() && latest <= ready_at {
                if seen.now >= later(began, rollout.preflight.soak()) {
                    self.booted.push(ami);
                    self.phase = self.next_node(seen);
                }
                return;
            }
        }
        self.phase = if unready.is_empty() {
            Phase::Soaking { ami, ready_at: latest, began: seen.now }
        } else if seen.now >= later(since, rollout.join_timeout()) {
            Phase::Failed { why: format!("With {ami}, {} did not get ready in time.", names(unready)) }
        } else {
            Phase::Joining { ami, since }
        };
    }
}
