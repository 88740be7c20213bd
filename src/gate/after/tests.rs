use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::api::Mode::{Enforce, Observe};
use crate::api::{RolloutCause, Spec, Status};
use crate::class::earlier::gather;
use crate::class::{Keeping, Lifecycle, Revision, rollouts};
use crate::rollout::tests::story::fail;
use crate::rollout::tests::trial::{at, parse};
use crate::rollout::{History, Rollout};

fn resource(name: &str, after: &[&str]) -> DesiredNodeClass {
    let mut spec = Spec::default();
    spec.rollout.after = after.iter().map(|name| name.to_string()).collect();
    DesiredNodeClass::new(name, spec)
}

fn revision(template: &str) -> Revision {
    let mut revision = Revision { additions: json!({}), ..Revision::default() };
    Arc::make_mut(&mut revision.template).spec = json!({"context": template});
    revision
}

/// Returns the rollouts that have led to `current`. The stable template before it is not known.
fn history(word: &str, current: &Revision) -> History {
    let cause = if ["aborted", "back"].contains(&word) { RolloutCause::Rollback } else { RolloutCause::Template };
    let mut rollout = Rollout::starting(rollouts::spec_of(cause, current, None), at(0));
    match word {
        "done" | "unseen" | "gate" | "preflight-failed" => rollout.succeed(at(0)),
        "fix-at-gate" | "failed" => fail(&mut rollout, false),
        "watched" => rollout.status.last_bake_since = Some(at(0)),
        "rolling" | "empty" | "harmless" | "aborted" | "back" => {}
        _ => unreachable!("{word}"),
    }
    let mut history = History::new("batch", []);
    history.add(rollout);
    history
}

/// Returns the class `batch`, from a word for how it stands and a digit for its template.
fn batch(look: &str) -> Earlier {
    let (word, template) = look.split_at(look.len() - 1);
    let held = match word {
        "gate" => Some("AwaitingApproval"),
        "preflight-failed" => Some("PreflightFailed"),
        "fix-at-gate" => Some("Preflight"),
        "aborted" => Some("Aborted"),
        _ => None,
    };
    let rolled_out = if word == "rolling" { "False" } else { "True" };
    let condition =
        json!({"type": "RolledOut", "status": rolled_out, "reason": "", "message": "", "lastTransitionTime": at(0)});
    let nodes = json!({"total": u32::from(word != "empty"), "drifted": 0});
    let status: Status =
        parse(&json!({"observedGeneration": 1, "held": held, "nodes": nodes, "conditions": [condition]}));
    let current = revision(if held.is_some() { "0" } else { template });
    let rollouts = history(word, &current);
    let keeping = Keeping { current: current.into(), ..Keeping::default() };
    let mut batch = resource("batch", &[]);
    Arc::make_mut(&mut batch.spec.template).spec = json!({"context": template});
    batch.metadata.generation = Some(1 + i64::from(word == "unseen"));
    let record = Record { lifecycle: Lifecycle::Keeping(keeping), ..Record::default() };
    batch.status = Some(Status { record: record.encode(), ..status });
    Earlier { desired: batch.into(), rollouts }
}

fn snapshot(own: &DesiredNodeClass, all: &[Earlier], second: i64) -> Snapshot {
    let seen = Snapshot::of(own.clone(), Default::default(), None, Default::default(), at(second));
    Snapshot { earlier: gather(own, |name| all.iter().find(|it| it.name() == name).cloned()), ..seen }
}

#[test]
fn a_change_goes_only_once_the_earlier_one_has_ended_well() {
    // There are twenty seconds between two looks.
    let cases = [
        ("done0 done0", "waits"),
        ("done0 done0 done0", "goes"),
        ("done0 done0 unseen1", "waits"),
        ("done0 gate1 rolling1", "waits"),
        ("done0 gate1 rolling1 done1", "goes"),
        ("done0 rolling1 watched1", "waits"),
        ("rolling1 rolling2 done2", "goes"),
        ("rolling1 done1 done2", "goes"),
        ("done0 empty1 empty1", "waits"),
        ("done0 harmless1 harmless1", "goes"),
        ("done0 rolling1 failed1 done1", "stops"),
        ("gate1 preflight-failed1 gate2 done2", "stops"),
        ("rolling1 aborted1 unseen0 back0 done0", "stops"),
        ("rolling1 unseen0 back0 done0", "stops"),
        ("gate1 unseen0 done0", "stops"),
        ("gate1 rolling1 done1 unseen0 gate0", "stops"),
        ("gate1 rolling1 done1 done0", "stops"),
        ("gate1 rolling1 done1 gate2 rolling2 done2", "goes"),
        ("aborted1 aborted1 aborted1", "stops"),
        // The same commit mends an earlier failure.
        ("aborted1 unseen2 fix-at-gate2 rolling2 done2", "goes"),
        // An AMI release is rolled back there, under one and the same template.
        ("rolling1 back1 back1", "waits"),
        ("rolling1 back1 done1", "goes"),
    ];
    for (looks, expected) in cases {
        let (mut wait, mut problem) = (None, None);
        for (look, second) in looks.split(' ').zip((0..).step_by(20)) {
            let seen = snapshot(&resource("web", &["batch"]), &[batch(look)], second);
            follow(&mut wait, &Record::default(), &seen);
            problem = wait.as_ref().unwrap().problem(&seen);
        }
        assert_eq!(problem.map_or("goes", |it| if it.needs_person { "stops" } else { "waits" }), expected, "{looks}");
    }
}

#[test]
fn a_pause_does_not_end_the_wait() {
    let mut wait = None;
    for (look, mode, second) in
        [("rolling1", Enforce, 0), ("failed1", Enforce, 1), ("done0", Observe, 2), ("done0", Enforce, 3)]
    {
        let mut web = resource("web", &["batch"]);
        web.spec.mode = mode;
        follow(&mut wait, &Record::default(), &snapshot(&web, &[batch(look)], second));
    }
    assert!(wait.unwrap().stopped().is_some());
}

#[test]
fn a_cycle_through_the_class_or_a_class_that_it_names_and_is_missing_is_a_flaw() {
    let cases = [
        ("a>b b>c c>", ""),
        ("a>a", "cycle: a waits for a"),
        ("a>b b>c c>a", "cycle: a waits for c, and c for a"),
        ("a>b b>c c>b", ""),
        ("a>b,c b>", "names c, which has no"),
        ("a>b b>c", ""),
    ];
    for (graph, words) in cases {
        let edges = graph.split(' ').filter_map(|edge| edge.split_once('>'));
        let resources = edges.map(|(name, after)| resource(name, &Vec::from_iter(after.split_terminator(','))));
        let all: Vec<_> = resources.map(|it| Earlier { desired: it.into(), rollouts: History::default() }).collect();
        let why = flaw(&snapshot(&all[0].desired, &all, 0)).unwrap_or_default();
        assert!(why.contains(words) && why.is_empty() == words.is_empty(), "{graph}: {why}");
    }
}
