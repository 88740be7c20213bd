//! What runs on the nodes: how each pod and node fares, and what keeps a pod from being evicted.
//!
//! Nothing that a pod's owner wrote is kept but names. A container's status message can quote its arguments, its
//! environment or its last output, so it is never even parsed.

mod census;
pub mod eviction;
mod hold;
mod node;
mod placement;
mod pod;
#[cfg(test)]
mod tests;
mod vitals;

pub use census::{Census, Roll, SandboxEvent, Sight};
pub use hold::{Hold, HoldPatch, Holder, Reasons};
pub use node::{Node, TAKEN_BACK};
pub use pod::{Pod, Sighting};
pub use vitals::{Clock, Health, Key, Trouble, Vitals};
