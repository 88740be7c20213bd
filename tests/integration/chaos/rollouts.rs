//! The same faults, while good and bad AMIs roll out in waves under real Karpenter.

use std::time::Duration;

use super::faults::{Faults, Kind};
use super::number;
use crate::support::*;

const NODES: usize = 6;
const FAULTS_IN_A_CHANGE: u64 = 10;

#[test]
fn a_run_of_faults_lets_no_bad_change_past_its_first_wave_and_aborts_no_good_one() {
    let (fleet, seed) = (&Fleet::real_with(&["--watch-cache=false"]).with_rollout_rights(), number("SEED", 1));
    let (mut faults, mut random) = (Faults::new(fleet, seed), fastrand::Rng::with_seed(seed));
    faults.start_operator(fleet);
    let waves = json!([{"nodes": 1, "bake": "5s"}, {"nodes": "50%", "bake": "1s"}]);
    let options = json!({"rollout": {"onFailure": "Abort", "waves": waves}});
    fleet.populate("web", options.clone(), NODES, "100%");
    fleet.established(NODES);

    for change in 0..number("FAULTS", 2 * FAULTS_IN_A_CHANGE).div_ceil(FAULTS_IN_A_CHANGE) {
        let (old, before, is_bad) = (fleet.instances(), fleet.class("web"), change % 2 == 0);
        let version = format!("v{}", 20260101 + change);
        let (edit, ami) = fleet.release_ailing(&version, "", is_bad.then_some(Ailment::Crashes));
        fleet.declare("web", edit, options.clone());
        for _ in 0..FAULTS_IN_A_CHANGE {
            // No webhook converts these classes, and a restored resource has no stable spec.
            let mut kinds = std::iter::repeat_with(|| faults.deal());
            let kind = kinds.find(|kind| ![Kind::WebhookDown, Kind::Restore].contains(kind)).unwrap();
            let mut pause = || std::thread::sleep(Duration::from_millis(random.u64(0..2500)));
            faults.begin(kind, fleet);
            pause();
            faults.end(kind, fleet);
            pause();
            faults.depose();
        }

        let outcome = within(Duration::from_secs(300), || {
            let status = fleet.dnc("web")["status"].take();
            let latest = &status["history"][0];
            let is_it = latest["values"][0]["after"].as_str().is_some_and(|alias| alias.contains(&version));
            let is_over = latest["outcome"] != "RollingOut" && status["rollout"].is_null() && fleet.held().is_empty();
            (is_it && is_over).then(|| latest["outcome"].clone()).ok_or(status.to_string())
        });
        let left = fleet.left_of(&old);
        println!("change {change}: {outcome}, and {left} of {} old nodes are left", old.len());
        if is_bad {
            assert!(outcome == "Aborted" && left + 1 >= old.len(), "SEED={seed}");
            assert_eq!(fleet.class("web")["spec"], before["spec"]);
        } else {
            assert!(outcome == "RolledOut" && left == 0, "SEED={seed}");
        }
        let is_right = |instance: &Instance| (instance.image == ami) != is_bad;
        within(Duration::from_secs(180), || fleet.instances().iter().all(is_right).then_some(()).ok_or("nodes".into()));
        fleet.established(fleet.instances().len());
    }
    println!("{:?}", faults.struck);
}
