//! The real binary against a real API server. Each test has a control plane of its own.

#[path = "../harness/mod.rs"]
mod harness;

mod adoption;
mod approval;
mod assets;
mod chaos;
mod cli;
mod connections;
mod conversion;
mod declaration;
mod deletion;
mod failures;
#[cfg(feature = "kubelet-tests")]
mod kubelets;
mod lifecycle;
mod manual;
mod node_policy;
mod options;
mod process;
mod repair;
mod reporting;
mod rig;
mod rollback;
mod rollout;
mod rollout_objects;
mod support;
mod templates;
#[cfg(feature = "tool-tests")]
mod tools;
mod upgrade;
mod upgrade_rollouts;
mod verdict;
