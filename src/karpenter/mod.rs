//! Karpenter's objects, and what each release sees and misses in them.

pub mod ami;
mod blind_spot;
pub mod budget;
mod claim;
mod class;
mod condition;
mod crd;
pub mod device;
pub mod drift;
mod freeze;
mod group;
mod impact;
pub mod join;
mod kind;
pub mod label;
pub mod machine;
mod pool;
pub mod pool_drift;
mod pool_hash;
mod reach;
mod release;
pub mod requirement;
pub mod resolved;
mod schedule;
pub mod scratch;
pub mod tag;
mod usage;
pub mod warnings;
mod wire;

use serde_json::Value;

pub use claim::{NodeClaim, Stage};
pub use class::{Class, PackedClass};
pub use condition::{Condition, Conditions};
pub use crd::Crd;
pub use freeze::Freeze;
pub use impact::{Prediction, is_known_field, predict};
pub use kind::Kind;
pub use pool::{NodePool, Taint};
pub use reach::Reach;
pub use release::Release;
pub use usage::Usage;

use crate::spec;

pub const GROUP: &str = "karpenter.k8s.aws";
pub const KIND: &str = "EC2NodeClass";
pub const HASH: &str = "karpenter.k8s.aws/ec2nodeclass-hash";
pub const HASH_VERSION: &str = "karpenter.k8s.aws/ec2nodeclass-hash-version";

/// Returns one of Karpenter's hashes after its version and a slash.
pub fn versioned(version: Option<&str>, hash: Option<&str>) -> Option<String> {
    Some(format!("{}/{}", version.unwrap_or_default(), hash?))
}

/// Whether Karpenter tells two such hashes apart. It never compares those of different versions.
pub fn hashes_differ(a: Option<&str>, b: Option<&str>) -> bool {
    let [a, b] = [a, b].map(|hash| hash?.split_once('/'));
    a.zip(b).is_some_and(|((version, hash), (other_version, other))| version == other_version && hash != other)
}

/// Whether this label or annotation is Karpenter's own.
pub fn is_own_key(key: &str) -> bool {
    ["karpenter.sh", GROUP].iter().any(|domain| crate::ownership::tracking::is_under(key, domain))
}

/// Such as `al2023@latest`.
pub fn alias(spec: &Value) -> Option<&str> {
    spec::items(spec, "/amiSelectorTerms").iter().find_map(|term| term.get("alias")?.as_str())
}

/// The effective AMI family in lower case: `amiFamily`, or else the family of the alias.
pub fn ami_family(spec: &Value) -> Option<String> {
    let of_alias = || alias(spec)?.split('@').next();
    spec.get("amiFamily").and_then(Value::as_str).or_else(of_alias).map(str::to_ascii_lowercase)
}

/// The entries of `kubelet.clusterDNS` that reach a node.
fn effective_cluster_dns(spec: &Value) -> &[Value] {
    let declared = spec::items(spec, "/kubelet/clusterDNS");
    let used = match ami_family(spec).as_deref() {
        Some("custom") => 0,
        Some("al2" | "bottlerocket") => 1,
        Some(family) if family.starts_with("windows") => 1,
        _ => declared.len(),
    };
    declared.get(..used).unwrap_or(declared)
}
