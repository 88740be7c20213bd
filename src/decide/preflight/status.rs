//! How a pre-flight stands, in words.

use super::{Phase, Preflight};
use crate::api::PreflightState::{Failed, Inconclusive, Passed, Running};
use crate::api::{PreflightCheck, PreflightStatus};
use crate::decide::Snapshot;

impl Preflight {
    pub(in crate::decide) fn status(&self, seen: &Snapshot) -> PreflightStatus {
        let (name, soak) = (seen.desired.name(), &seen.desired.spec.rollout.preflight.soak);
        let (state, message) = match &self.phase {
            Phase::Idle if self.passed < self.goal => (Running, "The pre-flight is starting.".into()),
            Phase::Idle => (Passed, self.what_passed()),
            Phase::Resolving { .. } => {
                (Running, format!("Karpenter is resolving the scratch class {}.", self.class_name(seen)))
            }
            Phase::Queued { ami } => (Running, format!("A scratch node from {ami} waits for its turn to launch.")),
            Phase::Joining { ami, .. } => (Running, format!("A scratch node from {ami} is joining.")),
            Phase::Soaking { ami, .. } => (Running, format!("A scratch node from {ami} must stay ready for {soak}.")),
            Phase::Inconclusive { why, .. } => (
                Inconclusive,
                format!("{why} That is no verdict on the change, so the pre-flight will be tried again."),
            ),
            Phase::Forbidden { why, .. } => {
                let advice = "Set the chart value preflight.enabled=true, or apply deploy/preflight. It then goes on by \
                              itself.";
                (Failed, format!("The pre-flight cannot run: {why}. {advice}"))
            }
            Phase::Failed { why } => {
                let advice = format!("Correct the template, or run `nodeclass-keeper retry {name}`.");
                (Failed, format!("{why} The class is unchanged. {advice}"))
            }
        };
        PreflightStatus { check: self.goal, state, message }
    }

    fn what_passed(&self) -> String {
        let ready = "Karpenter called a copy of the class ready.";
        match (self.goal, self.booted.as_slice()) {
            (PreflightCheck::Node, []) => format!("{ready} The class has no node, so none was booted."),
            (_, []) => ready.into(),
            (_, amis) => format!("A node from {} joined and stayed ready.", amis.join(" and from ")),
        }
    }
}
