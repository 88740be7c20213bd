//! How the operator tells people and machines what it does: metrics, Events, logs and probes.

pub mod events;
mod gauges;
mod http;
pub mod logs;
mod metrics;

pub use self::http::{Probed, serve};
pub use metrics::Metrics;
