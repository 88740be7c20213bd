//! Do the nodes of a class's current spec join the cluster?
//!
//! Karpenter does not say. It deletes a NodeClaim that never registers and launches the next, so a class whose
//! every node fails looks calm at any one moment. Failures are therefore remembered, in status, beyond the life of
//! their NodeClaims.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{Class, NodeClaim, Stage, Usage};
use crate::api::{DriftCause, NodeFailure, Nodes};
use crate::spec::redact;
use crate::text;

/// With this many failures after the newest node that joined, the nodes before them vouch for nothing.
const FAILURES_IN_A_ROW: usize = 3;
const REMEMBERED: usize = 10;

/// Karpenter deletes a NodeClaim that has not launched after 5 minutes, or not registered after 15. It must count
/// as failed before that, or a longer `joinTimeout` would never see a failure.
const LAUNCH_LIMIT: SignedDuration = SignedDuration::from_secs(5 * 60 - 20);
const REGISTRATION_LIMIT: SignedDuration = SignedDuration::from_secs(15 * 60 - 20);

/// Creation times are whole seconds, so a NodeClaim from the moment of a change may be of the spec before it. After
/// this long Karpenter has stamped the class, and has tried a refused launch again.
const DOUBT: SignedDuration = SignedDuration::from_secs(5);

/// Whose fault a launch error is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    Spec,
    Capacity,
    /// AWS's, or something that is not ready yet.
    Passing,
    Unknown,
}

/// Karpenter's reasons, and EC2's own codes, which before v1.2 are only in the message of `LaunchFailed`.
const BLAMES: [(Blame, &str); 3] = [
    (
        Blame::Spec,
        "Unauthorized|AMIAuthorizationFailure|AMINotFound|InvalidAMIID|SecurityGroupSubnetVPCMismatch|\
         UserDataSizeLimitExceeded|Not authorized for images|belong to different networks|User data is limited to",
    ),
    (
        Blame::Capacity,
        "Insufficient|QuotaExceeded|VCPULimitExceeded|VcpuLimitExceeded|CountExceeded|UnfulfillableCapacity",
    ),
    (
        Blame::Passing,
        "RequestLimitExceeded|InternalError|InstanceProfileNameInvalid|LaunchTemplateNotFound|\
         NodeClassReadinessUnknown",
    ),
];

/// None unless Karpenter has tried to launch the NodeClaim, and failed.
pub fn launch_blame(claim: &NodeClaim) -> Option<Blame> {
    let error = claim.obstacle.as_ref().filter(|_| claim.stage == Stage::Pending)?;
    let says = |phrase| error.reason.contains(phrase) || error.message.contains(phrase);
    Some(BLAMES.iter().find(|(_, phrases)| phrases.split('|').any(says)).map_or(Blame::Unknown, |(blame, _)| *blame))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Joined,
    /// With the time at which it will have failed, unless it lacks capacity.
    Joining(Option<Timestamp>),
    Failed,
    /// It was deleted before it could join or fail, as when there is no capacity.
    Withdrawn,
}

pub fn standing(claim: &NodeClaim, join_timeout: SignedDuration, now: Timestamp) -> Standing {
    let limit = match (claim.stage, launch_blame(claim)) {
        (Stage::Initialized, _) => return Standing::Joined,
        (_, Some(Blame::Spec)) => return Standing::Failed,
        (_, Some(Blame::Capacity)) => None,
        (_, Some(Blame::Unknown)) => Some(join_timeout.min(LAUNCH_LIMIT)),
        (Stage::Launched, _) => Some(join_timeout.min(REGISTRATION_LIMIT)),
        _ => Some(join_timeout),
    };
    match limit.and_then(|limit| claim.created.checked_add(limit).ok()) {
        Some(deadline) if deadline <= claim.deleted_at.unwrap_or(now) => Standing::Failed,
        _ if claim.deleted_at.is_some() => Standing::Withdrawn,
        deadline => Standing::Joining(deadline),
    }
}

/// What is known beside the NodeClaims themselves.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    /// When the spec last changed in a way that alters nodes. Older NodeClaims say nothing about it.
    pub since: Option<Timestamp>,
    pub join_timeout: SignedDuration,
    /// The last assessment, which remembers NodeClaims that have gone.
    pub earlier: Option<&'a Nodes>,
    pub now: Timestamp,
}

