//! What `doctor` finds about whether a class or a NodePool gets the nodes that it declares.

use jiff::Timestamp;
use serde::Serialize;

use super::holds::{self, Holds, Keeper};
use super::inventory::Workloads;
use super::judged::Judged;
use super::pools::Pools;
use super::removal::Stuck;
use super::report::Launching;
use super::{advice, relayed};
use crate::api::{Approval, DesiredNodeClass, Evidence, RolloutSpec, Source, WaveState};
use crate::checks::fit::{self, Misfit, Offer};
use crate::checks::{self, Severity, Subject};
use crate::karpenter::{self, Class, NodePool, Release, Usage, warnings};
use crate::rollout::Wait;
use crate::rollout::holds::HoldReason;
use crate::rollout::{self, Assessment, Facts, Progress, Readiness, Rollout};
use crate::text;

pub const NODE_POOL: &str = "NodePool";

/// Its JSON form is public interface.
#[derive(Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub name: String,
    pub reason: String,
    /// Of a check of the spec. Other findings have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    severity: Option<Severity>,
    /// What will go wrong, and what to do.
    pub message: String,
    pub fixed: bool,
}

impl Finding {
    pub fn new(kind: &'static str, name: &str, reason: &str, message: String) -> Self {
        Self { kind, name: name.into(), reason: reason.into(), severity: None, message, fixed: false }
    }
}

/// Something that could hide a finding. With one of these the verdict is never "healthy".
#[derive(Serialize)]
pub struct NotChecked {
    pub what: &'static str,
    /// Why not, and what to do.
    pub message: String,
}

/// A class, with all that bears on it.
pub struct Examined<'a> {
    pub class: &'a Class,
    pub desired: Option<&'a DesiredNodeClass>,
    /// Those of the cluster, if they could be listed.
    pub rollouts: Option<&'a [std::sync::Arc<Rollout>]>,
    pub keeper: Keeper<'a>,
    pub storage_version: &'a str,
    pub usage: &'a Usage,
    pub workloads: &'a Workloads,
    /// For a command that is suggested.
    pub cluster_flags: &'a str,
}

