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
mod error;
mod gate;
pub mod lifecycle;
pub mod machine;
pub mod preflight;
mod progress;
pub mod record;
#[cfg(test)]
mod simulation;
mod snapshot;
mod status;
pub mod write;

pub use error::Error;
pub use gate::dry_run::{DryRuns, Question};
pub use gate::forecast::{Forecast, as_kept, forecast, forecast_abort};
pub use gate::reach::Reach;
pub use gate::validate::validate;
pub use machine::step;
pub use snapshot::{Karpenter, Scratch, Snapshot};
pub use status::notice::Notice;
pub use status::problem::{Problem, Reason};
pub use write::Write;
pub use write::target::Target;

/// The most paths that one list in status holds.
pub const MAX_LISTED: usize = 50;
