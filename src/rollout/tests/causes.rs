//! Rule 1: which rollout begins for a drift, and which change a failure follows.

use serde_json::{Value, json};

use super::story::phases;
use super::trial::Reached::*;
use super::trial::*;
use crate::api::{Phase, RolloutCause};
use crate::karpenter::label::ARCH;
use crate::rollout::{self, History, Suspect};

fn causes(trial: &Trial) -> Vec<RolloutCause> {
    trial.history.started().iter().skip(1).map(|rollout| rollout.spec.cause).collect()
}

/// Returns the status of a class whose one AMI is built for this version of Kubernetes.
fn built_for(release: &str, minor: u32) -> Value {
    let mut status = amis(release, &["amd64"]);
    status["status"]["amis"][0]["name"] = format!("amazon-eks-node-al2023-x86_64-standard-1.{minor}-v1").into();
    status
}

#[test]
fn a_drift_with_no_write_of_the_class_begins_a_rollout_that_names_its_cause() {
    type Edit = fn(&mut Trial);
    let narrow: Edit = |trial| {
        trial.edit_pool(json!({"spec": {"requirements": [{"key": ARCH, "operator": "In", "values": ["amd64"]}]}}));
    };
    let cases: [(Edit, _, _); 8] = [
        (Trial::label_pool, "EE", Some((RolloutCause::NodePool, "NodePool p was edited"))),
        (narrow, "EE", Some((RolloutCause::NodePool, "NodePool p was edited"))),
        (|it| merge(&mut it.class, built_for("next", 35)), "OO", Some((RolloutCause::ControlPlane, "Kubernetes 1.35"))),
        (|it| merge(&mut it.class, built_for("next", 34)), "OO", Some((RolloutCause::Other, "new AMI next-amd64"))),
        // No node is to be replaced.
        (|_| {}, "OO", None),
        (narrow, "OO", None),
        (Trial::label_pool, "", None),
        (|it| merge(&mut it.class, built_for("next", 35)), "", None),
    ];
    for (index, (edit, fleet, expected)) in cases.into_iter().enumerate() {
        let mut trial = Trial::adopted("new");
        merge(&mut trial.class, built_for("new", 34));
        trial.look("OO");
        edit(trial.at(2 * HOUR));
        trial.look(&format!("{fleet} +"));
        assert_eq!(causes(&trial), Vec::from_iter(expected.map(|(cause, _)| cause)), "case {index}");
        let latest = trial.latest();
        assert!(latest.spec.summary.contains(expected.map_or("", |(_, words)| words)), "{}", latest.spec.summary);
        assert_eq!(latest.total(), if expected.is_some() { 2 } else { 0 }, "case {index}");
        assert_eq!(latest.spec.requested_by.as_deref(), (fleet == "EE").then_some("helm"), "case {index}");
    }
}

#[test]
fn damage_to_the_class_and_its_repair_begin_no_rollout() {
    let mut trial = Trial { is_edited: true, ..Trial::adopted("new") };
    merge(&mut trial.class, stamped("damaged"));
    trial.look("OO +");
    // Karpenter's hash follows the repair a moment later.
    trial.is_edited = false;
    merge(&mut trial.class, written(crate::NAME, trial.now));
    trial.look("OO");
    merge(&mut trial.class, stamped("now"));
    trial.look("OO +");
    assert_eq!(causes(&trial), []);
}

#[test]
fn a_new_cause_supersedes_the_rollout_under_way() {
    let mut trial = Trial::new();
    trial.look("DDJ");
    trial.at(LATE).label_pool();
    trial.look("DDE");
    assert_eq!(phases(&trial.history), [Phase::Succeeded, Phase::Superseded, Phase::Progressing]);
    assert_eq!((trial.latest().spec.cause, trial.latest().total()), (RolloutCause::NodePool, 3));
    assert!(trial.history.may_blame_candidate());
}

#[test]
fn an_outside_cause_that_is_undone_is_rolled_back_unless_it_has_succeeded() {
    use Phase::*;
    for (before, after, cause, edit) in [
        ("EE E-N", "J-F", RolloutCause::Rollback, RolledBack),
        ("EE EEn +", "JJ-", RolloutCause::Rollback, RolledBack),
        ("EE --N", "--F", RolloutCause::Rollback, RolledBack),
        ("EE --N +", "--F", RolloutCause::NodePool, Succeeded),
    ] {
        let mut trial = Trial::adopted("new");
        trial.at(LATE).label_pool();
        trial.look(before);
        trial.at(LATE + HOUR).unlabel_pool();
        trial.look(after);
        assert_eq!(
            (causes(&trial), phases(&trial.history)[1]),
            (vec![RolloutCause::NodePool, cause], edit),
            "{before}"
        );
        assert_eq!(trial.latest().spec.rollback_to.as_deref(), (edit == RolledBack).then_some("a-1"), "{before}");
        assert_eq!(trial.latest().total(), after.matches('F').count(), "{before}");
    }
}

