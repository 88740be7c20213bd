//! Do the new nodes join?

use jiff::SignedDuration;
use serde_json::json;

use super::trial::Reached::*;
use super::trial::*;
use crate::api::Lag;
use crate::karpenter::HASH;
use crate::rollout::Progress;

#[test]
fn a_group_fails_when_none_has_joined_or_the_last_three_failed() {
    for (fleets, minute, fails) in [
        ("b", 10, false),
        ("b", 11, true),
        ("R", 1, true),
        ("DDb", 60, true),
        ("ccc", 60, false),
        ("bJ", 60, false),
        ("Jbb", 60, false),
        ("JbbR", 60, true),
        ("JRRRJ", 60, false),
        // Karpenter has deleted what failed, or consolidated what joined.
        ("b -", 60, true),
        ("JR J-R J--R", 60, true),
        ("J -b", 60, false),
        ("R -J", 60, false),
        ("b J", 60, false),
        // The one that joined turns out to have the old AMI.
        ("J Db", 60, true),
        // Nodes of another architecture or NodePool vouch for nothing, however many and however new.
        ("JJJJ/b", 60, true),
        ("JJJJ/R", 60, true),
        ("JJJJ//b", 60, true),
        ("J/b JJJ/-", 60, true),
        ("J/R J/-J", 60, false),
        // NodeClaims cannot be read for a while.
        ("b ?", 60, true),
        ("b - ? -", 60, true),
        ("b ? ? b", 2, false),
    ] {
        assert_eq!(
            !Trial::new().at(60 * minute).look(fleets).failures.is_empty(),
            fails,
            "{fleets} at minute {minute}"
        );
    }
}

#[test]
fn node_claims_that_keep_going_or_whose_launch_error_lasts_are_a_failure() {
    for (fleets, second, reason) in [
        ("LL", 200, None),
        ("LLL", 300, Some("InstanceLost")),
        ("L -L --L ---", 300, Some("InstanceLost")),
        ("LLJL", 300, None),
        ("DJLLL", 400, Some("InstanceLost")),
        // One interruption takes them all, and lack of capacity is nobody's fault.
        ("lllll", 600, None),
        ("xxxxx", 600, None),
        ("c -c --c ---", 600, None),
        ("P", 60 + 279, None),
        ("P", 60 + 280, Some("InstanceProfileNameInvalid")),
    ] {
        let look = Trial::new().at(second).look(fleets);
        let found = look.assessment.nodes.unwrap().failures.first().map(|failure| failure.reason.clone());
        assert_eq!((found.as_deref(), look.reached == Halted), (reason, reason.is_some()), "{fleets}");
    }
}

#[test]
fn a_node_claim_that_goes_between_two_looks_is_lost_too() {
    for (letter, reason) in [('b', "InstanceLost"), ('P', "InstanceProfileNameInvalid")] {
        let mut trial = Trial::new();
        let states = [0, 1, 2].map(|n| {
            trial.at(60 * n + 70).look(&format!("{}{letter}", "-".repeat(n as usize)));
            trial.at(60 * n + 90).look("-").reached
        });
        assert_eq!(states, [Open, Open, Halted]);
        assert!(trial.look("-").failures[0].message.contains(reason));
    }
}

#[test]
fn a_replacement_that_is_there_before_the_loss_is_seen_was_not_lost_with_it() {
    let mut trial = Trial::new();
    let states =
        ["b", "-b", "--b", "-"].into_iter().zip(1..).map(|(fleet, n)| trial.at(60 * n + 1).look(fleet).reached);
    assert_eq!(states.collect::<Vec<_>>(), [Open, Open, Open, Halted]);
}

#[test]
fn the_first_nodes_of_each_group_are_waited_for() {
    let progress = |fleets| Trial::new().at(300).look(fleets).assessment.progress;
    assert_eq!(progress("JJ/b"), Progress::AwaitingNodes("NodePool p with new-arm64 (arm64)".into()));
    assert_eq!(["Jbb", "Jcc", "Ob", "J -b"].map(progress), [const { Progress::NodesCurrent }; 4]);
}

