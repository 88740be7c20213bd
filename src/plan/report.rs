//! A whole plan. Its JSON form is public interface.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::entry::Entry;
use super::pace::WAITS;
use crate::api::Impact;
use crate::class::Reason;
use crate::manifests::POOL;
use crate::text;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub cluster: Option<String>,
    pub changes: bool,
    pub replaces_nodes: bool,
    /// A node that two changes replace counts once. Null if they cannot be counted.
    pub nodes: Option<usize>,
    pub classes: Vec<Entry>,
    pub node_pools: Vec<Entry>,
    pub not_judged: Vec<NotJudged>,
    pub not_checked: Vec<String>,
}

#[derive(Clone, Serialize)]
pub struct NotJudged {
    pub kind: String,
    pub name: String,
    pub reason: String,
}

impl NotJudged {
    pub fn new(kind: &str, name: &str, reason: &str) -> Self {
        Self { kind: kind.into(), name: name.into(), reason: reason.into() }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    Caution,
    /// It is how the team has chosen to work, and nothing is amiss.
    Routine,
}

impl Urgency {
    fn of(label: &str) -> Self {
        if label == WAITS || label.contains(Reason::AwaitingApproval.as_str()) { Self::Routine } else { Self::Caution }
    }
}

impl Report {
    pub fn new(
        cluster: Option<String>,
        mut entries: Vec<Entry>,
        not_judged: Vec<NotJudged>,
        not_checked: Vec<String>,
    ) -> Self {
        entries.sort_by(|a, b| (&a.name, a.kind).cmp(&(&b.name, b.kind)));
        let claims: Option<Vec<_>> = entries.iter().map(|entry| entry.claims.as_ref()).collect();
        let nodes = claims.map(|all| all.into_iter().flatten().map(|claim| &claim.name).collect::<BTreeSet<_>>().len());
        let (changes, replaces_nodes) = (entries.iter().any(Entry::changes), entries.iter().any(Entry::replaces_nodes));
        let (node_pools, classes) = entries.into_iter().map(Entry::finished).partition(|entry| entry.kind == POOL.1);
        Self { cluster, changes, replaces_nodes, nodes, classes, node_pools, not_judged, not_checked }
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.classes.iter().chain(&self.node_pools)
    }

    /// Such as "2 classes and 1 NodePool: 3 to change, 0 refused."
    pub fn tally(&self) -> String {
        let kinds = match (text::count(self.classes.len(), "class"), text::count(self.node_pools.len(), "NodePool")) {
            (classes, _) if self.node_pools.is_empty() => classes,
            (_, pools) if self.classes.is_empty() => pools,
            (classes, pools) => format!("{classes} and {pools}"),
        };
        let changed = self.entries().filter(|entry| entry.accepted && entry.changes()).count();
        format!("{kinds}: {changed} to change, {} refused.", self.entries().filter(|entry| !entry.accepted).count())
    }

    /// What becomes of nodes. It is never an all-clear while something is left that could replace them.
    pub fn verdict(&self) -> String {
        let open = self.not_judged.len() + self.entries().filter(|entry| !entry.accepted).count();
        let pools: BTreeSet<_> = self.entries().flat_map(|entry| entry.by_node_pool.keys()).collect();
        let is_certain = self.entries().any(|entry| entry.impact == Impact::Replace && entry.replaces_nodes());
        let verb = if is_certain { "Replaces" } else { "May replace" };
        let judged = match self.nodes {
            Some(0) if open > 0 => {
                return format!("No all-clear: {} could not be judged.", text::count(open, "object"));
            }
            Some(0) => "Replaces no nodes".into(),
            Some(nodes) => {
                format!("{verb} up to {} in {}", text::count(nodes, "node"), text::count(pools.len(), "NodePool"))
            }
            None => format!("{verb} nodes, which could not be counted"),
        };
        match open {
            0 => format!("{judged}."),
            _ => format!("{judged}, and perhaps more: {} could not be judged.", text::count(open, "object")),
        }
    }

    /// Each thing that calls for attention and is this urgent, with the entries that have it.
    pub fn attention(&self, urgency: Urgency) -> BTreeMap<&str, Vec<&Entry>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for entry in self.entries() {
            let labels = entry.attention.iter().filter(|label| Urgency::of(label) == urgency);
            labels.for_each(|label| all.entry(label.as_str()).or_default().push(entry));
        }
        all
    }
}
