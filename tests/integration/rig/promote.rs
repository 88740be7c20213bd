//! `promote` ends the present wait, and with `--full` every optional one.

use super::command;
use super::preflight::{leaves_nothing, operator_with_rights};
use super::web::*;
use crate::support::*;

/// Every bake outlasts the test, the last one too.
fn slow_waves(second_approval: &str) -> Value {
    json!({"rollout": {"waves": [{"nodes": 1, "bake": "1h"}, {"nodes": 2, "bake": "1h", "approval": second_approval}]}})
}

#[test]
fn promote_ends_one_bake_at_a_time() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = fleet.operator();
    let old = web(fleet, slow_waves("Automatic"), 3);
    fleet.keep("web", disk("60Gi"), slow_waves("Automatic"));
    fleet.wave("web", 1, "Baking");
    let rollout = fleet.rollout("web", "Template", "Progressing");
    assert_has(&command(fleet, &["promote", "web"]).err, &["nothing was done", "--yes"]);
    assert_eq!(untouched(fleet, &old), 2);

    command(fleet, &["promote", "web", "--yes"]).ok();
    fleet.wave("web", 2, "Baking");
    assert_eq!(untouched(fleet, &old), 1);

    // `RolledOut` does not wait for the last bake, and the rollout does.
    command(fleet, &["promote", "web", "--yes"]).ok();
    fleet.steady_with(3, |instance| instance.volumes_gib == [60]);
    fleet.reaches("web", "RolledOut", "NodesCurrent");
    fleet.settle();
    assert_eq!(story(fleet), ["Adoption Succeeded", "Template Progressing"]);

    command(fleet, &["promote", "web", "--yes"]).ok();
    let succeeded = fleet.rollout_reaches(&rollout, "Succeeded");
    assert_eq!(actions(&succeeded), ["Promote"; 3]);
    assert_eq!([&succeeded["status"]["wave"], &succeeded["status"]["replaced"]], ["3/3", "3/3"]);
    assert!(succeeded["status"]["actions"][0]["time"].is_string());
    assert_ne!(command(fleet, &["promote", "web", "--yes"]).code, 0, "nothing is left to promote");
}

#[test]
fn promote_full_skips_the_remaining_waves_and_the_optional_steps_of_the_gate_for_one_change() {
    let fleet = &Fleet::real().with_rollout_rights();
    let _operator = operator_with_rights(fleet);
    let manual = json!({"rollout": {"approval": "Manual"}});
    web(fleet, slow_waves("Manual"), 3);
    fleet.keep("web", disk("60Gi"), slow_waves("Manual"));
    fleet.wave("web", 1, "Baking");
    let in_waves = fleet.rollout("web", "Template", "Progressing");
    command(fleet, &["promote", "web", "--full", "--yes"]).ok();
    fleet.steady_with(3, |instance| instance.volumes_gib == [60]);
    assert_eq!(actions(fleet.rollouts("web").last().unwrap()), ["PromoteFull"]);

    // The next change would wait for an approval, for a class that waits itself, and for an hour of pre-flight.
    fleet.populate("batch", manual.clone(), 1, "100%");
    fleet.established(4);
    fleet.declare("batch", disk("70Gi"), manual.clone());
    fleet.synced("batch", "AwaitingApproval");
    let gate = json!({"rollout": {"after": ["batch"], "preflight": {"check": "Node", "soak": "1h"}}});
    let options = merged(merged(slow_waves("Manual"), manual), gate);
    fleet.declare("web", disk("70Gi"), options.clone());
    fleet.synced("web", "AwaitingApproval");
    let at_the_gate = fleet.rollout_after(&in_waves, "Template", "Pending");

    let asked = command(fleet, &["promote", "web", "--full"]);
    assert_has(&asked.out, &["pre-flight", "approval", "wave"]);
    assert_has(&asked.err, &["nothing was done", "--yes"]);
    fleet.settle();
    fleet.synced("web", "AwaitingApproval");

    command(fleet, &["promote", "web", "--full", "--yes"]).ok();
    fleet.synced("web", "InSync");
    let machines = fleet.steady_with(4, |instance| instance.volumes_gib != [60]);
    assert_eq!(machines.iter().filter(|it| it.volumes_gib == [70]).count(), 3);
    leaves_nothing(fleet, &["web"]);
    let promoted = fleet.rollouts("web").pop().unwrap();
    assert_eq!(
        (&promoted["metadata"]["uid"], actions(&promoted)),
        (&at_the_gate["metadata"]["uid"], vec!["PromoteFull"])
    );
    fleet.synced("batch", "AwaitingApproval");

    fleet.declare("web", disk("80Gi"), options);
    fleet.synced("web", "AwaitingApproval");
}
