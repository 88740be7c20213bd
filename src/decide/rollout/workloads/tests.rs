use proptest::prelude::*;
use serde_json::json;

use super::watch::Watch;
use crate::decide::rollout::RolloutState::*;
use crate::decide::rollout::tests::trial::*;
use crate::decide::rollout::{Evidence, FailureKind, Progress, Rollout, Verdict};
use crate::health::PodView;
use crate::spec::arbitrary::seeded;

/// The second by which a fleet of up to five has joined, and no workload is proven.
const SOON: i64 = 400;

fn watched() -> Trial {
    let mut trial = Trial::new();
    trial.rollout.watch = Some(Watch::after(at(CHANGED)));
    trial.now = SOON;
    trial
}

impl Trial {
    /// Each scene is `FLEET:PODS`, and a second after the one before. Returns the last verdict.
    fn play(&mut self, scenes: &str) -> Verdict {
        let play = |scene: &str| {
            let (fleet, pods) = scene.split_once(':').unwrap();
            self.at(self.now + 1).running(pods).look(fleet)
        };
        scenes.split(' ').map(play).collect::<Vec<_>>().pop().unwrap()
    }
}

fn fails(verdict: &Verdict) -> bool {
    verdict.failure_of(&[FailureKind::WorkloadsFailing]).is_some()
}

#[test]
fn a_pod_regresses_if_it_fails_on_a_new_node_and_its_revision_works_on_older_ones_or_did() {
    for (scenes, regresses) in [
        ("DJ:wC", true),
        ("DJ:wN", true),
        ("DJJJ:wwwC", true),
        ("D//J:w//C", true),
        ("D:w -J:-C", true),
        // Pods that were evicted to the last old node were still starting when it went.
        ("D:w D:s -J:-C", true),
        ("DJ:wX", true),
        ("DJ:wK", true),
        ("D:w -J:-X", true),
        // Not yet, or never.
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
        // One sick node among many old ones does not hide a fault of all the new.
        ("DDDDDDDDDDD//JJ:wwwwwwwwwwC//CC", true),
        // An outage, which the old pods feel first, go away in, or recover from sooner.
        ("DJ:ww DJ:uC", false),
        ("DJ:ww DJ:uu -J:-C", false),
        ("DJJ:www DJJ:uCC DJJ:wCC", false),
        ("DJ:ww DJ:XX", false),
    ] {
        let verdict = watched().play(scenes);
        assert_eq!((fails(&verdict), verdict.state == Failed), (regresses, regresses), "{scenes}");
    }
}

#[test]
fn a_pod_that_still_fails_long_after_an_outage_regresses() {
    let mut trial = watched();
    let verdict = trial.play("DJ:uC DJ:wC");
    assert_eq!((fails(&verdict), verdict.recheck), (false, Some(at(SOON + 2 + 360))));
    assert!(fails(&trial.at(SOON + 361).play("DJ:wC")));

    // The pods that failed in it excuse as many on new nodes only if they have moved.
    for (after, regresses) in [("DD//J:ww//C", true), ("D-//J:w//C", false)] {
        let mut trial = watched();
        trial.play(&format!("DD:ww DD:CC {after}"));
        assert_eq!(fails(&trial.at(HOUR).play(after)), regresses, "{after}");
    }
}

#[test]
fn a_regression_lasts_until_the_workload_is_well_on_new_nodes_or_its_revision_has_gone() {
    for (then, lasts) in
        [("DJ:wr", true), ("DJ:CC", true), ("D:w", true), ("DJ:ws", true), ("DJ:ww", false), ("DJ:oo", false)]
    {
        let verdict = watched().play(&format!("DJ:wC {then}"));
        assert_eq!((fails(&verdict), verdict.state == Failed), (lasts, lasts), "{then}");
    }
    for pod_view in [PodView::Unread, PodView::Failed(None), PodView::Denied] {
        let mut trial = watched();
        trial.play("DJ:wC");
        trial.pod_view = pod_view;
        assert!(fails(&trial.look("-J")));
    }
}

#[test]
fn a_failure_outlives_its_resource_through_the_mark() {
    let mut trial = watched();
    trial.play("DD:wo -J:-C");
    (trial.rollout, trial.evidence, trial.pod_view) =
        (trial.rollout.without_values(), Evidence::default(), PodView::Unread);
    assert_eq!(json!(trial.rollout.watch.as_ref().unwrap().precedent)["worked"].as_array().unwrap().len(), 1);
    assert_eq!(trial.look("-J").state, Failed);
    assert!(fails(&trial.play("-J:-C")));
}

#[test]
fn a_workload_is_proven_by_ten_minutes_and_its_failure_then_only_reported() {
    // Its pod on the new node has been well since second 180.
    for (second, state) in [(779, Failed), (780, Unproven)] {
        let mut trial = watched();
        assert_eq!(trial.play("DJ:ww").recheck, Some(at(780)));
        trial.at(second - 1).play("DJ:ww");
        let verdict = trial.play("DJ:wC");
        assert_eq!((fails(&verdict), verdict.state), (true, state));
    }
    // One that moves late gets its own ten minutes, as does one in another group.
    for scenes in ["DJJ:woo DJJ:woC", "DJJ//D:www//w DJJ//DJ:www//wC"] {
        assert_eq!(watched().at(HOUR).play(scenes).state, Failed, "{scenes}");
    }
}

