pub mod stage;
pub mod trial;

use std::sync::Arc;

use proptest::prelude::*;
use serde_json::json;

use self::trial::*;
use super::RolloutState::*;
use super::*;
use crate::api::{Impact, PathImpact};
use crate::decide::record::revision::Revision;
use crate::karpenter::label::{ARCH, ZONE};
use crate::karpenter::{HASH, Prediction};
use crate::spec::arbitrary::seeded;

fn kinds(verdict: &Verdict) -> Vec<FailureKind> {
    verdict.failures.iter().map(|failure| failure.kind).collect()
}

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
        let verdict = Trial::new().at(second).look(fleets);
        let found = verdict.nodes.unwrap().failures.first().map(|failure| failure.reason.clone());
        assert_eq!((found.as_deref(), verdict.state == Failed), (reason, reason.is_some()), "{fleets}");
    }
}

#[test]
fn a_node_claim_that_goes_between_two_looks_is_lost_too() {
    for (letter, reason) in [('b', "InstanceLost"), ('P', "InstanceProfileNameInvalid")] {
        let mut trial = Trial::new();
        let states = [0, 1, 2].map(|n| {
            trial.at(60 * n + 70).look(&format!("{}{letter}", "-".repeat(n as usize)));
            trial.at(60 * n + 90).look("-").state
        });
        assert_eq!(states, [Unproven, Unproven, Failed]);
        assert!(trial.look("-").failures[0].message.contains(reason));
    }
}

#[test]
fn a_replacement_that_is_there_before_the_loss_is_seen_was_not_lost_with_it() {
    let mut trial = Trial::new();
    let states = ["b", "-b", "--b", "-"].into_iter().zip(1..).map(|(fleet, n)| trial.at(60 * n + 1).look(fleet).state);
    assert_eq!(states.collect::<Vec<_>>(), [Unproven, Unproven, Unproven, Failed]);
}

#[test]
fn only_a_failure_where_the_change_is_unproven_is_its_own() {
    for (fleets, state, fails) in [
        ("DDD", Unproven, false),
        ("DDJJ", Unproven, false),
        ("DJJ", Proven, false),
        ("DJJ -JJ", Done, false),
        ("DDJJbbb", Failed, true),
        ("DJJJJJJJ DJJJJJJJbbb", Proven, true),
        ("DJJ DJJbbbbbbbbb", Proven, true),
        ("JJ --bbb", Done, true),
        // Most of the class is proven, but not this group.
        ("JJJJ/D JJJJ/Db", Failed, true),
        ("JJJJ/D JJJJ/-b JJJJ/--", Failed, true),
        ("JJJJ JJJJ//b", Failed, true),
        ("JJJJ/Db JJJJ/-J", Done, false),
        // A change that drifts no node stays open until one has tried it.
        ("", Unproven, false),
        ("OOO", Unproven, false),
        ("OOO OOOb", Failed, true),
        ("OOO OOOJ", Done, false),
    ] {
        let verdict = Trial::new().look(fleets);
        assert_eq!((&verdict.state, !verdict.failures.is_empty()), (&state, fails), "{fleets}");
        assert_eq!(verdict.own_failure().is_some(), state == Failed, "{fleets}");
    }
}

#[test]
fn the_first_nodes_of_each_group_are_waited_for() {
    let progress = |fleets| Trial::new().at(300).look(fleets).progress;
    assert_eq!(progress("JJ/b"), Progress::AwaitingNodes("NodePool p with new-arm64 (arm64)".into()));
    assert_eq!(["Jbb", "Jcc", "Ob", "J -b"].map(progress), [const { Progress::NodesCurrent }; 4]);
}

#[test]
fn nothing_is_proven_before_karpenter_has_compared_the_old_nodes() {
    let mut trial = Trial::new();
    trial.rollout.lag = Some(Lag::of_unknown_write(at(CHANGED)));
    let early = trial.at(CHANGED + 59).look("JO");
    assert_eq!(
        (early.state, early.progress, early.recheck),
        (Unproven, Progress::AwaitingKarpenter, Some(at(CHANGED + 60)))
    );
    assert_eq!(trial.at(CHANGED + 60).look("JO").state, Done);
}

