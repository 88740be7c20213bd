//! What people and their tools do to a cluster.

use std::sync::Arc;

use serde_json::{Value, json};

use super::fleet::{BAD, BAD_FOR_ARM, UNREADY, UNRESOLVED};
use super::process::Process;
use super::server::{CLASS, merged};
use super::verdicts::JOIN_TIMEOUT;
use super::{Simulation, releases, waves};
use crate::api::{
    Adoption, Approval, DeletionPolicy, DesiredNodeClass, Mode, OnFailure, PAUSED, PreflightCheck, ReleasesSpec, Spec,
};
use crate::class::{Command, Lifecycle, Reason, Record};
use crate::gate::{self, Undo};
use crate::spec;

/// The one path that is ever ignored.
pub const THEIRS: &str = "/spec/tags/owner";

pub struct Git {
    pub spec: Spec,
    /// The template before the latest commit.
    reverted: Value,
    pub team: Team,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Team {
    /// It uses every option, and interferes in every way.
    Meddling,
    /// It has no gate and relies on `onFailure: Abort`. It mostly makes changes and watches them roll out.
    RollingOut,
    /// The same in waves, with or without `onFailure: Abort`, while nodes come, go and drift for other reasons.
    InWaves,
    /// The same with `onFailure: Abort`, and it leaves the AMI to `releases`.
    Following,
}

impl Team {
    pub fn has_waves(self) -> bool {
        matches!(self, Self::InWaves | Self::Following)
    }
}

impl Git {
    pub fn new(random: &mut fastrand::Rng, team: Team) -> Self {
        let mut spec = Spec::default();
        let first = json!({"spec": {"role": "prod", "context": "first", "tags": {"team": "a"}}});
        spec.template = serde_json::from_str(&first.to_string()).unwrap();
        spec.adoption = random.choice([Adoption::IfUnchanged, Adoption::Overwrite]).unwrap();
        spec.deletion_policy =
            random.choice([DeletionPolicy::Orphan, DeletionPolicy::Orphan, DeletionPolicy::Delete]).unwrap();
        spec.rollout.approval = random.choice([Approval::Manual, Approval::Manual, Approval::Automatic]).unwrap();
        spec.rollout.on_failure = random.choice([OnFailure::Report, OnFailure::Abort]).unwrap();
        let checks = [PreflightCheck::None, PreflightCheck::None, PreflightCheck::Class, PreflightCheck::Node];
        spec.rollout.preflight.check = random.choice(checks).unwrap();
        spec.rollout.preflight.soak = "1s".into();
        spec.rollout.join_timeout = format!("{}s", JOIN_TIMEOUT.as_secs());
        if team != Team::Meddling {
            (spec.rollout.approval, spec.rollout.preflight.check) = (Approval::Automatic, PreflightCheck::None);
        }
        if team.has_waves() && random.u8(0..3) == 0 {
            spec.rollout.preflight.check = PreflightCheck::Node;
        }
        match team {
            Team::Meddling => {}
            Team::RollingOut => spec.rollout.on_failure = OnFailure::Abort,
            Team::InWaves => (spec.rollout.waves, spec.deletion_policy) = (waves::plan(random), DeletionPolicy::Orphan),
            Team::Following => {
                (spec.rollout.waves, spec.deletion_policy) = (waves::plan(random), DeletionPolicy::Orphan);
                spec.rollout.on_failure = OnFailure::Abort;
                spec.rollout.releases = Some(ReleasesSpec { min_age: format!("{}s", releases::MIN_AGE.as_secs()) });
                Arc::make_mut(&mut spec.template).spec["amiSelectorTerms"] = json!([{"alias": releases::LATEST}]);
            }
        }
        Self { reverted: spec.template.spec.clone(), spec, team }
    }
}

impl Simulation {
    pub(super) fn act(&mut self) {
        let unique = self.server.next_version();
        if self.git.team == Team::RollingOut && self.random.u8(0..5) > 0 {
            return self.roll_out(unique);
        }
        let (what, is_fault) = match self.random.u8(0..46) {
            0..3 => (self.commit("edit", json!({"context": unique.to_string()})), false),
            3 => (self.commit("missed edit", json!({"ipPrefixCount": 1 + unique % 3})), false),
            4 | 35 | 36 => (self.commit_a_fault(unique), false),
            37 => (self.commit("new AMI", json!({"amiSelectorTerms": [{"name": unique.to_string()}]})), false),
            38 | 39 => (self.correct(unique), false),
            5 => (self.commit("invalid edit", json!({"misspelled": true})), false),
            6 | 7 => (self.revert(), false),
            8..14 => (self.approve(), false),
            14 | 40 => (self.abort_or_retry(), false),
            15 => (self.toggle_ignore(), false),
            16..19 => (self.toggle_pause(), false),
            19..22 => (self.hotfix(unique), false),
            22 => (self.set_their_tag(unique), false),
            23 | 24 => (self.rest(), false),
            25 => (self.drain_or_toggle_webhook(), false),
            26 | 27 => (self.damage(), true),
            28 => (self.delete_class(), true),
            29 => (self.copy_from_staging(), true),
            30 => (self.restore(), true),
            31 | 32 => (self.delete_resource(), true),
            33 | 34 => (self.finish_rollout(), false),
            41 | 42 => (self.retire(), true),
            _ => (self.sync_git(), false),
        };
        if is_fault { self.count(what) } else { self.checker.log(what) }
    }

