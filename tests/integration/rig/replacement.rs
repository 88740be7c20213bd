//! The operator keeps a class while Karpenter launches, drifts and replaces nodes from it.

use std::collections::BTreeSet;

use crate::support::*;

on_both!(
    a_change_replaces_every_node_within_the_budget,
    a_repaired_field_replaces_no_node,
    a_revert_spares_the_nodes_not_yet_replaced,
);

const SECOND_DNS: &str = "10.100.0.53";

fn set_budget(fleet: &Fleet, nodes: usize) {
    fleet.node_pool("general", "a", json!({"disruption": {"budgets": [{"nodes": nodes.to_string()}]}}));
}

/// Gives the class `a` this many nodes.
fn populate(fleet: &Fleet, nodes: usize, budget: usize) -> Vec<Instance> {
    set_budget(fleet, budget);
    fleet.workload("web", nodes, none());
    let instances = fleet.steady(nodes);
    fleet.reaches("a", "RolledOut", "NodesCurrent");
    instances
}

fn ids(instances: &[Instance]) -> BTreeSet<&str> {
    instances.iter().map(|instance| instance.id.as_str()).collect()
}

/// The most claims that were on their way out at one time.
fn most_disrupted(claims: &Recording) -> usize {
    let mut leaving = BTreeSet::new();
    let count = |(_, event): (_, Value)| {
        let claim = &event["object"];
        let is_leaving =
            claim["metadata"]["deletionTimestamp"].is_string() || condition(claim, "DisruptionReason").is_object();
        // Karpenter stops counting a node against the budget once it has had EC2 end the instance.
        let is_gone = event["type"] == "DELETED" || condition(claim, "InstanceTerminating")["status"] == "True";
        let name = claim["metadata"]["name"].to_string();
        if is_leaving && !is_gone {
            leaving.insert(name)
        } else {
            leaving.remove(&name)
        };
        leaving.len()
    };
    claims.take().into_iter().map(count).max().unwrap_or(0)
}

/// Karpenter's hash sees the first change. The other two need the rollout tag.
fn a_change_replaces_every_node_within_the_budget(fleet: &Fleet) {
    let _operator = fleet.operator();
    let mut template = json!({"kubelet": {"clusterDNS": [DNS, SECOND_DNS]}});
    fleet.keep("a", template.clone(), none());
    let mut old = populate(fleet, 3, 2);
    let claims = fleet.api.record(&fleet.nodes("nodeclaims"));

    let has_disk: fn(&Instance) -> bool = |instance| instance.volumes_gib == [100];
    for (edit, has_it) in [
        (disk("100Gi"), has_disk),
        (json!({"ipPrefixCount": 2}), |instance| instance.ip_prefix_count == 2),
        (json!({"kubelet": {"clusterDNS": [SECOND_DNS, DNS]}}), |instance| {
            instance.user_data.find(SECOND_DNS).unwrap() < instance.user_data.find(DNS).unwrap()
        }),
    ] {
        assert!(!old.iter().any(has_it), "{edit}");
        template = merged(template, edit.clone());
        fleet.keep("a", template.clone(), none());

        fleet.reaches("a", "RolledOut", "NodesDrifted");
        within(std::time::Duration::from_secs(180), || match condition(&fleet.dnc("a"), "RolledOut") {
            done if done["status"] == "True" => Ok(()),
            other => Err(other.to_string()),
        });
        assert!(ids(&fleet.instances()).is_disjoint(&ids(&old)), "RolledOut is True while an old node runs: {edit}");
        old = fleet.steady_with(3, has_it);
        assert!((1..=2).contains(&most_disrupted(&claims)), "{edit}");
    }
}

fn a_repaired_field_replaces_no_node(fleet: &Fleet) {
    let mut operator = fleet.operator();
    let kept = fleet.keep("a", none(), none());
    // Karpenter may see any loss before its repair, and only the budget decides whether it acts on it at once.
    let before = populate(fleet, 2, 0);

    operator.process.kill();
    fleet.damage("a", lose_dns());
    until(|| fleet.drift(), |reasons| *reasons == ["NodeClassDrift"; 2]);
    let _operator = fleet.operator();
    let repaired = fleet.restored(&kept);
    fleet.steady(2);

    // A third node takes Karpenter longer than a look at the first two does.
    let after = populate(fleet, 3, 3);
    assert!(ids(&after).is_superset(&ids(&before)));
    assert!(after.iter().all(|instance| instance.user_data.contains(DNS)));
    assert_eq!(
        fleet.class("a")["metadata"]["generation"],
        repaired["metadata"]["generation"],
        "a spec is written at rest"
    );
}

fn a_revert_spares_the_nodes_not_yet_replaced(fleet: &Fleet) {
    let _operator = fleet.operator();
    let kept = fleet.keep("a", none(), none());
    let before = populate(fleet, 3, 3);
    let pin = |value: Value| {
        for instance in &before[1..] {
            let patch = json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": value}}});
            fleet.api.merge("admin", &format!("/api/v1/nodes/{}", instance.id), &patch).unwrap();
        }
    };
    pin(json!("true"));
    fleet.keep("a", json!({"ipPrefixCount": 2}), none());
    let prefixes = || fleet.instances().iter().map(|instance| instance.ip_prefix_count).collect::<Vec<_>>();
    until(prefixes, |counts| *counts == [0, 0, 2]);

    assert_eq!(fleet.keep("a", none(), none())["spec"], kept["spec"]);
    let is_drifted = |instance: &Instance| {
        fleet.claims().iter().any(|claim| instance.backs(claim) && condition(claim, "Drifted").is_object())
    };
    until(|| before.iter().any(is_drifted), |any| !any);
    pin(Value::Null);
    let after = fleet.steady_with(3, |instance| instance.ip_prefix_count == 0);
    assert!(ids(&after).is_superset(&ids(&before[1..])));
    fleet.reaches("a", "RolledOut", "NodesCurrent");
}