#[test]
fn a_failure_from_the_second_of_the_change_counts_only_if_it_lasts() {
    let mut trial = Trial::new();
    trial.rollout.since = Some(at(60) + SignedDuration::from_millis(900));
    let early = trial.at(61).look("R");
    assert_eq!((early.state, early.recheck), (Unproven, Some(at(65) + SignedDuration::from_millis(900))));
    assert_eq!(trial.at(66).look("R").state, Failed);
}

#[test]
fn what_came_before_a_change_is_no_evidence_for_it() {
    let mut trial = Trial::new();
    trial.look("RR --");
    trial.rollout = Rollout { state: Unproven, since: Some(at(150)), ..Trial::new().rollout };
    assert_eq!(["--", "RR", "JJR"].map(|fleet| trial.look(fleet).state), [Unproven, Unproven, Failed]);
}

#[test]
fn a_long_join_timeout_does_not_outwait_karpenter() {
    assert_eq!(Trial { join_timeout: HOUR, ..Trial::new() }.at(16 * 60).look("b").state, Failed);
}

#[test]
fn a_class_fails_once_it_is_not_ready_or_has_not_been_for_three_minutes() {
    // The second is when Karpenter never gets as far as this generation, and the first look starts the clock.
    for (condition, join_timeout, fails_at) in [
        (ready("False", Some(2)), 600, 40),
        (ready("True", Some(1)), 600, 40 + 180),
        (ready("Unknown", Some(2)), 600, CHANGED + 180),
        (ready("Unknown", Some(2)), 60, CHANGED + 60),
        (ready("True", Some(1)), 1, 40 + 10),
    ] {
        let mut trial = Trial { join_timeout, ..Trial::new() };
        merge(&mut trial.class, condition.clone());
        if fails_at > 40 {
            assert_eq!(trial.at(40).look("DD").recheck, Some(at(fails_at)), "{condition}");
            assert_eq!(trial.at(fails_at - 1).look("DD").state, Unproven, "{condition}");
        }
        let verdict = trial.at(fails_at).look("DD");
        assert_eq!((kinds(&verdict), verdict.state), (vec![FailureKind::ClassNotReady], Failed), "{condition}");
    }
}

#[test]
fn each_write_of_the_class_gives_karpenter_its_time_anew() {
    let mut trial = Trial::new();
    for generation in 3..6 {
        merge(&mut trial.class, json!({"metadata": {"generation": generation}}));
        assert_eq!(trial.at(generation * HOUR).look("DD").state, Unproven);
    }

    // Karpenter 1.0 does not say which generation it means.
    let mut trial = Trial::new();
    trial.rollout.lag = Some(Lag::of_unknown_write(at(CHANGED)));
    merge(&mut trial.class, ready("False", None));
    assert_eq!([9, 10].map(|second| trial.at(CHANGED + second).look("DD").state), [Unproven, Failed]);
}

#[test]
fn a_class_that_is_not_ready_is_no_fault_of_a_change_that_is_proven_or_came_after() {
    type Edit = fn(&mut Trial);
    let edits: [Edit; 3] = [
        |trial| drop(trial.look("DJJ")),
        |trial| trial.rollout.last_good.as_mut().unwrap().was_ready = false,
        |trial| trial.is_edited = true,
    ];
    for (index, edit) in edits.into_iter().enumerate() {
        let mut trial = Trial::new();
        edit(&mut trial);
        merge(&mut trial.class, ready("False", Some(2)));
        let verdict = trial.look("DDD");
        assert_eq!((kinds(&verdict), verdict.own_failure()), (vec![FailureKind::ClassNotReady], None), "edit {index}");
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
        let mut trial = Trial::new();
        let requirements = json!([{"key": key, "operator": operator, "values": [value]}]);
        merge(&mut trial.pools[0], json!({"spec": {"template": {"spec": {"requirements": requirements}}}}));
        if could {
            trial.change_from("");
        }
        [amis("new", &["amd64"]), subnets.clone()].into_iter().for_each(|it| merge(&mut trial.class, it));
        let found = trial.look(fleet).failures.pop().map(|it| (it.kind, it.is_the_changes()));
        assert_eq!(
            found,
            expected.map(|is_own| (FailureKind::NodePoolCannotLaunch, is_own)),
            "{key} {operator} {value}"
        );
    }
}

