//! What status, `kubectl get` and metrics say of nodes and of past changes.

use crate::support::*;

/// Class `a`, whose one node has drifted with no change of the class, in a NodePool with this budget.
fn drifted_under(world: &World, budget: Value) {
    world.resource("a").keep_with_a_node();
    let pool = world.karpenter().node_pool("pool", "a", none());
    let budgets = json!({"spec": {"disruption": {"consolidateAfter": "1m", "budgets": [budget]}}});
    world.api.merge("git", &Api::url(&pool), &budgets).unwrap();
    let hash = json!({"metadata": {"annotations": {"karpenter.k8s.aws/ec2nodeclass-hash": "another"}}});
    world.api.merge("karpenter", &format!("{}/a-node", world.nodes("nodeclaims")), &hash).unwrap();
}

#[test]
fn drift_that_no_change_has_caused_and_no_budget_lets_go_is_named_as_both() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    drifted_under(&world, json!({"nodes": "0"}));
    assert_has(&world.warns("a", &["RolloutBlocked"]), &["NodePool pool"]);
    let rolled_out = condition(&world.reaches("a", "RolledOut", "NodesDrifted"), "RolledOut").to_string();
    assert_has(&rolled_out, &["No change of the template has caused that"]);
}

#[test]
fn nodes_that_wait_for_a_budgets_window_are_counted_apart_and_are_no_warning() {
    let world = World::new(V1_14);
    let operator = world.operator();
    let hour = jiff::Timestamp::now().as_second() / 3600 % 24;
    drifted_under(&world, json!({"nodes": "0", "schedule": format!("0 {hour} * * *"), "duration": "2h"}));
    until(|| operator.metric(r#"nodes_awaiting_window{nodeclass="a"}"#), |waiting| *waiting == Some(1.0));
    assert_eq!(world.reaches("a", "RolledOut", "NodesDrifted")["status"]["warnings"], Value::Null);
}

#[test]
fn history_has_the_changes_of_the_last_ten_rollouts_and_the_wide_table_the_hash_to_approve() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    world.resource("a").keep_with_a_node();
    (0..11).for_each(|n| drop(world.resource("a").with(json!({"context": n.to_string()})).keep()));
    // The tenth is the stable one, which created the class.
    let status = until(|| world.dnc("a")["status"].take(), |status| status["history"][9].is_null());
    assert_eq!((status["history"].as_array().unwrap().len(), &status["history"][0]["hash"]), (9, &status["driftHash"]));

    let held = world.resource("a").manual().with(disk("60Gi")).held();
    let table = run(world.kubectl().args(["get", "dnc", "-o", "wide"]), "").ok();
    let (head, row) = table.split_once('\n').unwrap();
    assert!(row[head.find("CHANGE").unwrap()..].starts_with(held["hash"].as_str().unwrap()), "{table}");
}

#[test]
fn a_repair_that_only_removes_a_field_gives_karpenter_its_time() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let kept = world.resource("a").option(json!({"rollout": {"joinTimeout": "1s"}})).keep_with_a_node();
    // Karpenter gets ten seconds, and the last write that managedFields shows must be older.
    (0..11).for_each(|_| crate::rollback::next_second());
    let versions = world.api.record(&world.dncs());
    world.damage("a", json!({"context": "rival"}));
    world.restored(&kept);
    world.settle();
    world.karpenter().stamp("a");
    let versions = versions.through(&world.reaches("a", "RolledOut", "NodesCurrent"));
    for version in versions.iter().filter(|version| version["metadata"]["name"] == "a") {
        assert_eq!(condition(version, "Stalled")["status"], "False", "{}", version["status"]);
    }
}
