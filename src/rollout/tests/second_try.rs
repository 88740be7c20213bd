//! One node is an accident, and two that agree fail the rollout.

use super::trial::Reached::*;
use super::trial::*;
use crate::api::{Verb, Verdict};
use crate::rollout::{Wait, clearing};

fn with_rights() -> Trial {
    Trial { may_delete_claims: true, ..Trial::new() }
}

/// Returns whether the rollout is halted after these scenes, and the indices of the nodes that are to be replaced.
fn after(trial: &mut Trial, scenes: &str) -> (bool, String) {
    let is_halted = trial.play(scenes).reached == Halted;
    let fleet = scenes.rsplit(' ').find_map(|scene| scene.split_once(':')).unwrap().0;
    let names = trial
        .with_fleet(fleet, |fleet| clearing::accidents(fleet).iter().map(|it| it.name.clone()).collect::<String>());
    (is_halted, names.replace("p-amd64-", ""))
}

#[test]
fn the_node_of_a_lone_failure_is_replaced_and_its_successor_decides() {
    for (scenes, is_halted, replaced) in [
        ("DJ:wC", false, "1"),
        ("DJ:wC D-J:w-w", false, ""),
        ("DJ:wC D-J:w-s D-J:w-C", true, ""),
        ("DJJ:wCC", true, ""),
        ("DJ//J:wC//C", true, ""),
        // The pod lands on an old node, and fails only on a later new one.
        ("DJ:wC D:w D:w D-J:w-C", true, ""),
        // Most of the new nodes are steady. A dead one goes all the same, since it uses up its NodePool's budget.
        ("DJJJ:wwwC", false, ""),
        ("DJJJ:wwwX", false, "3"),
        ("DJ:wX D-J:w-X", true, ""),
        ("DJJJJ:wwwwX DJJJ-J:wwww-X DJJJ--J:wwww--X", true, ""),
        // A release of the application does not acquit the change.
        ("DJ:wC D:w D-JJ:w-RR", true, ""),
        // The pod recovers before its node has gone.
        ("DJJ:wsC DJJ:wsw", false, ""),
        ("DJ:wC D-JJJJ:w-wwwC", false, ""),
        // A pod stays Pending beside the empty node that was launched for it.
        ("DD:ww D-J:w--////N", false, "2"),
        ("DD:ww D-J:w--////N D--J:w---////N", true, ""),
        ("DD:ww D-J:w-o////N", false, ""),
        // A node does not join.
        ("Db:w", false, "1"),
        ("Db:w D-J:w-w", false, ""),
        ("Db:w D-b:w", true, ""),
        ("DJb:ww", false, "2"),
        ("DR:w", true, ""),
    ] {
        assert_eq!(after(&mut with_rights(), scenes), (is_halted, replaced.into()), "{scenes}");
    }
}

#[test]
fn a_second_try_lasts_through_the_moment_between_an_eviction_and_the_next_pod() {
    for (scenes, is_open) in [
        ("DJ:wC DT:w-", true),
        ("DJ:wC DT:w- D:w////s", true),
        // The pod is back, although its node is still draining.
        ("DJ:wC DTJ:w-w", false),
        // The workload has been scaled down.
        ("DJ:wC DT:w- D:w", false),
    ] {
        assert_eq!(with_rights().play(scenes).assessment.stuck().is_some_and(|it| it.second_try), is_open, "{scenes}");
    }
}

#[test]
fn a_second_try_is_stored_and_outlasts_a_restart_of_the_operator() {
    let mut trial = with_rights();
    assert!(trial.play("DJ:wC D:w////s").assessment.stuck().is_some());
    let mut trial = with_rights();
    trial.play("DJ:wC");
    (trial.record, trial.pod_view) = Default::default();
    assert!(trial.look("DJ").assessment.stuck().unwrap().message.contains("p-amd64-1 is replaced for a second try"));
    assert!(trial.play("D-J:w-s").assessment.stuck().is_some());
    assert!(trial.play("D-J:w-w").assessment.stuck().is_none());
    let stored = &trial.latest().status.evidence;
    assert!(matches!(&stored[..], [it] if it.second_try && it.verdict == Verdict::Pass), "{stored:?}");
}

#[test]
fn no_rollout_succeeds_while_its_one_failed_launch_awaits_the_next() {
    let mut trial = Trial { now: 660, ..with_rights() };
    assert_eq!(trial.play("JJ/b:ww JJ/-:ww").reached, Baking);
    trial.latest().status.last_bake_since = Some(at(0));
    assert_eq!(trial.play("JJ/-:ww").reached, Baking);
    assert_eq!(trial.play("JJ/-J:ww/-w").reached, Succeeded);
}

#[test]
fn a_node_that_cannot_be_replaced_stalls_the_rollout_until_it_is_promoted() {
    let mut trial = with_rights();
    let is_overdue = |trial: &mut Trial, scenes| {
        let assessment = trial.play(scenes).assessment;
        trial.with_fleet("DJ", |fleet| {
            Wait::of(fleet, &trial.settings, &assessment).unwrap().is_overdue(fleet.facts.now)
        })
    };
    assert_eq!(["DJ:wC", "DJ:wC +", "DJ:wC +"].map(|scenes| is_overdue(&mut trial, scenes)), [false, false, true]);
    assert!(trial.latest().can_be_promoted());
    let now = at(trial.now);
    trial.latest().record_action(Verb::Promote, "ada", None, now);
    assert!(trial.play("DJ:wC").assessment.stuck().is_none());
    assert_eq!(after(&mut trial, "DJ:wC"), (false, String::new()));
}

#[test]
fn a_node_that_has_failed_one_rollout_gets_no_second_try_in_the_next() {
    let mut trial = with_rights();
    assert!(after(&mut trial, "DJ:wC D-J:w-C").0);
    trial.change(HOUR, "spec.subnetSelectorTerms", "D-J");
    assert_eq!(after(&mut trial, "D-J:w-C"), (true, String::new()));
}

#[test]
fn after_success_no_node_is_replaced() {
    let mut trial = with_rights();
    assert_eq!(trial.play("D:w -J:-w +").reached, Succeeded);
    assert_eq!((after(&mut trial, "-J:-C"), trial.play("-J:-C").failures.len()), ((false, String::new()), 1));
}
