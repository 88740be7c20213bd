//! The nodes' lane: the requests that replace a node for a second try, and that clear up after a rollback.

use std::collections::BTreeMap;
use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use jiff::Timestamp;

use super::{Answer, Effect, Notice, Request, Step};
use crate::class::{Error, Lifecycle, rollouts};
use crate::health::ROLLBACK_TAINT;
use crate::rollout::clearing::{self, ClearUp, Readings};
use crate::rollout::rules;
use crate::text;
use crate::time::later;

/// A write is not made again before the watch has had time to show its result. It is also how often nodes are read.
const PAUSE: Duration = Duration::from_secs(2);
/// Rights may be missing for days.
const RIGHTS_PAUSE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct ClearingLane {
    is_busy: bool,
    readings: Readings,
    /// The Nodes and NodeClaims that have just been written, each with when that no longer counts.
    tainted: BTreeMap<String, Timestamp>,
    deleted: BTreeMap<String, Timestamp>,
    /// The kinds of request that wait until then, with the refusal that a person must mend.
    waiting: Vec<(Discriminant<ClearUp>, Timestamp, Option<String>)>,
}

impl ClearingLane {
    pub(super) fn is_deletion_refused(&self) -> bool {
        let deletion = discriminant(&ClearUp::DeleteClaim(String::new()));
        self.waiting.iter().any(|(kind, _, refusal)| *kind == deletion && refusal.is_some())
    }
}

impl Step<'_> {
    pub(super) fn clear_up(&mut self) {
        let (seen, fleet) = (self.seen, self.seen.fleet());
        let is_keeping = matches!(self.state.stored.record.lifecycle, Lifecycle::Keeping(_));
        if !is_keeping || seen.pod_view.cache().is_none() || !rollouts::are_writable(&self.state.stored.record, seen) {
            return;
        }
        if !clearing::is_needed(fleet) {
            // A refusal is remembered for the rest of the rollout, or each second try would ask again.
            let is_under_way = seen.history.under_way().is_some();
            self.state.clearing.take_if(|lane| !(lane.is_busy || (is_under_way && lane.is_deletion_refused())));
            return;
        }
        let (is_stored, state) = (self.is_latest_rollout_stored(), &mut self.state);
        let lane = state.clearing.get_or_insert_default();
        lane.tainted.retain(|_, until| *until > seen.now);
        lane.deleted.retain(|_, until| *until > seen.now);
        let deleted = lane.deleted.keys().cloned().collect();
        let may_go = rules::may_go(fleet, &seen.desired.spec.rollout, &seen.assessment);
        let mut plan = clearing::plan(fleet, may_go, &lane.readings, &deleted);

        let wait_of = |request: &ClearUp| lane.waiting.iter().find(|(kind, ..)| *kind == discriminant(request));
        plan.obstacles.extend(plan.requests.iter().filter_map(|request| wait_of(request)?.2.clone()));
        let is_due = |request: &&ClearUp| {
            wait_of(request).is_none_or(|(_, until, _)| *until <= seen.now)
                && !matches!(request, ClearUp::SetTaints { node, .. } if lane.tainted.contains_key(node))
        };
        let next = plan.requests.iter().find(is_due).filter(|_| is_stored && !lane.is_busy).cloned();
        lane.is_busy |= next.is_some();
        if let Some(findings) = &mut state.findings {
            findings.clear_up_blocked = (!plan.obstacles.is_empty()).then(|| text::list(&plan.obstacles));
        }
        self.wake(Some(later(seen.now, PAUSE)));
        next.into_iter().for_each(|request| self.send(Request::ClearUp(request)));
    }

    pub(super) fn clear_up_answered(&mut self, request: ClearUp, result: Result<Answer, Error>) {
        let (lane, now) = (self.state.clearing.get_or_insert_default(), self.seen.now);
        let kind = discriminant(&request);
        lane.is_busy = false;
        lane.waiting.retain(|(other, ..)| *other != kind);
        match (request, result) {
            (_, Ok(Answer::Blocks(found))) => {
                lane.readings.extend(found.into_iter().map(|(node, blocks)| (node, (now, blocks))));
                lane.waiting.push((kind, later(now, PAUSE), None));
            }
            // The watch is about to deliver whatever got in the way.
            (ClearUp::SetTaints { node, .. }, Ok(_) | Err(Error::Conflict | Error::NotFound)) => {
                lane.tainted.insert(node, later(now, PAUSE));
            }
            (ClearUp::DeleteClaim(claim), result @ (Ok(_) | Err(Error::NotFound))) => {
                let second_try =
                    self.seen.rollouts.latest().and_then(|it| it.second_tries().find(|it| it.nodes.contains(&claim)));
                let notice = second_try.map_or_else(|| Notice::cleared(&claim, now), |it| Notice::second_try(it, now));
                self.effects.extend(result.ok().map(|_| Effect::Announce(notice)));
                lane.deleted.insert(claim, later(now, RIGHTS_PAUSE));
            }
            (request, Err(error @ (Error::Denied(_) | Error::Refused(_)))) => {
                let what = match request {
                    ClearUp::SetTaints { .. } => format!("set the taint {ROLLBACK_TAINT}"),
                    ClearUp::Inspect(_) => "read Pods and PodDisruptionBudgets".into(),
                    ClearUp::DeleteClaim(_) => "delete NodeClaims".into(),
                };
                let refusal = format!("the operator may not {what} ({})", text::clip(&error.to_string(), 200));
                lane.waiting.push((kind, later(now, RIGHTS_PAUSE), Some(refusal)));
            }
            (_, result) => {
                let wait = if let Err(Error::Throttled { wait, .. }) = result { PAUSE.max(wait) } else { PAUSE };
                self.effects.extend(result.err().map(|error| Effect::Failed(error.passing())));
                lane.waiting.push((kind, later(now, wait), None));
            }
        }
    }
}
