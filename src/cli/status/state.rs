//! The one state of a class, from all that is true of it.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::objects::{Metadata, Pool};
use super::report::{Counts, State};
use super::snapshot::Subject;
use crate::karpenter::Release;
use crate::text;

/// How long a controller that runs may take to look at an object that has changed.
const MOMENT: SignedDuration = SignedDuration::from_secs(10);
/// After this long a controller is taken to be stuck, and what it said last is the best that there is.
const PATIENCE: SignedDuration = SignedDuration::from_mins(2);

/// What has been worked out about a class's nodes.
pub struct Findings {
    pub nodes: Counts,
    pub not_joining: bool,
    /// How many drifted nodes something holds.
    pub blocked: usize,
}

type Verdict = (State, String);

/// The state, and the same in words.
pub fn state(subject: &Subject, findings: &Findings) -> Verdict {
    let unseen = unseen_change(subject).map(|message| (State::Pending, message));
    // A fix that was applied a moment ago must not be reported with the failure that it mends.
    if let Some(unseen) = unseen.clone().filter(|_| was_just_written(subject)) {
        return unseen;
    }
    let not_joining = findings.not_joining.then(|| (State::NodesNotJoining, "New nodes do not join.".into()));
    let verdicts = [not_joining, not_ready(subject), operator(subject), unseen, progress(subject, findings)];
    let gravest = verdicts.into_iter().flatten().min_by_key(|(state, _)| *state);
    gravest.or_else(|| settling(subject)).unwrap_or((State::Done, "No node is left to replace.".into()))
}

/// The DesiredNodeClass's `Synced` condition, if it says that the template is not in force. In mode Observe nobody
/// expects it to be.
pub fn withheld<'a>(subject: &Subject<'a>) -> Option<&'a Condition> {
    subject.desired?.status.condition("Synced").filter(|synced| synced.status == "False" && synced.reason != "Diverged")
}

fn operator(subject: &Subject) -> Option<Verdict> {
    let synced = withheld(subject)?;
    let is_stalled = subject.desired?.status.condition("Stalled").is_some_and(|stalled| stalled.status == "True");
    let state = match synced.reason.as_str() {
        // `Synced` may tell of a passing error instead.
        _ if subject.desired?.status.held.as_deref() == Some("Aborted") => State::Aborted,
        "Aborted" => State::Aborted,
        "AwaitingApproval" | "AdoptionBlocked" | "Preflight" => State::Held,
        _ if is_stalled => State::Stalled,
        _ => State::Pending,
    };
    Some((state, synced.message.clone()))
}

fn not_ready(subject: &Subject) -> Option<Verdict> {
    let Some(class) = subject.class else {
        // The operator's reason for not creating it says more, as long as nothing needs it.
        let is_explained = subject.pools.is_empty() && withheld(subject).is_some();
        return (!is_explained).then(|| (State::NotReady, "The EC2NodeClass does not exist.".into()));
    };
    if class.deleted_at.is_some() {
        let holders = match subject.claims.len() {
            0 => format!("the finalizer {}", text::list(&class.finalizers)),
            claims => text::count(claims, "NodeClaim"),
        };
        return Some((
            State::NotReady,
            format!("The class is terminating and launches no node. It waits for {holders}."),
        ));
    }
    let ready = class.not_ready()?;
    // Unknown is how every class starts, but some faults leave it so for ever.
    let is_undecided = !ready.is_false() && ready.last_transition_time.is_some_and(|t| age(subject, t) < PATIENCE);
    let why = format!("{} ({})", text::clip(&ready.message, 300), ready.reason);
    Some(match is_undecided {
        true => (State::Pending, format!("Karpenter is still resolving the class: {why}")),
        false => (State::NotReady, format!("Karpenter launches no node from it: {why}")),
    })
}

