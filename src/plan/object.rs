//! An EC2NodeClass or a NodePool, from a file or from the cluster.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::Metadata;
use crate::karpenter::{Class, NodePool};
use crate::ownership::Owners;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Wire")]
pub struct Object {
    pub api_version: String,
    pub name: String,
    pub metadata: Metadata,
    pub spec: Value,
    pub owners: Owners,
    /// A NodePool's `status.resources`.
    pub in_use: Value,
}

impl Object {
    pub fn version(&self) -> &str {
        version_of(&self.api_version)
    }

    pub fn as_pool(&self) -> Result<NodePool, serde_json::Error> {
        let metadata = json!({"name": self.name, "annotations": self.metadata.annotations});
        serde_json::from_value(json!({"metadata": metadata, "spec": self.spec}))
    }
}

/// The `v1` of `karpenter.sh/v1`.
pub fn version_of(api_version: &str) -> &str {
    api_version.rsplit('/').next().unwrap_or_default()
}

impl From<&Class> for Object {
    fn from(class: &Class) -> Self {
        let (name, metadata, spec) = (class.name.clone(), class.metadata.clone(), class.spec.clone());
        Self { name, metadata, spec, owners: class.owners(), ..Self::default() }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wire {
    #[serde(default)]
    api_version: String,
    metadata: WireMetadata,
    #[serde(default, deserialize_with = "crate::spec::deserialize")]
    spec: Value,
    #[serde(default)]
    status: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireMetadata {
    name: String,
    #[serde(default)]
    managed_fields: Owners,
    #[serde(flatten)]
    maps: Metadata,
}

impl From<Wire> for Object {
    fn from(Wire { api_version, metadata, spec, status }: Wire) -> Self {
        let in_use = status.get("resources").cloned().unwrap_or_default();
        Self {
            api_version,
            name: metadata.name,
            metadata: metadata.maps,
            spec,
            owners: metadata.managed_fields,
            in_use,
        }
    }
}
