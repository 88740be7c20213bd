//! Rules 2 to 4: when a rollout succeeds, when it halts, and when it is rolled back.

use super::story::{fail, phases};
use super::trial::Reached::*;
use super::trial::*;
use crate::api::{OnFailure, Phase, Verdict};

#[test]
fn the_last_bake_begins_again_whenever_an_old_node_goes() {
    let mut trial = Trial::new();
    trial.look("DDDD DD--JJ");
    trial.now += 599;
    assert_eq!(trial.look("D---JJJ").reached, Baking);
    trial.now += 599;
    assert_eq!(trial.look("D---JJJ").reached, Baking);
    trial.now += 1;
    assert_eq!(trial.look("D---JJJ").reached, Succeeded);
}

#[test]
fn a_rollout_succeeds_after_its_last_bake_and_only_a_failure_before_that_is_its_own() {
    for (fleets, reached, fails) in [
        ("DDD", Open, false),
        ("DDJJ +", Open, false),
        ("DDD DD-J +", Open, false),
        // The bake runs from when half of the old nodes have gone, so a stubborn one keeps nothing open.
        ("DD D-J", Baking, false),
        ("DD D-J +", Succeeded, false),
        ("DJJ -JJ", RolledOut, false),
        ("DJJ -JJ +", Succeeded, false),
        ("DDJJbbb", Halted, true),
        ("DD D-JJ D-JJbbb", Halted, true),
        ("DD D-JJ + D-JJbbb", Succeeded, true),
        ("JJ --bbb", Halted, true),
        ("JJ + --bbb", Succeeded, true),
        // Most of the class is well, but not this group.
        ("JJJJ/D JJJJ/Db", Halted, true),
        ("JJJJ/D JJJJ/-b JJJJ/--", Halted, true),
        ("JJJJ JJJJ//b", Halted, true),
        ("JJJJ/Db JJJJ/-J", RolledOut, false),
        // A change that drifts no node stays open until one has tried it.
        (" +", Open, false),
        ("OOO + +", Open, false),
        ("OOO OOOb", Halted, true),
        ("OOO OOOJ", RolledOut, false),
        ("OOO OOOJ +", Succeeded, false),
        ("OOO OOOJ OOO +", Succeeded, false),
        // Nothing succeeds while the NodeClaims cannot be read.
        ("J ? +", RolledOut, false),
    ] {
        let look = Trial::new().look(fleets);
        assert_eq!((look.reached, !look.failures.is_empty()), (reached, fails), "{fleets}");
        assert_eq!(look.blames_candidate(), reached == Halted, "{fleets}");
    }
}

#[test]
fn the_last_bake_lasts_for_the_join_timeout_and_starts_again_after_a_halt() {
    let mut trial = Trial::new();
    assert_eq!(trial.look("DD --J").recheck, Some(at(HOUR + 600)));
    assert_eq!(trial.at(HOUR + 599).look("--J").reached, RolledOut);
    assert_eq!(trial.look("--J/R").reached, Halted);
    assert_eq!(trial.at(HOUR + 700).look("--J/-J").recheck, Some(at(HOUR + 1300)));
    assert_eq!(trial.at(HOUR + 1300).look("--J/-J").reached, Succeeded);
    let status = &trial.latest().status;
    assert_eq!((status.ended_at, status.replaced.as_deref()), (Some(at(HOUR + 1300)), Some("2/2")));
}

#[test]
fn a_stubborn_old_node_begins_no_other_rollout_and_is_counted_when_it_goes() {
    let mut trial = Trial::new();
    trial.look("DD D-J + +");
    assert_eq!((phases(&trial.history), trial.latest().status.rolled_out_at), (vec![Phase::Succeeded; 2], None));
    trial.look("--JJ");
    assert_eq!(trial.latest().status.replaced.as_deref(), Some("2/2"));
    assert!(trial.latest().status.rolled_out_at.is_some());
}

