//! The invariants. They are judged from what people did and what the server stored, and not from the operator's record.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::fleet::{self, BAD_FOR_ARM, Boot};
use super::holds::Holds;
use super::people::Git;
use super::process::Sent;
use super::releases::{self, Pins};
use super::server::{Server, merged};
use super::verdicts::Verdicts;
use crate::api::{Adoption, Approval, OnFailure, PreflightCheck};
use crate::class::{Error, Purpose, mark};
use crate::karpenter::tag;
use crate::reconcile::{Answer, Request};
use crate::rollout::holds::HoldRequest;
use crate::rollout::{Rollout, RolloutWrite};
use crate::text;

#[derive(Default)]
pub struct Checker {
    seed: u64,
    is_manual: bool,
    boots_a_node: bool,
    overwrites: bool,
    aborts_by_itself: bool,
    /// Since a rollout last ended.
    pub was_told_to_abort: bool,
    /// Something may have failed since then, which allows a rollback again.
    may_fail: bool,
    /// Every template that a resource in this cluster has had.
    declared: Vec<Value>,
    /// Those that a person has approved, each with the template that had been written last then.
    approved: Vec<Approved>,
    /// Those that were declared while the class had no nodes, and so needed nothing.
    waived: Vec<Value>,
    /// Those that were declared while no node had launched, so that no AMI was in use for a pre-flight to try.
    untriable: Vec<Value>,
    /// Those that were declared while no arm64 node had launched.
    untriable_on_arm: Vec<Value>,
    /// Every spec that a resource has enforced, or has found on the class and replaced.
    once_current: Vec<Value>,
    /// Those among them that have been current since a rollout last ended. Only they are free to return to.
    revertible: Vec<Value>,
    /// The spec that each resource wrote last, and each that any has written.
    enforced: BTreeMap<String, Value>,
    written: Vec<Value>,
    last_written: Value,
    /// The values that others have set with every right to, and that nobody has agreed to remove since.
    meant: BTreeMap<&'static str, Value>,
    /// The uids of each resource and each class that it has written to.
    kept: BTreeSet<(String, String)>,
    pub verdicts: Verdicts,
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

fn describe(rollout: &Rollout) -> String {
    let Rollout { spec, status, .. } = rollout;
    let (name, since) = (rollout.name(), rollout.started_at());
    format!(
        "{name} {:?} {:?} since {since} ({}): {}",
        spec.cause,
        status.phase,
        spec.summary,
        text::clip(&status.message, 160)
    )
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

    /// Fails, and shows the nodes and the rollouts as they are.
    pub fn fail_in(&self, server: &Server, why: &str) -> ! {
        let mut lines = vec![format!("{why}, at {}", server.now)];
        lines.extend(server.fleet.nodes.iter().map(fleet::Node::describe));
        let history = server.rollouts();
        lines.extend(history.in_order().into_iter().map(describe));
        lines.extend(history.latest().map(|latest| json!(latest.status).to_string()));
        let conditions = server.desired.iter().flat_map(|desired| &desired.status).flat_map(|it| &it.conditions);
        lines.extend(conditions.map(|it| format!("{}={} {}: {}", it.type_, it.status, it.reason, it.message)));
        self.fail(&lines.join("\n"))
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

    /// Every node has joined from the class's spec, and status says so. What came before is past: a rollback to it is
    /// a change like any other, and no approval of a change between two other specs covers it.
    pub fn rollout_ended(&mut self, server: &Server) {
        let now = as_declared(&server.class["spec"]);
        self.revertible = vec![without_ignored(&server.class["spec"])];
        self.approved.retain(|it| it.from == now || it.to == now);
        self.waived.retain(|it| *it == now);
        self.untriable.retain(|it| *it == now);
        self.untriable_on_arm.retain(|it| *it == now);
        (self.was_told_to_abort, self.may_fail) = (false, false);
    }

    fn was_current(&mut self, spec: &Value) {
        remember(&mut self.once_current, &without_ignored(spec));
        remember(&mut self.revertible, &without_ignored(spec));
    }

    pub fn note_nodes(&mut self, server: &Server, git: &Git) {
        // A watch may lag, so any template so far may be the one that the operator is looking at.
        let so_far = || self.declared.iter().chain([&git.spec.template.spec]).cloned().collect();
        if server.fleet.nodes.iter().all(|node| node.boot == Boot::Refused) {
            self.untriable = so_far();
        }
        if server.fleet.nodes.iter().all(|node| node.boot == Boot::Refused || node.place.1 != "arm64") {
            self.untriable_on_arm = so_far();
        }
        if server.fleet.nodes.is_empty() {
            self.waived = so_far();
            self.meant.clear();
        }
        self.may_fail |=
            server.readiness(&server.class["spec"]) != "True" || server.fleet.nodes.iter().any(|it| !it.is_healthy());
        self.verdicts.observe(server);
        if server.grants_rollout_rights {
            self.holds.observe(server);
        }
    }

    pub fn at_quiet_moment(&mut self, server: &Server) {
        self.verdicts.observe(server);
        self.verdicts.at_quiet_moment(server).unwrap_or_else(|why| self.fail_in(server, why));
        if server.grants_rollout_rights {
            self.holds.at_quiet_moment(server).unwrap_or_else(|why| self.fail_in(server, why));
            if self.verdicts.is_at_rest(server.now) {
                self.holds.succeeded();
            }
        }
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
    pub fn watch(&mut self, server: &mut Server, Sent { call, nodes_seen }: &Sent) -> Result<Answer, Error> {
        let before = server.class.clone();
        let is_about_nodes = matches!(call.request, Request::Holds(_) | Request::ClearUp(_));
        if is_about_nodes {
            self.holds.observe(server);
        }
        let nodes = if is_about_nodes { server.fleet.nodes.clone() } else { Vec::new() };
        let result = server.serve(call);
        let keeper = call.desired.uid().to_owned();
        let request = match &call.request {
            Request::WriteClass(write) => format!("WriteClass {}", write.target.spec),
            Request::WriteAhead { applying, .. } => format!("WriteAhead {:?}", applying.purpose),
            Request::WriteRollout(RolloutWrite::Create(it) | RolloutWrite::Update(it)) => describe(it),
            Request::WriteStatus(_) => "WriteStatus".into(),
            Request::Holds(HoldRequest::Set(patches)) => {
                format!("Hold {}", text::list(patches.iter().map(|it| &it.node)))
            }
            Request::Holds(HoldRequest::Lift(patches)) => {
                format!("Lift {}", text::list(patches.iter().map(|it| &it.node)))
            }
            other => text::clip(&format!("{other:?}"), 60),
        };
        self.log(format!("  {} {keeper} {request}: {:?}", server.now.strftime("%T%.3f"), result.as_ref().map(drop)));
        match &call.request {
            Request::WriteClass(write) if result.is_ok() => {
                if self.is_foreign(&keeper, &before) && !self.overwrites && before["spec"] != server.class["spec"] {
                    self.fail("a class was changed as it was taken over, despite IfUnchanged");
                }
                self.kept.insert((keeper.clone(), server.class["metadata"]["uid"].to_string()));
                if as_declared(&write.target.spec) != as_declared(&before["spec"])
                    || !self.spares_meant(&server.class["spec"])
                {
                    self.judge(server, &keeper, &write.target.spec).unwrap_or_else(|why| self.fail_in(server, why));
                }
                self.was_current(&write.target.spec);
                self.enforced.insert(keeper, without_ignored(&write.target.spec));
                self.last_written = as_declared(&write.target.spec);
                remember(&mut self.written, &self.last_written);
                self.pins.written(&before, server, self.is_aborting);
                if server.grants_rollout_rights {
                    self.holds
                        .written(server, self.verdicts.may_be_rollback())
                        .unwrap_or_else(|why| self.fail_in(server, why));
                }
                if self.is_aborting && before["spec"] != server.class["spec"] {
                    self.holds.aborted(&before["spec"], server.now);
                }
            }
            Request::Holds(_) | Request::ClearUp(_) if result.is_ok() => {
                self.holds.acted_on_nodes(&nodes, server).unwrap_or_else(|why| self.fail_in(server, why));
            }
            Request::WriteAhead { applying, .. } if result.is_ok() => {
                let abort = (applying.purpose == Purpose::Abort).then_some(self.was_told_to_abort);
                if abort == Some(false) && !self.aborts_by_itself {
                    self.fail("a change was rolled back that nobody meant to abort");
                }
                let spec = applying.next.current.spec(call.class.as_deref());
                self.verdicts.let_through(server, &spec, abort).unwrap_or_else(|why| self.fail_in(server, why));
                self.holds.let_through(*nodes_seen);
                self.pins.let_through(server, applying).unwrap_or_else(|why| self.fail_in(server, why));
                self.is_aborting = abort.is_some();
                call.class.iter().for_each(|found| self.was_current(&found.spec));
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

    fn judge(&mut self, server: &Server, keeper: &str, spec: &Value) -> Result<(), &'static str> {
        let (template, whole) = (as_declared(spec), without_ignored(spec));
        let is_repair = self.enforced.get(keeper) == Some(&whole);
        // An abort may return to a class as it was found, and a revert to one as an earlier resource left it.
        let is_rollback = ((self.was_told_to_abort || self.may_fail) && self.once_current.contains(&whole))
            || (self.revertible.contains(&whole) && (self.aborts_by_itself || self.declared.contains(&template)));
        let is_approved = self.approved.iter().any(|it| it.to == template);
        let is_waived = self.waived.contains(&template);
        if !(self.declared.contains(&template) || is_repair || is_rollback) {
            return Err("a spec was written that was neither declared here nor current here before");
        }
        if self.is_manual && !(is_repair || is_rollback || is_waived || is_approved) {
            return Err("a change was written that nobody approved");
        }
        if self.is_manual && !self.spares_meant(spec) {
            return Err("an edit was undone that nobody agreed to undo");
        }
        let fails_preflight = (fleet::is_bad(spec) && !self.untriable.contains(&template))
            || (fleet::is(spec, BAD_FOR_ARM) && !self.untriable_on_arm.contains(&template));
        if self.boots_a_node && fails_preflight && !is_rollback {
            return Err("a change got past a pre-flight that it fails");
        }
        if self.boots_a_node && server.grants_rollout_rights && !is_repair && !is_rollback {
            *self.writes.entry("waves after a node pre-flight").or_default() += 1;
        }
        let kind = match (is_repair, self.written.contains(&template)) {
            (true, _) => "repair",
            (false, true) => "rollback",
            (false, false) => "change",
        };
        *self.writes.entry(kind).or_default() += 1;
        Ok(())
    }

    pub fn at_rest(&self, server: &Server, git: &Git, since_version: u64) {
        let status = server.desired.as_ref().and_then(|desired| desired.status.clone()).unwrap_or_default();
        let is_true = |type_| status.condition(type_).is_some_and(|condition| condition.status == "True");
        if as_declared(&server.class["spec"]) != git.spec.template.spec || !is_true("Ready") || !is_true("RolledOut") {
            self.fail_in(server, "it has not converged");
        }
        if server.rollouts().under_way().is_some() || server.rollouts().iter().count() > 10 {
            self.fail_in(server, "a rollout never ends, or too many are kept");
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
