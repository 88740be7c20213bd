//! The lookups of aliases that the class lane is waiting for. The scratch lane provides their classes.

use serde_json::Value;

use super::Step;
use crate::class::Problem;
use crate::preflight::Lookup;

#[derive(Default)]
pub(super) struct Lookups {
    /// A template and a rollback can each have one.
    pub running: Vec<Lookup>,
    /// Why the latest scratch class could not be created.
    pub refusal: Option<String>,
}

impl Step<'_> {
    /// Returns why `spec` cannot be written yet, unless its alias has just been seen to resolve.
    pub(super) fn look_up_alias(&mut self, spec: &Value, is_rollback: bool) -> Option<Problem> {
        let (seen, lookups) = (self.seen, &mut self.state.lookups);
        let new = Lookup::before_writing(spec, seen)?;
        lookups.running.retain(|lookup| !lookup.is_outdated(seen));
        let running = lookups.running.iter().find(|lookup| lookup.alias == new.alias).cloned();
        let lookup = running.unwrap_or_else(|| {
            lookups.running.push(new.clone());
            new
        });
        let problem = lookup.problem(is_rollback, lookups.refusal.as_deref(), seen);
        if let Some((releases, resolves)) = self.state.stored.releases.as_mut().zip(lookup.outcome(seen)) {
            releases.note_lookup(spec, resolves);
        }
        lookup.deadlines().into_iter().for_each(|deadline| self.wake(Some(deadline)));
        self.aliases_in_question.push(lookup.alias);
        problem
    }

    /// Ends the lookups that a whole pass of the class lane has not asked for.
    pub(super) fn end_unneeded_lookups(&mut self) {
        self.state.lookups.running.retain(|lookup| self.aliases_in_question.contains(&lookup.alias));
    }
}