#[test]
fn no_bake_begins_before_karpenter_has_compared_the_old_nodes() {
    let mut trial = Trial::new();
    trial.latest().status.karpenter_lag = Some(Lag { outdated: None, unhashed: true });
    let early = trial.at(CHANGED + 59).look("JO");
    assert_eq!(
        (early.reached, early.assessment.progress, early.recheck),
        (Open, Progress::AwaitingKarpenter, Some(at(CHANGED + 60)))
    );
    assert_eq!(trial.at(CHANGED + 60).look("JO").reached, RolledOut);
}

#[test]
fn a_failure_from_the_second_of_the_change_counts_only_if_it_lasts() {
    let mut trial = Trial::new();
    trial.latest().status.started_at = Some(at(60) + SignedDuration::from_millis(900));
    let early = trial.at(61).look("R");
    assert_eq!((early.reached, early.recheck), (Open, Some(at(65) + SignedDuration::from_millis(900))));
    assert_eq!(trial.at(66).look("R").reached, Halted);
}

#[test]
fn what_came_before_a_change_is_no_evidence_for_it() {
    let mut trial = Trial::new();
    trial.look("RR --");
    trial.change(150, "spec.amiFamily", "--");
    assert_eq!(["--", "RR", "JJR"].map(|fleet| trial.look(fleet).reached), [Open, Open, Halted]);
}

#[test]
fn a_long_join_timeout_does_not_outwait_karpenter() {
    assert_eq!(Trial { join_timeout: HOUR, ..Trial::new() }.at(16 * 60).look("b").reached, Halted);
}

#[test]
fn a_rollout_stays_halted_without_the_resources_memory_until_a_node_joins() {
    for fleets in ["JJ/b JJ/-", "JJ/R JJ/-", "DDDDJLLL DDDD-"] {
        let mut trial = Trial::new();
        trial.look(fleets);
        trial.record.launches.clear();
        assert_eq!(trial.look(fleets.split_once(' ').unwrap().1).reached, Halted, "{fleets}");
        assert_eq!(trial.look("--------J/-J").reached, RolledOut, "{fleets}");
    }
}

#[test]
fn a_node_that_joined_before_the_failures_does_not_end_the_halt() {
    let mut trial = Trial::new();
    assert_eq!(trial.look("DDDDJLLL DDDDJ").reached, Halted);
    trial.record.launches.clear();
    assert_eq!(trial.look("DDDDJ").reached, Halted);
}

#[test]
fn a_failure_that_a_node_has_ended_does_not_come_back_when_that_node_goes() {
    // The NodePool q keeps the rollout halted.
    let failures = Trial::new().look("R//R -J//R --//R").failures;
    assert_eq!(failures.iter().map(|failure| &failure.subject).collect::<Vec<_>>(), ["NodePool q (amd64)"]);
}

#[test]
fn damage_to_the_class_shows_nothing_and_its_repair_brings_a_failure_back() {
    let mut trial = Trial::new();
    trial.look("DDb DD");
    trial.is_edited = true;
    merge(&mut trial.class, stamped("damaged"));
    assert_eq!(trial.look("DD").reached, Halted);
    trial.is_edited = false;
    merge(&mut trial.class, stamped("now"));
    assert!(trial.look("DD").blames_candidate());
    assert_eq!(Trial { is_edited: true, ..Trial::new() }.look("JJJ").reached, Open);
}

#[test]
fn a_node_that_was_seen_while_the_class_had_no_hash_vouches_only_for_its_own() {
    for (hash, fails) in [("now", false), ("other", true)] {
        let mut trial = Trial::new();
        merge(&mut trial.class, json!({"metadata": {"annotations": {HASH: null}}}));
        trial.look("J");
        merge(&mut trial.class, json!({"metadata": {"annotations": {HASH: hash}}}));
        assert_eq!(!trial.look("-R").failures.is_empty(), fails, "{hash}");
    }
}
