//! Where objects live, and how they are read without one bad object failing a whole list or watch.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta, Time};
use kube::core::{ApiResource, DynamicResourceScope};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::api::{DesiredNodeClass, Mode, PREFIX, Spec, Status};
use crate::karpenter::Kind;

impl Kind {
    pub const fn at(self, version: &str) -> Resource<'_> {
        Resource { group: self.group, plural: self.plural, version }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Resource<'a> {
    group: &'static str,
    plural: &'static str,
    version: &'a str,
}

impl Resource<'_> {
    pub const DESIRED: Resource<'static> = Self::v1("nodeclass-keeper.dev", "desirednodeclasses");
    pub const ROLLOUT: Resource<'static> = Self::v1("nodeclass-keeper.dev", "nodeclassrollouts");
    pub const CRD: Resource<'static> = Self::v1("apiextensions.k8s.io", "customresourcedefinitions");
    pub const POLICY: Resource<'static> = Self::v1("admissionregistration.k8s.io", "validatingadmissionpolicies");
    pub const BINDING: Resource<'static> =
        Self::v1("admissionregistration.k8s.io", "validatingadmissionpolicybindings");
    pub const MUTATING_WEBHOOKS: Resource<'static> =
        Self::v1("admissionregistration.k8s.io", "mutatingwebhookconfigurations");
    pub const POD: Resource<'static> = Self::v1("", "pods");
    pub const NODE: Resource<'static> = Self::v1("", "nodes");
    pub const EVENT: Resource<'static> = Self::v1("", "events");
    pub const DEPLOYMENT: Resource<'static> = Self::v1("apps", "deployments");
    pub const LEASE: Resource<'static> = Self::v1("coordination.k8s.io", "leases");
    pub const DISRUPTION_BUDGET: Resource<'static> = Self::v1("policy", "poddisruptionbudgets");

    const fn v1(group: &'static str, plural: &'static str) -> Resource<'static> {
        Resource { group, plural, version: "v1" }
    }

    pub fn plural(self) -> &'static str {
        self.plural
    }

    pub fn api_version(self) -> String {
        format!("{}/{}", self.group, self.version)
    }

    pub(super) fn url(self) -> String {
        match self.group {
            "" => format!("/api/{}/{}", self.version, self.plural),
            _ => format!("/apis/{}/{}", self.api_version(), self.plural),
        }
    }

    pub(super) fn dynamic(self) -> ApiResource {
        let Self { group, plural, .. } = self;
        let api_version = self.api_version();
        ApiResource {
            group: group.into(),
            version: self.version.into(),
            api_version,
            kind: String::new(),
            plural: plural.into(),
        }
    }
}

/// An object read as `T`.
#[derive(Clone, Debug)]
pub struct Object<T> {
    pub name: String,
    /// Its resourceVersion, which for custom resources rises with every write.
    pub version: u64,
    pub value: T,
}

/// An object as it arrives; `value` is none if it cannot be read as `T`.
#[derive(Clone, Debug)]
pub(super) struct Wire<T> {
    metadata: ObjectMeta,
    value: Option<T>,
}

impl<T> Wire<T> {
    pub(super) fn read(self) -> Option<Object<T>> {
        let name = self.metadata.name.unwrap_or_default();
        let version = self.metadata.resource_version.and_then(|version| version.parse().ok()).unwrap_or_default();
        if self.value.is_none() {
            tracing::warn!(name, "passing over an object that cannot be read");
        }
        Some(Object { name, version, value: self.value? })
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Wire<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Metadata,
        }
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let head: Head = serde_json::from_str(raw.get()).map_err(|_| D::Error::custom("object without metadata"))?;
        Ok(Self { metadata: head.metadata.into(), value: serde_json::from_str(raw.get()).ok() })
    }
}

impl<T> kube::Resource for Wire<T> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }
    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }
    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }
    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }
    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// Metadata without annotations and managedFields, which are large and can be nested too deeply to parse.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    deletion_timestamp: Option<Time>,
    finalizers: Option<Vec<String>>,
}

impl From<Metadata> for ObjectMeta {
    fn from(Metadata { name, uid, resource_version, generation, deletion_timestamp, finalizers }: Metadata) -> Self {
        Self { name, uid, resource_version, generation, deletion_timestamp, finalizers, ..Self::default() }
    }
}

/// A `DesiredNodeClass` as it arrives.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "DesiredParts")]
pub(super) struct Desired(pub DesiredNodeClass);

#[derive(Deserialize)]
struct DesiredParts {
    metadata: DesiredMetadata,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DesiredMetadata {
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    deletion_timestamp: Option<Time>,
    finalizers: Option<Vec<String>>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
    #[serde(default)]
    managed_fields: Vec<Entry>,
}

/// An entry of managedFields, with its fields left as text.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    manager: Option<String>,
    time: Option<Time>,
    fields_v1: Option<Box<RawValue>>,
}

/// Keeps only the operator's own annotations, and who last wrote the template, and when.
impl From<DesiredMetadata> for ObjectMeta {
    fn from(metadata: DesiredMetadata) -> Self {
        let DesiredMetadata { name, uid, resource_version, generation, deletion_timestamp, finalizers, .. } = metadata;
        let annotations: BTreeMap<_, _> =
            metadata.annotations.into_iter().filter(|(key, _)| key.starts_with(PREFIX)).collect();
        let owns_template =
            |entry: &Entry| entry.fields_v1.as_ref().is_some_and(|it| it.get().contains("\"f:template\""));
        let author = metadata.managed_fields.into_iter().filter(owns_template).max_by_key(|entry| entry.time.clone());
        let managed_fields = author
            .map(|entry| vec![ManagedFieldsEntry { manager: entry.manager, time: entry.time, ..Default::default() }]);
        let identity = Metadata { name, uid, resource_version, generation, deletion_timestamp, finalizers };
        Self { annotations: Some(annotations), managed_fields, ..identity.into() }
    }
}

impl From<DesiredParts> for Desired {
    fn from(parts: DesiredParts) -> Self {
        // A spec that cannot be read, such as one from a newer CRD, gives no licence to write.
        let spec = parts.spec.and_then(|raw| serde_json::from_str(raw.get()).ok());
        let spec = spec.unwrap_or(Spec { mode: Mode::Observe, ..Spec::default() });
        let status = parts.status.and_then(|raw| serde_json::from_str::<Status>(raw.get()).ok());
        Self(DesiredNodeClass { metadata: parts.metadata.into(), spec, status })
    }
}
