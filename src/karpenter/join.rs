//! How one NodeClaim fares on its way from launch to ready, and whose fault it is if it gets stuck.

use jiff::{SignedDuration, Timestamp};

use super::{NodeClaim, Stage};

/// Karpenter deletes a NodeClaim that has not launched after 5 minutes, or not registered after 15. It must count
/// as failed before that, or a longer `joinTimeout` would never see a failure.
const LAUNCH_LIMIT: SignedDuration = SignedDuration::from_secs(5 * 60 - 20);
const REGISTRATION_LIMIT: SignedDuration = SignedDuration::from_secs(15 * 60 - 20);

/// Whose fault a launch error is, from the gravest down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blame {
    Spec,
    Unknown,
    /// AWS's, or something that is not ready yet.
    Passing,
    Capacity,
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
    let blame = |text: &str| {
        let found = BLAMES.iter().find(|(_, phrases)| phrases.split('|').any(|phrase| text.contains(phrase)));
        found.map_or(Blame::Unknown, |(blame, _)| *blame)
    };
    // On v1.0 the message joins what EC2 said of each offering, so one without capacity can hide a fault of the spec.
    let gravest_part = error.message.split("; ").map(blame).min().unwrap_or(Blame::Unknown);
    Some(Some(blame(&error.reason)).filter(|blame| *blame != Blame::Unknown).unwrap_or(gravest_part))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JoinState {
    Joined,
    /// With the time at which it will have failed, unless it lacks capacity.
    Joining(Option<Timestamp>),
    Failed,
    /// At that time, before it could join or fail: see [`why_lost`].
    Deleted(Timestamp),
}

pub fn state(claim: &NodeClaim, join_timeout: SignedDuration, now: Timestamp) -> JoinState {
    let limit = match (claim.stage, launch_blame(claim)) {
        (Stage::Initialized, _) => return JoinState::Joined,
        (_, Some(Blame::Spec)) => return JoinState::Failed,
        (_, Some(Blame::Capacity)) => None,
        (_, Some(Blame::Unknown | Blame::Passing)) => Some(join_timeout.min(LAUNCH_LIMIT)),
        (Stage::Launched, _) => Some(join_timeout.min(REGISTRATION_LIMIT)),
        _ => Some(join_timeout),
    };
    match (limit.and_then(|limit| claim.created.checked_add(limit).ok()), claim.deleted_at) {
        (Some(deadline), deleted) if deadline <= deleted.unwrap_or(now) => JoinState::Failed,
        (_, Some(deleted)) => JoinState::Deleted(deleted),
        (deadline, None) => JoinState::Joining(deadline),
    }
}

/// A reason and a message, in Karpenter's words where it has any. They may quote `userData`.
pub fn why_not_joined(claim: &NodeClaim) -> (&str, &str) {
    claim.obstacle.as_ref().map_or(("NotInitialized", "Karpenter gives no reason"), |it| (&it.reason, &it.message))
}

/// The same for a NodeClaim that goes before it initializes. None if that says nothing of its spec: where there is no
/// capacity, Karpenter deletes one before its launch.
pub fn why_lost(claim: &NodeClaim) -> Option<(&str, &str)> {
    const LOST: &str = "Its instance launched and was gone before it joined, as with a KMS key that lacks a grant, or \
                        failed status checks. EC2 has the instance's state reason";
    match claim.stage {
        Stage::Pending => launch_blame(claim).filter(|blame| *blame != Blame::Capacity).map(|_| why_not_joined(claim)),
        _ => Some(("InstanceLost", LOST)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_launch_error_is_for_lack_of_capacity_only_if_that_is_all_that_it_says() {
        for (reason, message, expected) in [
            ("AMINotFound", "", Blame::Spec),
            ("VCPULimitExceeded", "An instance was requested that would exceed your VCPU quota", Blame::Capacity),
            ("InstanceProfileNameInvalid", "Instance profile name does not exist", Blame::Passing),
            ("LaunchFailed", "Error creating instance", Blame::Unknown),
            ("LaunchFailed", "UnfulfillableCapacity: none; InsufficientInstanceCapacity: none", Blame::Capacity),
            ("LaunchFailed", "UnfulfillableCapacity: none; InvalidBlockDeviceMapping: too small", Blame::Unknown),
            ("LaunchFailed", "UnfulfillableCapacity: none; AuthFailure: Not authorized for images", Blame::Spec),
        ] {
            let launched = json!({"type": "Launched", "status": "Unknown", "reason": reason, "message": message});
            let claim = serde_json::from_value(json!({"status": {"conditions": [launched]}})).unwrap();
            assert_eq!(launch_blame(&claim), Some(expected), "{reason}: {message}");
        }
    }
}
