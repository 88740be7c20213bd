//! Every decision. Nothing here does I/O or reads a clock.
//!
//! Read it in this order:
//!
//! 1. [`record`]: the named states of a class's lifecycle, as status stores them.
//! 2. `lifecycle`: the moves between those states.
//! 3. `baseline`, `proposal` and `gate`: what a new template is compared with, what it would do, and whether it may.
//! 4. [`machine`]: [`step`], which turns all that into requests. The controller and the simulation both drive it.
//!
//! [`forecast`] gives `plan` the gate's answer without the requests.

pub mod backoff;
mod baseline;
mod deletion;
mod dry_run;
mod error;
mod forecast;
mod gate;
mod lifecycle;
pub mod machine;
mod mark;
mod notice;
pub mod order;
mod pace;
pub mod preflight;
mod problem;
mod progress;
mod proposal;
mod reach;
pub mod record;
mod revision;
#[cfg(test)]
mod simulation;
mod snapshot;
mod status;
mod target;
mod validate;
pub mod write;

pub use dry_run::{DryRuns, Question};
pub use error::Error;
pub use forecast::{Forecast, as_kept, forecast, forecast_abort};
pub use machine::step;
pub use notice::Notice;
pub use problem::{Problem, Reason};
pub use reach::Reach;
pub use snapshot::{Karpenter, Scratch, Snapshot};
pub use target::Target;
pub use validate::validate;
pub use write::Write;

/// The most paths that one list in status holds.
pub const MAX_LISTED: usize = 50;
