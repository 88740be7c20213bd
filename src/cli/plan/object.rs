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
        Self { api_version: String::new(), name, metadata, spec, owners: class.owners() }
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
    fn from(Wire { api_version, metadata, spec }: Wire) -> Self {
        Self { api_version, name: metadata.name, metadata: metadata.maps, spec, owners: metadata.managed_fields }
    }
}