#[test]
fn an_edit_of_a_node_pool_that_is_undone_before_any_node_has_gone_ends_at_once() {
    let mut trial = Trial::adopted("new");
    trial.label_pool();
    trial.look("EE");
    trial.at(HOUR + 60).unlabel_pool();
    assert_eq!(trial.look("JJ").reached, Succeeded);
    assert_eq!(phases(&trial.history), [Phase::Succeeded, Phase::RolledBack, Phase::Succeeded]);
}

#[test]
fn a_change_is_not_blamed_for_a_group_that_failed_before_it() {
    for (before, after, is_own) in
        [("J//b", "J//b", false), ("J//b", "b//-", true), ("J/R", "J/b", false), ("J/b", "b/-", true)]
    {
        let mut trial = Trial::adopted("new");
        trial.look("");
        trial.change(CHANGED, "spec.role", before);
        let failures = trial.look(after).failures;
        assert_eq!(failures.iter().map(|it| !it.unrelated).collect::<Vec<_>>(), [is_own], "{before} {after}");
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
        let mut trial = Trial::adopted("new");
        trial.class["status"]["amis"][0]["id"] = "old-amd64".into();
        trial.look("");
        trial.change(CHANGED, if only_amis_differ { "spec.amiSelectorTerms[0].id" } else { "spec.amiFamily" }, "");
        trial.class["status"]["amis"][0]["id"] = "new-amd64".into();
        assert_eq!(trial.look(fleet).failures.first().map(|it| !it.unrelated), expected, "{fleet}");
    }
}

#[test]
fn a_change_that_has_succeeded_is_not_blamed_for_a_node_pool_that_was_edited_since() {
    let mut trial = Trial::new();
    assert_eq!(trial.look("J//J +").reached, Succeeded);
    trial.at(LATE).label_pool();
    let look = trial.look("E/--n/J + +");
    assert!(
        matches!(&look.suspects[..], [Suspect::PoolEdit { pool, write }] if pool == "p" && write.manager == "helm")
    );
    assert_eq!(phases(&trial.history), [Phase::Succeeded, Phase::Succeeded, Phase::Halted]);

    // Undoing the edit ends the failure, with no need for a node to show it.
    assert_eq!(trial.look("E//J").failures.len(), 1);
    trial.unlabel_pool();
    assert_eq!(trial.look("J//J").failures, []);
}

#[test]
fn a_change_that_has_succeeded_is_not_blamed_for_an_ami_that_has_come_since() {
    let mut trial = Trial::new();
    trial.look("J +");
    merge(&mut trial.class, amis("next", &["amd64"]));
    assert_eq!(trial.at(LATE).look("Jn + +").suspects, [Suspect::NewAmi("next-amd64".into())]);
}

#[test]
fn with_no_rollout_a_write_is_a_suspect_until_a_node_has_joined_after_it() {
    for (letters, is_suspect) in [("Jbbb", true), ("--Jbbb", false), ("--J/--b", true)] {
        let mut trial = Trial { history: History::default(), ..Trial::new() };
        merge(&mut trial.class, written("terraform", 100));
        let cause = trial.with_fleet(letters, |fleet| {
            let assessment = rollout::assess(fleet, &[]);
            rollout::describe_suspects(&rollout::suspects(assessment.failures().next().unwrap(), fleet))
        });
        assert_eq!(cause.contains("the edit of the class by terraform"), is_suspect, "{letters}: {cause}");
    }
}

#[test]
fn an_edit_that_mends_a_node_pool_is_not_failed_for_the_lag_of_its_hash() {
    let (undo, other) = (json!({"metadata": null}), json!({"metadata": {"labels": {"a": "c"}}}));
    for (template, hash, cause) in [(undo, "first", RolloutCause::Rollback), (other, "third", RolloutCause::NodePool)] {
        let mut trial = Trial::adopted("new");
        trial.settings.waves = vec![parse(&json!({"nodes": 1}))];
        trial.at(LATE).label_pool();
        assert_eq!(trial.at(LATE + 100).play("EE:ww E-N:w-C").reached, Halted);
        merge(&mut trial.pools[0], json!({"spec": {"template": template}}));
        trial.play("E-N:w-C");
        merge(&mut trial.pools[0], json!({"metadata": {"annotations": {crate::karpenter::pool_drift::HASH: hash}}}));
        trial.play("O-F:w-C");
        let latest = trial.latest();
        assert_eq!((latest.spec.cause, latest.is_halted()), (cause, false));
    }
}
