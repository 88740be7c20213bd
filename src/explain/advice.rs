//! What to do about a failure.

use crate::NAME;
use crate::decide::rollout::{Failure, FailureKind, Rollout, Suspect};

/// `abort` is the class's name and the flags for that command.
pub fn for_failure(failure: &Failure, rollout: &Rollout, api_version: &str, abort: &str) -> String {
    let undo = |suspect: &Suspect| match suspect {
        Suspect::Change(_) if rollout.way_back(api_version).is_ok() => {
            format!("`{NAME} abort {abort}` goes back to the last good spec, as does a revert in Git")
        }
        Suspect::Change(_) => "revert that change in Git".into(),
        Suspect::ClassEdit(_) => "undo that write of the class".into(),
        Suspect::PoolEdit { pool, .. } => format!("undo that write of NodePool {pool}"),
        Suspect::NewAmi(_) => "pin the AMI version that the old nodes have".into(),
        Suspect::TakenBack => "those nodes must go, and no PodDisruptionBudget should be loosened for that".into(),
    };
    match (failure.suspects.as_slice(), failure.kind) {
        ([], FailureKind::NodesNotJoining) => {
            "read that instance's console output, and check the node role's access entry, security groups and routes"
                .into()
        }
        ([], FailureKind::NodePoolCannotLaunch) => {
            "make the NodePool's requirements and the class's selectors fit".into()
        }
        ([], FailureKind::ClassNotReady) => "correct what Karpenter names, in the class or in AWS".into(),
        ([], FailureKind::WorkloadsFailing) => "read that pod's log, and compare its node with an older one".into(),
        (suspects, _) => suspects.iter().map(undo).collect::<Vec<_>>().join("; or else "),
    }
}
