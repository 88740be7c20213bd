//! What a plan says of one object. Its JSON form is public interface.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::pace::Pace;
use crate::api::{Impact, PathImpact, PreflightCheck, Warning};
use crate::class::Problem;
use crate::karpenter::Reach;
use crate::karpenter::pool_drift::Member;
use crate::karpenter::warnings::PIN_NOT_RESOLVING;
use crate::karpenter::{self, NodeClaim, Usage};
use crate::manifests::{GroupKind, POOL};
use crate::spec::Difference;
use crate::spec::redact::REDACTED;
use crate::text;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub kind: &'static str,
    pub name: String,
    pub action: Action,
    /// The server would store it whole.
    pub accepted: bool,
    /// Why it would not go ahead.
    pub hold: Option<Hold>,
    /// The value for `approvedHash`. Empty if it depends on an AMI release that is not known.
    pub hash: String,
    pub needs_approval: bool,
    pub preflight: PreflightCheck,
    /// How its nodes are replaced, if that is in waves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waves: Option<String>,
    /// The classes that the change waits for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    /// The field manager that is taken to apply a plain manifest.
    pub applied_by: Option<String>,
    pub impact: Impact,
    /// How many NodeClaims the change may replace; null if they cannot be counted.
    pub nodes: Option<u32>,
    pub node_pools: usize,
    /// The same by NodePool.
    pub by_node_pool: BTreeMap<String, Option<usize>>,
    /// How fast they go, in each of those NodePools that stays.
    pub pace: Vec<Pace>,
    pub summary: String,
    pub differences: Vec<Line>,
    pub settings: Vec<Setting>,
    pub reasons: Vec<PathImpact>,
    pub warnings: Vec<Warning>,
    /// In a word or two each, what a reviewer must not miss.
    pub attention: Vec<String>,
    #[serde(skip)]
    pub claims: Option<Vec<Arc<NodeClaim>>>,
    #[serde(skip)]
    pub was_dry_run: bool,
    /// The spec that a class would have.
    #[serde(skip)]
    pub spec: Option<Value>,
    /// It brings something that stops launches.
    #[serde(skip)]
    pub is_unsafe: bool,
    /// Its nodes are deleted outright, and do not go by drift.
    #[serde(skip)]
    pub is_removal: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    None,
    Create,
    Adopt,
    Update,
    Delete,
}

#[derive(Serialize)]
pub struct Hold {
    pub reason: &'static str,
    pub message: String,
}

/// A value that is absent is null.
#[derive(Serialize)]
pub struct Line {
    pub path: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
    /// For text that is not shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<ChangedLines>,
}

#[derive(Serialize)]
pub struct ChangedLines {
    pub added: usize,
    pub removed: usize,
}

/// A change to how a class is kept.
#[derive(Serialize)]
pub struct Setting {
    #[serde(flatten)]
    pub line: Line,
    /// What is lost, if the change weakens a guard.
    pub weakens: Option<&'static str>,
}

impl Entry {
    /// With no change.
    pub fn new((_, kind): GroupKind, name: &str) -> Self {
        Self {
            kind,
            name: name.into(),
            action: Action::None,
            accepted: true,
            hold: None,
            hash: String::new(),
            needs_approval: false,
            preflight: PreflightCheck::None,
            waves: None,
            after: Vec::new(),
            applied_by: None,
            impact: Impact::None,
            nodes: Some(0),
            node_pools: 0,
            by_node_pool: BTreeMap::new(),
            pace: Vec::new(),
            summary: "replaces no nodes".into(),
            differences: Vec::new(),
            settings: Vec::new(),
            reasons: Vec::new(),
            warnings: Vec::new(),
            attention: Vec::new(),
            claims: Some(Vec::new()),
            was_dry_run: false,
            spec: None,
            is_unsafe: false,
            is_removal: false,
        }
    }

    pub fn refused(self) -> Self {
        Self { accepted: false, summary: "cannot be applied".into(), ..self }
    }

    /// With the nodes that it replaces, of those in `usage`.
    pub fn reaching(mut self, reach: Reach, usage: &Usage) -> Self {
        self.impact = reach.impact();
        if self.impact != Impact::None {
            (self.nodes, self.claims) = (reach.nodes(), reach.claims);
        }
        self.reasons = reach.effects;
        match self.claims {
            Some(_) => self.tally(),
            None => self.by_node_pool = usage.pools.iter().map(|pool| (pool.name.clone(), None)).collect(),
        }
        self.node_pools = self.by_node_pool.len();
        self.summary = self.summarize(usage);
        self
    }

    /// For a change that may take every node of its object, and that was found without a cluster.
    pub fn reaching_all(self, effects: Vec<PathImpact>, summary: &str) -> Self {
        let impact = effects.iter().map(|effect| effect.impact).max().unwrap_or(Impact::None);
        let reasons = effects.into_iter().chain(self.reasons).collect();
        Self {
            impact,
            nodes: None,
            claims: None,
            by_node_pool: BTreeMap::new(),
            summary: summary.into(),
            reasons,
            ..self
        }
    }

