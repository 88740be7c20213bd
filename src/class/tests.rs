//! Where a rollback leads.

use std::sync::Arc;

use serde_json::{Value, json};

use super::rollback::{self, NoRollback};
use super::{Revision, rollouts};
use crate::api::RolloutCause;
use crate::karpenter::label::ARCH;
use crate::rollout::Rollout;
use crate::rollout::tests::trial::*;

fn revision(spec: Value) -> Revision {
    let template = parse(&json!({"apiVersion": "karpenter.k8s.aws/v1", "spec": spec}));
    Revision { template, additions: json!({}), ..Revision::default() }
}

fn pinned(version: &str) -> Value {
    json!({"amiSelectorTerms": [{"alias": format!("al2023@{version}")}]})
}

/// A class with the candidate `a-2`, and the digest that vouches for the stable spec in `a-1`.
struct Case {
    trial: Trial,
    stable: Option<String>,
    storage_version: &'static str,
    fleet: &'static str,
}

impl Case {
    fn new() -> Self {
        let mut case = Self { trial: Trial::new(), stable: None, storage_version: "v1", fleet: "DJ" };
        case.trial.class["spec"] = pinned("v2");
        case.set_stable(pinned("v1"));
        case
    }

    fn adoption(&mut self) -> &mut Rollout {
        self.trial.history.edit(|it| it.name() == "a-1").next().unwrap()
    }

    fn set_stable(&mut self, spec: Value) {
        let stable = revision(spec);
        self.adoption().spec = rollouts::spec_of(RolloutCause::Adoption, &stable, None);
        self.adoption().spec.class = "a".into();
        self.stable = Some(stable.digest());
    }

    fn upgrade_kubernetes(&mut self) {
        self.adoption().status.launches_from.as_mut().unwrap().kubernetes_minor = Some(33);
        self.trial.class["status"]["amis"][0]["name"] = "amazon-eks-node-al2023-x86_64-standard-1.34-v2".into();
    }

    fn edit_pool_after(&mut self, fleets: &str, fleet: &'static str) {
        self.trial.look(fleets);
        self.trial.at(LATE).label_pool();
        self.fleet = fleet;
    }

    fn target(&self) -> Result<String, NoRollback> {
        self.trial.with_fleet(self.fleet, |fleet| {
            let (rollout, revision) = rollback::target(self.stable.as_deref(), self.storage_version, fleet)?;
            assert_eq!(Some(revision.digest()), self.stable);
            Ok(rollout.name().into())
        })
    }
}

type Edit = fn(&mut Case);

#[test]
fn a_rollback_leads_to_the_stable_spec() {
    let edits: [(_, Edit); 5] = [
        ("a candidate", |_| {}),
        ("a second candidate", |case| case.trial.change(100, "spec.role", "")),
        ("a success", |case| {
            case.fleet = "-J";
            assert_eq!(case.trial.look("DJ -J +").reached, Reached::Succeeded);
        }),
        ("a NodePool's edit on top of a candidate", |case| {
            case.edit_pool_after("DJ", "DE");
            case.trial.look("DE");
        }),
        ("a new Kubernetes, with the same pin", |case| {
            case.upgrade_kubernetes();
            case.set_stable(pinned("v2"));
        }),
    ];
    for (after, edit) in edits {
        let mut case = Case::new();
        edit(&mut case);
        assert_eq!(case.target(), Ok("a-1".into()), "after {after}");
    }
}

#[test]
fn there_is_no_rollback_to_a_spec_that_nothing_vouches_for_or_that_would_not_help() {
    let cases: [(Edit, _); 10] = [
        (|case| case.stable = None, NoRollback::NoEarlierSpec),
        (|case| case.trial.roll_back(), NoRollback::NoEarlierSpec),
        (|case| case.stable = Some("another".into()), NoRollback::NotStored),
        (|case| case.adoption().spec.revision = None, NoRollback::NotStored),
        (|case| case.adoption().spec.revision = Some(json!(revision(pinned("v666"))).into()), NoRollback::NotStored),
        (|case| case.storage_version = "v2", NoRollback::OtherApiVersion),
        (Case::upgrade_kubernetes, NoRollback::PinInDoubt),
        (
            |case| Arc::make_mut(case.trial.latest().status.baseline.as_mut().unwrap()).class_not_ready = true,
            NoRollback::CannotLaunch("Karpenter did not call it ready".into()),
        ),
        // The NodePool's edit has yet to get its rollout, and then has it.
        (|case| case.edit_pool_after("J +", "E"), NoRollback::NotTheCause(None)),
        (
            |case| {
                case.edit_pool_after("J +", "E");
                case.trial.look("E");
            },
            NoRollback::NotTheCause(Some("NodePool p was edited".into())),
        ),
    ];
    for (index, (edit, expected)) in cases.into_iter().enumerate() {
        let mut case = Case::new();
        edit(&mut case);
        assert_eq!(case.target(), Err(expected), "case {index}");
    }
}

#[test]
fn there_is_no_rollback_that_would_strand_a_node_pool() {
    let mut case = Case::new();
    case.set_stable(json!({"amiSelectorTerms": [{"id": "new-amd64"}]}));
    case.trial.class["spec"] = json!({"amiSelectorTerms": [{"id": "new-amd64"}, {"id": "new-arm64"}]});
    assert!(case.target().is_ok());
    case.trial.edit_pool(json!({"spec": {"requirements": [{"key": ARCH, "operator": "In", "values": ["arm64"]}]}}));
    assert!(matches!(case.target(), Err(NoRollback::CannotLaunch(why)) if why.contains("NodePool p")));
}
