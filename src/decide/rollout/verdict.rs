//! The one verdict on a rollout.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::blame::{Inquiry, Suspect};
use super::evidence::{Evidence, Group, Scope};
use super::joining::{self, Joining};
use super::launch::{self, Launching, Readiness};
use super::workloads::{self, Awaited, Regression, Workloads, watch};
use super::{Facts, Rollout, RolloutState, TakenBack, Watch, leftovers};
use crate::api::Nodes;
use crate::health::PodView;
use crate::karpenter::{NodeClaim, NodePool, Stage};

#[derive(Clone, Debug)]
pub struct Verdict {
    /// The state that the rollout has reached.
    pub state: RolloutState,
    /// One is enough to fail the class.
    pub failures: Vec<Failure>,
    /// How far the nodes have come, whether or not any fail.
    pub progress: Progress,
    /// A group that has nodes on their way, and none that has arrived.
    pub awaited: Option<String>,
    pub(super) awaited_pods: Option<Awaited>,
    pub readiness: Readiness,
    /// Karpenter has yet to call the class ready, or may yet drift nodes that look current.
    pub is_undecided: bool,
    /// None while NodeClaims cannot be read.
    pub nodes: Option<Nodes>,
    /// Workloads that fail on new nodes, and have never been seen on an older one.
    pub uncompared: BTreeSet<String>,
    /// These three are what to give the next judgement.
    pub evidence: Evidence,
    pub watch: Option<Watch>,
    pub taken_back: Option<TakenBack>,
    /// When it may next change with no event.
    pub recheck: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub kind: FailureKind,
    /// The group, the NodePool or the class.
    pub place: String,
    pub(super) group: Option<Group>,
    pub message: String,
    /// None where nothing has changed that could explain it.
    pub suspects: Vec<Suspect>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    NodesNotJoining,
    NodePoolCannotLaunch,
    ClassNotReady,
    WorkloadsFailing,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    NodeClaimsUnavailable,
    NodesDrifted,
    /// It has yet to call the class ready, or to compare the running nodes with it.
    AwaitingKarpenter,
    /// No old node is left, and the first nodes of this group have yet to join.
    AwaitingNodes(String),
    /// They have, and some of their pods have yet to get ready. It says which.
    AwaitingPods(String),
    /// They are, and the wave that replaced the last old node has yet to end.
    Baking,
    /// No node is left to replace.
    NodesCurrent,
}