#[test]
fn a_node_pool_has_time_to_follow_its_class_and_answers_for_its_own_edit() {
    let in_zone = |zone| json!({"spec": {"requirements": [{"key": ZONE, "operator": "In", "values": [zone]}]}});
    let mut trial = Trial::new();
    trial.edit_pool(in_zone("a"));
    trial.change_from("O");
    merge(&mut trial.class, json!({"status": {"subnets": [{"id": "subnet-1", "zone": "b"}]}}));
    let early = trial.at(CHANGED + 29).look("O");
    assert_eq!((early.progress, early.recheck), (Progress::AwaitingKarpenter, Some(at(CHANGED + 30))));
    assert_eq!(trial.at(CHANGED + 30).look("O").state, Failed);

    trial.edit_pool(in_zone("b"));
    assert_eq!(trial.look("O").failures, []);
    trial.edit_pool(in_zone("mistyped"));
    assert!(matches!(trial.look("D").failures[0].suspects[..], [Suspect::PoolEdit { .. }]));
}

#[test]
fn a_change_is_not_blamed_for_a_group_that_failed_before_it() {
    for (before, after, is_own) in
        [("J//b", "J//b", false), ("J//b", "b//-", true), ("J/R", "J/b", false), ("J/b", "b/-", true)]
    {
        let mut trial = Trial::new();
        trial.change_from(before);
        assert_eq!(
            trial.look(after).failures.iter().map(Failure::is_the_changes).collect::<Vec<_>>(),
            [is_own],
            "{before} {after}"
        );
    }
}

#[test]
fn nodes_that_a_change_of_other_amis_leaves_alone_are_no_evidence_against_it() {
    for (only_amis_differ, fleet, expected) in [
        (true, "J/OOb", None),
        (true, "J/OObbb", Some(false)),
        (true, "J/R", Some(false)),
        (true, "Db/OO", Some(true)),
        (true, "DR/OO", Some(true)),
        (false, "J/OOb", Some(true)),
    ] {
        let mut trial = Trial::new();
        trial.class["status"]["amis"][0]["id"] = "old-amd64".into();
        trial.change_from("");
        trial.class["status"]["amis"][0]["id"] = "new-amd64".into();
        trial.rollout.last_good.as_mut().unwrap().only_amis_differ = only_amis_differ;
        assert_eq!(trial.look(fleet).failures.first().map(Failure::is_the_changes), expected, "{fleet}");
    }
}

#[test]
fn a_change_stays_failed_on_what_the_mark_holds_until_a_node_joins() {
    for fleets in ["JJ/b JJ/-", "JJ/R JJ/-", "DDDDJLLL DDDDJ"] {
        let mut trial = Trial::new();
        trial.look(fleets);
        (trial.rollout, trial.evidence) = (trial.rollout.without_values(), Evidence::default());
        assert!(!json!(trial.rollout).to_string().contains("new-"), "it names an AMI");
        assert_eq!(trial.look(fleets.split_once(' ').unwrap().1).state, Failed, "{fleets}");
        assert_eq!(trial.look("--------J/-J").state, Done, "{fleets}");
    }
}

#[test]
fn a_proven_change_is_not_blamed_for_a_node_pool_or_an_ami_that_has_changed_since() {
    let mut trial = Trial::new();
    trial.look("J//J");
    trial.edit_pool(json!({"metadata": {"labels": {"a": "b"}}}));
    let verdict = trial.look("E/--b/J");
    assert!(
        matches!(&verdict.failures[0].suspects[..], [Suspect::PoolEdit { pool, write }] if pool == "p" && write.manager == "helm")
    );
    assert_eq!(verdict.state, Done);

    // Undoing the edit ends the failure, with no need for a node to show it.
    assert_eq!(trial.look("E//J").failures.len(), 1);
    trial.edit_pool(json!({"metadata": null}));
    assert_eq!(trial.look("J//J").failures, []);

    let mut trial = Trial::new();
    merge(&mut trial.class, amis("old", &["amd64"]));
    trial.evidence = Evidence {
        since: trial.rollout.since,
        scope: Some(trial.with_facts("", evidence::Scope::now)),
        ..Evidence::default()
    };
    trial.rollout.state = Proven;
    merge(&mut trial.class, amis("new", &["amd64"]));
    assert_eq!(trial.look("Db").failures[0].suspects, [Suspect::NewAmi("new-amd64".into())]);
}

