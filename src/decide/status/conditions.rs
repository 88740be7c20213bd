use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::{Findings, whole_seconds};
use crate::api::Nodes;
use crate::decide::progress::{self, Progress};
use crate::decide::record::Keeping;
use crate::decide::{Problem, Reason, Snapshot};
use crate::karpenter::health::{self, Health};
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Truth {
    True,
    False,
    Unknown,
}

/// A condition without its type and times.
#[derive(Clone)]
struct Verdict {
    truth: Truth,
    reason: String,
    message: String,
}

impl Verdict {
    fn new(truth: Truth, reason: &str, message: impl Into<String>) -> Self {
        Self { truth, reason: reason.into(), message: message.into() }
    }

    fn no(reason: &str, message: impl Into<String>) -> Self {
        Self::new(Truth::False, reason, message)
    }

    fn unavailable() -> Self {
        let message = "NodeClaims cannot be read. Check that their CRD is installed, and the operator's rights.";
        Self::new(Truth::Unknown, "NodeClaimsUnavailable", message)
    }
}

pub(super) fn all(
    seen: &Snapshot,
    keeping: Option<&Keeping>,
    findings: &Findings,
    health: Option<&Health>,
    progress: &Progress,
) -> Vec<Condition> {
    let problem = problem(findings);
    let synced = synced(problem.as_ref(), seen);
    let (ready, needs_person) = ready(findings, problem.as_ref(), &synced, seen);
    let healthy = nodes_healthy(health);
    let is_applied = problem.is_none()
        || (findings.pending.is_none() && keeping.is_some_and(|keeping| keeping.in_force.is_for(&seen.desired.spec)));
    // A template that merely waits must not hide that the spec in force breaks nodes.
    let rolled_out = match is_applied || progress.failure().is_some() {
        true => rolled_out(progress, keeping, health.map(|health| &health.nodes)),
        false => Verdict::no("TemplateNotApplied", "The template has not reached the class: see Synced."),
    };
    // kstatus, and so Flux, looks only at whether these two are True. They share the reason of what is wrong.
    let (stalled, reconciling) = match (needs_person, healthy.truth, ready.truth) {
        (true, ..) => (Some(&ready), None),
        (false, Truth::False, _) => (Some(&healthy), None),
        (false, _, Truth::True) => (None, None),
        (false, ..) => (None, Some(&ready)),
    };
    let abnormal = |cause: Option<&Verdict>| match cause {
        Some(cause) => Verdict { truth: Truth::True, ..cause.clone() },
        None => Verdict::no(&ready.reason, ""),
    };
    let verdicts = [
        ("Ready", ready.clone()),
        ("Synced", synced),
        ("RolledOut", rolled_out),
        ("Reconciling", abnormal(reconciling)),
        ("Stalled", abnormal(stalled)),
        ("NodesHealthy", healthy.clone()),
    ];
    verdicts.into_iter().map(|(type_, verdict)| condition(type_, verdict, seen)).collect()
}

fn condition(type_: &str, verdict: Verdict, seen: &Snapshot) -> Condition {
    let status = format!("{:?}", verdict.truth);
    let unchanged = seen.desired.status.as_ref().and_then(|it| it.condition(type_)).filter(|old| old.status == status);
    Condition {
        type_: type_.into(),
        last_transition_time: unchanged.map_or(whole_seconds(seen.now), |old| old.last_transition_time.clone()),
        observed_generation: seen.desired.metadata.generation,
        status,
        reason: verdict.reason,
        message: text::clip(&verdict.message, 4096),
    }
}

/// `Synced` has one reason, and alerts go by it. A class that is wrong now is graver than a template that waits, so a
/// hold gives way, and is told in the message.
fn problem(findings: &Findings) -> Option<Problem> {
    match (findings.trouble.clone(), findings.hold.clone()) {
        (Some(trouble), Some(hold)) if hold.reason != Reason::ClassTerminating && hold.reason != trouble.reason => {
            let message =
                format!("{} The template is held too, as {}: {}", trouble.message, hold.reason.as_str(), hold.message);
            Some(Problem { message, ..trouble })
        }
        (trouble, hold) => hold.or(trouble),
    }
}

