//! The one reason that `kubectl get` shows for a resource.

use crate::api::{Status, Summary, WaveState};
use crate::text;

/// Returns the first of these that is true: nodes or pods fail, a person must act, the class is not ready, the resource
/// is paused, missing pods stop the rollout, a wave is under way, old nodes are left, or all is well.
pub(super) fn of(status: &Status, is_paused: bool) -> Option<Summary> {
    let summary = |reason: &str, message: &str| Summary { reason: reason.into(), message: text::clip(message, 1024) };
    let condition = |type_, truth| {
        status.condition(type_).filter(|it| it.status == truth).map(|it| summary(&it.reason, &it.message))
    };
    let wave = status.rollout.as_ref().filter(|wave| wave.state != WaveState::Pending);
    let wave = wave.map(|wave| (wave.state, summary(&format!("{:?}", wave.state), &wave.to_string())));
    let in_order = [
        condition("NodesHealthy", "False"),
        condition("WorkloadsHealthy", "False"),
        wave.clone().filter(|(state, _)| *state == WaveState::Halted).map(|(_, halt)| halt),
        condition("Stalled", "True"),
        condition("Ready", "False"),
        is_paused.then(|| summary("Paused", "The operator only observes the class.")),
        condition("WorkloadsHealthy", "Unknown").filter(|it| it.reason != "PodsUnavailable"),
        wave.map(|(_, wave)| wave),
        condition("RolledOut", "False"),
        condition("RolledOut", "Unknown"),
        condition("Ready", "True"),
    ];
    in_order.into_iter().flatten().next()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::explain::tests::fixture::with;

    #[test]
    fn trouble_is_never_hidden_behind_a_milder_reason() {
        let (in_sync, drifted) = ("Ready=True:InSync", "RolledOut=False:NodesDrifted");
        let awaiting = ["Ready=False:AwaitingApproval", "Stalled=True:AwaitingApproval"];
        for (conditions, wave, is_paused, expected) in [
            (&[in_sync, "WorkloadsHealthy=Unknown:PodsUnavailable"][..], None, false, "InSync"),
            (&[in_sync], None, true, "Paused"),
            (&[in_sync, drifted], None, false, "NodesDrifted"),
            (&[in_sync, drifted], Some("Pending"), false, "NodesDrifted"),
            (&[in_sync, drifted], Some("Baking"), false, "Baking"),
            (&[in_sync, "WorkloadsHealthy=Unknown:SecondTry"], Some("AwaitingPods"), false, "SecondTry"),
            (&[in_sync, "Stalled=True:RolloutBlocked"], Some("Blocked"), false, "RolloutBlocked"),
            (&[in_sync, "WorkloadsHealthy=False:WorkloadsFailing"], Some("Halted"), true, "WorkloadsFailing"),
            (&["Ready=False:Preflight"], Some("Baking"), false, "Preflight"),
            (&awaiting, Some("Halted"), false, "Halted"),
            (&[awaiting[0], awaiting[1], "NodesHealthy=False:NodesNotJoining"], None, false, "NodesNotJoining"),
        ] {
            let mut status = with(conditions)["status"].take();
            status["rollout"] =
                json!(wave.map(|it| json!({"wave": 1, "waves": 2, "state": it, "held": 1, "message": ""})));
            let summary = of(&serde_json::from_value(status).unwrap(), is_paused).unwrap();
            assert_eq!(summary.reason, expected, "{conditions:?}");
        }
    }
}
