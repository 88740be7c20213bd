//! The invariants. They are judged from what people did and what the server stored, and not from the operator's record.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::fleet::{self, Boot};
use super::people::Git;
use super::releases::{self, Pins};
use super::rollouts::Rollouts;
use super::server::{Server, merged};
use super::waves::Holds;
use crate::api::{Adoption, Approval, OnFailure, PreflightCheck};
use crate::decide::Error;
use crate::decide::machine::{Answer, Call, Request};
use crate::decide::record::Purpose;
use crate::decide::record::mark;
use crate::karpenter::tag;

#[derive(Default)]
pub struct Checker {
    seed: u64,
    is_manual: bool,
    boots_a_node: bool,
    overwrites: bool,
    aborts_by_itself: bool,
    /// Since a rollout last ended.
    pub was_told_to_abort: bool,
    /// Something may have failed since then, which opens the way back again.
    may_fail: bool,
    /// Every template that a resource in this cluster has had.
    declared: Vec<Value>,
    /// Those that a person has approved, each with the template that had been written last then.
    approved: Vec<Approved>,
    /// Those that were declared while the class had no nodes, and so needed nothing.
    waived: Vec<Value>,
    /// Those that were declared while no node had launched, so that no AMI was in use for a pre-flight to try.
    untriable: Vec<Value>,
    /// Every spec that a resource has enforced, or has found on the class and replaced.
    once_in_force: Vec<Value>,
    /// Those among them that have been in force since a rollout last ended. Only they are free to return to.
    revertible: Vec<Value>,
    /// The spec that each resource wrote last, and each that any has written.
    enforced: BTreeMap<String, Value>,
    written: Vec<Value>,
    last_written: Value,
    /// The values that others have set with every right to, and that nobody has agreed to remove since.
    meant: BTreeMap<&'static str, Value>,
    /// The uids of each resource and each class that it has written to.
    kept: BTreeSet<(String, String)>,
    pub rollouts: Rollouts,
    pub holds: Holds,
    pub pins: Pins,
    /// The revision that was let through last is an abort.
    is_aborting: bool,
    pub writes: BTreeMap<&'static str, usize>,
    log: Vec<String>,
}

struct Approved {
    from: Value,
    to: Value,
}

/// Without what the server, the operator and the owner of the ignored path add.
pub fn as_declared(spec: &Value) -> Value {
    let added = json!({"metadataOptions": null, "tags": {tag::KEY: null, "policy": null, "owner": null}});
    let pin = releases::version(spec).map(|_| json!({"amiSelectorTerms": [{"alias": releases::LATEST}]}));
    merged(merged(spec.clone(), added), pin.unwrap_or(json!({})))
}

fn without_ignored(spec: &Value) -> Value {
    merged(spec.clone(), json!({"tags": {"owner": null, "policy": null}}))
}

fn at<'a>(spec: &'a Value, path: &str) -> &'a Value {
    path.split('.').skip(1).fold(spec, |value, key| &value[key])
}

impl Checker {
    pub fn new(seed: u64, git: &Git) -> Self {
        let rollout = &git.spec.rollout;
        Self {
            seed,
            is_manual: rollout.approval == Approval::Manual,
            boots_a_node: rollout.preflight.check == PreflightCheck::Node,
            aborts_by_itself: rollout.on_failure == OnFailure::Abort,
            ..Self::default()
        }
    }

    pub fn log(&mut self, line: impl Into<String>) {
        self.log.push(line.into());
    }

    pub fn fail(&self, why: &str) -> ! {
        panic!("{}\nSEED={}: {why}", self.log[self.log.len().saturating_sub(100)..].join("\n"), self.seed)
    }

    pub fn declared(&mut self, git: &Git) {
        remember(&mut self.declared, &git.spec.template.spec);
        self.overwrites = git.spec.adoption == Adoption::Overwrite;
    }

    /// A person has agreed to a change that they were shown to have these paths.
    pub fn approved(&mut self, git: &Git, paths: &[String]) {
        self.approved.push(Approved { from: self.last_written.clone(), to: git.spec.template.spec.clone() });
        self.meant.retain(|path, _| !paths.iter().any(|shown| shown == path || shown == "spec"));
    }