impl Examined<'_> {
    pub fn findings(
        &self,
        kubernetes_minor: Option<u32>,
        now: Timestamp,
    ) -> (Vec<Finding>, Vec<Holds>, Option<NotChecked>) {
        let (name, declared) = (&self.class.name, self.desired.map(|desired| &desired.spec.rollout));
        let join_timeout = declared.unwrap_or(&RolloutSpec::default()).join_timeout();
        let facts = Facts::of(Some(self.class), self.usage, self.release(), join_timeout, now);
        let allow = &super::allow(Some(self.class), self.desired);
        let facts = Facts { pod_view: &self.workloads.pod_view, allow, ..facts };
        let judged = Judged::new(name, self.desired, self.rollouts, facts);
        let (fleet, assessment, arguments) =
            (judged.fleet(facts), &judged.assessment, format!("{name}{}", self.cluster_flags));
        let holds = holds::find(fleet, self.keeper, &arguments);

        let finding = |reason: &str, message| Finding::new(karpenter::KIND, name, reason, message);
        let of_check =
            |found: checks::Finding| Finding { severity: Some(found.severity), ..finding(found.reason, found.message) };
        let of_failure = |failure: &Evidence| {
            let advice = advice::for_failure(failure, &judged, self.storage_version, &arguments, facts);
            let cause = rollout::describe_suspects(&rollout::suspects(failure, fleet));
            finding(failure.source.reason(), format!("{} {cause} Next: {advice}.", failure.sentence()))
        };
        let mut findings: Vec<_> = self.checks(kubernetes_minor, allow).into_iter().map(of_check).collect();
        let amis = warnings::about_amis(self.class, &self.class.spec, kubernetes_minor);
        findings.extend(amis.into_iter().map(|it| finding(&it.reason, it.message)));
        findings.extend(self.about_pools(allow, now));
        findings.extend(self.terminating().map(|message| finding("ClassTerminating", message)));
        findings.extend(assessment.failures().map(of_failure));
        let halt =
            self.desired.and_then(|it| it.status.as_ref()?.rollout.as_ref()).filter(|it| it.state == WaveState::Halted);
        findings.extend(halt.filter(|_| !assessment.is_failing()).map(|halt| finding("Halted", halt.to_string())));
        let stalled =
            self.desired.and_then(|it| it.status.as_ref()?.condition("Stalled")).filter(|it| it.status == "True");
        findings
            .extend(stalled.filter(|it| Wait::is_reason(&it.reason)).map(|it| finding(&it.reason, it.message.clone())));
        findings.extend(holds.iter().filter_map(|holds| match holds.reason {
            HoldReason::Abandoned => Some(finding("HoldsAbandoned", format!("{}.", holds.message))),
            HoldReason::Freeze => Some(finding("Frozen", format!("{}.", holds.message))),
            HoldReason::Waves => None,
        }));
        let stuck = Stuck::find(fleet, assessment, self.workloads);
        let removal = stuck.command(self.cluster_flags).filter(|_| !fleet.leftovers().is_empty());
        let left =
            |command| format!("A change was undone, and Karpenter will not replace all its nodes. Run: {command}");
        findings.extend(removal.map(|command| finding("NodesLeftOver", left(command))));

        // Karpenter replaces a NodeClaim soon after it has failed. So where no node ever joins, most looks find only
        // NodeClaims that may yet.
        let open = match (&assessment.readiness, assessment.awaited(Source::Launches).map(|it| &it.subject)) {
            (Readiness::Resolving(ready), _) => {
                Some(("readiness", format!("Karpenter is still resolving EC2NodeClass {name} ({}).", ready.message)))
            }
            (_, Some(group)) if !assessment.is_failing() => {
                let waiting =
                    text::count(assessment.nodes.as_ref().map_or(0, |nodes| nodes.joining as usize), "NodeClaim");
                let watch = "`nodeclass-keeper status --watch` shows whether one does";
                Some((
                    "nodes",
                    format!(
                        "EC2NodeClass {name} is waiting for {waiting}, and none of {group} has joined yet. {watch}."
                    ),
                ))
            }
            _ => self.open_about_pods(assessment, now).map(|message| ("workloads", message)),
        };
        (findings, holds, open.map(|(what, message)| NotChecked { what, message }))
    }

    fn open_about_pods(&self, assessment: &Assessment, now: Timestamp) -> Option<String> {
        let (name, changed) = (&self.class.name, self.class.last_change().map(|write| write.time));
        match (&assessment.progress, super::not_compared(assessment, changed, now).as_slice()) {
            (Progress::AwaitingPods(which), _) if !assessment.is_failing() => {
                Some(format!("EC2NodeClass {name}: {which}"))
            }
            (_, []) => None,
            (_, workloads) => Some(format!(
                "EC2NodeClass {name} has changed, and pods of {} fail on its nodes. Nothing shows whether they worked on \
                 old ones.",
                text::list(workloads)
            )),
        }
    }

    fn release(&self) -> &'static Release {
        Release::of(Some(self.class), self.storage_version)
    }

    fn checks(&self, kubernetes_minor: Option<u32>, allow: &str) -> Vec<checks::Finding> {
        checks::run(&Subject {
            spec: &self.class.spec,
            live: Some(self.class),
            release: self.release(),
            kubernetes_minor,
            pools: &self.usage.pools,
            manual_approval: self.desired.is_some_and(|desired| desired.spec.rollout.approval == Approval::Manual),
            allow,
        })
    }

    /// What the checks find of each pair, and what Karpenter says of each NodePool.
    fn about_pools(&self, allow: &str, now: Timestamp) -> Vec<Finding> {
        let Self { class, usage, .. } = *self;
        let misfits = fit::run(&Offer::of(class), usage, allow);
        let of_misfit = |misfit: &Misfit| {
            let (kind, name) = misfit.pool.as_ref().map_or((karpenter::KIND, &class.name), |pool| (NODE_POOL, pool));
            Finding { severity: Some(misfit.severity), ..Finding::new(kind, name, misfit.reason, misfit.message()) }
        };
        let pools = Pools { class: Some(class), usage, allow, workloads: self.workloads, now };
        let relayed = usage.pools.iter().filter_map(|pool| {
            let Launching { cannot_launch, karpenter_says } = pools.launching(pool);
            let message = format!("It launches no node. Karpenter says: {}.", cannot_launch.and(karpenter_says)?);
            Some(Finding::new(NODE_POOL, &pool.name, "NodePoolNotReady", message))
        });
        misfits.iter().map(of_misfit).chain(relayed).collect()
    }

    fn terminating(&self) -> Option<String> {
        let since = self.class.deleted_at?;
        let way_out = match self.usage.claims().count() {
            0 => format!("No NodeClaim holds it; check the controller behind {}.", text::list(&self.class.finalizers)),
            claims => format!(
                "It waits for {}, which Karpenter does not delete. Point their NodePools at a copy of the class.",
                text::count(claims, "NodeClaim")
            ),
        };
        Some(format!("It has been terminating since {since} and launches no nodes. {way_out}"))
    }
}

