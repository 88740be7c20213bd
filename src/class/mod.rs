//! Keeping one class: what is stored about it, the write that takes it to its spec, and its rollback.
//!
//! | Module | Job |
//! |---|---|
//! | `snapshot` | What the cluster looks like, as far as it bears on the class |
//! | `revision`, `record`, [`mark`] | The current spec, the states of keeping it, and what outlives the resource |
//! | [`lifecycle`], [`deletion`] | The moves between those states |
//! | [`target`], [`write`] | What the class must be, and the one request that makes it so |
//! | `command` | What people ask for without a commit |
//! | [`rollouts`], [`rollback`] | How the class's writes and commands reach its rollouts, and where a rollback leads |
//! | [`earlier`] | How far the classes in `spec.rollout.after` have come |
//! | [`upgrade`] | Reading what earlier releases have stored |

mod command;
pub mod deletion;
pub mod earlier;
mod error;
pub mod lifecycle;
pub mod mark;
mod problem;
mod record;
mod revision;
pub mod rollback;
pub mod rollouts;
mod snapshot;
mod stored;
pub mod target;
#[cfg(test)]
mod tests;
pub mod upgrade;
pub mod validate;
pub mod write;

pub use command::{COMMAND_BY, Command};
pub use error::Error;
pub use mark::Mark;
pub use problem::{Problem, Problems, Reason, Task};
pub use record::{Applying, Keeping, Lifecycle, Missed, Precondition, Purpose, Record};
pub use revision::{Revision, changed_values, fingerprint};
pub use snapshot::{Karpenter, Scratch, Snapshot, follows_releases, watched_alias};
pub use stored::stored_part;
pub use target::Target;
pub use write::Write;
