//! Do pods run on the new nodes as they did on the stable ones?

use proptest::prelude::*;

use super::trial::Reached::*;
use super::trial::*;
use crate::api::{NotJudged, Source};
use crate::health::PodView;
use crate::rollout::{self, History, Progress};
use crate::spec::arbitrary::seeded;

/// The second by which a fleet of up to five has joined.
const SOON: i64 = 400;

fn watched() -> Trial {
    Trial { now: SOON, ..Trial::new() }
}

fn fails(look: &Look) -> bool {
    look.sources().contains(&Source::Workloads)
}

#[test]
fn a_pod_regresses_if_it_fails_on_a_new_node_and_its_revision_works_on_older_ones_or_did() {
    for (scenes, regresses) in [
        ("DJ:wC", true),
        ("DJ:wN", true),
        ("DJJJ:wwCC", true),
        ("DJ:wE", true),
        ("DJ:wf", false),
        ("D//J:w//C", true),
        ("D:w -J:-C", true),
        // Pods that were evicted to the last old node were still starting when it went.
        ("D:w D:s -J:-C", true),
        ("DJ:wX", true),
        ("DJ:wK", true),
        ("D:w -J:-X", true),
        // Not yet, or never.
        ("DJJJ:wwwC", false),
        ("DJ:ws", false),
        ("DJ:wr", false),
        ("DJ:wu", false),
        ("DJ:wx", false),
        ("Db:wC", false),
        ("DJ:wJ", false),
        ("DJ:wR", false),
        ("DJ:oC", false),
        ("D/J:w/C", false),
        // It always failed, also if it is the one pod of three that does.
        ("DJ:CC", false),
        ("D:C -J:-C", false),
        ("D:f -J:-C", false),
        ("DDDDDDDDDDD:wwwwwwwwwwC DDDDDDDDDD-//J:wwwwwwwwww//C", false),
        ("DJ:KK", false),
        // A pod that always crashed excuses only itself.
        ("DDDDD:wwwwC DDD-DJ:www-CC", true),
        ("DDD:wwC ---JJJ:---CCC", true),
        // One sick node among many old ones does not hide a fault of all the new.
        ("DDDDDDDDDDD//JJ:wwwwwwwwwwC//CC", true),
        // An outage, which the old pods feel first, go away in, or recover from sooner.
        ("DJ:ww DJ:uC", false),
        ("DJ:ww DJ:uu -J:-C", false),
        ("DJJ:www DJJ:uCC DJJ:wCC", false),
        ("DJ:ww DJ:XX", false),
    ] {
        let look = watched().play(scenes);
        assert_eq!((fails(&look), look.reached == Halted), (regresses, regresses), "{scenes}");
    }
}

#[test]
fn a_pod_that_still_fails_long_after_an_outage_regresses() {
    let mut trial = watched();
    trial.play("DJ:ww DJ:uC");
    // The old pod is back at second 120, and has then to be steady for `joinTimeout`.
    assert!(!fails(&trial.at(718).play("DJ:wC")));
    assert!(fails(&trial.play("DJ:wC")));
}

#[test]
fn a_regression_lasts_until_the_workload_is_well_on_new_nodes_or_its_revision_has_gone() {
    for (then, lasts) in
        [("DJ:wr", true), ("DJ:CC", true), ("D:w", true), ("DJ:ws", true), ("DJ:ww", false), ("DJ:oo", false)]
    {
        let look = watched().play(&format!("DJ:wC {then}"));
        assert_eq!((fails(&look), look.reached == Halted), (lasts, lasts), "{then}");
    }
    for pod_view in [PodView::Unread, PodView::Failed(None), PodView::Denied] {
        let mut trial = watched();
        trial.play("DJ:wC");
        trial.pod_view = pod_view;
        assert!(fails(&trial.look("-J")));
    }
}

#[test]
fn a_failure_outlives_its_resource() {
    let mut trial = watched();
    trial.play("DD:wo -J:-C");
    (trial.record, trial.pod_view) = Default::default();
    assert_eq!(trial.look("-J").reached, Halted);
    assert!(fails(&trial.play("-J:-C")));
}

