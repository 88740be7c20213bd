//! The changes that alter nodes and that some release's hash misses.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ami_family, effective_cluster_dns};
use crate::spec::{self, Size};

/// Records store these names and digests of these views, so neither may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BlindSpot {
    VolumeSize,
    IpPrefixCount,
    ClusterDnsOrder,
}

impl BlindSpot {
    pub const ALL: [Self; 3] = [Self::VolumeSize, Self::IpPrefixCount, Self::ClusterDnsOrder];

    /// What a release with this blind spot still sees of these fields.
    pub fn seen(self, spec: &Value) -> Value {
        match self {
            // A quantity's digits are private to its Go type, and its unit family is not.
            Self::VolumeSize => disks(spec, |size| size.binary.into()),
            Self::IpPrefixCount => Value::Null,
            Self::ClusterDnsOrder => {
                let entries = unpaired(spec::items(spec, "/kubelet/clusterDNS").iter().map(Value::to_string));
                json!([ami_family(spec), spec.pointer("/kubelet/clusterDNS").is_some(), entries])
            }
        }
    }

    /// What nodes get from these fields.
    pub fn on_nodes(self, spec: &Value) -> Value {
        match self {
            Self::VolumeSize => disks(spec, |size| size.whole_gib().to_string().into()),
            Self::IpPrefixCount => spec.get("ipPrefixCount").cloned().unwrap_or(0.into()),
            Self::ClusterDnsOrder => effective_cluster_dns(spec).into(),
        }
    }
}

/// What Karpenter sees of a list. It combines the items' hashes by XOR, so order is lost and equal pairs cancel.
pub(super) fn unpaired(items: impl Iterator<Item = String>) -> BTreeSet<String> {
    let mut unpaired = BTreeSet::new();
    for item in items {
        if !unpaired.remove(&item) {
            unpaired.insert(item);
        }
    }
    unpaired
}

fn disks(spec: &Value, view: impl Fn(Size) -> Value) -> Value {
    let disk = |mapping: &Value| {
        let size = mapping.pointer("/ebs/volumeSize");
        json!([mapping.get("deviceName"), size.and_then(Size::parse_quantity).map(&view).as_ref().or(size)])
    };
    let mut disks: Vec<Value> = spec::items(spec, "/blockDeviceMappings").iter().map(disk).collect();
    disks.sort_by_cached_key(Value::to_string);
    disks.into()
}