pub fn judge(rollout: &Rollout, earlier: &Evidence, facts: Facts) -> Verdict {
    let mut evidence = Some(earlier.clone()).filter(|it| it.since == rollout.since).unwrap_or_default();
    let Launching { readiness, stranded, unready, next_deadline: ready_by } =
        launch::judge(rollout, evidence.unready, facts);
    let remembered = if evidence.launches.is_empty() { &rollout.failed } else { &evidence.launches };
    let Joining { nodes, failing, awaited, launches, next_deadline: joined_by } =
        joining::judge(rollout, remembered, facts);
    let Workloads { shown, precedent, awaited: awaited_pods, uncompared, next_deadline: running_by } =
        workloads::judge(rollout, evidence.workloads, facts);
    evidence = Evidence { since: rollout.since, launches, unready, workloads: shown, ..evidence };

    let is_undecided =
        readiness != Readiness::Ready || ready_by.is_some() || rollout.lag.as_ref().is_some_and(|lag| lag.lasts(facts));
    let awaited = awaited.as_ref().map(Group::describe);
    let progress = match (&nodes, &awaited, &awaited_pods) {
        (None, ..) => Progress::NodeClaimsUnavailable,
        (Some(Nodes { drifted: 1.., .. }), ..) => Progress::NodesDrifted,
        _ if is_undecided => Progress::AwaitingKarpenter,
        (_, Some(group), _) => Progress::AwaitingNodes(group.clone()),
        (_, None, Some(pods)) => Progress::AwaitingPods(pods.message.clone()),
        _ if rollout.waves.are_under_way() => Progress::Baking,
        (_, None, None) => Progress::NodesCurrent,
    };

    let was_proven = match rollout.state {
        RolloutState::Unproven => false,
        RolloutState::Failed => evidence.scope.is_some(),
        _ => true,
    };
    let is_proven = prove(&mut evidence, was_proven, is_undecided, facts);
    let inquiry = Inquiry { rollout, is_proven, evidence: &evidence, facts };
    let leftovers = rollout.leftovers(facts);
    let mut failures = failures(&inquiry, failing, stranded, &readiness);
    failures.extend(leftovers::still_failing(rollout, &leftovers, facts).map(|message| Failure {
        kind: FailureKind::WorkloadsFailing,
        place: "nodes left over".into(),
        group: None,
        message,
        suspects: vec![Suspect::TakenBack],
    }));

    // The change's own nodes drifting again, as when `@latest` moves, are no part of it.
    let has_older_nodes = rollout.since.is_some_and(|since| facts.usage.any_launched_before(since));
    let has_moved_on = progress == Progress::NodesDrifted && !has_older_nodes && awaited_pods.is_none();
    let is_through = progress == Progress::NodesCurrent || has_moved_on;
    // After a restart, or under a new resource, only the pods can say that they are well again.
    let has_unseen_pods = rollout.watch.as_ref().is_some_and(|watch| !watch.regressed.is_empty())
        && matches!(facts.pod_view, PodView::Unread | PodView::Nodes(_) | PodView::Failed(_));
    let state = match &rollout.state {
        state if facts.is_edited => state.clone(),
        _ if failures.iter().any(Failure::is_the_changes) => RolloutState::Failed,
        RolloutState::Failed if is_undecided || has_unseen_pods => RolloutState::Failed,
        _ if !is_proven => RolloutState::Unproven,
        state @ (RolloutState::Done | RolloutState::Aborted { .. }) => state.clone(),
        _ if is_through && failures.is_empty() => RolloutState::Done,
        RolloutState::GoingBack => RolloutState::GoingBack,
        _ => RolloutState::Proven,
    };

    let is_settled = is_through && is_proven && !facts.is_edited;
    let (watch, proven_by) = watch::follow(rollout, precedent, &mut evidence.workloads, &state, is_settled, facts);
    let is_cleared = leftovers.is_empty() && !is_undecided && rollout.knows_its_leftovers(facts);
    let taken_back = rollout.taken_back.clone().filter(|_| !is_cleared);

    let deadlines = [ready_by, joined_by, running_by, proven_by, rollout.lag.as_ref().and_then(|lag| lag.ends(facts))];
    let recheck = deadlines.into_iter().flatten().filter(|time| *time > facts.now).min();
    Verdict {
        state,
        failures,
        progress,
        awaited,
        awaited_pods,
        readiness,
        is_undecided,
        nodes,
        uncompared,
        evidence,
        watch,
        taken_back,
        recheck,
    }
}

/// Notes the groups in which most nodes have joined, and returns whether that is so of the whole class. What is proven
/// stays so, or a later scale-up that goes wrong would take back the spec of the whole fleet.
fn prove(evidence: &mut Evidence, was_proven: bool, is_undecided: bool, facts: Facts) -> bool {
    let is_asked = !facts.is_edited && (!was_proven || evidence.scope.is_some());
    let Some(since) = evidence.since.filter(|_| is_asked) else { return was_proven };
    let shares = shares(since, is_undecided, facts);
    if !was_proven && is_most(shares.values()) {
        evidence.scope = Some(Scope::now(facts));
    }
    for group in shares.keys().filter(|group| evidence.scope.as_ref().is_none_or(|scope| scope.has(group, facts))) {
        if is_most(shares.iter().filter(|(other, _)| other.includes(group)).map(|(_, share)| share)) {
            evidence.proven.insert(group.clone());
        }
    }
    evidence.scope.is_some()
}

#[derive(Default)]
struct Share {
    joined: usize,
    nodes: usize,
}