impl Terms<'_> {
    /// A correction must not be blamed for the last failure of what it corrects.
    fn standing(&self, claim: &NodeClaim) -> Standing {
        let is_in_doubt = |since: &Timestamp| claim.created.duration_since(*since) < SignedDuration::from_secs(1);
        let doubt_ends = self.since.filter(is_in_doubt).and_then(|since| since.checked_add(DOUBT).ok());
        match standing(claim, self.join_timeout, self.now) {
            Standing::Failed if doubt_ends > Some(self.now) => Standing::Joining(doubt_ends),
            other => other,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    pub nodes: Nodes,
    /// Why `NodesHealthy` is False, if it is.
    pub not_joining: Option<String>,
    /// When a NodeClaim may next fail with no event.
    pub next_deadline: Option<Timestamp>,
}

/// None while NodeClaims cannot be read.
pub fn assess(usage: &Usage, class: Option<&Class>, terms: Terms) -> Option<Health> {
    let is_recent = |created: Timestamp| terms.since.is_none_or(|since| created.as_second() >= since.as_second());
    let is_current =
        |claim: &NodeClaim| is_recent(claim.created) && claim.drift.is_none() && !claim.has_other_hash(class);
    let current = usage.claims().filter(|claim| is_current(claim));
    let standings: Vec<_> = current.map(|claim| (claim, terms.standing(claim))).collect();
    let with = |wanted| standings.iter().filter(move |(_, standing)| *standing == wanted).map(|(claim, _)| *claim);

    // A memory counts only while its NodeClaim is gone. One that is still there speaks for itself: it may have
    // joined after all, or turned out to be of an older spec.
    let has_gone = |name: &str| usage.claims().all(|claim| claim.name != name);
    let (remembered, joined_before) = terms.earlier.map_or((&[][..], None), |n| (&n.failures, n.last_joined.as_ref()));
    let joined_before = joined_before
        .map(|time| time.0)
        .filter(|time| is_recent(*time) && usage.claims().all(|claim| claim.created != *time || is_current(claim)));
    let last_joined = with(Standing::Joined).map(|claim| claim.created).chain(joined_before).max();
    let is_unanswered = |failure: &NodeFailure| Some(failure.created.0) > last_joined;
    let gone = remembered.iter().filter(|f| is_recent(f.created.0) && is_unanswered(f) && has_gone(&f.name)).cloned();
    let mut failures: Vec<_> = with(Standing::Failed).map(|claim| failure(claim, class)).chain(gone).collect();
    failures.sort_by(|a, b| (&b.created, &b.name).cmp(&(&a.created, &a.name)));

    let in_a_row = failures.iter().filter(|failure| is_unanswered(failure)).count();
    let not_joining = failures.first().filter(|_| last_joined.is_none() || in_a_row >= FAILURES_IN_A_ROW).map(|last| {
        let (failed, rest) = (text::count(in_a_row, "NodeClaim"), if last_joined.is_some() { " since" } else { "" });
        let NodeFailure { name, reason, message, .. } = last;
        format!("{failed} of the current spec failed, and none has joined{rest}. {name}: {reason}: {message}")
    });
    let deadlines = standings.iter().filter_map(|(_, standing)| match standing {
        Standing::Joining(deadline) => Some(*deadline),
        _ => None,
    });
    let causes = causes(usage, class);
    let nodes = Nodes {
        total: usage.total()?,
        drifted: causes.iter().map(|cause| cause.count).sum(),
        joining: deadlines.clone().map(|_| 1).sum(),
        failed: failures.iter().map(|_| 1).sum(),
        causes,
        failures: failures.into_iter().take(REMEMBERED).collect(),
        last_joined: last_joined.map(Time),
    };
    Some(Health { nodes, not_joining, next_deadline: deadlines.flatten().min() })
}

/// Why a NodeClaim has not joined, in Karpenter's words where it has any.
pub fn failure(claim: &NodeClaim, class: Option<&Class>) -> NodeFailure {
    let (reason, message) = match &claim.obstacle {
        Some(obstacle) => (obstacle.reason.as_str(), obstacle.message.as_str()),
        None => ("NotInitialized", "Karpenter gives no reason"),
    };
    let message = redact::message(message, class.map(|class| &class.spec).as_slice());
    NodeFailure { name: claim.name.clone(), created: Time(claim.created), reason: reason.into(), message }
}

/// The commonest first.
fn causes(usage: &Usage, class: Option<&Class>) -> Vec<DriftCause> {
    let mut counts = BTreeMap::<&str, u32>::new();
    usage.claims().filter_map(|claim| claim.drift_reason(class)).for_each(|why| *counts.entry(why).or_default() += 1);
    let mut causes: Vec<_> = counts.into_iter().map(|(why, count)| DriftCause { reason: why.into(), count }).collect();
    causes.sort_by_key(|cause| std::cmp::Reverse(cause.count));
    causes
}

/// A reason of Karpenter's `Drifted` condition, in words that follow "because".
pub fn drift_in_words(reason: &str) -> &str {
    match reason {
        "NodeClassDrift" | "NodeClassDrifted" => "the class's spec changed",
        "AMIDrift" => "the class resolves to another AMI",
        "SecurityGroupDrift" => "the class resolves to other security groups",
        "SubnetDrift" => "their subnet is no longer selected",
        "CapacityReservationDrift" => "their capacity reservation is no longer selected",
        "PlacementGroupDrift" => "the class resolves to another placement group",
        "NodePoolDrifted" => "their NodePool's template changed",
        "RequirementsDrifted" => "they no longer meet their NodePool's requirements",
        "InstanceTypeNotFound" => "their instance type is no longer offered",
        _ => "Karpenter calls them drifted",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// One letter for each NodeClaim, oldest first, created a minute apart from minute 1: `J`oined, `b`ooting,
    /// `R`efused, no `c`apacity, `D`rifted, and `-` for one that has gone.
    fn fleet(letters: &str) -> Usage {
        let claim = |(index, letter): (usize, char)| {
            let is = |type_| json!({"type": type_, "status": "True", "reason": "AMIDrift"});
            let unlaunched = |reason| json!([{"type": "Launched", "status": "Unknown", "reason": reason}]);
            let conditions = match letter {
                'J' => json!([is("Initialized")]),
                'D' => json!([is("Initialized"), is("Drifted")]),
                'b' => json!([is("Launched"), {"type": "Registered", "status": "Unknown", "reason": "NodeNotFound"}]),
                'R' => unlaunched("AMINotFound"),
                'c' => unlaunched("InsufficientFreeAddressesInSubnet"),
                _ => return None,
            };
            let labels = json!({"karpenter.sh/nodepool": "p"});
            let metadata = json!({"name": index.to_string(), "creationTimestamp": minute(index + 1), "labels": labels});
            serde_json::from_value(json!({"metadata": metadata, "status": {"conditions": conditions}})).ok()
        };
        Usage { claims: Some(letters.chars().enumerate().filter_map(claim).collect()), pools: Vec::new() }
    }

    fn minute(n: usize) -> Timestamp {
        Timestamp::from_second(n as i64 * 60).unwrap()
    }

    /// Assesses each fleet in turn, and returns the last verdict.
    fn is_healthy(fleets: &str, since: usize, timeout: i64, now: usize) -> bool {
        let (since, join_timeout, now) = (Some(minute(since)), SignedDuration::from_mins(timeout), minute(now));
        let last = fleets.split(' ').fold(None, |earlier: Option<Health>, letters| {
            let earlier = earlier.as_ref().map(|health| &health.nodes);
            assess(&fleet(letters), None, Terms { since, join_timeout, earlier, now })
        });
        last.unwrap().not_joining.is_none()
    }

    #[test]
    fn nodes_are_unhealthy_when_none_has_joined_or_the_last_three_failed() {
        for (fleets, now, healthy) in [
            ("b", 10, true),
            ("b", 11, false),
            ("R", 1, false),
            ("DDb", 60, false),
            ("ccc", 60, true),
            ("bJ", 60, true),
            ("Jbb", 60, true),
            ("JbbR", 60, false),
            ("JRRRJ", 60, true),
            // Karpenter has deleted what failed, or consolidated what joined.
            ("b -", 60, false),
            ("JR J-R J--R", 60, false),
            ("J -b", 60, true),
            ("R -J", 60, true),
            ("b J", 60, true),
            // The one that joined turns out to have the old AMI.
            ("J Db", 60, false),
        ] {
            assert_eq!(is_healthy(fleets, 0, 10, now), healthy, "{fleets} at minute {now}");
        }
    }

    #[test]
    fn only_node_claims_since_the_change_count() {
        assert!(!is_healthy("JJR", 3, 10, 60));
        assert!(is_healthy("RR --", 3, 10, 60));
    }

    #[test]
    fn a_failure_from_the_second_of_the_change_counts_only_if_it_lasts() {
        let (since, join_timeout) = (minute(1) + SignedDuration::from_millis(900), SignedDuration::from_mins(10));
        let after = |seconds| {
            let now = since + SignedDuration::from_secs(seconds);
            let health = assess(&fleet("R"), None, Terms { since: Some(since), join_timeout, earlier: None, now });
            health.map(|health| (health.not_joining.is_some(), health.next_deadline))
        };
        assert_eq!([0, 5].map(after), [Some((false, Some(since + DOUBT))), Some((true, None))]);
    }

    #[test]
    fn a_long_join_timeout_does_not_outwait_karpenter() {
        assert!(!is_healthy("b", 0, 60, 16));
    }
}
