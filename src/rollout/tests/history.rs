//! The order of a class's rollouts, how earlier ones end, and which are kept.

use super::story::{phases, tell, told};
use super::trial::at;
use crate::api::Phase::*;
use crate::rollout::{History, Rollout, RolloutWrite};

fn numbers(history: &History, is_wanted: impl Fn(&Rollout) -> bool) -> Vec<u64> {
    history.in_order().into_iter().filter(|it| is_wanted(it)).map(Rollout::number).collect()
}

#[test]
fn a_new_rollout_supersedes_the_one_under_way_and_a_rollback_undoes_all_since_its_target() {
    for (story, expected) in [
        ("adopt+ role=x role=y", &[Succeeded, Superseded, Progressing][..]),
        ("adopt+ role=x! pool", &[Succeeded, Superseded, Progressing]),
        ("adopt+ role=x+ role=y", &[Succeeded, Succeeded, Progressing]),
        ("adopt+ role=x! back", &[Succeeded, RolledBack, Progressing]),
        ("adopt+ role=x role=y! back", &[Succeeded, RolledBack, RolledBack, Progressing]),
        ("adopt+ role=x pool! back", &[Succeeded, RolledBack, RolledBack, Progressing]),
        ("adopt+ role=x+ role=y! back", &[Succeeded, Succeeded, RolledBack, Progressing]),
        // `abort` undoes a success, but no NodePool's edit that has succeeded.
        ("adopt+ role=x+* back=1", &[Succeeded, RolledBack, Progressing]),
        ("adopt+ role=x+ pool+ back=1", &[Succeeded, RolledBack, Succeeded, Progressing]),
        // A rollback is never rolled back itself.
        ("adopt+ role=x! back role=y! back", &[Succeeded, RolledBack, Superseded, RolledBack, Progressing]),
        // A template that waits at the gate ends with an abort, and outlasts anything else.
        ("adopt+ role=x* gate=y back", &[Succeeded, RolledBack, Rejected, Progressing]),
        ("adopt+ role=x* back gate=y", &[Succeeded, RolledBack, Progressing, Pending]),
        ("adopt+ role=x gate=y back", &[Succeeded, RolledBack, Pending, Progressing]),
        ("adopt+ gate=y pool", &[Succeeded, Pending, Progressing]),
        // It keeps its object when it passes the gate.
        ("adopt+ gate=y pool role=y", &[Succeeded, Progressing, Superseded]),
    ] {
        let history = told(story);
        assert_eq!(phases(&history), expected, "{story}");
        let mut again = history.clone();
        again.end_earlier();
        assert_eq!(again, history, "{story}");
    }
}

#[test]
fn the_message_of_a_rollout_that_gave_way_keeps_what_failed() {
    for (story, message) in [
        ("adopt+ role=x role=y", "role=x (superseded by a-3)"),
        ("adopt+ role=x back", "role=x (undone by a-3)"),
        ("adopt+ role=x! back", "It broke."),
        ("adopt+ role=x* back", "ada ran `nodeclass-keeper abort`."),
    ] {
        assert_eq!(told(story).get("a-2").unwrap().status.message, message);
    }
}

#[test]
fn a_write_is_recorded_once_and_in_order_whatever_the_clock_says() {
    let mut history = told("adopt+ role=x");
    tell(&mut history, "role=x", 100);
    assert_eq!(history, told("adopt+ role=x"));
    tell(&mut history, "role=y", 40);
    let read = History::new("a", history.iter().cloned());
    assert_eq!(read.latest().map(Rollout::name), Some("a-3"));
    assert!(read.latest().unwrap().started_at() > at(100));
}

#[test]
fn a_new_rollout_is_stored_before_the_end_of_the_one_before_it() {
    let (stored, wanted) = (told("adopt+ role=x"), told("adopt+ role=x role=y"));
    assert!(matches!(wanted.next_write(&stored), Some(RolloutWrite::Create(it)) if it.name() == "a-3"));
    assert_eq!(wanted.next_write(&wanted.clone()), None);
}

#[test]
fn the_whole_spec_is_kept_only_in_the_latest_rollout_and_where_a_rollback_leads() {
    for (story, stable, expected) in [
        ("adopt+ role=x+ role=y", Some("role=x"), &[2, 3][..]),
        ("adopt+ role=x role=y", Some("adopt"), &[1, 3]),
        ("adopt+ role=x! back", None, &[3]),
        ("adopt+ role=x! back+ role=y", Some("adopt"), &[3, 4]),
    ] {
        let mut history = told(story);
        history.prune(stable);
        assert_eq!(numbers(&history, |it| it.spec.revision.is_some()), expected, "{story}");
        assert_eq!(numbers(&history, |it| it.status.baseline.is_some()), expected[expected.len() - 1..], "{story}");
    }
}

#[test]
fn ten_rollouts_are_kept_and_those_that_are_needed_are_among_them() {
    for (start, repeated, stable, oldest) in [
        ("adopt+ role=x+ role=y+", "role=z+", None, [6, 7]),
        // These are the stable spec, the last change of the class, and the change at the gate.
        ("adopt+ role=x role=y", "role=z", Some("adopt"), [1, 7]),
        ("adopt+ role=x+ role=y+", "pool+", Some("role=x"), [2, 3]),
        ("adopt+ role=x+ gate=y", "role=z+", None, [3, 7]),
        // These are a template that stays blocked, and a release that has failed.
        ("adopt+ role=x* back+", "role=z+", None, [2, 7]),
        ("adopt+ v2! back+", "role=z+", None, [2, 7]),
    ] {
        let mut history = told(&format!("{start}{}", format!(" {repeated}").repeat(12)));
        history.prune(stable);
        let mut kept = numbers(&history, |_| true);
        kept.sort();
        assert_eq!((kept.len(), &kept[..2], kept[9]), (10, &oldest[..], 15), "{start}");
    }
}

#[test]
fn the_rollouts_of_a_class_with_a_long_name_have_valid_names_of_their_own() {
    let names = ["b", "c"].map(|end| {
        let mut history = History::new(&format!("{}{end}", "a".repeat(252)), []);
        tell(&mut history, "adopt+", 0);
        history.latest().unwrap().name().to_owned()
    });
    assert!(names[0] != names[1] && names.iter().all(|name| name.len() <= 253 && name.ends_with("-1")));
}