/// A change's nodes, by group: those that were launched from it, and those that it is to replace. An older node that it
/// leaves be counts for neither side, but only once Karpenter has had its look.
fn shares(since: Timestamp, is_undecided: bool, facts: Facts) -> BTreeMap<Group, Share> {
    let mut groups = BTreeMap::<_, Share>::new();
    let is_in_doubt = |claim: &NodeClaim| is_undecided && claim.created.as_second() <= since.as_second();
    for claim in facts.usage.claims().filter(|claim| claim.deleted_at.is_none()) {
        let is_own = joining::is_evidence(claim, Some(since), facts) && !is_in_doubt(claim);
        if is_own || is_in_doubt(claim) || claim.drift_reason(facts.class).is_some() {
            let share = groups.entry(Group::of(claim, facts.class)).or_default();
            share.nodes += 1;
            share.joined += usize::from(is_own && claim.stage == Stage::Initialized);
        }
    }
    groups
}

fn is_most<'a>(shares: impl Iterator<Item = &'a Share>) -> bool {
    let (joined, nodes) = shares.fold((0, 0), |(joined, nodes), it| (joined + it.joined, nodes + it.nodes));
    2 * joined > nodes
}

fn failures(
    inquiry: &Inquiry,
    groups: Vec<(Group, String)>,
    pools: Vec<(&NodePool, String)>,
    readiness: &Readiness,
) -> Vec<Failure> {
    let not_joining = |(group, message): (Group, _)| Failure {
        kind: FailureKind::NodesNotJoining,
        place: group.describe(),
        message,
        suspects: inquiry.of_group(&group),
        group: Some(group),
    };
    let stranded = |(pool, why): (&NodePool, _)| Failure {
        kind: FailureKind::NodePoolCannotLaunch,
        place: format!("NodePool {}", pool.name),
        message: format!("NodePool {} can no longer launch a node: {why}", pool.name),
        suspects: inquiry.of_pool(pool),
        group: None,
    };
    let mut failures: Vec<_> = groups.into_iter().map(not_joining).chain(pools.into_iter().map(stranded)).collect();
    if let Readiness::NotReady(ready) = readiness {
        failures.push(Failure {
            kind: FailureKind::ClassNotReady,
            place: "the class".into(),
            message: format!("Karpenter does not call the class ready: {}: {}", ready.reason, ready.message),
            suspects: inquiry.of_class(),
            group: None,
        });
    }
    let regressed = |regression: &Regression| Failure {
        kind: FailureKind::WorkloadsFailing,
        place: regression.group.describe(),
        message: regression.message.clone(),
        suspects: inquiry.of_regression(regression),
        group: None,
    };
    failures.extend(inquiry.evidence.workloads.regressions.iter().map(regressed));
    failures
}

impl Verdict {
    pub fn failure_of(&self, kinds: &[FailureKind]) -> Option<&Failure> {
        self.failures.iter().find(|failure| kinds.contains(&failure.kind))
    }

    /// A failure where the change is not yet proven. It is the only kind that `onFailure: Abort` acts on.
    pub fn own_failure(&self) -> Option<&Failure> {
        self.failures.iter().find(|failure| failure.is_the_changes())
    }
}

impl Failure {
    pub fn is_the_changes(&self) -> bool {
        self.suspects.iter().any(|suspect| matches!(suspect, Suspect::Change(_)))
    }

    /// Whether it is only that of nodes which are being cleared up.
    pub fn is_left_over(&self) -> bool {
        self.suspects == [Suspect::TakenBack]
    }

    /// What has failed, as a sentence.
    pub fn sentence(&self) -> String {
        format!("{}.", self.message.trim_end_matches(['.', ' ', ':']))
    }

    /// What is likely to have caused it, as a sentence.
    pub fn cause(&self) -> String {
        let suspects: Vec<_> = self.suspects.iter().map(Suspect::describe).collect();
        match suspects.is_empty() {
            true => "No unproven change of the class or of a NodePool explains it.".into(),
            false => format!("It follows {}.", suspects.join(", and ")),
        }
    }
}

impl FailureKind {
    /// The reason in conditions and findings. These names are public interface.
    pub fn reason(self) -> &'static str {
        match self {
            Self::NodesNotJoining => "NodesNotJoining",
            Self::NodePoolCannotLaunch => "NodePoolCannotLaunch",
            Self::ClassNotReady => "ClassNotReady",
            Self::WorkloadsFailing => "WorkloadsFailing",
        }
    }
}
