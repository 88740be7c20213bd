//! The operator beside a running Karpenter.
//!
//! A scenario is a function of a [`Fleet`]. [`on_both!`] runs it on the stand-in, and with the feature `rig-tests` on
//! Karpenter's real controllers too, so the stand-in cannot stray in anything that a scenario asserts.

mod abort;
#[cfg(feature = "rig-tests")]
mod accidents;
#[cfg(feature = "rig-tests")]
mod after;
#[cfg(feature = "rig-tests")]
mod checks;
#[cfg(feature = "rig-tests")]
mod cleanup;
#[cfg(feature = "rig-tests")]
mod clearing;
#[cfg(feature = "rig-tests")]
mod evidence;
#[cfg(feature = "rig-tests")]
mod failed_before;
#[cfg(feature = "rig-tests")]
mod fit;
mod freeze;
mod lifecycle;
#[cfg(feature = "rig-tests")]
mod outside_causes;
mod pins;
#[cfg(feature = "rig-tests")]
mod plan;
mod preflight;
#[cfg(feature = "rig-tests")]
mod preflight_ends;
#[cfg(feature = "rig-tests")]
mod preflight_kinds;
#[cfg(feature = "rig-tests")]
mod promote;
mod protection;
#[cfg(feature = "rig-tests")]
mod reboot;
#[cfg(feature = "rig-tests")]
mod recreation;
#[cfg(feature = "rig-tests")]
mod releases;
mod replacement;
#[cfg(feature = "rig-tests")]
mod rollbacks;
mod status;
#[cfg(feature = "rig-tests")]
mod status_of_pools;
#[cfg(feature = "rig-tests")]
mod success;
mod verdict;
#[cfg(feature = "rig-tests")]
mod waves;
#[cfg(feature = "rig-tests")]
mod web;
#[cfg(feature = "rig-tests")]
mod workloads;
