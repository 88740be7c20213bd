//! Which old nodes go when.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::trial::{HOUR, LATE, Reached, Trial, amis, at, merge, parse, written};
use crate::api::{FROZEN, Verb};
use crate::health::eviction::PodBlock;
use crate::health::{Holder, PodView};
use crate::rollout::{Progress, Suspect, Wait, holds, rules};
use crate::spec::arbitrary::seeded;

/// A [`Trial`] whose holds follow its waves at once. Nodes are known by their place and index, as in `p-amd64-0`.
pub(super) struct Paced {
    pub trial: Trial,
    holds: BTreeMap<String, Timestamp>,
    /// Those with a person's hold, with a pod that must not be disrupted, and that Karpenter has begun on.
    theirs: Vec<&'static str>,
    pinned: Vec<&'static str>,
    chosen: Vec<&'static str>,
}

/// One node, ten minutes, half, twenty minutes.
pub(super) fn paced() -> Paced {
    Paced::new(json!([{"nodes": 1}, {"nodes": "50%", "bake": "20m"}]))
}

impl Paced {
    pub fn new(waves: Value) -> Self {
        let mut trial = Trial::new();
        trial.settings.waves = parse(&waves);
        let (holds, theirs, pinned, chosen) = Default::default();
        Self { trial, holds, theirs, pinned, chosen }
    }

    /// So many seconds later, the fleet and its pods are as `scene` says. Returns the wave, its state, and the old nodes
    /// that are not held: those of p's amd64 by index.
    pub fn after(&mut self, seconds: i64, scene: &str) -> String {
        let (fleet, pods) = scene.split_once(':').unwrap();
        self.trial.now += seconds;
        (0..8).map(|_| self.look(fleet, pods)).last().unwrap()
    }

    /// The first look, and the one by which its holds have settled.
    fn start(&mut self, scene: &str) -> String {
        self.after(0, scene);
        self.after(5, scene)
    }

    fn look(&mut self, fleet: &str, pods: &str) -> String {
        let PodView::Read(cache) = &mut self.trial.running(pods).pod_view else { unreachable!() };
        for (name, node) in &mut Arc::make_mut(cache).nodes {
            match self.holds.get(name) {
                _ if self.theirs.contains(&&**name) => node.hold.holder = Holder::Others,
                Some(since) => (node.hold.holder, node.hold.reasons.waves) = (Holder::Us, Some(*since)),
                None => {}
            }
            if self.chosen.contains(&&**name) {
                node.taints = [parse(&json!({"key": "karpenter.sh/disrupted"}))].into();
            }
        }
        let (look, now) = (self.trial.look(fleet), at(self.trial.now));
        for node in look.unread {
            let block = self.pinned.contains(&&*node).then(|| PodBlock::DoNotDisrupt { pod: "a".into(), until: None });
            self.trial.readings.insert(node, (now, block.into_iter().collect()));
        }
        let (settings, assessment) = (&self.trial.settings, &look.assessment);
        self.trial.with_fleet(fleet, |fleet| {
            for patch in holds::to_lift(fleet, settings, assessment) {
                self.holds.remove(&patch.node);
            }
            self.holds.extend(holds::to_set(fleet, settings, assessment).into_iter().map(|patch| (patch.node, now)));
            let status = Wait::wave_status(fleet, settings, assessment, false);
            let mut said = status.map_or("none".into(), |it| format!("{} {:?}", it.wave, it.state));
            let may_go = rules::may_go(fleet, settings, assessment);
            for claim in fleet.facts.usage.claims().filter(|claim| fleet.is_old(claim) && may_go(claim)) {
                assert!(!self.holds.contains_key(&claim.name), "{} is released and held", claim.name);
                said += &format!(" {}", claim.name.trim_start_matches("p-amd64-"));
            }
            said
        })
    }

    #[track_caller]
    fn play(&mut self, steps: &[(i64, &str, &str)]) {
        for (seconds, scene, expected) in steps {
            assert_eq!(self.after(*seconds, scene), *expected, "{seconds} s later, at {scene}");
        }
    }
}

