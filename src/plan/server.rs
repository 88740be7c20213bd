//! The requests that a plan makes. None of them stores anything.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::DesiredNodeClass;
use crate::class::{Error, Write};
use crate::gate::Question;
use crate::karpenter::{Class, Kind};
use crate::text;

pub trait ApiServer {
    /// How many requests a plan may have under way at once.
    const AT_ONCE: usize;

    fn url(&self) -> &str;

    async fn kubernetes_minor(&self) -> Result<Option<u32>, Error>;

    async fn crd<T: DeserializeOwned>(&self, kind: Kind) -> Result<Option<T>, Error>;

    /// Returns at least those of `names` that exist.
    async fn classes_named(&self, version: &str, names: &BTreeSet<&str>) -> Result<Vec<Class>, Error>;

    /// Returns at least those of `names` that exist, each as the operator reads it and as a `T`.
    async fn desired_named<T: DeserializeOwned>(
        &self,
        names: &BTreeSet<&str>,
    ) -> Result<Vec<(DesiredNodeClass, T)>, Error>;

    /// Hands each object to `take` as it arrives, so that a long list is never in memory whole.
    async fn for_each<T: DeserializeOwned>(&self, list: List<'_>, take: impl FnMut(T)) -> Result<(), Error>;

    async fn list<T: DeserializeOwned>(&self, list: List<'_>) -> Result<Vec<T>, Error> {
        let mut all = Vec::new();
        self.for_each(list, |object| all.push(object)).await?;
        Ok(all)
    }

    /// Returns the class that the server would store for the operator's write.
    async fn dry_run(&self, version: &str, question: &Question, quotable: &[&Value]) -> Result<Class, Error>;

    /// Returns what the server would store for any write. `specs` are those whose secrets a refusal could quote.
    async fn try_write<T: DeserializeOwned>(
        &self,
        kind: Kind,
        version: &str,
        name: &str,
        write: &Write,
        specs: &[&Value],
    ) -> Result<T, Error>;
}

/// What a plan can list, in all namespaces.
#[derive(Clone, Copy)]
pub enum List<'a> {
    /// These are the objects of one of Karpenter's kinds, at the given version.
    Karpenter(Kind, &'a str),
    Rollouts,
    Pods,
    DisruptionBudgets,
    /// These are only the Nodes that Karpenter manages.
    Nodes,
}

/// Says why a list failed, for a command that goes on without it.
pub fn why_not_listed(error: &Error) -> String {
    match error {
        Error::Denied(_) => "you may not list them".into(),
        other => text::clip(&other.to_string(), 200),
    }
}
