//! Paged lists. One fails at an object that cannot be read: to pass over it could make a change look harmless, a class
//! unused, or a cluster healthy.

use kube::core::params::ListParams;
use kube::core::{ListMeta, Request};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{Cluster, Error, Resource};

#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
    items: Vec<Box<RawValue>>,
}

impl Cluster {
    /// Every object, in pages as large as kubectl's.
    pub fn pages() -> ListParams {
        ListParams::default().limit(500)
    }

    pub async fn list<T: DeserializeOwned>(&self, resource: Resource<'_>) -> Result<Vec<T>, Error> {
        let mut all = Vec::new();
        self.for_each(resource, Self::pages(), |object| all.push(object)).await?;
        Ok(all)
    }

    /// Lists in all namespaces, holding one page of `params.limit` objects at a time.
    pub async fn for_each<T: DeserializeOwned>(
        &self,
        resource: Resource<'_>,
        mut params: ListParams,
        mut take: impl FnMut(T),
    ) -> Result<(), Error> {
        loop {
            let request = Request::new(resource.url()).list(&params).map_err(|e| Error::Refused(e.to_string()))?;
            let page: Page = self.get(&request.uri().to_string()).await?.ok_or(Error::NotFound)?;
            for item in &page.items {
                take(serde_json::from_str(item.get()).map_err(|_| unreadable(resource, item))?);
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }
}

/// Not the parser's own message, which quotes values.
pub(super) fn unreadable(resource: Resource, item: &RawValue) -> Error {
    #[derive(Default, Deserialize)]
    struct Head {
        metadata: Metadata,
    }
    #[derive(Default, Deserialize)]
    struct Metadata {
        name: String,
    }
    let name = serde_json::from_str::<Head>(item.get()).unwrap_or_default().metadata.name;
    Error::Refused(format!(
        "{}/{name} has a form that this version cannot read. Look at it with kubectl get",
        resource.plural()
    ))
}
