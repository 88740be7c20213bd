//! The classes that go first, by `spec.rollout.after`, and how far each has come.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Record, Snapshot};
use crate::api::DesiredNodeClass;
use crate::rollout::History;

#[derive(Clone, Debug)]
pub struct Earlier {
    pub desired: Arc<DesiredNodeClass>,
    pub rollouts: History,
}

#[derive(Debug, PartialEq)]
pub enum Progress {
    Unobserved,
    /// The words follow the class's name in a sentence.
    Changing(String),
    Failed,
    RollingBack,
    Finished,
}

/// Returns the resources that `desired` names in `after`, those that they name, and so on.
pub fn gather(desired: &DesiredNodeClass, find: impl Fn(&str) -> Option<Earlier>) -> BTreeMap<String, Earlier> {
    let (mut found, mut names) = (BTreeMap::new(), desired.spec.rollout.after.clone());
    while let Some(name) = names.pop() {
        if let Some(earlier) = find(&name).filter(|_| !found.contains_key(&name)) {
            names.extend_from_slice(&earlier.desired.spec.rollout.after);
            found.insert(name, earlier);
        }
    }
    found
}

/// Returns those that the resource names itself.
pub fn named(seen: &Snapshot) -> impl Iterator<Item = &Earlier> {
    seen.desired.spec.rollout.after.iter().filter_map(|name| seen.earlier.get(name))
}

/// Returns why the wait could never end.
pub fn flaw(seen: &Snapshot) -> Option<String> {
    let (own, after) = (seen.desired.name(), &seen.desired.spec.rollout.after);
    if let Some(last) = seen.earlier.values().find(|it| it.desired.spec.rollout.after.iter().any(|name| name == own)) {
        return Some(format!(
            "spec.rollout.after has a cycle: {own} waits for {0}, and {0} for {own}. Take a name out of one of the lists.",
            last.name()
        ));
    }
    let missing = after.iter().find(|name| !seen.earlier.contains_key(*name))?;
    Some(format!(
        "spec.rollout.after names {missing}, which has no DesiredNodeClass. Create that, or take the name out."
    ))
}

impl Earlier {
    pub fn name(&self) -> &str {
        self.desired.name()
    }

    pub fn progress(&self) -> Progress {
        let (record, history) = (Record::of(&self.desired), &self.rollouts);
        let is_settled = !record.lifecycle.is_applying() && !record.needs_import;
        let Some(status) = self.desired.status.as_ref().filter(|_| self.desired.is_observed() && is_settled) else {
            return Progress::Unobserved;
        };
        // The watch on rollouts may be behind the one on resources.
        let current = record.lifecycle.latest().filter(|_| !self.desired.is_paused()).map(|it| it.current.digest());
        if current.is_some() && history.latest().map(|latest| &latest.spec.spec_digest) != current.as_ref() {
            return Progress::Unobserved;
        }
        let is_true = |type_| status.condition(type_).is_some_and(|condition| condition.status == "True");
        let has_nodes = status.nodes.as_ref().is_some_and(|nodes| nodes.total > 0);
        let changing = |words: &str| Progress::Changing(words.into());
        match (status.held.as_deref(), history.under_way()) {
            (Some("Aborted" | "PreflightFailed"), _) => Progress::Failed,
            (Some(reason), _) => changing(&format!("has a change that is blocked as {reason}")),
            (None, Some(it)) if it.is_halted() && history.may_blame_candidate() => Progress::Failed,
            (None, Some(it)) if it.is_rollback() => Progress::RollingBack,
            _ if is_true("Stalled") => changing("is stalled"),
            (None, None) => Progress::Finished,
            (None, Some(_)) if !has_nodes => changing("has no node that could test its change"),
            (None, Some(it)) if it.status.last_bake_since.is_some() => {
                changing("is still watching the pods on its new nodes")
            }
            // Its change replaces none of its nodes, so there is nothing to wait for.
            (None, Some(it)) if it.total() == 0 && is_true("RolledOut") => Progress::Finished,
            (None, Some(_)) => changing("is rolling out a change"),
        }
    }
}
