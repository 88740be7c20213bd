use serde_json::json;

use super::*;
use crate::rollout::tests::story::fail;
use crate::rollout::tests::trial::*;

/// The nodes that joined from the change, `J`, are left over. The old ones, `O`, are from before it.
fn rolled_back(was_bad: bool, budget: &str) -> Trial {
    roll_back(Trial::new(), was_bad, budget)
}

fn roll_back(mut trial: Trial, was_bad: bool, budget: &str) -> Trial {
    trial.at(HOUR - 1).running("w").look("D");
    if was_bad {
        trial.latest().request_abort("ada", at(HOUR - 1));
    }
    trial.at(HOUR).roll_back();
    merge(&mut trial.class, stamped("back"));
    merge(&mut trial.pools[0], json!({"spec": {"disruption": {"budgets": [{"nodes": budget}]}}}));
    trial
}

/// `b` is a budget that the pod uses up, `d` one that it deadlocks, `o` one that others use up, and `n` one with no
/// slack. `O` is another budget that others use up, `p` do-not-disrupt, and `?` a node that has not been read.
fn readings(letters: &str) -> Readings {
    let budget = |shortage| PodBlock::Budget { name: "shop/web".into(), healthy: 1, required: 1, shortage };
    let block = |letter| match letter {
        'b' => Some(budget(Shortage::ThisPod)),
        'd' => Some(budget(Shortage::Deadlock { pod: "shop/a".into() })),
        'o' => Some(budget(Shortage::OtherPods)),
        'O' => {
            Some(PodBlock::Budget { name: "shop/db".into(), healthy: 1, required: 1, shortage: Shortage::OtherPods })
        }
        'n' => Some(budget(Shortage::NoSlack)),
        'p' => Some(PodBlock::DoNotDisrupt { pod: "shop/a".into(), until: None }),
        _ => None,
    };
    let nodes = letters.split(' ').enumerate().filter(|(_, letters)| *letters != "?");
    nodes.map(|(n, it)| (format!("p-amd64-{n}"), (at(HOUR), it.chars().filter_map(block).collect()))).collect()
}

fn planned(trial: &mut Trial, fleet: &str, pods: &str, blocks: &str, deleted: &[usize]) -> Plan {
    let deleted = deleted.iter().map(|n| format!("p-amd64-{n}")).collect();
    let trial = trial.running(pods);
    trial.with_fleet(fleet, |fleet| plan(fleet, |_| true, &readings(blocks), &deleted))
}

/// The indexes of the NodeClaims that may be deleted next.
fn deletions(plan: &Plan) -> String {
    let index = |it: &ClearUp| if let ClearUp::DeleteClaim(name) = it { name.chars().last() } else { None };
    plan.requests.iter().filter_map(index).collect()
}

#[test]
fn only_nodes_of_the_change_that_karpenter_would_never_replace_are_deleted() {
    for (fleet, pods, blocks, deleted, obstacle) in [
        ("OJ", "wC", "o b", "1", ""),
        ("OJ", "wX", "- -", "1", ""),
        ("Ob", "w-", "- -", "1", ""),
        ("OJ", "wC", "- bo", "1", ""),
        // Karpenter's own work.
        ("OJ", "wC", "- -", "", ""),
        ("OJ", "ww", "- o", "", ""),
        ("OJ", "ws", "- b", "", ""),
        // An old node, whatever is wrong with it.
        ("OJ", "Cw", "b -", "", ""),
        ("OJ", "wC", "- ?", "", ""),
        ("OJ", "wC", "- bp", "", "do-not-disrupt is on pod shop/a"),
        ("OJ", "ww", "- p", "", "do-not-disrupt is on pod shop/a"),
        ("Ob", "w-", "- p", "", "do-not-disrupt is on pod shop/a"),
        ("OJ", "wC", "- bn", "", "even while all its pods are ready"),
        ("OJ", "wC", "- d", "", "Delete that pod"),
    ] {
        let plan = planned(&mut rolled_back(true, "1"), fleet, pods, blocks, &[]);
        let obstacles = text::list(&plan.obstacles);
        assert_eq!((&*deletions(&plan), obstacles.is_empty()), (deleted, obstacle.is_empty()), "{pods} {blocks}");
        assert!(obstacles.contains(obstacle), "{obstacles}");
    }
}

#[test]
fn as_many_go_at_once_as_the_budget_allows_but_a_drain_that_hangs_does_not_count() {
    for (budget, fleet, pods, blocks, just_deleted, deleted) in [
        ("1", "JJJ", "XXX", "- - -", &[][..], "012"),
        ("1", "JJJ", "XXX", "- - -", &[0], ""),
        ("2", "JJJ", "XXX", "- - -", &[0], "12"),
        ("1", "GJ", "wC", "- b", &[], ""),
        ("1", "GJ", "wC", "? b", &[], ""),
        ("1", "GJ", "CC", "b b", &[], ""),
        ("1", "GJ", "wC", "O b", &[], ""),
        ("1", "GJ", "wC", "o b", &[], "1"),
        ("1", "GJ", "wC", "n b", &[], "1"),
        ("0", "Jb", "C-", "b -", &[], "1"),
    ] {
        let plan = planned(&mut rolled_back(true, budget), fleet, pods, blocks, just_deleted);
        assert_eq!((&*deletions(&plan), !plan.obstacles.is_empty()), (deleted, budget == "0"), "{fleet} {blocks}");
    }
}

