//! Answers the requests of a plan. Where a name is the same, the call goes to the cluster's own method.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Cluster, Error, Kind, Resource};
use crate::api::DesiredNodeClass;
use crate::class::Write;
use crate::gate::Question;
use crate::karpenter::Class;
use crate::plan::{ApiServer, List};

impl ApiServer for Cluster {
    const AT_ONCE: usize = Cluster::AT_ONCE;

    fn url(&self) -> &str {
        self.url()
    }

    async fn kubernetes_minor(&self) -> Result<Option<u32>, Error> {
        self.kubernetes_minor().await
    }

    async fn crd<T: DeserializeOwned>(&self, kind: Kind) -> Result<Option<T>, Error> {
        self.crd(kind).await
    }

    async fn classes_named(&self, version: &str, names: &BTreeSet<&str>) -> Result<Vec<Class>, Error> {
        self.named(Kind::CLASS.at(version), names).await
    }

    async fn desired_named<T: DeserializeOwned>(
        &self,
        names: &BTreeSet<&str>,
    ) -> Result<Vec<(DesiredNodeClass, T)>, Error> {
        self.desired_named(names).await
    }

    async fn for_each<T: DeserializeOwned>(&self, list: List<'_>, take: impl FnMut(T)) -> Result<(), Error> {
        let (resource, pages) = match list {
            List::Karpenter(kind, version) => (kind.at(version), Self::pages()),
            List::Rollouts => (Resource::ROLLOUT, Self::pages()),
            List::Pods => (Resource::POD, Self::pages()),
            List::DisruptionBudgets => (Resource::DISRUPTION_BUDGET, Self::pages()),
            List::Nodes => (Resource::NODE, Self::pages().limit(100).labels("karpenter.sh/nodepool")),
        };
        self.for_each(resource, pages, take).await
    }

    async fn dry_run(&self, version: &str, question: &Question, quotable: &[&Value]) -> Result<Class, Error> {
        self.dry_run(version, question, quotable).await
    }

    async fn try_write<T: DeserializeOwned>(
        &self,
        kind: Kind,
        version: &str,
        name: &str,
        write: &Write,
        specs: &[&Value],
    ) -> Result<T, Error> {
        self.try_write(kind.at(version), name, write, specs).await
    }
}
