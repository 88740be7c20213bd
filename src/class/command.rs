//! What people ask of the operator without a commit: annotations that the commands set on a `DesiredNodeClass`.
//!
//! An annotation outlives its moment. Left as a plain "yes", it would approve the same change again next month, abort
//! the next one, or come back with a backup. So its value is a token for one resource, one current revision and one
//! subject, and it means nothing once any of those has moved on. The operator never has to remove it.

use serde_json::json;

use super::Record;
use crate::api::DesiredNodeClass;
use crate::spec;

/// Each command sets this annotation to the user that it runs as, which the rollout then records.
pub const COMMAND_BY: &str = "nodeclass-keeper.dev/command-by";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command<'a> {
    /// Let the change with this hash through.
    Approve(&'a str),
    /// Block the template with this drift hash at the gate.
    Cancel(&'a str),
    /// Roll back from the current revision.
    Abort,
    /// Let the aborted template with this drift hash go to the gate again.
    LiftAbort(&'a str),
    /// Run the pre-flight again after this attempt at it.
    Rerun(&'a str),
    /// Let this wave start.
    ApproveWave(&'a str),
    /// Let the waves go on after this halt.
    LiftHalt(&'a str),
    /// Let the change go on that an earlier class's failure has stopped.
    LiftStop(&'a str),
    /// Take this AMI release, however young it is and whatever has become of it.
    Take(&'a str),
    /// End the wait that the rollout is in at this moment.
    Promote(&'a str),
    /// Let the rollout of this name skip its waves and the optional steps of the gate.
    PromoteFull(&'a str),
}

impl Command<'_> {
    pub fn annotation(self) -> &'static str {
        match self {
            Self::Approve(_) => "nodeclass-keeper.dev/approve",
            Self::Cancel(_) => "nodeclass-keeper.dev/cancel",
            Self::Abort => "nodeclass-keeper.dev/abort",
            Self::LiftAbort(_) => "nodeclass-keeper.dev/retry",
            Self::Rerun(_) => "nodeclass-keeper.dev/retry-preflight",
            Self::ApproveWave(_) => "nodeclass-keeper.dev/approve-wave",
            Self::LiftHalt(_) => "nodeclass-keeper.dev/retry-waves",
            Self::LiftStop(_) => "nodeclass-keeper.dev/retry-after",
            Self::Take(_) => "nodeclass-keeper.dev/take",
            Self::Promote(_) => "nodeclass-keeper.dev/promote",
            Self::PromoteFull(_) => "nodeclass-keeper.dev/promote-full",
        }
    }

    /// The annotation that must go when this one is set. Both would hold, with nothing to tell which came last.
    pub fn overrides(self) -> Option<&'static str> {
        match self {
            Self::Cancel(template) => Some(Self::LiftAbort(template).annotation()),
            Self::LiftAbort(template) | Self::Take(template) => Some(Self::Cancel(template).annotation()),
            Self::Approve(_)
            | Self::Abort
            | Self::Rerun(_)
            | Self::ApproveWave(_)
            | Self::LiftHalt(_)
            | Self::LiftStop(_)
            | Self::Promote(_)
            | Self::PromoteFull(_) => None,
        }
    }

    pub fn token(self, desired: &DesiredNodeClass, record: &Record) -> String {
        let (subject, generation) = match self {
            // A change that is withdrawn and pushed again is asked for anew, though no revision has landed between.
            Self::Approve(subject) | Self::Cancel(subject) | Self::LiftAbort(subject) => {
                (subject, desired.metadata.generation)
            }
            Self::Rerun(subject)
            | Self::ApproveWave(subject)
            | Self::LiftHalt(subject)
            | Self::LiftStop(subject)
            | Self::Take(subject)
            | Self::Promote(subject)
            | Self::PromoteFull(subject) => (subject, None),
            Self::Abort => ("revision", None),
        };
        format!("{subject}.{}", spec::digest(json!([record.keeper, record.lifecycle.landed_revision(), generation])))
    }

    pub fn is_given(self, desired: &DesiredNodeClass, record: &Record) -> bool {
        desired.annotation(self.annotation()).is_some_and(|given| given == self.token(desired, record))
    }
}