#[test]
fn a_release_long_after_most_nodes_were_replaced_takes_nothing_back() {
    // The revision `w` first runs on the one old node before the change, or an hour after it.
    for (first, state) in [("DJJ:woo", Failed), ("DJJ:ooo", Proven)] {
        let mut trial = watched();
        trial.at(HOUR).play(&format!("{first} {first}"));
        let verdict = trial.play("DJJ:woC");
        assert_eq!((fails(&verdict), verdict.state), (true, state), "{first}");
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
        ("D:w -J:-w -JJ:-ws", false),
        ("D:w -J:-w -J:-r", true),
    ] {
        assert_eq!(matches!(watched().play(scenes).progress, Progress::AwaitingPods(_)), waits, "{scenes}");
    }
    for (pod_view, state) in [(PodView::Unread, Proven), (PodView::Failed(None), Proven), (PodView::Denied, Done)] {
        assert_eq!(Trial { pod_view, ..watched() }.look("-J").state, state);
    }
}

#[test]
fn a_second_change_still_waits_for_what_broke_on_the_nodes_of_the_first() {
    let mut trial = watched();
    trial.play("D:w -J:-s");
    trial.running("-C");
    let watch = trial.with_facts("-J", |facts| Watch::begin(&trial.rollout, facts));
    let watch = Some(Watch { older_until: at(150), ..watch });
    trial.rollout = Rollout { since: Some(at(150)), watch, ..Trial::new().rollout };
    assert!(matches!(trial.play("--J:--C").progress, Progress::AwaitingPods(_)));
}

#[test]
fn a_pod_that_failed_during_one_change_and_is_well_again_excuses_no_failure_of_the_next() {
    let mut trial = watched();
    trial.play("D:C D:w");
    assert!(!fails(&trial.at(HOUR).play("DJ:wC")));
    trial.running("w");
    let watch = trial.with_facts("D", |facts| Watch::begin(&trial.rollout, facts));
    trial.rollout.watch = Some(Watch { older_until: at(CHANGED), ..watch });
    assert!(fails(&trial.play("DJ:wC")));
}

#[test]
fn pods_are_read_and_a_revert_is_free_until_ten_minutes_after_the_last_has_moved() {
    let mut trial = watched();
    let stands = |trial: &mut Trial, second, scene: &str| {
        let verdict = trial.at(second - 1).play(scene);
        let fleet = scene.split_once(':').unwrap().0;
        (
            trial.with_facts(fleet, |facts| trial.rollout.needs_pods(facts)),
            trial.rollout.free_revert(&verdict).is_some(),
        )
    };
    assert_eq!(stands(&mut trial, SOON, "O:w"), (false, true), "no node has tried it");
    assert_eq!(stands(&mut trial, HOUR, "DJJ:www"), (true, true));
    assert_eq!(stands(&mut trial, 2 * HOUR, "-JJ:-ww"), (true, true));
    assert_eq!(stands(&mut trial, 2 * HOUR + 599, "-JJ:-ww"), (true, true));
    assert_eq!(stands(&mut trial, 2 * HOUR + 600, "-JJ:-ww"), (false, false));
    assert!(trial.evidence.workloads.is_blank());

    let mut without_rights = Trial { pod_view: PodView::Denied, ..watched() };
    assert_eq!(without_rights.look("-J").watch, None);
}

#[test]
fn the_nodes_of_an_earlier_try_count_as_new_and_never_as_older() {
    // The second try is written in minute 3, and has either left the first one's node be or drifted it.
    for (scenes, regresses) in [("DJ:wC", true), ("D:w -E-J:-C-C", true)] {
        let mut trial = watched();
        trial.rollout.since = Some(at(180));
        assert_eq!(fails(&trial.play(scenes)), regresses, "{scenes}");
    }
}

#[test]
fn with_no_watch_only_commands_compare_pods_and_nothing_is_taken_back() {
    let mut trial = Trial { rollout: Rollout { watch: None, ..Trial::new().rollout }, ..watched() };
    assert!(!fails(&trial.play("DDJ:wwC")));
    let mut pod_cache = trial.pod_view.cache().unwrap().clone();
    pod_cache.taken = Some(at(trial.now));
    let verdict = Trial { pod_view: PodView::Read(pod_cache.into()), ..trial }.look("DDJ");
    assert_eq!((fails(&verdict), verdict.state), (true, Unproven));
}

#[test]
fn the_message_has_the_workload_both_counts_and_the_kubelets_reason() {
    assert_eq!(
        watched().play("DDJJ:wwwC").failures[0].sentence(),
        "Deployment shop/web fails on new nodes of NodePool p with new-amd64 (amd64): 1 of 2 pods failing there, and 2 of 2 \
         well on older nodes. Pod shop/p-amd64-3 on p-amd64-3: CrashLoopBackOff (container main, 3 restarts)."
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_is_alike_on_old_and_new_nodes_is_never_a_regression(letters in "[wsCNurfJRoXxK-]{1,8}") {
        let mut trial = watched();
        for letter in letters.chars() {
            let verdict = trial.play(&format!("DDJJ:{}", letter.to_string().repeat(4)));
            prop_assert!(!fails(&verdict));
        }
    }

    #[test]
    fn a_second_look_at_the_same_pods_changes_nothing(scenes in prop::collection::vec("[DJb-]{4}:[wsCNurfRoXK-]{4}", 1..6)) {
        let mut trial = watched();
        trial.play(&scenes.join(" "));
        let fleet = &scenes.last().unwrap()[..4];
        trial.look(fleet);
        let first = (trial.rollout.clone(), trial.evidence.workloads.clone());
        trial.look(fleet);
        prop_assert_eq!(first, (trial.rollout, trial.evidence.workloads));
    }
}
