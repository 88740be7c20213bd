//! What `plan` reads by name.

use std::collections::BTreeSet;
use std::path::Path;

use futures::{StreamExt, TryStreamExt, stream};
use kube::config::Kubeconfig;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::list::unreadable;
use super::resource::Desired;
use super::{Cluster, Error, Resource};
use crate::api::DesiredNodeClass;

impl Cluster {
    /// How many requests a command has under way at once.
    pub const AT_ONCE: usize = 8;

    /// The cluster's name in the kubeconfig that it was found through, or else its URL.
    pub fn name(&self, kubeconfig: Option<&Path>, context: Option<&str>) -> String {
        let named = kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from).ok().and_then(|file| {
            let wanted = context.or(file.current_context.as_deref())?;
            Some(file.contexts.iter().find(|context| context.name == wanted)?.context.as_ref()?.cluster.clone())
        });
        named.unwrap_or_else(|| self.url.clone())
    }

    /// At least those of `names` that exist. Many are read in one list, where the credentials allow that.
    pub async fn named<T: DeserializeOwned>(
        &self,
        resource: Resource<'_>,
        names: &BTreeSet<&str>,
    ) -> Result<Vec<T>, Error> {
        if names.len() > Self::AT_ONCE {
            match self.list(resource).await {
                Err(Error::Denied(_) | Error::Refused(_)) => {}
                Err(Error::NotFound) => return Ok(Vec::new()),
                listed => return listed,
            }
        }
        let get = |name| async move { self.get::<T>(&format!("{}/{name}", resource.url())).await };
        let found: Vec<_> = stream::iter(names).map(get).buffered(Self::AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Each as the operator reads it, and as a `T`.
    pub async fn desired_named<T: DeserializeOwned>(
        &self,
        names: &BTreeSet<&str>,
    ) -> Result<Vec<(DesiredNodeClass, T)>, Error> {
        let both = |raw: &RawValue| match (serde_json::from_str(raw.get()), serde_json::from_str(raw.get())) {
            (Ok(Desired(desired)), Ok(other)) => Ok((desired, other)),
            _ => Err(unreadable(Resource::DESIRED, raw)),
        };
        self.named::<Box<RawValue>>(Resource::DESIRED, names).await?.iter().map(|raw| both(raw)).collect()
    }
}