#[test]
fn a_good_change_goes_wave_by_wave_with_a_bake_between() {
    paced().play(&[
        (0, "DDDDDD:wwwwww", "1 Replacing"),
        (5, "DDDDDD:wwwwww", "1 Replacing 5"),
        (30, "DDDDD-J:wwwww-s", "1 AwaitingPods"),
        (30, "DDDDD-J:wwwww-w", "1 Baking"),
        (599, "DDDDD-J:wwwww-w", "1 Baking"),
        (1, "DDDDD-J:wwwww-w", "2 Replacing 3 4"),
        (60, "DDD---JJJ:www---www", "2 Baking"),
        (1200, "DDD---JJJ:www---www", "3 Replacing 0 1 2"),
        (60, "------JJJJJJ:------wwwwww", "none"),
    ]);
}

#[test]
fn a_rollback_with_no_node_to_replace_has_no_wave() {
    let mut paced = paced();
    assert_eq!(paced.after(0, "DDD:www"), "1 Replacing");
    paced.trial.roll_back();
    assert_eq!(paced.after(1, "OOO:www"), "none");
    assert_eq!(paced.trial.history.latest().unwrap().status.wave, None);
}

#[test]
fn the_last_old_node_has_its_bake_too() {
    let mut paced = Paced::new(json!([{"nodes": "100%", "bake": "1h"}]));
    paced.start("D:w");
    paced.play(&[(60, "-J:-w", "1 Baking"), (HOUR - 1, "-J:-w", "1 Baking")]);
    assert_eq!(paced.trial.look("-J").assessment.progress, Progress::Baking);
    assert_eq!(paced.trial.running("-C").look("-J").reached, Reached::Halted);
    assert_eq!(paced.after(0, "-J:-C"), "1 Halted");
}

#[test]
fn the_node_that_can_go_and_runs_the_most_untried_workloads_is_released() {
    assert_eq!(paced().start("DDD:w--"), "1 Replacing 0");
    assert_eq!(paced().start("DDDJ:owww"), "1 Replacing 0");
    assert_eq!(Paced::new(json!([{"nodes": 2}])).start("DDDD:owww"), "1 Replacing 0 3");
    assert_eq!(
        Paced { pinned: vec!["p-amd64-2"], theirs: vec!["p-amd64-1"], ..paced() }.start("DDD:-ww"),
        "1 Replacing 0"
    );
    assert_eq!(Paced { pinned: vec!["p-amd64-0"], ..paced() }.start("D:w"), "1 Replacing 0");
}

#[test]
fn a_node_that_karpenter_leaves_be_is_swapped_and_never_joined_by_another() {
    let mut paced = paced();
    paced.start("DD:ww");
    paced.play(&[
        (119, "DD:ww", "1 Replacing 1"),
        (1, "DD:ww", "1 Replacing"),
        (5, "DD:ww", "1 Replacing 0"),
        (120, "DD:ww", "1 Blocked"),
    ]);
    // Karpenter had chosen it just before its hold.
    paced.chosen = vec!["p-amd64-0"];
    paced.play(&[(5, "DD:ww", "1 Replacing"), (HOUR, "DD:ww", "1 Replacing")]);
}

#[test]
fn a_wave_that_tried_no_pod_releases_another_node() {
    let mut paced = paced();
    paced.start("DDD:www");
    paced.play(&[
        (10, "DD-:ww-", "1 AwaitingPods"),
        (15, "DD-:ww-", "1 Replacing 1"),
        (10, "D--J:w---", "1 AwaitingPods"),
        (1, "D--J:w--w", "1 Baking"),
        // Consolidation takes the new node.
        (300, "D---:w---", "1 AwaitingPods"),
        (15, "D---:w---", "1 Replacing 0"),
    ]);
}

#[test]
fn a_group_bakes_only_on_new_nodes_of_its_own() {
    let mut paced = paced();
    paced.start("DDDD/DD:wwww/ww");
    paced.after(10, "DDD-J/D-:www-w/w-");
    assert_eq!(paced.after(15, "DDD-J/D-:www-w/w-"), "1 Replacing p-arm64-0");
    assert_eq!(paced.after(15, "DDD-J/--J:www-w/--s"), "1 AwaitingPods");
}

