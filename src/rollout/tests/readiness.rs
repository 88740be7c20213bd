//! Can the class, and each of its NodePools, launch a node?

use serde_json::json;

use super::trial::Reached::*;
use super::trial::*;
use crate::api::{Lag, Source};
use crate::karpenter::label::{ARCH, ZONE};
use crate::rollout::{Progress, Suspect};

#[test]
fn a_class_fails_once_it_is_not_ready_or_has_not_been_for_three_minutes() {
    // Where Karpenter never gets as far as this generation, the clock runs from the change.
    for (condition, join_timeout, fails_at) in [
        (ready("False", Some(2)), 600, 40),
        (ready("True", Some(1)), 600, CHANGED + 180),
        (ready("Unknown", Some(2)), 600, CHANGED + 180),
        (ready("Unknown", Some(2)), 60, CHANGED + 60),
        (ready("True", Some(1)), 20, CHANGED + 20),
    ] {
        let mut trial = Trial { join_timeout, ..Trial::new() };
        merge(&mut trial.class, condition.clone());
        if fails_at > 40 {
            assert_eq!(trial.at(40).look("DD").recheck, Some(at(fails_at)), "{condition}");
            assert_eq!(trial.at(fails_at - 1).look("DD").reached, Open, "{condition}");
        }
        let look = trial.at(fails_at).look("DD");
        assert_eq!((look.sources(), look.reached), (vec![Source::Class], Halted), "{condition}");
    }
}

#[test]
fn each_write_of_the_class_gives_karpenter_its_time_anew() {
    let mut trial = Trial::new();
    for generation in 3..6 {
        merge(&mut trial.class, json!({"metadata": {"generation": generation}}));
        merge(&mut trial.class, written("kubectl", generation * HOUR));
        assert_eq!(trial.at(generation * HOUR).look("DD").reached, Open);
    }

    // Karpenter 1.0 does not say which generation it means.
    let mut trial = Trial::new();
    trial.latest().status.karpenter_lag = Some(Lag { outdated: None, unhashed: true });
    merge(&mut trial.class, ready("False", None));
    assert_eq!([9, 10].map(|second| trial.at(CHANGED + second).look("DD").reached), [Open, Halted]);
}

#[test]
fn karpenter_has_its_time_after_a_repair_that_leaves_none_in_managed_fields() {
    let mut trial = Trial::new();
    trial.look("DD");
    merge(&mut trial.class, json!({"metadata": {"generation": 4}}));
    let repaired = trial.now;
    trial.generation_moved_at = Some(repaired);
    let look = trial.look("DD");
    assert_eq!((look.reached, look.failures), (Open, Vec::new()));
    assert_eq!(trial.at(repaired + 180).look("DD").reached, Halted);
}

#[test]
fn a_class_that_is_not_ready_is_no_fault_of_a_change_that_has_succeeded_or_came_after() {
    type Edit = fn(&mut Trial);
    let edits: [Edit; 3] = [
        |trial| drop(trial.look("DD -DJ +")),
        |trial| {
            *trial = Trial::adopted("new");
            merge(&mut trial.class, ready("False", Some(2)));
            trial.change(CHANGED, "spec.role", "");
        },
        |trial| trial.is_edited = true,
    ];
    for (index, edit) in edits.into_iter().enumerate() {
        let mut trial = Trial::new();
        edit(&mut trial);
        merge(&mut trial.class, ready("False", Some(2)));
        let look = trial.look("DDD");
        assert_eq!((look.sources(), look.blames_candidate()), (vec![Source::Class], false), "edit {index}");
    }
}

#[test]
fn a_node_pool_that_could_launch_and_no_longer_can_fails_the_class() {
    let subnets = json!({"status": {"subnets": [{"id": "subnet-1", "zone": "a"}]}});
    for (key, operator, value, could, fleet, expected) in [
        (ARCH, "In", "arm64", true, "", Some(true)),
        ("beta.kubernetes.io/arch", "NotIn", "amd64", true, "", Some(true)),
        (ZONE, "In", "b", true, "", Some(true)),
        (ARCH, "In", "amd64", true, "", None),
        (ZONE, "NotIn", "b", true, "", None),
        // It could not before the change either, and fails the class only if it once did.
        (ARCH, "In", "arm64", false, "", None),
        (ARCH, "In", "arm64", false, "/D", Some(false)),
    ] {
        let mut trial = Trial::adopted("new");
        if !could {
            trial.change(CHANGED, "spec.amiFamily", "");
        }
        let requirements = json!([{"key": key, "operator": operator, "values": [value]}]);
        merge(&mut trial.pools[0], json!({"spec": {"template": {"spec": {"requirements": requirements}}}}));
        if could {
            trial.change(CHANGED, "spec.amiFamily", "");
        }
        [amis("new", &["amd64"]), subnets.clone()].into_iter().for_each(|it| merge(&mut trial.class, it));
        let found = trial.look(fleet).failures.pop().map(|it| (it.source, !it.unrelated));
        assert_eq!(found, expected.map(|is_own| (Source::NodePool, is_own)), "{key} {operator} {value}");
    }
}

#[test]
fn a_node_pool_has_time_to_follow_its_class_and_answers_for_its_own_edit() {
    let in_zone = |zone| json!({"spec": {"requirements": [{"key": ZONE, "operator": "In", "values": [zone]}]}});
    let mut trial = Trial::adopted("new");
    trial.at(0).edit_pool(in_zone("a"));
    trial.change(CHANGED, "spec.subnetSelectorTerms", "O");
    merge(&mut trial.class, json!({"status": {"subnets": [{"id": "subnet-1", "zone": "b"}]}}));
    let early = trial.at(CHANGED + 29).look("O");
    assert_eq!((early.assessment.progress, early.recheck), (Progress::AwaitingKarpenter, Some(at(CHANGED + 30))));
    assert_eq!(trial.at(CHANGED + 30).look("O").reached, Halted);

    trial.at(100).edit_pool(in_zone("b"));
    assert_eq!(trial.look("O").failures, []);
    trial.at(200).edit_pool(in_zone("mistyped"));
    assert!(matches!(trial.look("E").suspects[..], [Suspect::PoolEdit { .. }]));
}
