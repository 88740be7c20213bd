use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::api::Impact::{MayReplace, Replace};

const ARCH: &str = "kubernetes.io/arch";

fn parse<T: serde::de::DeserializeOwned>(object: Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

/// `intel` and `arm` of the NodePools of their names, created in seconds 10 and 20, and a standalone NodeClaim.
fn fleet() -> Usage {
    let claim = |(name, pool, arch, zone, second)| {
        let labels = json!({"karpenter.sh/nodepool": pool, ARCH: arch, ZONE: zone});
        let metadata =
            json!({"name": name, "labels": labels, "creationTimestamp": Timestamp::from_second(second).unwrap()});
        parse(json!({"metadata": metadata, "status": {"imageID": format!("old-{arch}")}}))
    };
    let claims =
        [("intel", "intel", "amd64", "a", 10), ("arm", "arm", "arm64", "b", 20), ("alone", "", "arm64", "b", 30)];
    Usage { claims: Some(claims.map(claim).into()), pools: Vec::new() }
}

/// Each id ends in its architecture.
fn amis(ids: &[&str]) -> Value {
    let ami = |id: &&str| json!({"id": id, "requirements": [{"key": ARCH, "operator": "In", "values": [&id[4..]]}]});
    json!({"amis": ids.iter().map(ami).collect::<Value>()})
}

/// Each id begins with its zone.
fn listed(field: &str, ids: &[&str]) -> Value {
    json!({field: ids.iter().map(|id| json!({"id": id, "zone": &id[..1]})).collect::<Value>()})
}

fn class(mut status: Value, ready: &str) -> Class {
    status["conditions"] = json!([{"type": "Ready", "status": ready}]);
    parse(json!({"status": status}))
}

fn change(field: &str, impact: Impact) -> Prediction {
    let effect = PathImpact { path: format!("spec.{field}"), impact, reason: String::new() };
    Prediction { effects: vec![effect], moves_hash: impact == Replace, ..Prediction::default() }
}

fn outcome(reach: &Reach) -> (Impact, String) {
    (reach.impact(), crate::text::list(reach.claims.iter().flatten().map(|claim| &claim.name)))
}

#[test]
fn a_preflight_settles_which_nodes_a_selector_edit_replaces() {
    const AMIS: &str = "amiSelectorTerms[0].alias";
    const GROUPS: &str = "securityGroupSelectorTerms";
    const SUBNETS: &str = "subnetSelectorTerms";
    const RESERVATIONS: &str = "capacityReservationSelectorTerms";
    let (old, new) = (amis(&["old-amd64", "old-arm64"]), amis(&["new-amd64", "new-arm64"]));
    let [groups, subnets, reserved] =
        ["securityGroups", "subnets", "capacityReservations"].map(|field| move |ids: &[&str]| listed(field, ids));
    for (field, before, after, impact, nodes) in [
        (AMIS, old.clone(), old.clone(), Impact::None, ""),
        (AMIS, old.clone(), new.clone(), Replace, "intel, arm"),
        (AMIS, old.clone(), amis(&["old-amd64", "new-arm64"]), Replace, "arm"),
        // Only the first that suits a node counts.
        (AMIS, old.clone(), amis(&["new-amd64", "old-amd64", "old-arm64", "new-arm64"]), Replace, "intel"),
        (AMIS, old.clone(), amis(&["old-arm64"]), Replace, "intel"),
        // `@latest` has moved on. Pinning what the nodes have, or what they are getting anyway, adds nothing.
        (AMIS, new.clone(), old.clone(), Impact::None, ""),
        (AMIS, new.clone(), new.clone(), Impact::None, ""),
        (GROUPS, groups(&["1", "2"]), groups(&["2", "1"]), Impact::None, ""),
        (GROUPS, groups(&["1"]), groups(&["1", "2"]), Replace, "intel, arm"),
        (SUBNETS, subnets(&["a1", "b1"]), subnets(&["a1", "a2", "b1"]), Impact::None, ""),
        (SUBNETS, subnets(&["a1", "b1", "c1"]), subnets(&["a1", "b1"]), Impact::None, ""),
        (SUBNETS, subnets(&["a1", "b1"]), subnets(&["a1"]), Replace, "arm"),
        (SUBNETS, subnets(&["a1", "a2", "b1"]), subnets(&["a1", "b1"]), MayReplace, "intel"),
        (RESERVATIONS, reserved(&["1"]), reserved(&["1", "2"]), Impact::None, ""),
        (RESERVATIONS, reserved(&["1"]), reserved(&["2"]), MayReplace, "intel, arm"),
        ("placementGroupSelector", old.clone(), old.clone(), MayReplace, "intel, arm"),
    ] {
        let resolution = (&class(before, "True"), &parse(after.clone()));
        let reach = Reach::exact(&change(field, MayReplace), &fleet(), Some(resolution));
        assert_eq!(outcome(&reach), (impact, nodes.into()), "{field}: {after}");
    }
}

#[test]
fn what_cannot_be_known_stays_open() {
    let (edit, same) = (change("securityGroupSelectorTerms", MayReplace), listed("securityGroups", &["1"]));
    let reach = |ready, usage| Reach::exact(&edit, &usage, Some((&class(same.clone(), ready), &parse(same.clone()))));
    let summary = |reach: Reach| (reach.impact(), reach.nodes(), reach.may_replace_nodes());
    assert_eq!(summary(reach("False", fleet())), (MayReplace, Some(2), true));
    assert_eq!(summary(reach("True", Usage::default())), (MayReplace, None, true));
    assert_eq!(summary(reach("True", Usage { claims: Some(Vec::new()), ..fleet() })), (MayReplace, Some(0), false));
}

#[test]
fn a_selector_that_changes_nothing_does_not_excuse_a_hashed_field() {
    let (mut edit, same) = (change("amiSelectorTerms", MayReplace), amis(&["old-amd64", "old-arm64"]));
    edit.effects.extend(change("amiFamily", Replace).effects);
    let reach = Reach::exact(&edit, &fleet(), Some((&class(same.clone(), "True"), &parse(same))));
    assert_eq!(outcome(&reach), (Replace, "intel, arm".into()));
}

#[test]
fn a_node_pool_with_its_own_kubelet_settings_is_spared_a_kubelet_edit() {
    let pool = json!({"metadata": {"name": "arm", "annotations": {crate::karpenter::NodePool::OLD_KUBELET: "{}"}}});
    let usage = Usage { pools: vec![parse(pool)], ..fleet() };
    for (moves_hash, nodes) in [(false, "intel"), (true, "intel, arm")] {
        let edit = Prediction { moves_hash, ..change("kubelet.maxPods", Replace) };
        assert_eq!(outcome(&Reach::new(&edit, &usage)), (Replace, nodes.into()));
    }
}