#[test]
fn no_further_node_goes_while_the_pods_of_a_wave_are_not_back() {
    let mut paced = Paced::new(json!([{"nodes": 3}]));
    assert_eq!(paced.start("DDDD:wwww"), "1 Replacing 1 2 3");
    paced.trial.at(2 * HOUR);
    paced.play(&[
        (0, "DDD-:www-////N", "1 AwaitingPods"),
        (0, "DDD-J:www-w", "1 Replacing"),
        (5, "DDD-J:www-w", "1 Replacing 1 2"),
    ]);
}

#[test]
fn a_second_try_holds_the_last_wave_and_starts_a_bake_again() {
    let mut paced = Paced::new(json!([{"nodes": 1}]));
    paced.trial.may_delete_claims = true;
    paced.start("DDD:www");
    paced.play(&[
        (10, "DD-J:ww-w", "1 Baking"),
        (590, "DD-J:ww-C", "1 AwaitingPods"),
        (10, "DD--J:ww--w", "1 Baking"),
        (599, "DD--J:ww--w", "1 Baking"),
        (1, "DD--J:ww--w", "2 Replacing 0 1"),
        (1, "DD--JJ:ww--wX", "2 AwaitingPods"),
        (1, "DD--J:ww--w", "2 Replacing 0 1"),
    ]);
}

#[test]
fn the_bake_after_a_dead_node_waits_for_every_pod_that_has_moved() {
    let mut paced = Paced::new(json!([{"nodes": 1}]));
    paced.trial.may_delete_claims = true;
    paced.start("DDD:wow");
    paced.play(&[
        (10, "DD-J:wo-w", "1 Baking"),
        (400, "DD-J:wo-X", "1 AwaitingPods"),
        (60, "DD--JJ:wo--os", "1 AwaitingPods"),
        (60, "DD--JJ:wo--ow", "1 Baking"),
    ]);
}

#[test]
fn the_bake_waits_for_a_moved_pod_that_has_found_its_node_late() {
    let mut paced = Paced::new(json!([{"nodes": 1}]));
    paced.start("DDD:wow");
    paced.play(&[
        (10, "DD-J:wo-o////s", "1 AwaitingPods"),
        (100, "DD-JJ:wo-oS", "1 AwaitingPods"),
        (60, "DD-JJ:wo-ow", "1 Baking"),
    ]);
}

#[test]
fn a_workload_whose_pod_has_left_the_new_nodes_in_trouble_is_moved_again() {
    let mut paced = paced();
    paced.start("DDDD:owow");
    paced.play(&[
        (10, "DDD-JJ:owo-or", "1 AwaitingPods"),
        (10, "DDD-J:owo-o", "1 Baking"),
        (600, "DDD-J:owo-o", "1 Replacing 1"),
    ]);
}

#[test]
fn an_outage_in_mid_bake_stalls_the_wave_and_a_promotion_accepts_it() {
    let mut paced = paced();
    paced.start("DDDD:wwww");
    paced.play(&[(10, "DDD-J:www-w", "1 Baking"), (10, "DDD-J:CCC-C", "1 AwaitingPods")]);
    let now = at(paced.trial.now + 1);
    paced.trial.latest().record_action(Verb::Promote, "ada", None, now);
    paced.trial.latest().promote(now);
    assert_eq!(paced.after(10, "DDD-J:CCC-C"), "2 Replacing 2");
}

#[test]
fn a_group_that_runs_only_jobs_bakes_by_the_clock_and_by_those_jobs() {
    let baking = || {
        let mut paced = paced();
        paced.start("DDDD:jjjj");
        paced.play(&[(10, "DDD-J:jjj-j", "1 Baking")]);
        paced
    };
    baking().play(&[(599, "DDD-:jjj-", "1 Baking"), (1, "DDD-:jjj-", "2 Replacing 2")]);
    baking().play(&[(600, "DDD-JJJ:jjj-JJJ", "1 AwaitingPods")]);
    let mut failing = paced();
    failing.start("DDDD:jjjj");
    failing.play(&[(10, "DDD-J:jjj-J", "1 AwaitingPods"), (HOUR, "DDD-J:jjj-J", "1 AwaitingPods")]);
}