#[test]
fn only_a_candidate_that_fails_before_its_success_is_aborted_automatically() {
    type Edit = fn(&mut Trial);
    let cases: [(Edit, _, _); 9] = [
        (|_| {}, "DR", true),
        (|_| {}, "DJ", false),
        (|_| {}, "J + -RRR", false),
        (|trial| trial.settings.on_failure = OnFailure::Report, "DR", false),
        (|trial| trial.can_roll_back = false, "DR", false),
        (|trial| trial.is_edited = true, "DR", false),
        (|trial| trial.roll_back(), "n + + + + + + + +", false),
        // Neither has drifted a node, and the next one tries both.
        (
            |trial| {
                trial.look("");
                trial.at(LATE).label_pool();
                trial.look("");
            },
            "n + +",
            false,
        ),
        // The change has drifted no node, and the NodePool's edit has.
        (
            |trial| {
                trial.look("OO");
                trial.at(LATE).label_pool();
            },
            "EEn + +",
            false,
        ),
    ];
    for (index, (edit, fleets, is_aborted)) in cases.into_iter().enumerate() {
        let mut trial = Trial::new();
        trial.settings.on_failure = OnFailure::Abort;
        edit(&mut trial);
        assert_eq!(trial.look(fleets).failures.is_empty(), fleets == "DJ", "case {index}");
        let latest = trial.latest();
        assert_eq!((latest.abort().is_some(), latest.status.blocks_template), (is_aborted, is_aborted), "case {index}");
    }
}

#[test]
fn a_failure_that_outlasts_the_rollback_was_not_the_fault_of_the_change() {
    for (scenes, reached, not_at_fault) in [("O-N:w-C", Halted, true), ("O-N:w-w +", Succeeded, false)] {
        let mut trial = Trial::adopted("new");
        trial.change(CHANGED, "spec.subnetSelectorTerms", "");
        assert_eq!(trial.play("OJ:wC").reached, Halted);
        trial.at(LATE).roll_back();
        assert_eq!(trial.at(LATE + 100).play(scenes).reached, reached, "{scenes}");
        let undone = &trial.history.get("a-2").unwrap().status;
        assert_eq!((undone.phase, undone.not_at_fault), (Phase::RolledBack, not_at_fault), "{scenes}");
        assert!(undone.message.contains("Deployment shop/web fails"), "{}", undone.message);
    }
}

#[test]
fn a_change_stays_at_fault_if_only_some_of_its_failures_outlast_the_rollback() {
    let mut trial = Trial::adopted("new");
    trial.change(CHANGED, "spec.subnetSelectorTerms", "");
    trial.play("OJ:wC");
    fail(trial.latest(), false);
    trial.at(LATE).roll_back();
    assert_eq!(trial.at(LATE + 100).play("O-N:w-C").reached, Halted);
    assert!(!trial.history.get("a-2").unwrap().status.not_at_fault);
}

#[test]
fn a_failure_that_has_ended_stays_on_record() {
    let mut trial = Trial::new();
    assert_eq!(trial.look("DD --J --J/R --J/-J").reached, RolledOut);
    let [past] = &trial.latest().status.evidence[..] else { panic!() };
    assert!(past.verdict == Verdict::Unknown && past.message.contains("AMINotFound"), "{past:?}");
}

#[test]
fn workloads_that_come_at_rest_cause_no_write() {
    for (before, after) in [("OO:--", "OO:ww"), ("DD:-- D-J:--- +", "D-J:w-w")] {
        let mut trial = Trial::new();
        trial.play(before);
        let stored = trial.history.clone();
        trial.play(after);
        assert_eq!(trial.history, stored, "{before}");
    }
}

#[test]
fn a_last_wave_in_which_no_node_goes_is_overdue_until_half_have_gone() {
    for (fleets, is_overdue, can_be_promoted) in
        [("", false, false), ("DDD", false, true), ("DDD +", true, true), ("DDD + D--JJ", false, true)]
    {
        let mut trial = Trial::new();
        trial.look(fleets);
        assert_eq!(trial.latest().status.message.contains("has lasted too long"), is_overdue, "{fleets}");
        assert_eq!(trial.latest().can_be_promoted(), can_be_promoted, "{fleets}");
    }
}