#[test]
fn an_edit_of_its_nodepool_does_not_hide_a_node_of_the_change() {
    // The node is launched at second 60.
    for (release, changed, deleted) in [("old", 30, "0"), ("new", 30, "0"), ("new", 90, "")] {
        let mut trial = Trial::adopted(release);
        trial.change(changed, "spec.amiFamily", "");
        merge(&mut trial.class, amis("new", &["amd64", "arm64"]));
        let mut trial = roll_back(trial, true, "1");
        merge(&mut trial.class, stamped("now"));
        merge(&mut trial.class, amis(release, &["amd64"]));
        assert_eq!(deletions(&planned(&mut trial, "E", "C", "b", &[])), deleted, "{release} at {changed}");
    }
}

#[test]
fn no_node_is_deleted_on_an_old_reading() {
    let plan = planned(rolled_back(true, "1").at(HOUR + 4), "J", "C", "b", &[]);
    assert_eq!(plan.requests.last(), Some(&ClearUp::Inspect(vec!["p-amd64-0".into()])));
    assert_eq!(deletions(&plan), "");
}

#[test]
fn a_node_that_waits_for_a_person_is_read_less_often() {
    for (second, is_read) in [(19, false), (20, true)] {
        let plan = planned(rolled_back(true, "1").at(HOUR + second), "J", "C", "bp", &[]);
        assert_eq!(matches!(plan.requests.last(), Some(ClearUp::Inspect(_))), is_read);
    }
}

#[test]
fn the_nodes_of_a_bad_change_are_tainted_first_and_no_others_keep_the_taint() {
    let taints = |plan: Plan| -> Vec<_> {
        let taint =
            |it| if let ClearUp::SetTaints { node, taints, .. } = it { Some((node, taints.len())) } else { None };
        plan.requests.into_iter().map_while(taint).collect()
    };
    let [first, third] = [0, 2].map(|n| format!("p-amd64-{n}"));
    let after = |was_bad| taints(planned(&mut rolled_back(was_bad, "1"), "OJJ", "TTC", "- - b", &[]));
    assert_eq!(after(true), [(first.clone(), 0), (third, 1)]);
    assert_eq!(after(false), [(first, 0), ("p-amd64-1".into(), 0)]);
}

#[test]
fn nothing_is_done_until_karpenter_has_seen_the_rollback() {
    for edit in [json!({"metadata": {"generation": 3}}), ready("False", Some(2))] {
        let mut trial = rolled_back(true, "1");
        merge(&mut trial.class, edit);
        assert_eq!(planned(&mut trial, "J", "C", "b", &[]), Plan::default());
    }
}

#[test]
fn after_a_mere_revert_a_node_gets_its_time() {
    for (join_timeout, deleted) in [(800, ""), (600, "0")] {
        let mut trial = Trial { join_timeout, now: 700, ..rolled_back(false, "1") };
        assert_eq!(deletions(&planned(&mut trial, "bJ", "-r", "- b", &[])), deleted);
    }
}

#[test]
fn the_rollback_of_a_retry_clears_up_the_nodes_of_the_first_try() {
    let mut retried = Trial::new();
    retried.look("D");
    retried.change(HOUR - 60, "spec.role", "");
    assert_eq!(deletions(&planned(&mut roll_back(retried, true, "1"), "OJ", "wC", "o b", &[])), "1");
}

#[test]
fn a_node_that_waits_for_its_wave_is_not_deleted() {
    let mut trial = rolled_back(true, "1");
    let plan = trial.running("C").with_fleet("J", |fleet| plan(fleet, |_| false, &readings("b"), &BTreeSet::new()));
    assert_eq!(deletions(&plan), "");
}

#[test]
fn only_a_rollback_that_fails_by_itself_keeps_failing_nodes() {
    for (unrelated, deleted) in [(true, "0"), (false, "")] {
        let mut trial = rolled_back(true, "1");
        fail(trial.latest(), unrelated);
        assert_eq!(deletions(&planned(&mut trial, "J", "C", "b", &[])), deleted);
    }
}

#[test]
fn a_pod_that_has_merely_restarted_sends_no_node_past_the_waves() {
    for (pod, goes) in [("r", false), ("C", true)] {
        let mut trial = rolled_back(true, "1");
        let shows = |fleet: Fleet| fleet.facts.usage.claims().any(|claim| shows_failure(claim, fleet));
        assert_eq!(trial.running(pod).with_fleet("J", shows), goes, "{pod}");
    }
}

#[test]
fn a_condition_that_the_old_nodes_had_too_sends_no_node_past_the_waves() {
    for (before, goes) in [("w", true), ("K", false)] {
        let mut trial = Trial::new();
        trial.at(HOUR - 1).running(before).look("D");
        let mut trial = roll_back(trial, true, "1");
        let shows = |fleet: Fleet| fleet.facts.usage.claims().any(|claim| shows_failure(claim, fleet));
        assert_eq!(trial.running("K").with_fleet("J", shows), goes, "{before}");
    }
}
