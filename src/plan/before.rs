//! What the manifests are compared with: a cluster, or the cluster that other files would have made.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::crds::Crds;
use super::declared::Declared;
use super::object::{Object, version_of};
use super::releases;
use super::server::{ApiServer, List};
use crate::api::DesiredNodeClass;
use crate::class::Error;
use crate::karpenter::pool_drift::Member;
use crate::karpenter::{Class, Kind};
use crate::manifests::POOL;
use crate::rollout::Rollout;
use crate::{gate, text};

#[derive(Default)]
pub struct Before {
    /// In a cluster, at least those that the manifests name or point at.
    pub classes: BTreeMap<String, Class>,
    pub desired: BTreeMap<String, DesiredNodeClass>,
    /// The same with their field managers, in a cluster.
    pub desired_objects: BTreeMap<String, Object>,
    pub pools: BTreeMap<String, Object>,
    /// None with no cluster, or no NodeClaim CRD.
    pub members: Option<Vec<Member>>,
    pub kubernetes_minor: Option<u32>,
    /// The rollouts of every class, or why they could not be listed.
    pub rollouts: Vec<Arc<Rollout>>,
    pub rollouts_error: Option<Error>,
    pub is_cluster: bool,
    /// So one that the manifests name, and that `desired` lacks, does not exist.
    pub has_read_desired: bool,
    pub not_checked: Vec<String>,
}

impl Before {
    pub async fn in_cluster(cluster: &impl ApiServer, crds: &Crds, declared: &Declared) -> Result<Self, Error> {
        let version = crds.class.as_ref().map_or("", |it| &it.version);
        let mut others: Vec<_> = declared.pools.values().filter_map(|pool| pool.as_pool().ok()?.class).collect();
        // A change in AWS can bear on any class, whoever applies it.
        if !declared.aws.is_empty() {
            cluster.for_each(List::Karpenter(Kind::CLASS, version), |class: Class| others.push(class.name)).await?;
        }
        let others = others.iter().filter(|name| crate::manifests::check_name(name).is_ok());
        let named: BTreeSet<_> =
            declared.desired.keys().chain(declared.classes.keys()).chain(others).map(String::as_str).collect();
        let classes = cluster.classes_named(version, &named);
        let pools = async {
            let Some(stored) = &crds.pool else { return Ok(Vec::new()) };
            cluster.list::<Object>(List::Karpenter(Kind::NODE_POOL, &stored.version)).await
        };
        let members = async {
            let Some(crd) = &crds.claim else { return Ok(None) };
            cluster.list(List::Karpenter(Kind::NODE_CLAIM, crd.storage_version())).await.map(Some)
        };
        let desired = async {
            let earlier = declared.desired.values().flat_map(|it| &it.spec.rollout.after).map(String::as_str);
            match cluster.desired_named::<Object>(&named.iter().copied().chain(earlier).collect()).await {
                // The class's mark gives the same forecast, and few are granted rights on a CRD that is not installed.
                Err(Error::Denied(_)) => Ok(None),
                other => other.map(Some),
            }
        };
        let rollouts = async {
            match cluster.list(List::Rollouts).await {
                Ok(all) => Ok((all, None)),
                Err(error @ (Error::Denied(_) | Error::NotFound)) => Ok((Vec::new(), Some(error))),
                Err(error) => Err(error),
            }
        };
        let (classes, pools, members, desired, (rollouts, rollouts_error), kubernetes_minor) =
            futures::try_join!(classes, pools, members, desired, rollouts, cluster.kubernetes_minor())?;
        let unread = "weakened guards, pauses and what the operator would undo: these credentials cannot read DesiredNodeClasses";
        let mut not_checked = Vec::from_iter(desired.is_none().then(|| unread.into()));
        if matches!(rollouts_error, Some(Error::Denied(_))) && desired.as_ref().is_some_and(|all| !all.is_empty()) {
            not_checked.push(
                "aborts, reverts that skip the gate, and what has failed before: these credentials cannot list NodeClassRollouts"
                    .into(),
            );
        }
        let has_read_desired = desired.is_some();
        let (desired, objects): (Vec<_>, Vec<_>) = desired.into_iter().flatten().unzip();
        Ok(Self {
            not_checked,
            rollouts,
            rollouts_error,
            desired_objects: objects.into_iter().map(|object| (object.name.clone(), object)).collect(),
            classes: classes.into_iter().map(|class| (class.name.clone(), class)).collect(),
            desired: desired.into_iter().map(|desired| (desired.name().into(), desired)).collect(),
            pools: pools.into_iter().map(|pool| (pool.name.clone(), pool)).collect(),
            members,
            kubernetes_minor,
            is_cluster: true,
            has_read_desired,
        })
    }

    /// What is left open where no base tells which manifests have been removed.
    pub fn possible_deletions(&self, declared: &Declared) -> Option<String> {
        let names = text::list(self.pools.keys().filter(|name| !declared.has(POOL, name)));
        let why = "is in the cluster and not in these files. --base shows what was removed";
        (!names.is_empty()).then(|| format!("deletions: NodePool {names} {why}"))
    }

    pub fn in_files(base: &Declared, declared: &Declared, crds: &Crds) -> Self {
        let plain = |it: &Object| {
            Class::of(&it.name, it.metadata.clone(), crds.with_defaults(Kind::CLASS, it.version(), &it.spec))
        };
        let mut classes: BTreeMap<_, _> =
            base.classes.iter().map(|(name, class)| (name.clone(), plain(class))).collect();
        for (name, desired) in &base.desired {
            if !(desired.is_paused() && classes.contains_key(name)) {
                let template = &desired.spec.template;
                let stored = crds.with_defaults(Kind::CLASS, version_of(&template.api_version), &template.spec);
                let stored = releases::as_pinned(stored, desired, declared.desired.get(name));
                classes.insert(name.clone(), gate::as_kept(desired, stored));
            }
        }
        let stored = |pool: &Object| Object {
            spec: crds.with_defaults(Kind::NODE_POOL, pool.version(), &pool.spec),
            ..pool.clone()
        };
        let pools = base.pools.iter().map(|(name, pool)| (name.clone(), stored(pool))).collect();
        let unknown = "how many nodes there are, and which Karpenter runs: without a cluster, v1 is judged as for v1.12 \
                       to v1.14 and v1beta1 as for v0.32 to v0.35";
        let mut not_checked = vec![unknown.into()];
        if !declared.aws.is_empty() {
            not_checked.push("what its changes in AWS do to classes outside the state: add --dry-run client".into());
        }
        Self { classes, desired: base.desired.clone(), pools, not_checked, ..Self::default() }
    }
}
