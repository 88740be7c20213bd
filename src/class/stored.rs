//! A record in status, and back.
//!
//! `status.record` has the lifecycle. `status.rolloutRecord` has what a resource needs even before it has enforced
//! anything. They stand apart because the admission policy protects a class as soon as there is a `status.record`.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Lifecycle, Record, upgrade};
use crate::api::DesiredNodeClass;
use crate::rollout::Rollout;

const FORMAT: &str = "v4:";

#[derive(Serialize, Deserialize)]
struct Stored {
    keeper: String,
    lifecycle: Lifecycle,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unrecorded: Vec<Rollout>,
}

impl Record {
    /// Returns the record in the resource's own status. One that is garbled, or another resource's, is no record.
    pub fn of(desired: &DesiredNodeClass) -> Self {
        let mut record = Self {
            keeper: desired.uid().to_owned(),
            launches: stored_part(desired, "launches").unwrap_or_default(),
            holding: stored_part(desired, "holding"),
            ..Self::default()
        };
        let text = desired.status.as_ref().and_then(|status| status.record.as_deref());
        match text.and_then(|text| text.strip_prefix(FORMAT)) {
            Some(base64) => {
                if let Some(stored) = decode::<Stored>(base64).filter(|stored| stored.keeper == record.keeper) {
                    (record.lifecycle, record.unrecorded) = (stored.lifecycle, stored.unrecorded);
                }
            }
            None => upgrade::read(desired, &mut record),
        }
        record
    }

    /// Returns the value of `status.record`. Base64 keeps `userData` out of `kubectl describe`, dashboards and diffs. It
    /// is not encryption.
    pub fn encode(&self) -> Option<String> {
        self.lifecycle.latest()?;
        let Self { keeper, lifecycle, unrecorded, .. } = self.clone();
        let json = serde_json::to_vec(&Stored { keeper, lifecycle, unrecorded }).ok()?;
        Some(format!("{FORMAT}{}", BASE64_STANDARD.encode(json)))
    }
}

/// Returns one field of `status.rolloutRecord`, if that is this resource's own.
pub fn stored_part<T: DeserializeOwned>(desired: &DesiredNodeClass, field: &str) -> Option<T> {
    let fields: BTreeMap<&str, &RawValue> =
        serde_json::from_str(desired.status.as_ref()?.rollout_record.as_ref()?).ok()?;
    let keeper: String = serde_json::from_str(fields.get("keeper")?.get()).ok()?;
    serde_json::from_str(fields.get(field).filter(|_| keeper == desired.uid())?.get()).ok()
}

pub(super) fn decode<T: DeserializeOwned>(base64: &str) -> Option<T> {
    serde_json::from_slice(&BASE64_STANDARD.decode(base64).ok()?).ok()
}