    /// Every node has joined from the class's spec, and status says so. What came before is past: going back there is
    /// a change like any other, and no approval of a change between two other specs covers it.
    pub fn rollout_ended(&mut self, server: &Server) {
        let now = as_declared(&server.class["spec"]);
        self.revertible = vec![without_ignored(&server.class["spec"])];
        self.approved.retain(|it| it.from == now || it.to == now);
        self.waived.retain(|it| *it == now);
        self.untriable.retain(|it| *it == now);
        (self.was_told_to_abort, self.may_fail) = (false, false);
    }

    fn was_in_force(&mut self, spec: &Value) {
        remember(&mut self.once_in_force, &without_ignored(spec));
        remember(&mut self.revertible, &without_ignored(spec));
    }

    pub fn note_nodes(&mut self, server: &Server, git: &Git) {
        // A watch may lag, so any template so far may be the one that the operator is looking at.
        let so_far = || self.declared.iter().chain([&git.spec.template.spec]).cloned().collect();
        if server.fleet.nodes.iter().all(|node| node.boot == Boot::Refused) {
            self.untriable = so_far();
        }
        if server.fleet.nodes.is_empty() {
            self.waived = so_far();
            self.meant.clear();
        }
        self.may_fail |= server.readiness(&server.class["spec"]) != "True"
            || server.fleet.nodes.iter().any(|it| it.boot != Boot::Joined);
        self.rollouts.observe(server);
        if server.grants_rollout_rights {
            self.holds.observe(server);
        }
    }

    pub fn at_quiet_moment(&mut self, server: &Server) {
        self.rollouts.observe(server);
        self.rollouts.at_quiet_moment(server).unwrap_or_else(|why| self.fail(why));
    }

    pub fn edited(&mut self, server: &Server, path: &'static str, is_meant: bool) {
        self.meant.remove(path);
        let is_marked = server.class["metadata"]["annotations"][mark::ANNOTATION].is_string();
        if is_meant && !server.class.is_null() && !server.fleet.nodes.is_empty() && (is_marked || !self.overwrites) {
            self.meant.insert(path, at(&server.class["spec"], path).clone());
        }
    }

    pub fn forget_edits(&mut self) {
        self.meant.clear();
    }

    /// Has the server answer `call`, and judges what that does.
    pub fn watch(&mut self, server: &mut Server, call: &Call) -> Result<Answer, Error> {
        let before = server.class.clone();
        let nodes = if let Request::Holds(_) = call.request { server.fleet.nodes.clone() } else { Vec::new() };
        let result = server.serve(call);
        let request: String = format!("{:?}", call.request).chars().take_while(|c| c.is_alphabetic()).collect();
        let keeper = call.desired.uid().to_owned();
        self.log(format!("  {keeper} {request}: {:?} {}", result.as_ref().map(drop), server.class["spec"]));
        match &call.request {
            Request::WriteClass(write) if result.is_ok() => {
                if self.is_foreign(&keeper, &before) && !self.overwrites && before["spec"] != server.class["spec"] {
                    self.fail("a class was changed as it was taken over, despite IfUnchanged");
                }
                self.kept.insert((keeper.clone(), server.class["metadata"]["uid"].to_string()));
                if as_declared(&write.target.spec) != as_declared(&before["spec"])
                    || !self.spares_meant(&server.class["spec"])
                {
                    self.judge(&keeper, &write.target.spec);
                }
                self.was_in_force(&write.target.spec);
                self.enforced.insert(keeper, without_ignored(&write.target.spec));
                self.last_written = as_declared(&write.target.spec);
                remember(&mut self.written, &self.last_written);
                self.pins.written(&before, server, self.is_aborting);
                self.holds.written(server).unwrap_or_else(|why| self.fail(why));
            }
            Request::Holds(request) if result.is_ok() => {
                self.log(format!("    at {}: {request:?}", server.now));
                if let Err(why) = self.holds.patched(&nodes, server) {
                    server.fleet.nodes.iter().for_each(|node| self.log(node.describe()));
                    self.fail(why);
                }
            }
            Request::WriteAhead { applying, .. } if result.is_ok() => {
                let abort = (applying.purpose == Purpose::Abort).then_some(self.was_told_to_abort);
                if abort == Some(false) && !self.aborts_by_itself {
                    self.fail("a change was taken back that nobody meant to abort");
                }
                let spec = applying.next.in_force.spec(call.class.as_deref());
                self.rollouts.let_through(server, &keeper, &spec, abort).unwrap_or_else(|why| self.fail(why));
                self.holds.let_through(server, &keeper, applying);
                self.pins.let_through(server, applying).unwrap_or_else(|why| self.fail(why));
                self.is_aborting = abort.is_some();
                call.class.iter().for_each(|found| self.was_in_force(&found.spec));
            }
            Request::DeleteClass if result.is_ok() => {
                *self.writes.entry("deletion").or_default() += 1;
                if !self.kept.contains(&(keeper, before["metadata"]["uid"].to_string())) {
                    self.fail("a class was deleted by a resource that had not kept it");
                }
                self.forget_edits();
            }
            _ => {}
        }
        result
    }

