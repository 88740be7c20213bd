//! Findings about whether a class or a NodePool gets the nodes that it declares.

use jiff::Timestamp;

use super::report::{Finding, NotChecked};
use crate::api::{Approval, DesiredNodeClass, Impact};
use crate::checks::{self, Subject};
use crate::karpenter::health::{self, Health, Terms};
use crate::karpenter::{self, Class, NodePool, Release, Usage};
use crate::text;

pub const NODE_POOL: &str = "NodePool";

/// A class, with all that bears on it.
pub struct Examined<'a> {
    pub class: &'a Class,
    pub desired: Option<&'a DesiredNodeClass>,
    pub release: &'a Release,
    pub usage: &'a Usage,
}

impl Examined<'_> {
    pub fn findings(&self, kubernetes_minor: Option<u32>, now: Timestamp) -> Vec<Finding> {
        let checked = self.checks(kubernetes_minor).into_iter().map(|found| Finding::of_check(&self.class.name, found));
        let observed = [
            ("ClassTerminating", self.terminating()),
            ("ClassNotReady", self.not_ready()),
            ("NodesNotJoining", self.not_joining(now)),
        ];
        let finding = |(reason, message): (&str, Option<String>)| {
            Some(Finding::new(karpenter::KIND, &self.class.name, reason, message?))
        };
        checked.chain(observed.into_iter().filter_map(finding)).collect()
    }

    fn checks(&self, kubernetes_minor: Option<u32>) -> Vec<checks::Finding> {
        let declared = self.desired.and_then(|desired| desired.metadata.annotations.as_ref()?.get(checks::ALLOW));
        let allow = [self.class.metadata.annotation(checks::ALLOW), declared.map(String::as_str)];
        checks::run(&Subject {
            spec: &self.class.spec,
            release: self.release,
            kubernetes_minor,
            pools: &self.usage.pools,
            manual_approval: self.desired.is_some_and(|desired| desired.spec.rollout.approval == Approval::Manual),
            allow: &allow.map(Option::unwrap_or_default).join(","),
        })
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

    fn not_ready(&self) -> Option<String> {
        let ready = self.class.not_ready().filter(|_| self.class.deleted_at.is_none())?;
        let words: Vec<_> =
            [ready.reason.as_str(), &ready.message].into_iter().filter(|text| !text.is_empty()).collect();
        let next = if ready.is_false() {
            "Correct what it names"
        } else {
            "Unless the class was written a moment ago, look for the cause in Karpenter's log"
        };
        Some(format!("Karpenter does not call it ready, and launches no nodes from it ({}). {next}.", words.join(": ")))
    }

    /// Karpenter replaces a NodeClaim soon after it has failed. So where no node ever joins, most looks find only
    /// NodeClaims that may yet.
    pub fn not_joined_yet(&self, now: Timestamp) -> Option<NotChecked> {
        let Health { nodes, not_joining, .. } = self.health(now)?;
        let message = format!(
            "EC2NodeClass {} is waiting for {}, and none of its current spec has joined yet. `nodeclass-keeper status \
             --watch` shows whether one does.",
            self.class.name,
            text::count(nodes.joining as usize, "NodeClaim")
        );
        let is_open = nodes.joining > 0 && nodes.last_joined.is_none() && not_joining.is_none();
        is_open.then_some(NotChecked { what: "nodes", message })
    }

    fn not_joining(&self, now: Timestamp) -> Option<String> {
        let why = self.health(now)?.not_joining?;
        let why = why.trim_end_matches(['.', ' ', ':']);
        Some(format!("{why}. Undo the class's last change, or read that instance's console output."))
    }

    fn health(&self, now: Timestamp) -> Option<Health> {
        let status = self.desired.and_then(|desired| desired.status.as_ref());
        let changes = status.into_iter().flat_map(|status| &status.history);
        let terms = Terms {
            since: changes.filter(|change| change.impact != Impact::None).map(|change| change.time.0).max(),
            join_timeout: self.desired.map(|desired| desired.spec.rollout.clone()).unwrap_or_default().join_timeout(),
            earlier: status.and_then(|status| status.nodes.as_ref()),
            now,
        };
        health::assess(self.usage, Some(self.class), terms)
    }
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
