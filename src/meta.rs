//! An object's metadata, as far as anything here reads it. Whoever keeps an object takes out what they need.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Timestamp,
    pub deletion_timestamp: Option<Timestamp>,
    pub finalizers: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub owner_references: Vec<Owner>,
    /// As text: parsed, it would be most of the operator's memory.
    pub managed_fields: Option<Box<RawValue>>,
}

impl Meta {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }
}

/// An entry of `ownerReferences`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: String,
}

/// The latest write by an owner of part of an object's spec. managedFields does not say what that write changed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LastWrite {
    pub manager: String,
    pub time: Timestamp,
}

impl LastWrite {
    pub fn in_fields(managed_fields: Option<&RawValue>) -> Option<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Entry {
            manager: String,
            time: Timestamp,
            fields_v1: Fields,
        }
        #[derive(Default, Deserialize)]
        struct Fields {
            #[serde(rename = "f:spec")]
            spec: Option<IgnoredAny>,
        }
        let entries: Vec<Entry> = serde_json::from_str(managed_fields?.get()).ok()?;
        let latest = entries.into_iter().filter(|entry| entry.fields_v1.spec.is_some()).max_by_key(|it| it.time)?;
        Some(Self { manager: latest.manager, time: latest.time })
    }
}