/// What the operator reports of a resource, beyond what `doctor` has found by itself.
#[derive(Default)]
pub struct Reported {
    pub findings: Vec<Finding>,
    /// These are worth knowing, and are no fault.
    pub notes: Vec<Finding>,
}

/// Returns whatever makes `status` fail for a template, and the resource's warnings. `found` has the findings so far.
pub fn reported(desired: &DesiredNodeClass, has_class: bool, found: &[Finding]) -> Reported {
    let finding =
        |reason: &str, message: &str| Finding::new("DesiredNodeClass", desired.name(), reason, message.into());
    // A NodePool's misfit is also a warning of its class, so it is recognized by its message.
    let is_known = |reason: &str, message: &str| {
        found.iter().any(|it| it.reason == reason && (it.name == desired.name() || it.message == message))
    };
    let mut reported = Reported::default();
    let template = relayed::template_state(Some(desired));
    if let Some((_, synced)) = template.filter(|(state, it)| state.is_failure() && !is_known(&it.reason, &it.message)) {
        reported.findings.push(finding(&synced.reason, &synced.message));
    }
    reported.notes.extend(relayed::divergence(Some(desired)).map(|synced| finding(&synced.reason, &synced.message)));
    if !has_class && template.is_none() {
        let message = "Its EC2NodeClass does not exist. The operator creates it, unless the resource is paused.";
        reported.findings.push(finding("ClassMissing", message));
    }
    for warning in relayed::warnings(Some(desired)).iter().filter(|it| !is_known(&it.reason, &it.message)) {
        let list = if relayed::is_note(warning) { &mut reported.notes } else { &mut reported.findings };
        list.push(finding(&warning.reason, &warning.message));
    }
    reported
}

/// Classes on whose current spec Karpenter has given no verdict, though its release gives one.
pub fn not_judged(classes: &[Class], storage_version: &str) -> Option<NotChecked> {
    let is_waiting = |class: &&Class| {
        let is_silent = class.ready.is_none() && Release::of(Some(class), storage_version).reports_ready;
        class.deleted_at.is_none() && (is_silent || class.is_ahead_of_karpenter())
    };
    let waiting: Vec<_> = classes.iter().filter(is_waiting).map(|class| &class.name).collect();
    let message = format!(
        "Karpenter has not judged the current spec of EC2NodeClass {}. If that lasts, it is not running or cannot \
         decode a class: read its log.",
        text::list(&waiting)
    );
    (!waiting.is_empty()).then_some(NotChecked { what: "readiness", message })
}

pub fn pool_findings(pool: &NodePool, classes: &[Class]) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(name) = pool.class.as_ref().filter(|name| classes.iter().all(|class| class.name != **name)) {
        let message = format!(
            "It names the EC2NodeClass {name:?}, which does not exist, so it launches no nodes. Create the class, or \
             correct spec.template.spec.nodeClassRef.name."
        );
        findings.push(Finding::new(NODE_POOL, &pool.name, "ClassMissing", message));
    }
    if pool.is_class_mistyped {
        findings.push(Finding::new(NODE_POOL, &pool.name, "ClassMissing", NodePool::MISTYPED.into()));
    }
    if pool.old_kubelet.is_some() {
        let message = "Karpenter 1.1 does not start while a NodePool has the annotation \
                       compatibility.karpenter.sh/v1beta1-kubelet-conversion. Move its settings into spec.kubelet of \
                       the class, then remove the annotation.";
        findings.push(Finding::new(NODE_POOL, &pool.name, "KubeletConversionAnnotation", message.into()));
    }
    findings
}