    fn roll_out(&mut self, unique: u64) {
        let what = match self.random.u8(0..10) {
            0..3 => self.commit("good edit", json!({"context": unique.to_string(), "amiSelectorTerms": null})),
            3..5 => self.commit_a_fault(unique),
            5..7 => self.abort_or_retry(),
            7 => {
                self.rest_for(70);
                "a minute passes"
            }
            _ => self.finish_rollout(),
        };
        self.checker.log(what);
        self.roll_on();
        if self.random.bool() {
            self.break_outside();
            self.mend();
        }
    }

    /// Applies the manifest, creating the resource if there is none.
    pub(super) fn sync_git(&mut self) -> &'static str {
        let mut desired = self.server.desired.clone().unwrap_or(DesiredNodeClass::new(CLASS, Spec::default()));
        desired.spec = self.git.spec.clone();
        self.server.store_desired(Some(desired));
        self.checker.declared(&self.git);
        "sync"
    }

    pub(super) fn commit(&mut self, what: &'static str, mut edit: Value) -> &'static str {
        // A team that leaves its alias alone makes its mistakes elsewhere.
        if let Some(terms) = edit.get_mut("amiSelectorTerms").filter(|_| self.git.team == Team::Following) {
            let name = std::mem::replace(terms, json!([{"alias": releases::LATEST}]))[0]["name"].clone();
            edit = merged(json!({"context": name}), edit);
        }
        let valid = merged(self.git.spec.template.spec.clone(), json!({"misspelled": null}));
        self.git.reverted =
            std::mem::replace(&mut Arc::make_mut(&mut self.git.spec.template).spec, merged(valid, edit));
        self.sync_git();
        what
    }

    fn commit_a_fault(&mut self, unique: u64) -> &'static str {
        let name =
            format!("{}-{unique}", self.random.choice([BAD, BAD_FOR_ARM, BAD_FOR_ARM, UNREADY, UNRESOLVED]).unwrap());
        let edit =
            if self.random.bool() { json!({"context": name}) } else { json!({"amiSelectorTerms": [{"name": name}]}) };
        self.commit("bad edit", edit)
    }

