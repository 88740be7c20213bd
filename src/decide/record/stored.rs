//! A record in status, and back.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Lifecycle, Record, v1, v2};
use crate::api::{DesiredNodeClass, Status};
use crate::decide::after::Wait;
use crate::decide::releases::Ledger;
use crate::decide::rollout::Evidence;

const FORMAT: &str = "v3:";

/// `status.record`.
#[derive(Serialize, Deserialize)]
struct Stored<L> {
    keeper: String,
    #[serde(alias = "phase")]
    lifecycle: L,
}

/// `status.rolloutRecord`. It stands apart because a resource that has enforced nothing has one too, and the admission
/// policy protects a class as soon as there is a `status.record`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredRollout<E> {
    keeper: String,
    evidence: E,
    #[serde(skip_serializing_if = "Option::is_none")]
    cancelled: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    holding: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wait: Option<Box<Wait>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    releases: Option<Box<Ledger>>,
}

impl Record {
    /// The record in the resource's own status. One that is garbled, or another resource's, is no record.
    pub fn of(desired: &DesiredNodeClass) -> Self {
        let keeper = desired.uid().to_owned();
        let Some(status) = &desired.status else { return Self { keeper, ..Self::default() } };
        let lifecycle = status.record.as_deref().and_then(|text| match text.split_at_checked(FORMAT.len())? {
            (FORMAT, encoded) => own(encoded, &keeper),
            (v2::FORMAT, encoded) => own(encoded, &keeper).map(v2::migrate),
            _ => v1::decode(desired.name(), text).map(Lifecycle::Keeping),
        });
        let lifecycle = lifecycle.unwrap_or_default();
        let StoredRollout { evidence, cancelled, holding, wait, releases, .. } = match &status.rollout_record {
            Some(json) => serde_json::from_str(json).ok().filter(|it: &StoredRollout<_>| it.keeper == keeper),
            None => status.nodes.as_ref().map(|nodes| {
                let evidence = Evidence::from_counts(nodes, lifecycle.landed().and_then(|it| it.rollout.since));
                StoredRollout { evidence, ..StoredRollout::default() }
            }),
        }
        .unwrap_or_default();
        let preflight = status.preflight_record.as_deref().and_then(|json| serde_json::from_str(json).ok());
        Self {
            keeper,
            lifecycle,
            evidence,
            cancelled,
            holding,
            wait,
            releases,
            preflight,
            history: status.history.clone(),
        }
    }

    /// `status` with this record in it.
    pub fn stored_in(&self, status: Status) -> Status {
        let keeper = || self.keeper.clone();
        // Base64 keeps `userData` out of `kubectl describe`, dashboards and diffs. It is not encryption.
        let encode = || serde_json::to_vec(&Stored { keeper: keeper(), lifecycle: &self.lifecycle }).ok();
        let record = self.lifecycle.latest().and_then(|_| encode());
        let rollout = StoredRollout {
            keeper: keeper(),
            evidence: &self.evidence,
            cancelled: self.cancelled.clone(),
            holding: self.holding,
            wait: self.wait.clone(),
            releases: self.releases.clone(),
        };
        let is_blank = self.evidence.is_blank()
            && self.cancelled.is_none()
            && self.holding.is_none()
            && self.wait.is_none()
            && self.releases.is_none();
        Status {
            record: record.map(|json| format!("{FORMAT}{}", BASE64_STANDARD.encode(json))),
            rollout_record: serde_json::to_string(&rollout).ok().filter(|_| !is_blank),
            preflight_record: self.preflight_record(),
            history: self.history.clone(),
            ..status
        }
    }

    /// Whether status has the pre-flight as it now stands.
    pub fn is_preflight_stored(&self, desired: &DesiredNodeClass) -> bool {
        desired.status.as_ref().is_some_and(|status| status.preflight_record == self.preflight_record())
    }

    fn preflight_record(&self) -> Option<String> {
        serde_json::to_string(self.preflight.as_ref()?).ok()
    }
}

fn own<L: DeserializeOwned>(base64: &str, keeper: &str) -> Option<L> {
    decode::<Stored<L>>(base64).filter(|stored| stored.keeper == keeper).map(|stored| stored.lifecycle)
}

pub(super) fn decode<T: DeserializeOwned>(base64: &str) -> Option<T> {
    serde_json::from_slice(&BASE64_STANDARD.decode(base64).ok()?).ok()
}