#[test]
fn a_workload_halts_its_rollout_until_that_has_succeeded_and_is_then_only_reported() {
    for (scenes, reached) in [
        ("DJ:ww + DJ:wC", Halted),
        ("DD:ww D-J:w-w D-J:w-C", Halted),
        ("DD:ww D-J:w-w + D-J:w-C", Succeeded),
        // The workload moves late, or is in another group.
        ("DJJ:woo + DJJ:woC", Halted),
        ("DJJ//D:www//w + DJJ//DJ:www//wC", Halted),
        // Its revision is released after the success, and works on the stubborn old node.
        ("DD:oo D-J:o-o + D-J:w-C", Succeeded),
    ] {
        let look = watched().play(scenes);
        assert_eq!((fails(&look), look.reached), (true, reached), "{scenes}");
    }
}

#[test]
fn a_rollout_waits_for_the_pods_that_moved_and_for_no_others() {
    for (scenes, waits) in [
        ("D:w -J:-s", true),
        ("D:w -J:-r", true),
        ("D:w -J:-x", true),
        ("D:w -J:-w", false),
        ("D:o -J:-s", false),
        ("D:C -J:-s", false),
        // It broke on the last old node too, so it is neither a regression nor well.
        ("D:w DJ:uC -J:-C", true),
        // One pod of three always crashed. It excuses one pod on new nodes.
        ("DDD:wwC ---JJJ:---wwC", false),
        ("D:w -J:-w -JJ:-ws", false),
        ("D:w -J:-w -J:-r", false),
        // A pod is missing wherever it is, but a scale-up that finds no node is not.
        ("D:w -J:--////s", true),
        ("D:w -J:--///C", true),
        ("D:w -J:-w////s", false),
    ] {
        assert_eq!(matches!(watched().play(scenes).assessment.progress, Progress::AwaitingPods(_)), waits, "{scenes}");
    }
    for (pod_view, state) in [(PodView::Unread, Baking), (PodView::Failed(None), Baking), (PodView::Denied, RolledOut)]
    {
        assert_eq!(Trial { pod_view, ..watched() }.look("-J").reached, state);
    }
}

#[test]
fn what_broke_on_the_nodes_of_one_change_still_counts_against_the_next() {
    let mut trial = watched();
    trial.play("D:w -J:-s");
    trial.running("-C").change(150, "spec.role", "-J");
    assert_eq!(trial.play("--J:--C").reached, Halted);
}

#[test]
fn a_pod_that_is_steady_again_excuses_nothing() {
    for (until, regresses) in [(SOON + 2, false), (HOUR, true)] {
        let mut trial = watched();
        trial.play("DDD:wwC");
        assert_eq!(fails(&trial.at(until).play("DDD:www DD-J:ww-C")), regresses, "{until}");
    }
}

#[test]
fn what_is_not_judged_is_listed_with_the_reason() {
    for (ignored, scenes, reason) in [
        ("*/w*", "DJ:wC", NotJudged::Ignored),
        ("shop/other", "D:C -J:-C", NotJudged::NotSteadyBefore),
        ("web/shop", "DJ:wR", NotJudged::NewRevision),
        ("", "DJJJ:wwwC", NotJudged::SteadyOnMostNodes),
    ] {
        let mut trial = watched();
        trial.settings.ignore_workloads = vec![ignored.into()];
        assert_eq!(trial.play(scenes).assessment.evidence, [], "{scenes}");
        assert_eq!(trial.latest().status.not_judged, [("Deployment shop/web".into(), reason)].into());
    }
}

#[test]
fn a_pod_that_cannot_be_created_is_missing_and_one_that_is_scaled_away_is_not() {
    for (refused_at, stuck) in [(None, false), (Some(HOUR - 1200), false), (Some(HOUR - 600), true)] {
        let mut trial = watched();
        trial.play("DD:ww");
        let PodView::Read(cache) = &mut trial.at(HOUR).running("w-o").pod_view else { unreachable!() };
        let set = serde_json::json!({"uid": "w", "namespace": "shop", "name": "web-6d4"});
        let event =
            |time| serde_json::json!({"involvedObject": set, "reason": "FailedCreate", "lastTimestamp": at(time)});
        refused_at.into_iter().for_each(|time| _ = std::sync::Arc::make_mut(cache).note_event(parse(&event(time))));
        assert_eq!(trial.look("D-J").assessment.stuck().is_some(), stuck, "{refused_at:?}");
    }
}