#[test]
fn without_a_record_a_write_is_a_suspect_until_a_node_has_joined_after_it() {
    for (fleet, is_suspect) in [("Jbbb", true), ("--Jbbb", false), ("--J/--b", true)] {
        let mut trial = Trial { rollout: Rollout::default(), ..Trial::new() };
        merge(&mut trial.class, written("terraform", 100));
        let cause = trial.look(fleet).failures[0].cause();
        assert_eq!(cause.contains("the write of the class by terraform"), is_suspect, "{fleet}: {cause}");
    }
}

#[test]
fn damage_to_the_class_proves_nothing_and_its_repair_brings_a_failure_back() {
    let mut trial = Trial::new();
    trial.look("DDb DD");
    let stamp = |trial: &mut Trial, hash| merge(&mut trial.class, json!({"metadata": {"annotations": {HASH: hash}}}));
    trial.is_edited = true;
    stamp(&mut trial, "damaged");
    assert_eq!(trial.look("DD").state, Failed);
    trial.is_edited = false;
    stamp(&mut trial, "now");
    assert!(trial.look("DD").own_failure().is_some());
    assert_eq!(Trial { is_edited: true, ..Trial::new() }.look("JJJ").state, Unproven);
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

#[test]
fn going_back_spares_the_nodes_that_are_certain_to_fit() {
    let trial = Trial { now: 150, ..Trial::new() };
    let good = trial.with_facts("", |facts| {
        let verdict = judge(&trial.rollout, &trial.evidence, facts);
        LastGood::leaving(Arc::<Revision>::default(), &trial.rollout, &verdict, facts)
    });
    // The change is in minute 2.
    for (minute, hash, ami, path, is_spared) in [
        (1, "now", "new-amd64", "spec.userData", true),
        (3, "next", "new-amd64", "spec.userData", false),
        // It is of a spec from before the good one.
        (1, "before", "new-amd64", "spec.userData", false),
        (1, "now", "old-amd64", "spec.userData", false),
        // The change left this architecture's AMI as it was.
        (3, "now", "new-amd64", "spec.amiSelectorTerms[1].id", true),
        (3, "now", "next-amd64", "spec.amiSelectorTerms[1].id", false),
        (3, "now", "new-amd64", "spec.subnetSelectorTerms", false),
    ] {
        let metadata = json!({"creationTimestamp": at(60 * minute), "annotations": {HASH: hash}});
        let claim = parse(&json!({"metadata": metadata, "status": {"imageID": ami}}));
        let effect = PathImpact { path: path.into(), impact: Impact::MayReplace, reason: String::new() };
        let back = Prediction { effects: vec![effect], ..Prediction::default() };
        assert_eq!(good.spares(&claim, &back), is_spared, "{minute} {hash} {ami} {path}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_second_look_or_an_outage_changes_no_verdict(fleets in "([JbRPcxLlDO-]{0,6}(/[JbRLD-]{0,4}){0,2} ){1,4}") {
        let (mut trial, last) = (Trial::new(), fleets.split(' ').nth_back(1).unwrap());
        let first = trial.look(fleets.strip_suffix(' ').unwrap());
        for fleet in [last, "?", last] {
            let again = trial.look(fleet);
            prop_assert_eq!((&again.state, kinds(&again)), (&first.state, kinds(&first)), "{}", fleet);
        }
    }

    #[test]
    fn little_is_remembered_however_many_node_claims_there_are(fleet in "[JbRPLl]{50,80}") {
        let mut trial = Trial::new();
        trial.at(3 * HOUR).look(&format!("{fleet} -"));
        prop_assert!(trial.evidence.launches.len() <= 18, "{}", trial.evidence.launches.len());
    }
}
