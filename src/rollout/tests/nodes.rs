//! Which rollout a node belongs to, and rule 5: whether it may go.

use serde_json::json;

use super::story::{fail, told};
use super::trial::*;
use crate::api::LaunchSource;
use crate::karpenter::{HASH, NodeClaim, pool_drift};
use crate::rollout::{self, rules};

/// `launched` has the class's hash, the NodePool's hash and the image, with a letter for each. `-` is one that is absent.
fn claim(launched: &str, second: i64) -> NodeClaim {
    let [class, pool, image] = [0, 1, 2].map(|index| Some(&launched[index..=index]).filter(|it| *it != "-"));
    let mut claim = json!({"metadata": {"creationTimestamp": at(second), "labels": {"karpenter.sh/nodepool": "p"}}});
    let annotations = json!({HASH: class, pool_drift::HASH: pool});
    merge(&mut claim, json!({"metadata": {"annotations": annotations}, "status": {"imageID": image}}));
    parse(&claim)
}

/// The letters are those of [`claim`]. `?` is a spec that Karpenter has yet to resolve.
fn source(letters: &str) -> Option<LaunchSource> {
    let pools = json!([{"name": "p", "hash": format!("/{}", letters.get(1..2)?)}]);
    Some(parse(&json!({"classHash": format!("/{}", &letters[..1]), "nodePools": pools, "amis": [&letters[2..]]})))
}

#[test]
fn a_node_belongs_to_the_rollout_that_it_fits_and_its_launch_time_breaks_a_tie() {
    // The rollouts begin at the seconds 0, 100 and 200.
    for (story, sources, launched, second, expected) in [
        ("adopt+ role=x", "aaa baa", "aaa", 50, Some(1)),
        ("adopt+ role=x", "aaa baa", "baa", 150, Some(2)),
        ("adopt+ v2", "aaa aab", "aab", 150, Some(2)),
        // Karpenter launched it from its cache, after the write.
        ("adopt+ role=x", "aaa baa", "aaa", 150, Some(1)),
        ("adopt+ v2", "aaa aab", "aaa", 150, Some(1)),
        // The adoption takes over the nodes that fit, and no others.
        ("adopt+", "aaa", "aaa", -50, Some(1)),
        ("adopt+", "aaa", "zaa", -50, None),
        // It was launched from damage to the class.
        ("adopt+ role=x", "aaa baa", "zaa", 150, None),
        // No NodeClaim shows its subnet, and one that has not launched shows nothing.
        ("adopt+ subnets=x", "aaa aaa", "aaa", 99, Some(1)),
        ("adopt+ subnets=x", "aaa aaa", "aaa", 100, Some(2)),
        ("adopt+ subnets=x+", "aaa aaa", "aaa", 99, Some(2)),
        ("adopt+ role=x", "aaa baa", "-a-", 99, Some(1)),
        ("adopt+ role=x", "aaa baa", "-a-", 100, Some(2)),
        // The NodePool was edited before the operator knew.
        ("adopt+ pool", "aaa aba", "aba", 90, Some(2)),
        ("adopt+ pool", "aaa aba", "aaa", 150, Some(1)),
        ("adopt+ pool", "aaa aaa", "aaa", 90, Some(1)),
        // A rollback launches what the stable spec did.
        ("adopt+ role=x! back", "aaa baa aaa", "aaa", 50, Some(1)),
        ("adopt+ role=x! back", "aaa baa aaa", "baa", 250, Some(2)),
        ("adopt+ role=x! back", "aaa baa aaa", "aaa", 250, Some(3)),
        ("adopt+ role=x! back+", "aaa baa aaa", "baa", 150, Some(2)),
        ("adopt+ subnets=x! back", "aaa aaa aaa", "aaa", 150, Some(2)),
        // Karpenter has yet to resolve the change.
        ("adopt+ role=x", "aaa ?", "baa", 150, Some(2)),
        ("adopt+ role=x", "aaa ?", "-a-", 150, Some(2)),
        ("adopt+ role=x", "aaa ?", "aaa", 150, Some(1)),
    ] {
        let mut history = told(story);
        for (rollout, letters) in history.edit(|_| true).zip(sources.split(' ')) {
            rollout.status.launches_from = source(letters);
        }
        let found = history.rollout_of(&claim(launched, second)).map(|rollout| rollout.number());
        assert_eq!(found, expected, "{story}: {launched} at {second}");
    }
}

