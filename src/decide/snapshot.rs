//! What the cluster looks like, as far as it bears on one `DesiredNodeClass`.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::record::Record;
use super::rollout::Facts;
use super::{Error, releases};
use crate::api::{ALLOW, Approval, DesiredNodeClass, Template};
use crate::checks::Subject;
use crate::health::PodView;
use crate::karpenter::{Class, Crd, GROUP, NodeClaim, Release, Usage};

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub desired: Arc<DesiredNodeClass>,
    /// Its template with the AMI release in it, where there is one. Only the record says which: see [`Self::resolved`].
    pub pinned: Option<Arc<Template>>,
    /// By name, the resources that go before it, directly or not.
    pub earlier: BTreeMap<String, Arc<DesiredNodeClass>>,
    /// The watch on DesiredNodeClasses is up, so `desired` is at most moments old.
    pub desired_is_watched: bool,
    pub karpenter: Karpenter,
    pub class: Option<Arc<Class>>,
    /// The highest resourceVersion that the watch on classes has delivered.
    pub classes_seen_to: u64,
    pub usage: Usage,
    /// Without their CRD there can be no NodeClaims. With it, those that cannot be read are assumed to exist.
    pub claims_installed: bool,
    /// Otherwise a NodePool that `usage` lacks may still exist.
    pub pools_are_listed: bool,
    pub scratch: Scratch,
    /// The watch class of its AMI family.
    pub release_watch: Option<Arc<Class>>,
    /// Of every node and pod in the cluster, while some change needs them.
    pub pod_view: PodView,
    /// The admission policy behind `protect` and its binding exist.
    pub policy_installed: bool,
    pub kubernetes_minor: Option<u32>,
    /// Every watch has answered. Until then only repairs go ahead: the gate would count no nodes, and a status
    /// would differ from the stored one for no reason.
    pub is_complete: bool,
    pub now: Timestamp,
}

/// What is known of the EC2NodeClass CRD, and so of classes.
#[derive(Clone, Debug, PartialEq)]
pub enum Karpenter {
    /// The watches are starting, or have only just failed.
    Unknown,
    Unreachable(Error),
    Missing,
    Installed(Arc<Crd>),
}

/// The objects of pre-flights for a resource of this name, past or present.
#[derive(Clone, Debug, Default)]
pub struct Scratch {
    pub classes: Vec<Arc<Class>>,
    pub claims: Vec<Arc<NodeClaim>>,
}

impl Snapshot {
    /// A snapshot of objects that were all read just now, as a command has them.
    pub fn of(desired: DesiredNodeClass, crd: Arc<Crd>, class: Option<Class>, usage: Usage, now: Timestamp) -> Self {
        Self {
            desired: Arc::new(desired),
            pinned: None,
            earlier: BTreeMap::new(),
            desired_is_watched: true,
            karpenter: Karpenter::Installed(crd),
            class: class.map(Arc::new),
            classes_seen_to: 0,
            claims_installed: usage.claims.is_some(),
            pools_are_listed: true,
            usage,
            scratch: Scratch::default(),
            release_watch: None,
            pod_view: PodView::Unread,
            policy_installed: true,
            kubernetes_minor: None,
            is_complete: true,
            now,
        }
    }

    /// With the template that `record` makes of the declared one.
    pub fn resolved(self, record: &Record) -> Self {
        Self { pinned: releases::resolve(record, &self.desired.spec), ..self }
    }

    pub fn class(&self) -> Option<&Class> {
        self.class.as_deref()
    }

    /// What the class is to be. Every decision about a change goes by this, and not by `desired`.
    pub fn template(&self) -> &Arc<Template> {
        self.pinned.as_ref().unwrap_or(&self.desired.spec.template)
    }

    /// The drift hash of that, by which a change is approved, aborted and retried.
    pub fn template_hash(&self) -> String {
        crate::spec::drift_hash(&self.template().spec)
    }

    /// Such as `v1`; empty unless Karpenter is installed.
    pub fn storage_version(&self) -> &str {
        match &self.karpenter {
            Karpenter::Installed(crd) => crd.storage_version(),
            _ => "",
        }
    }

    pub fn api_version(&self) -> String {
        format!("{GROUP}/{}", self.storage_version())
    }

    pub fn release(&self) -> &'static Release {
        Release::of(self.class(), self.storage_version())
    }

    /// What a rollout is judged by, if the class is to be taken as it stands.
    pub fn facts(&self) -> Facts<'_> {
        let facts =
            Facts::of(self.class(), &self.usage, self.release(), self.desired.spec.rollout.join_timeout(), self.now);
        Facts { pools_are_listed: self.pools_are_listed, pod_view: &self.pod_view, allow: self.allow(), ..facts }
    }

    pub(super) fn may_have_nodes(&self) -> bool {
        self.claims_installed && self.usage.total() != Some(0)
    }

    /// `spec` as the checks are to judge it in this cluster.
    pub(super) fn subject<'a>(&'a self, spec: &'a serde_json::Value) -> Subject<'a> {
        let declared = &self.desired.spec;
        Subject {
            spec,
            release: self.release(),
            kubernetes_minor: self.kubernetes_minor,
            pools: &self.usage.pools,
            manual_approval: declared.rollout.approval == Approval::Manual && !releases::are_followed(declared),
            allow: self.allow(),
        }
    }

    /// The reasons of checks that the resource passes over.
    pub(super) fn allow(&self) -> &str {
        self.desired.annotation(ALLOW).unwrap_or_default()
    }
}
