//! The NodeClassRollouts that the operator writes.

use std::time::Duration;

use serde_json::Value;

use super::{World, within};

pub const ROLLOUTS: &str = "/apis/nodeclass-keeper.dev/v1/nodeclassrollouts";
/// A rollout can take a minute for Karpenter to judge its change, and then its bakes.
const PATIENCE: Duration = Duration::from_secs(150);

impl World {
    /// The rollouts of a class, oldest first.
    pub fn rollouts(&self, class: &str) -> Vec<Value> {
        let mut rollouts = self.api.list(ROLLOUTS);
        rollouts.retain(|rollout| rollout["spec"]["class"] == class);
        rollouts.sort_by_key(number);
        rollouts
    }

    /// Waits for a rollout with this cause and phase, and returns the newest.
    #[track_caller]
    pub fn rollout(&self, class: &str, cause: &str, phase: &str) -> Value {
        self.wait_for_rollout(class, cause, phase, |_| true)
    }

    /// The same, among the rollouts of its class that began after `earlier`.
    #[track_caller]
    pub fn rollout_after(&self, earlier: &Value, cause: &str, phase: &str) -> Value {
        let class = earlier["spec"]["class"].as_str().unwrap();
        self.wait_for_rollout(class, cause, phase, |rollout| number(rollout) > number(earlier))
    }

    /// Waits until this very object has the phase, and returns it as it is then.
    #[track_caller]
    pub fn rollout_reaches(&self, rollout: &Value, phase: &str) -> Value {
        let [class, cause] = ["class", "cause"].map(|field| rollout["spec"][field].as_str().unwrap());
        self.wait_for_rollout(class, cause, phase, |now| now["metadata"]["uid"] == rollout["metadata"]["uid"])
    }

    #[track_caller]
    fn wait_for_rollout(&self, class: &str, cause: &str, phase: &str, test: impl Fn(&Value) -> bool) -> Value {
        within(PATIENCE, || {
            let rollouts = self.rollouts(class);
            let is_it = |it: &&Value| it["spec"]["cause"] == cause && it["status"]["phase"] == phase && test(it);
            rollouts.iter().rfind(is_it).cloned().ok_or_else(|| {
                let describe =
                    |it: &Value| format!("{} {} {}", it["metadata"]["name"], it["spec"]["cause"], it["status"]);
                let all: Vec<_> = rollouts.iter().map(describe).collect();
                format!("{class} has no such rollout of cause {cause} that is {phase}:\n{}", all.join("\n"))
            })
        })
    }
}

/// What people have done to a rollout, such as `Approve`, in order.
pub fn actions(rollout: &Value) -> Vec<&str> {
    rollout["status"]["actions"].as_array().into_iter().flatten().map(|it| it["action"].as_str().unwrap()).collect()
}

fn number(rollout: &Value) -> u64 {
    rollout["metadata"]["name"].as_str().unwrap().rsplit('-').next().unwrap().parse().unwrap()
}
