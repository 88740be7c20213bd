//! From v1.15 Karpenter can reboot a node for repair, which makes its NodeClaim uninitialized again.

use super::command;
use super::web::*;
use crate::support::*;

/// Commits a reboot as Karpenter's repair does, once a fault has lasted for minutes. Karpenter's own controller does the rest.
fn request_reboot(fleet: &Fleet, url: &str) {
    let requested = json!({
        "type": "Rebooting", "status": "True", "reason": "RebootRequested", "message": "rebooting for a test",
        "lastTransitionTime": jiff::Timestamp::now().strftime("%FT%TZ").to_string(),
    });
    let patch = json!([{"op": "add", "path": "/status/conditions/-", "value": requested}]);
    fleet.api.send("PATCH", &format!("{url}/status"), "application/json-patch+json", &patch).unwrap();
}

#[test]
fn a_new_node_that_is_rebooted_for_repair_has_not_failed_and_is_not_deleted() {
    let fleet = &Fleet::real_at(V1_15, &[]).with_rollout_rights();
    let _operator = fleet.operator();
    web(fleet, canary("1h"), 2);
    fleet.keep("web", disk("60Gi"), canary("1h"));
    fleet.wave("web", 1, "Baking");
    let machine = fleet.instances().into_iter().find(|instance| instance.volumes_gib == [60]).unwrap();
    let url = Api::url(&fleet.claims().into_iter().find(|claim| machine.backs(claim)).unwrap());

    // Karpenter evicts the pod first, and would sometimes launch another node for it.
    edit_pool(fleet, json!({"limits": {"cpu": "0"}}));
    request_reboot(fleet, &url);
    until(|| fleet.api.get(&url), |claim| condition(claim, "Initialized")["reason"] == "Rebooting");
    fleet.aws(|aws| aws.fail(&machine.id, Boot::StaysNotReady));
    // That takes all of joinTimeout, by which any other node would have failed.
    let stalled = fleet.reaches("web", "Stalled", "Inconclusive");
    assert_eq!(json!([stalled["status"]["nodes"]["failed"], stalled["status"]["nodes"]["joining"]]), json!([0, 0]));
    assert!(!command(fleet, &["status", "web"]).out.contains("delete nodeclaim"));

    fleet.aws(|aws| aws.faults.clear());
    let booted = json!({"status": {"nodeInfo": {"bootID": "second"}}});
    fleet.api.merge("kubelet", &format!("/api/v1/nodes/{}/status", machine.id), &booted).unwrap();
    until(|| fleet.api.get(&url), |claim| condition(claim, "Initialized")["status"] == "True");
    edit_pool(fleet, json!({"limits": null}));
    set_bake(fleet, "1s");
    fleet.rollout("web", "Template", "Succeeded");
    assert_eq!(untouched(fleet, &[machine]), 1);
    assert!(!fleet.events("web").iter().any(|event| event.starts_with("SecondTry")));
}