#[test]
fn a_rollback_spares_the_nodes_that_are_certain_to_fit() {
    // The change is at second 100.
    for (change, launched, second, is_spared) in [
        ("userData=x", "aaa", 50, true),
        ("userData=x", "baa", 150, false),
        // It is of a spec from before the stable one.
        ("userData=x", "zaa", 50, false),
        ("userData=x", "aaz", 50, false),
        // The change left this architecture's AMI as it was.
        ("v2", "aaa", 150, true),
        ("v2", "aab", 150, false),
        ("subnets=x", "aaa", 150, false),
    ] {
        let mut history = told(&format!("adopt+ {change}"));
        history.edit(|it| it.has_succeeded()).for_each(|stable| stable.status.launches_from = source("aaa"));
        let trial = Trial { history, ..Trial::new() };
        let found = trial.with_fleet("", |fleet| fleet.is_spared_by(fleet.history.stable(), &claim(launched, second)));
        assert_eq!(found, is_spared, "{change}: {launched} at {second}");
    }
}

/// Returns the indexes of the drifted nodes that Karpenter may have.
fn free_to_go(trial: &Trial, fleet: &str) -> String {
    trial.with_fleet(fleet, |fleet| {
        let may_go = rules::may_go(fleet, &trial.settings, &rollout::assess(fleet, &trial.record.launches));
        let free = fleet.facts.usage.claims().filter(|claim| fleet.is_drifted(claim) && may_go(claim));
        free.filter_map(|claim| claim.name.chars().last()).collect()
    })
}

fn with_waves(has_waves: bool) -> Trial {
    let mut trial = Trial::new();
    trial.settings.waves = parse(&if has_waves { json!([{"nodes": 1}]) } else { json!([]) });
    trial
}

#[test]
fn without_waves_any_drifted_node_may_go_and_with_them_only_one_that_is_released() {
    for (has_waves, released, fleet, expected) in [
        (false, None, "DDD", "012"),
        (false, None, "DDDR", "012"),
        (true, None, "DDD", ""),
        (true, Some(1), "DDD", "1"),
        // A failure holds it again before the halt is stored.
        (true, Some(1), "DDDR", ""),
        // No stored rollout has counted this group.
        (true, Some(1), "DDD/D", "1"),
    ] {
        let mut trial = with_waves(has_waves);
        trial.look("DDD");
        trial.latest().status.groups[0].released.extend(released.map(|index| format!("p-amd64-{index}")));
        assert_eq!(free_to_go(&trial, fleet), expected, "{fleet} with waves: {has_waves}");
    }
}

#[test]
fn a_drift_that_no_rollout_has_begun_for_is_held() {
    for (has_waves, expected) in [(false, "01"), (true, "")] {
        let mut trial = with_waves(has_waves);
        assert_eq!(trial.look("JJ +").reached, Reached::Succeeded);
        trial.at(LATE).label_pool();
        assert_eq!(free_to_go(&trial, "EE"), expected);
    }
}

#[test]
fn in_a_rollback_failing_nodes_go_at_once_and_healthy_ones_wait_for_their_wave() {
    for (fleet, pods, has_halted, expected) in [
        ("JJJ", "www", false, ""),
        ("JJJ", "wCw", false, "1"),
        ("JJJ", "XwC", false, "02"),
        ("JJb", "ww-", false, "2"),
        // What would replace them fails too.
        ("JJJ", "wCw", true, ""),
    ] {
        let mut trial = with_waves(true);
        trial.play("DDD:www JJJ:www");
        trial.latest().request_abort("ada", at(HOUR + 2));
        trial.at(LATE).roll_back();
        merge(&mut trial.class, amis("old", &["amd64", "arm64"]));
        trial.play(&format!("{fleet}:{pods}"));
        if has_halted {
            fail(trial.latest(), false);
        }
        assert_eq!(free_to_go(&trial, fleet), expected, "{fleet}:{pods}");
    }
}