    /// No resource has written to the class, and this one has enforced nothing yet.
    fn is_foreign(&self, keeper: &str, class: &Value) -> bool {
        let uid = class["metadata"]["uid"].to_string();
        !class.is_null() && !self.enforced.contains_key(keeper) && self.kept.iter().all(|(_, kept)| *kept != uid)
    }

    fn spares_meant(&self, spec: &Value) -> bool {
        self.meant.iter().all(|(path, value)| at(spec, path) == value)
    }

    fn judge(&mut self, keeper: &str, spec: &Value) {
        let (template, whole) = (as_declared(spec), without_ignored(spec));
        let is_repair = self.enforced.get(keeper) == Some(&whole);
        // An abort may return to a class as it was found, and a revert to one as an earlier resource left it.
        let is_way_back = ((self.was_told_to_abort || self.may_fail) && self.once_in_force.contains(&whole))
            || (self.revertible.contains(&whole) && (self.aborts_by_itself || self.declared.contains(&template)));
        let is_approved = self.approved.iter().any(|it| it.to == template);
        let is_waived = self.waived.contains(&template);
        if !(self.declared.contains(&template) || is_repair || is_way_back) {
            self.fail("a spec was written that was neither declared here nor in force here before");
        }
        if self.is_manual && !(is_repair || is_way_back || is_waived || is_approved) {
            self.fail("a change was written that nobody approved");
        }
        if self.is_manual && !self.spares_meant(spec) {
            self.fail(&format!("an edit was undone that nobody agreed to undo: {:?}", self.meant));
        }
        if self.boots_a_node && fleet::is_bad(spec) && !(is_way_back || self.untriable.contains(&template)) {
            self.fail("a change got past a pre-flight that it fails");
        }
        let kind = match (is_repair, self.written.contains(&template)) {
            (true, _) => "repair",
            (false, true) => "way back",
            (false, false) => "change",
        };
        *self.writes.entry(kind).or_default() += 1;
    }

    pub fn at_rest(&self, server: &Server, git: &Git, since_version: u64) {
        let status = server.desired.as_ref().and_then(|desired| desired.status.clone()).unwrap_or_default();
        let is_true = |type_| status.condition(type_).is_some_and(|condition| condition.status == "True");
        if as_declared(&server.class["spec"]) != git.spec.template.spec || !is_true("Ready") || !is_true("RolledOut") {
            self.fail(&format!("it has not converged: {:#?}", status.conditions));
        }
        if server.version != since_version || server.scratch.len() != git.spec.rollout.releases.iter().count() {
            self.fail("it writes at rest, or has left a scratch object");
        }
    }
}

fn remember(all: &mut Vec<Value>, one: &Value) {
    if !all.contains(one) {
        all.push(one.clone());
    }
}