fn progress(subject: &Subject, findings: &Findings) -> Option<Verdict> {
    let Counts { total, current, joining, drifted, .. } = findings.nodes;
    let of_all = format!("{drifted} of {}", text::count(total as usize, "node"));
    let workloads = &subject.snapshot.workloads;
    Some(match drifted {
        // Among nodes that have joined, one more that is joining is only a scale-up.
        0 if current == 0 && joining > 0 => (State::RollingOut, "Its first nodes have yet to join.".into()),
        0 => return moving_in(subject),
        _ if findings.blocked == drifted as usize => (State::Blocked, format!("{of_all} to replace, and none can go.")),
        _ if !subject.drifted().any(|claim| claim.is("Drifted") || claim.deleted_at.is_some()) => {
            (State::Pending, format!("{of_all} to replace, which Karpenter has yet to mark as drifted."))
        }
        _ if !workloads.not_read.is_empty() => {
            (State::RollingOut, format!("{of_all} to replace. Not all that could block them was read."))
        }
        _ => (State::RollingOut, format!("{of_all} to replace.")),
    })
}

/// A NodePool that was pointed at this class has yet to replace the nodes of its former one.
fn moving_in(subject: &Subject) -> Option<Verdict> {
    let own: Vec<_> = subject.pools.iter().filter(|pool| pool.class.as_deref() == Some(subject.name)).collect();
    let mut claims = subject.snapshot.claims.iter().filter(|claim| claim.class.as_deref() != Some(subject.name));
    let claim = claims.find(|claim| own.iter().any(|pool| claim.pool.as_ref() == Some(&pool.name)))?;
    let (pool, former) = (claim.pool.as_ref()?, claim.class.as_deref().unwrap_or("another provider"));
    Some((State::RollingOut, format!("NodePool {pool} still has nodes of {former}, whose status says more.")))
}

/// A change that the operator or Karpenter has not looked at yet.
fn unseen_change(subject: &Subject) -> Option<String> {
    if subject.desired.is_some_and(|desired| desired.status.observed_generation < desired.metadata.generation) {
        return Some("The operator has yet to look at the changed DesiredNodeClass.".into());
    }
    let class = subject.class?;
    let is_behind = match &class.ready {
        Some(ready) if ready.observed_generation.is_some() => class.is_ahead_of_karpenter(),
        None if release(subject).reports_ready => true,
        _ => class.more.metadata.last_change().is_some_and(|write| age(subject, write.time) < MOMENT),
    };
    if is_behind {
        return Some("Karpenter has yet to look at the class as it is now.".into());
    }
    let pool = subject.pools.iter().find(|pool| pool.is_ahead_of_karpenter())?;
    Some(format!("Karpenter has yet to look at NodePool {} as it is now.", pool.name))
}

fn was_just_written(subject: &Subject) -> bool {
    let objects = [subject.class.map(|class| &class.more.metadata), subject.desired.map(|desired| &desired.metadata)];
    objects.into_iter().flatten().filter_map(Metadata::last_write).any(|write| age(subject, write.time) < PATIENCE)
}

/// No node is drifted, but some are older than a recent change. Either it spares them, or Karpenter has yet to compare
/// their subnets and security groups, of which nothing shows until it has.
fn settling(subject: &Subject) -> Option<Verdict> {
    let status = subject.desired.map(|desired| &desired.status);
    let in_sync = status.filter(|status| status.condition("Synced").is_some_and(|synced| synced.status == "True"));
    if let Some(rolled_out) = in_sync.and_then(|status| status.condition("RolledOut")).filter(|c| c.status == "False") {
        return Some((State::Pending, format!("The operator does not call it rolled out yet: {}", rolled_out.message)));
    }
    let may_drift = |metadata: &Metadata, within| {
        let recent = metadata.last_change().filter(|write| age(subject, write.time) < within);
        recent.is_some_and(|write| subject.claims.iter().any(|c| c.pool.is_some() && c.created <= write.time))
    };
    // The operator knows what changed, so its RolledOut is the better judge.
    let unjudged = subject.class.filter(|_| in_sync.is_none());
    let is_settling = unjudged.is_some_and(|class| may_drift(&class.more.metadata, release(subject).notices_within))
        || subject.pools.iter().any(|pool: &&Pool| may_drift(&pool.more.metadata, MOMENT));
    is_settling.then(|| (State::Pending, "Karpenter may yet find nodes drifted by a change just made.".into()))
}

fn release(subject: &Subject) -> &'static Release {
    Release::of(subject.class.map(|class| &class.base), &subject.snapshot.class_version)
}

fn age(subject: &Subject, time: Timestamp) -> SignedDuration {
    subject.snapshot.now.duration_since(time)
}