fn synced(problem: Option<&Problem>, seen: &Snapshot) -> Verdict {
    let Some(Problem { reason, message }) = problem else {
        return Verdict::new(Truth::True, "InSync", "The class matches the template.");
    };
    let holder = match (reason, seen.usage.total(), seen.class()) {
        (Reason::ClassTerminating, Some(claims @ 1..), _) => format!(
            " It is held by {}. Karpenter does not delete those; once they and the class have gone, mode Enforce \
             creates it again.",
            text::count(claims as usize, "NodeClaim")
        ),
        (Reason::ClassTerminating, _, Some(class)) => format!(
            " It is held by the finalizer {}: check that the controller behind it runs. Once the class has gone, mode \
             Enforce creates it again.",
            text::list(&class.finalizers)
        ),
        _ => String::new(),
    };
    Verdict::no(reason.as_str(), format!("{message}{holder}"))
}

/// `Ready`, and whether a person must act.
fn ready(findings: &Findings, problem: Option<&Problem>, synced: &Verdict, seen: &Snapshot) -> (Verdict, bool) {
    if let Some(message) = &findings.deletion_blocked {
        return (Verdict::no("DeletionBlocked", message), !seen.usage.pools.is_empty());
    }
    if let Some(problem) = problem {
        let needs_person = match problem.reason {
            Reason::ApiError | Reason::KarpenterMissing | Reason::KarpenterUpgrading | Reason::Preflight => false,
            Reason::ClassTerminating => seen.usage.claims().next().is_some(),
            _ => true,
        };
        return (synced.clone(), needs_person);
    }
    match seen.class().and_then(|class| class.not_ready()) {
        Some(verdict) => (Verdict::no(&verdict.reason, format!("Karpenter: {}", verdict.message)), verdict.is_false()),
        None if progress::has_verdict(seen) => (synced.clone(), false),
        None if seen.class().is_some_and(|class| class.ready.is_none()) => {
            (Verdict::no("AwaitingKarpenter", "Karpenter has not reported on the class yet. Is it running?"), false)
        }
        None => {
            (Verdict::no("AwaitingKarpenter", "Karpenter has not looked at this generation of the class yet."), false)
        }
    }
}

fn nodes_healthy(health: Option<&Health>) -> Verdict {
    match health.map(|health| &health.not_joining) {
        None => Verdict::unavailable(),
        Some(Some(why)) => Verdict::no("NodesNotJoining", why),
        Some(None) => Verdict::new(Truth::True, "NodesJoining", "Nothing shows that new nodes fail to join."),
    }
}

fn rolled_out(progress: &Progress, keeping: Option<&Keeping>, nodes: Option<&Nodes>) -> Verdict {
    match progress {
        Progress::Done => Verdict::new(Truth::True, "NodesCurrent", "No NodeClaim is stale."),
        Progress::NodeClaimsUnavailable => Verdict::unavailable(),
        Progress::NodesNotJoining(why) => Verdict::no("NodesNotJoining", why),
        Progress::ClassNotReady(ready) if ready.is_false() => {
            Verdict::no("ClassNotReady", format!("Karpenter: {}", ready.message))
        }
        Progress::ClassNotReady(_) | Progress::AwaitingKarpenter(_) => Verdict::no(
            "AwaitingKarpenter",
            "Karpenter has yet to call the class ready, or to compare running nodes with it.",
        ),
        Progress::NodesJoining => Verdict::no("AwaitingNodes", "No node of the changed class has joined yet."),
        Progress::NodesDrifted => {
            let is_ours = keeping.is_some_and(|keeping| keeping.stage.rollout().is_some());
            Verdict::no("NodesDrifted", nodes.map(|nodes| drift(nodes, is_ours)).unwrap_or_default())
        }
    }
}

fn drift(nodes: &Nodes, is_ours: bool) -> String {
    let causes = nodes
        .causes
        .iter()
        .map(|it| format!("{} because {} ({})", it.count, health::drift_in_words(&it.reason), it.reason));
    let blame = if is_ours { "" } else { " No change of this resource is rolling out." };
    format!(
        "Drifted: {} of {}; {}.{blame}",
        nodes.drifted,
        text::count(nodes.total as usize, "NodeClaim"),
        text::list(causes)
    )
}
