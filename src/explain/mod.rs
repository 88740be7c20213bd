//! What `status` and `doctor` say of classes and their nodes, from objects that have been read.
//!
//! Whether a rollout fails is not decided here: that is the operator's own assessment, which needs no operator. This adds
//! what only a person wants to know, such as which pod keeps a drifted node from going.

mod advice;
mod blockers;
mod causes;
mod changes;
mod class;
pub mod findings;
pub mod history;
pub mod holds;
pub mod inventory;
mod judged;
mod leaving;
pub mod objects;
pub mod operator;
pub mod pools;
mod relayed;
mod removal;
pub mod report;
pub mod scratch;
mod state;
#[cfg(test)]
pub mod tests;
mod unschedulable;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use jiff::{SignedDuration, Timestamp};

use self::inventory::{ClassView, Inventory};
use self::report::{Report, Tally};
use crate::api::{ALLOW, DesiredNodeClass};
use crate::karpenter::Class;
use crate::rollout::Assessment;
use crate::{karpenter, text};

/// What was asked for.
#[derive(Default)]
pub struct Query {
    /// Empty for every class.
    pub names: Vec<String>,
    pub join_timeout: Option<SignedDuration>,
    /// `--kubeconfig` and `--context` as they were given. A suggested command without them would go to another
    /// cluster.
    pub cluster_flags: String,
}

impl Query {
    pub fn includes(&self, class: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|name| name == class)
    }
}

/// Fails if the query names a class that nothing in the cluster does.
pub fn report(inventory: &Inventory, query: &Query) -> Result<Report, String> {
    // A pre-flight's objects come and go, and its verdict is shown with the class that it is for.
    let classes = inventory.classes.values().filter(|class| !class.is_scratch()).map(|class| &class.name);
    let claims = inventory.claims.iter().filter(|claim| claim.preflight_of.is_none());
    let used = claims.flat_map(|claim| &claim.class).chain(inventory.pools.values().flat_map(|pool| &pool.class));
    let known: BTreeSet<_> = classes.chain(used).chain(inventory.desired.keys()).collect();
    if let Some(name) = query.names.iter().find(|name| !known.contains(name)) {
        let others = if known.is_empty() { "none".into() } else { text::list(&known) };
        return Err(format!("{}: there is no {} {name}. It has {others}", inventory.cluster, karpenter::KIND));
    }
    let views =
        known.into_iter().filter(|name| query.includes(name)).map(|name| ClassView::new(name, inventory, query));
    let mut classes: Vec<_> = views.map(|view| class::report(&view, query)).collect();
    classes.sort_by_key(|class| class.state);
    let desired = inventory.desired.values().filter(|desired| query.includes(desired.name()));
    let were_listed = inventory.not_read.iter().all(|it| it.resource != "desirednodeclasses");
    let declared = were_listed.then(|| inventory.desired.values());
    let claims = inventory.claims.iter().map(|claim| &claim.base);
    let mut left_behind = scratch::left_behind(inventory.classes.values(), claims, declared, inventory.now);
    left_behind.retain(|object| query.includes(&object.class));
    Ok(Report {
        cluster: inventory.cluster.clone(),
        time: inventory.now,
        classes,
        operator: operator::absence(desired, inventory.leases.as_deref(), inventory.now),
        left_behind,
        not_read: [&inventory.not_read[..], &inventory.workloads.not_read].concat(),
    })
}

/// The reasons of checks that a class or its resource passes over.
fn allow(class: Option<&Class>, desired: Option<&DesiredNodeClass>) -> String {
    let both = [class.and_then(|it| it.metadata.annotation(ALLOW)), desired.and_then(|it| it.annotation(ALLOW))];
    both.map(Option::unwrap_or_default).join(",")
}

/// The workloads that fail for all that anyone knows because of a change of the last day. Most such pods always have, so
/// this is no failure.
fn not_compared(assessment: &Assessment, changed: Option<Timestamp>, now: Timestamp) -> Vec<String> {
    let is_recent = changed.is_some_and(|time| now.duration_since(time) < SignedDuration::from_hours(24));
    assessment.uncompared().filter(|_| is_recent).cloned().collect()
}

/// The first two items, and how many more there are: a line has room for no more.
pub fn few(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(2).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// One for each reason, the commonest first. `message` gets the items of that reason, in their order.
fn tally<'a, T>(items: impl Iterator<Item = (&'a str, T)>, message: impl Fn(&str, &[T]) -> String) -> Vec<Tally> {
    let mut by_reason = BTreeMap::<_, Vec<T>>::new();
    items.for_each(|(reason, item)| by_reason.entry(reason).or_default().push(item));
    let one = |(reason, items): (&str, Vec<T>)| Tally {
        reason: reason.into(),
        count: items.len(),
        message: message(reason, &items),
    };
    let mut tallies: Vec<_> = by_reason.into_iter().map(one).collect();
    tallies.sort_by_key(|tally| Reverse(tally.count));
    tallies
}