#[test]
fn ignoring_a_workload_ends_its_failure() {
    let mut trial = watched();
    assert!(fails(&trial.play("DJ:wC")));
    trial.settings.ignore_workloads = vec!["shop/web".into()];
    assert!(!fails(&trial.play("DJ:wC")));
}

#[test]
fn an_outage_during_one_change_does_not_excuse_the_next() {
    let mut trial = watched();
    assert!(!fails(&trial.play("DJ:ww DJ:CC -J:-C")));
    trial.change(150, "spec.role", "-J");
    assert!(fails(&trial.play("--J:--C")));
}

#[test]
fn an_outage_that_one_change_has_left_lets_the_next_replace_one_node_and_no_more() {
    let mut trial = watched();
    trial.play("DDD:www DDD:NNN");
    trial.change(SOON + 10, "spec.role", "DDD");
    let is_stuck = |trial: &mut Trial, scenes| trial.play(scenes).assessment.stuck().is_some();
    assert_eq!(["DDD:NNN", "DD-:NN-"].map(|scenes| is_stuck(&mut trial, scenes)), [false, true]);
}

#[test]
fn a_scale_down_that_leaves_only_steady_pods_ends_an_excuse() {
    let mut trial = Trial::new();
    assert!(fails(&trial.play("DDDDD:wwwwC DD:ww D-J:w-C")));
}

#[test]
fn a_condition_that_latches_on_old_nodes_is_ignored() {
    assert!(!fails(&watched().play("DDD:wwK DDDJ:wwKK")));
}

#[test]
fn pods_are_judged_until_ten_minutes_after_the_success() {
    for (seconds, is_reported) in [(599, true), (600, false)] {
        let mut trial = watched();
        assert_eq!(trial.play("D:w -J:-w +").reached, Succeeded);
        trial.now += seconds - 1;
        assert_eq!(fails(&trial.play("-J:-C")), is_reported, "{seconds}");
    }
}

#[test]
fn the_nodes_of_an_earlier_try_count_as_new_and_never_as_older() {
    // The second try is written in minute 3, and has either left the first one's node be or drifted it.
    for (scenes, regresses) in [("DJ:wC", true), ("D:w -E-J:-C-C", true)] {
        let mut trial = watched();
        trial.look("D");
        trial.change(180, "spec.role", "");
        assert_eq!(fails(&trial.play(scenes)), regresses, "{scenes}");
    }
}

#[test]
fn at_rest_only_commands_compare_pods() {
    let mut trial = Trial::adopted("old");
    merge(&mut trial.class, amis("new", &["amd64"]));
    let is_failing = |trial: &Trial| trial.with_fleet("DDJ", |fleet| rollout::assess(fleet, &[]).is_failing());
    assert!(!is_failing(trial.running("wwC")));
    let mut cache = trial.pod_view.cache().unwrap().clone();
    cache.taken = Some(at(trial.now));
    trial.pod_view = PodView::Read(cache.into());
    assert!(is_failing(&trial));
    trial.history = History::default();
    assert!(is_failing(&trial));
}

#[test]
fn the_message_has_the_workload_both_counts_and_the_kubelets_reason() {
    assert_eq!(
        watched().play("DDJJJ:wwwCC").failures[0].sentence(),
        "Deployment shop/web fails on new nodes of NodePool p with new-amd64 (amd64): on 2 of 3 nodes. On old nodes, \
         2 of its 2 pods run well. Pod shop/p-amd64-3 on p-amd64-3: CrashLoopBackOff (container main, 5 restarts)."
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 256, ..seeded() })]

    #[test]
    fn what_is_alike_on_old_and_new_nodes_is_never_a_regression(letters in "[wsCNurfJRoXxK-]{1,8}") {
        let mut trial = watched();
        for letter in letters.chars() {
            let look = trial.play(&format!("DDJJ:{}", letter.to_string().repeat(4)));
            prop_assert!(!fails(&look));
        }
    }

    #[test]
    fn a_second_look_at_the_same_pods_changes_nothing(scenes in prop::collection::vec("[DJb-]{4}:[wsCNurfRoXK-]{4}", 1..6)) {
        let mut trial = watched();
        trial.play(&scenes.join(" "));
        let fleet = &scenes.last().unwrap()[..4];
        trial.look(fleet);
        let first = trial.history.clone();
        trial.look(fleet);
        prop_assert_eq!(first, trial.history);
    }
}