    /// For an object whose nodes may all go for another reason than its own change.
    pub fn also_reaching_all(mut self, effects: Vec<PathImpact>) -> Self {
        if self.is_removal || !self.accepted {
            self.reasons.extend(effects);
            return self;
        }
        let impact = if self.replaces_nodes() { self.impact } else { Impact::MayReplace };
        let summary = if impact == Impact::Replace { "replaces its nodes" } else { "may replace its nodes" };
        Self { impact, ..self.reaching_all(effects, summary) }
    }

    /// Counts the nodes of such a change.
    pub fn count(&mut self, members: &[Member]) {
        if self.claims.is_some() {
            return;
        }
        let owner = |claim: &NodeClaim| if self.kind == POOL.1 { claim.pool.clone() } else { claim.class.clone() };
        let is_own = |claim: &&Arc<NodeClaim>| claim.pool.is_some() && owner(claim).as_ref() == Some(&self.name);
        let claims: Vec<_> = members.iter().map(|member| &member.claim).filter(is_own).cloned().collect();
        (self.nodes, self.claims) = (claims.len().try_into().ok(), Some(claims));
        self.tally();
    }

    fn tally(&mut self) {
        for pool in self.claims.iter().flatten().filter_map(|claim| claim.pool.clone()) {
            *self.by_node_pool.entry(pool).or_default().get_or_insert(0) += 1;
        }
        self.node_pools = self.by_node_pool.len();
    }

    fn summarize(&self, usage: &Usage) -> String {
        let verb = if self.impact == Impact::MayReplace { "may replace" } else { "replaces" };
        let is_pool = self.kind == POOL.1;
        match (self.impact, self.nodes) {
            (Impact::None, _) => "replaces no nodes".into(),
            (_, Some(0)) if usage.pooled().next().is_some() => "replaces none of the nodes that are running".into(),
            (_, Some(0)) => {
                format!("replaces no nodes, because the {} has none", if is_pool { "NodePool" } else { "class" })
            }
            (_, Some(nodes)) if is_pool => format!("{verb} {nodes} of {}", text::count(usage.pooled().count(), "node")),
            (_, Some(nodes)) => {
                format!(
                    "{verb} {} in {}",
                    text::count(nodes as usize, "node"),
                    text::count(self.node_pools, "NodePool")
                )
            }
            (_, None) => format!("{verb} its nodes"),
        }
    }

    /// Where no CRD vouches for a class's unknown field, it may be a line of `userData` with too little indentation.
    pub fn hide_unknown_fields(&mut self) {
        for line in &mut self.differences {
            let field = line.path.strip_prefix("spec.").and_then(|rest| rest.split(['.', '[']).next());
            if field.is_some_and(|field| !karpenter::is_known_field(field)) {
                [&mut line.before, &mut line.after].into_iter().flatten().for_each(|value| *value = REDACTED.into());
            }
        }
    }

    /// Adds a warning that the summary names too.
    pub fn alert(&mut self, warning: Warning) {
        if !self.warnings.contains(&warning) {
            self.attention.push(warning.reason.clone());
            self.warnings.push(warning);
        }
    }

    pub fn mark_unsafe(&mut self, reason: &str) {
        self.is_unsafe = true;
        self.attention.push(format!("Unsafe ({reason})"));
    }

    /// With all that calls for attention, the gravest first.
    pub fn finished(mut self) -> Self {
        let hold = self.hold.as_ref().map(|hold| self.label(hold));
        let weakened = self.settings.iter().any(|setting| setting.weakens.is_some()).then(|| "Guard weakened".into());
        // Any write of the spec would stop launches.
        let is_written = self.differences.iter().any(|line| line.path.starts_with("spec."));
        let trap = self.warnings.iter().map(|it| it.reason.clone()).find(|it| is_written && it == PIN_NOT_RESOLVING);
        self.is_unsafe |= trap.is_some();
        self.attention = hold.into_iter().chain(trap).chain(weakened).chain(self.attention).collect();
        let mut seen = BTreeSet::new();
        self.attention.retain(|label| seen.insert(label.clone()));
        self
    }

    pub fn label(&self, hold: &Hold) -> String {
        format!("{} ({})", if self.accepted { "Held" } else { "Refused" }, hold.reason)
    }

    pub fn changes(&self) -> bool {
        matches!(self.action, Action::Update | Action::Delete)
            || self.impact != Impact::None
            || !self.differences.is_empty()
            || !self.settings.is_empty()
            || (self.accepted && self.hold.is_some())
    }

    pub fn replaces_nodes(&self) -> bool {
        self.impact != Impact::None && self.nodes != Some(0)
    }
}

impl From<Problem> for Hold {
    fn from(problem: Problem) -> Self {
        Self { reason: problem.reason.as_str(), message: problem.message }
    }
}

impl From<&Difference> for Line {
    fn from(difference: &Difference) -> Self {
        let (before, after) = (difference.shown_have(), difference.shown_want());
        let is_hidden = [&before, &after].into_iter().flatten().all(|value| value == REDACTED);
        let [old, new] = [&difference.have, &difference.want].map(|it| it.as_ref().map_or(Some(""), Value::as_str));
        let lines = old.zip(new).filter(|_| is_hidden).map(|(old, new)| {
            let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(old, new);
            let count = |tag| diff.iter_all_changes().filter(|change| change.tag() == tag).count();
            ChangedLines { added: count(ChangeTag::Insert), removed: count(ChangeTag::Delete) }
        });
        Self { path: difference.path.to_string(), before, after, lines }
    }
}