#[test]
fn nodes_that_another_architecture_replaces_still_get_their_bake() {
    let mut paced = paced();
    paced.start("DDDD:wwww");
    paced.play(&[
        (10, "DDD-/J:www-/w", "1 AwaitingPods"),
        (15, "DDD-/J:www-/w", "1 Replacing 2"),
        (10, "DD--/JJ:ww--/ww", "1 Baking"),
    ]);
}

#[test]
fn pods_that_fail_with_nothing_to_compare_release_no_more() {
    let mut paced = paced();
    paced.start("DDD:www");
    paced.play(&[(10, "DD-J:ww-R", "1 AwaitingPods"), (HOUR, "DD-J:ww-R", "1 AwaitingPods")]);
}

#[test]
fn a_scale_up_is_no_replacement_and_an_expiry_is_one() {
    let mut paced = paced();
    paced.start("DDDD:wwww");
    paced.play(&[
        (1, "DDDDJJJJ:wwwwwwww", "1 Replacing 3"),
        (1, "-DDDJJJJJ:-wwwwwwww", "1 Baking"),
        (600, "-DDD----J:-www----w", "2 Replacing 3"),
    ]);
}

#[test]
fn groups_wait_for_each_other_unless_one_is_blocked() {
    let mut paced = paced();
    assert_eq!(paced.start("DDDD/DD:wwww/ww"), "1 Replacing 3 p-arm64-1");
    paced.chosen = vec!["p-arm64-1"];
    paced.play(&[
        (1, "DDD-J/DD:www-w/ww", "1 Replacing p-arm64-1"),
        (HOUR, "DDD-J/DD:www-w/ww", "1 Replacing p-arm64-1"),
    ]);
    (paced.chosen, paced.theirs) = (Vec::new(), vec!["p-arm64-0", "p-arm64-1"]);
    paced.after(0, "DDD-J/DD:www-w/ww");
    assert_eq!(paced.after(120, "DDD-J/DD:www-w/ww"), "2 Replacing 2 p-arm64-1");
}

#[test]
fn a_drain_that_hangs_holds_up_only_the_wave_that_began_it() {
    assert_eq!(paced().start("HDD:www"), "1 Replacing 2");
    let mut paced = paced();
    paced.start("DDD:www");
    paced.play(&[(1, "DDH:www", "1 Blocked 2"), (HOUR, "DDH:www", "1 Blocked 2")]);
}

#[test]
fn a_closed_budget_swaps_nothing() {
    let mut paced = paced();
    merge(&mut paced.trial.pools[0], json!({"spec": {"disruption": {"budgets": [{"nodes": "0"}]}}}));
    assert_eq!([paced.start("DD:ww"), paced.after(HOUR, "DD:ww")], ["1 Blocked 1"; 2]);
}

#[test]
fn a_wave_waits_for_an_approval_that_is_for_it_alone() {
    let mut paced = Paced::new(json!([{"nodes": 1, "approval": "Manual"}]));
    assert_eq!(paced.start("DD:ww"), "1 AwaitingApproval");
    paced.trial.latest().record_action(Verb::ApproveWave, "ada", Some(1), at(HOUR));
    assert_eq!(paced.after(1, "DD:ww"), "1 Replacing 1");
    merge(&mut paced.trial.class, amis("newer", &["amd64"]));
    assert_eq!(paced.after(1, "DD:ww"), "1 AwaitingApproval");
}

#[test]
fn a_failure_halts_until_a_retry_or_another_target() {
    let halted = || {
        let mut paced = paced();
        paced.start("DDDD/DD:wwww/ww");
        paced.play(&[(1, "DDD-J/DD:www-C/ww", "1 Halted"), (HOUR, "DDD-J/DD:www-w/ww", "1 Halted")]);
        paced
    };
    let mut retried = halted();
    retried.trial.latest().resume();
    assert_eq!(retried.after(1, "DDD-J/DD:www-w/ww"), "1 Replacing p-arm64-1");

    let mut moved = halted();
    merge(&mut moved.trial.class, amis("newer", &["amd64", "arm64"]));
    // The node that failed is old now too, and goes first.
    assert_eq!(moved.start("DDD-J/DD:www-w/ww"), "1 Replacing 4 p-arm64-1");
}

