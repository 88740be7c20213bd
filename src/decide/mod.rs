//! Every decision. Nothing here does I/O or reads a clock.
//!
//! | Room | Decides |
//! |---|---|
//! | [`record`] | Nothing: it is what status stores, as named states |
//! | [`lifecycle`] | The moves between those states |
//! | [`releases`] | Which version a template's `@latest` means |
//! | `gate` | What a new template would do, and whether it may |
//! | [`after`] | Whether the classes that go first have finished |
//! | [`preflight`] | Whether a change works on a copy of the class, and on one node of each kind |
//! | [`rollout`] | How a change fares on the real nodes, and where the way back leads |
//! | [`holds`] | Which nodes to keep Karpenter from, and which to let go |
//! | [`clearing`] | Which nodes of a change that was taken back to taint and to delete |
//! | [`write`] | The one request that takes a class to its spec |
//! | `status` | What people are told |
//! | [`machine`] | Which request comes next. The controller and the simulation both drive its [`step`] |
//!
//! [`forecast`] gives the commands the gate's answer without the requests.

pub mod after;
pub mod backoff;
pub mod clearing;
mod error;
mod gate;
pub mod holds;
pub mod lifecycle;
pub mod machine;
pub mod preflight;
pub mod record;
pub mod releases;
pub mod rollout;
#[cfg(test)]
mod simulation;
mod snapshot;
mod status;
pub mod write;

pub use error::Error;
pub use gate::dry_run::{DryRuns, Question};
pub use gate::forecast::{Forecast, as_kept, forecast};
pub use gate::reach::Reach;
pub use gate::validate::validate;
pub use machine::step;
pub use snapshot::{Karpenter, Scratch, Snapshot};
pub use status::notice::Notice;
pub use status::problem::{Problem, Problems, Reason, Task};
pub use status::whole_seconds;
pub use write::Write;
pub use write::target::Target;

/// The most paths that one list in status holds.
pub const MAX_LISTED: usize = 50;