    /// A good spec, which someone sees through the gate and onto some nodes.
    fn correct(&mut self, unique: u64) -> &'static str {
        self.commit("", json!({"context": unique.to_string(), "amiSelectorTerms": null}));
        self.rest();
        self.approve();
        self.roll_on();
        "correction"
    }

    fn revert(&mut self) -> &'static str {
        std::mem::swap(&mut Arc::make_mut(&mut self.git.spec.template).spec, &mut self.git.reverted);
        // As Terraform does.
        if self.random.bool() {
            self.delete_resource();
        }
        self.sync_git();
        "revert"
    }

    /// The resource, if its status is about its latest edit and says that it is held for this reason.
    pub(super) fn held(&self, reason: Reason) -> Option<DesiredNodeClass> {
        self.server.desired.clone().filter(|desired| {
            let status =
                desired.status.as_ref().filter(|it| Some(it.observed_generation) == desired.metadata.generation);
            status.is_some_and(|status| status.held.as_deref() == Some(reason.as_str()))
        })
    }

    pub(super) fn give(&mut self, command: Command) {
        self.server.edit_desired(|desired| {
            let token = command.token(desired, &Record::of(desired));
            let annotations = desired.metadata.annotations.get_or_insert_default();
            annotations.retain(|key, _| Some(&**key) != command.overrides());
            annotations.insert(command.annotation().into(), token);
        });
    }

    pub(super) fn approve(&mut self) -> &'static str {
        let Some(change) = self.held(Reason::AwaitingApproval).and_then(|desired| desired.status?.change) else {
            return "nothing to approve";
        };
        self.checker.approved(&self.git, &change.paths);
        if self.random.bool() {
            self.give(Command::Approve(&change.hash));
        } else {
            self.git.spec.rollout.approved_hash = change.hash;
            self.sync_git();
        }
        "approve"
    }

    pub(super) fn retry(&mut self) {
        let template = crate::releases::template_of(self.server.desired.as_ref().unwrap());
        self.give(Command::LiftAbort(&spec::drift_hash(&template.spec)));
    }

    pub(super) fn abort_or_retry(&mut self) -> &'static str {
        if let Some(change) = self.held(Reason::Aborted).and_then(|it| it.status?.change).filter(|_| self.random.bool())
        {
            self.checker.approved(&self.git, &change.paths);
            self.retry();
            return "retry";
        }
        // Whoever sees a change wait at the gate means that one, whatever the command makes of it.
        let is_waiting = self.held(Reason::AwaitingApproval).or(self.held(Reason::Preflight)).is_some();
        match Process::start(&self.server).snapshot(&self.server).map(|seen| gate::undo(&seen)) {
            Some(Ok(Undo::Cancel { template, .. })) => self.give(Command::Cancel(&template)),
            Some(Ok(Undo::RollBack { .. })) => {
                self.checker.was_told_to_abort |= !is_waiting;
                self.give(Command::Abort);
            }
            _ => return "nothing to abort",
        }
        "abort"
    }

    pub(super) fn toggle_ignore(&mut self) -> &'static str {
        self.git.spec.ignore = if self.git.spec.ignore.is_empty() { vec![THEIRS.into()] } else { Vec::new() };
        self.sync_git();
        "ignore on or off"
    }

    pub(super) fn toggle_pause(&mut self) -> &'static str {
        let was_paused = self.server.desired.as_ref().is_some_and(DesiredNodeClass::is_paused);
        self.resume();
        if was_paused {
            return "resume";
        }
        if self.random.bool() {
            self.git.spec.mode = Mode::Observe;
            self.sync_git();
        } else {
            self.server.edit_desired(|it| {
                _ = it.metadata.annotations.get_or_insert_default().insert(PAUSED.into(), "".into())
            });
        }
        "pause"
    }

    fn resume(&mut self) {
        self.git.spec.mode = Mode::Enforce;
        self.sync_git();
        self.server.edit_desired(|it| _ = it.metadata.annotations.get_or_insert_default().remove(PAUSED));
    }

    fn rest(&mut self) -> &'static str {
        self.rest_for(2);
        "a quiet moment"
    }

    fn finish_rollout(&mut self) -> &'static str {
        self.rest();
        self.server.replace_all_nodes();
        self.rest();
        // The rollout succeeds only after its last bake, which lasts longer than a lease.
        self.end_second_lease();
        self.rest_for(if self.git.team == Team::Meddling { 70 } else { 160 });
        let at_rest = self.server.version;
        self.rest();
        let desired = self.server.desired.as_ref().filter(|it| !it.is_paused() && self.server.version == at_rest);
        let status = desired.and_then(|it| it.status.clone()).unwrap_or_default();
        let is_true = |type_| status.condition(type_).is_some_and(|condition| condition.status == "True");
        if !(is_true("Ready") && is_true("RolledOut")) {
            return "all nodes are replaced";
        }
        self.checker.rollout_ended(&self.server);
        "the rollout ends"
    }

    /// A person first waits for status to show that the operator has let go. If it has not, the edit is damage.
    fn hotfix(&mut self, unique: u64) -> &'static str {
        self.run_for(1);
        let is_let_go = self.server.desired.as_ref().is_none_or(|desired| match Record::of(desired).lifecycle {
            Lifecycle::Unkept => true,
            Lifecycle::Paused(_) => desired.is_paused() && self.held(Reason::ApiError).is_none(),
            Lifecycle::Keeping(_) | Lifecycle::Applying(_) => false,
        });
        self.edit_by_hand("spec.userData", json!({"userData": format!("#!/bin/hotfix-{unique}")}), is_let_go);
        "hotfix"
    }

    fn set_their_tag(&mut self, unique: u64) -> &'static str {
        self.run_for(1);
        let record = self.server.desired.as_ref().map(Record::of).unwrap_or_default();
        let is_acknowledged =
            matches!(record.lifecycle, Lifecycle::Keeping(keeping) if !keeping.current.ignore.is_empty());
        let is_meant = is_acknowledged && !self.git.spec.ignore.is_empty();
        self.edit_by_hand("spec.tags.owner", json!({"tags": {"owner": unique.to_string()}}), is_meant);
        "a tool sets its tag"
    }

    fn edit_by_hand(&mut self, path: &'static str, edit: Value, is_meant: bool) {
        self.server.edit_class(edit);
        self.checker.edited(&self.server, path, is_meant);
    }

    fn drain_or_toggle_webhook(&mut self) -> &'static str {
        if self.random.bool() {
            self.server.fleet.nodes.clear();
            return "all nodes go";
        }
        self.server.has_webhook ^= true;
        "webhook on or off"
    }

    pub(super) fn set_things_right(&mut self) {
        self.mend();
        (self.server.has_webhook, self.server.fleet.has_budgets) = (false, false);
        self.git.spec.adoption = Adoption::Overwrite;
        self.git.spec.deletion_policy = DeletionPolicy::Orphan;
        self.checker.forget_edits();
        self.resume();
        // A resource that was being deleted goes now. An abort takes effect, which would block a later template too.
        self.come_to_rest();
        self.commit("", json!({"context": "last", "amiSelectorTerms": null}));
    }
}