#[test]
fn other_drift_is_paced_and_is_never_the_fault_of_the_change_before() {
    let mut paced = paced();
    assert_eq!(paced.trial.look("JJJ//JJJJ +").reached, Reached::Succeeded);
    paced.trial.at(LATE).label_pool();
    // The other NodePool's pod has always crashed.
    assert_eq!(paced.start("EEE//JJJJ:www//wwwR"), "1 Replacing 0");
    assert_eq!(paced.after(60, "-EEN:-wwC"), "1 Halted");
    assert!(matches!(paced.trial.look("-EEN").suspects[..], [Suspect::PoolEdit { .. }]));
    assert!(paced.trial.history.get("a-2").unwrap().has_succeeded());
}

#[test]
fn drift_that_comes_while_the_rest_lingers_has_waves_of_its_own() {
    let mut paced = Paced::new(json!([{"nodes": 1, "bake": "1s"}]));
    paced.trial.now = 100;
    paced.start("DD:ww");
    paced.play(&[(80, "D-J:w-w", "1 Baking"), (1, "D-J:w-w", "2 Replacing 0"), (HOUR, "D-JEE:w-www", "1 Replacing")]);
}

#[test]
fn after_a_rollback_no_node_is_released_for_looking_drifted() {
    let mut paced = paced();
    paced.trial = Trial { settings: paced.trial.settings, ..Trial::adopted("new") };
    paced.trial.change(HOUR - 60, "spec.subnetSelectorTerms", "");
    paced.trial.roll_back();
    // Both have the class's AMI, and Karpenter has yet to compare them with it again.
    paced.play(&[(0, "EE:ww", "none"), (59, "EE:ww", "none"), (1, "EJ:ww", "1 Replacing 0")]);
}

#[test]
fn a_freeze_or_a_class_that_karpenter_has_not_seen_releases_nothing() {
    for (edit, state) in [
        (json!({"metadata": {"annotations": {FROZEN: ""}}}), "1 Frozen"),
        (json!({"metadata": {"generation": 3}}), "1 Pending"),
    ] {
        let mut paced = paced();
        merge(&mut paced.trial.class, edit);
        merge(&mut paced.trial.class, written(crate::NAME, HOUR));
        assert_eq!(paced.start("DD:ww"), state);
    }
}

#[test]
fn the_stored_rollout_is_enough_to_release_nothing_early() {
    let mut paced = paced();
    paced.start("DDDD:wwww");
    for (scene, expected) in
        [("DDD-J:www-s", "1 AwaitingPods"), ("DDD-J:www-w", "1 Baking"), ("DDD-J:www-C", "1 Halted")]
    {
        paced.after(10, scene);
        (paced.trial.record, paced.trial.readings) = Default::default();
        assert_eq!(paced.after(10, scene), expected);
    }
}

#[test]
fn waves_that_are_taken_out_of_the_spec_let_go() {
    let mut paced = paced();
    paced.start("DDD:www");
    paced.trial.settings.waves.clear();
    assert_eq!(paced.after(1, "DDD:www"), "none 0 1 2");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..seeded() })]

    /// Each move is an old node that expires, a released one that is replaced, a scale-up, or two minutes.
    #[test]
    fn before_a_bake_has_ended_no_more_are_out_than_the_first_wave(share in 1..4usize, moves in prop::collection::vec(0..4u8, 0..12)) {
        let mut paced = Paced::new(json!([{"nodes": share, "bake": "9h"}]));
        let (mut fleet, mut replaced) = (vec![b'D'; 6], 0);
        for step in moves {
            let letters = String::from_utf8(fleet.clone()).unwrap();
            let said = paced.after(if step == 3 { 120 } else { 6 }, &format!("{letters}:{}", "w".repeat(fleet.len())));
            let released: Vec<usize> = said.split(' ').skip(2).map(|index| index.parse().unwrap()).collect();
            prop_assert!(replaced + released.len() <= share, "{said} of {letters}");
            let gone = match step {
                0 => fleet.iter().position(|letter| *letter == b'D'),
                1 => released.first().copied().inspect(|_| replaced += 1),
                _ => None,
            };
            gone.into_iter().for_each(|index| fleet[index] = b'-');
            fleet.extend((gone.is_some() || step == 2).then_some(b'J'));
        }
    }
}
