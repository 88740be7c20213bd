//! What every check reads, worked out once, and where it writes what it finds.

use std::fmt::Display;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::parse::mime::Go;
use super::parse::{Document, Format};
use crate::karpenter::resolved::Resolved;
use crate::karpenter::{self, Class, NodePool, Release};
use crate::spec::{self, Path};

/// No real map or list in a class is longer, and `kubelet` is free-form from Karpenter 1.15.
pub const MOST_ENTRIES: usize = 160;

pub struct Context<'a> {
    pub spec: &'a Value,
    pub live: Option<&'a Class>,
    pub family: Family,
    pub karpenter: Karpenter,
    pub pools: &'a [Arc<NodePool>],
    pub kubernetes_minor: Option<u32>,
    pub manual_approval: bool,
    pub user_data: &'a str,
    /// `user_data` as Karpenter reads it for this family.
    pub document: Document<'a>,
}

/// The releases that share a hash version, named by the first of them. A class shows no more than that, so a check
/// may hold only for what all of them do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Karpenter {
    V0,
    V1_0,
    V1_1,
    V1_12,
    V1_15,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Al2,
    Al2023,
    Bottlerocket,
    Ubuntu,
    Windows,
    Custom,
    /// One that is newer than this table, or none.
    Unknown,
}

impl Family {
    /// From `amiFamily` in lower case, or the first half of an alias.
    pub fn named(name: &str) -> Self {
        match name {
            "al2" => Self::Al2,
            "al2023" => Self::Al2023,
            "bottlerocket" => Self::Bottlerocket,
            "ubuntu" => Self::Ubuntu,
            "custom" => Self::Custom,
            _ if name.starts_with("windows") => Self::Windows,
            _ => Self::Unknown,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Al2 => "AL2",
            Self::Al2023 => "AL2023",
            Self::Bottlerocket => "Bottlerocket",
            Self::Ubuntu => "Ubuntu",
            Self::Windows => "Windows",
            Self::Custom => "Custom",
            Self::Unknown => "this AMI family",
        }
    }
}

impl<'a> Context<'a> {
    pub fn new(spec: &'a Value, release: &Release, pools: &'a [Arc<NodePool>]) -> Self {
        let family = karpenter::ami_family(spec).map_or(Family::Unknown, |name| Family::named(&name));
        let karpenter = match release.hash_version {
            "v1" | "v2" => Karpenter::V0,
            "v3" => Karpenter::V1_0,
            // A new class has no hash version yet. Only the CRD of 1.15 stores such a field.
            "v5" if entries(spec.get("kubelet")).any(|(field, _)| !is_common(field)) => Karpenter::V1_15,
            "v4" => Karpenter::V1_1,
            "v5" => Karpenter::V1_12,
            _ => Karpenter::V1_15,
        };
        let user_data = spec.get("userData").and_then(Value::as_str).unwrap_or_default();
        let go = if karpenter >= Karpenter::V1_15 { Go::From1_27 } else { Go::Before1_27 };
        let format = match family {
            Family::Al2 | Family::Al2023 | Family::Ubuntu => Format::MimeOrScript(go),
            Family::Bottlerocket => Format::Toml,
            Family::Windows | Family::Custom | Family::Unknown => Format::Verbatim,
        };
        let document = Document::parse(user_data, format);
        Self {
            spec,
            live: None,
            family,
            karpenter,
            pools,
            kubernetes_minor: None,
            manual_approval: false,
            user_data,
            document,
        }
    }

    /// What Karpenter has resolved, if that was for the same selector terms in this field.
    pub fn resolved(&self, field: &str) -> Option<&'a Resolved> {
        self.live.filter(|live| live.selects_as(self.spec, field)).map(|live| &live.resolved)
    }

    /// One field of `kubelet`.
    pub fn kubelet(&self, field: &str) -> Option<&'a Value> {
        self.spec.get("kubelet")?.get(field)
    }

    /// Every field of `kubelet`.
    pub fn kubelet_fields(&self) -> impl Iterator<Item = (&'a str, &'a Value)> + use<'a> {
        entries(self.spec.get("kubelet"))
    }

    /// The entries of a map in `kubelet` whose values are text.
    pub fn kubelet_map(&self, field: &str) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        entries(self.kubelet(field)).filter_map(|(key, value)| Some((key, value.as_str()?)))
    }

    /// The items of a list in the spec, each with its path.
    pub fn list(&self, field: &'static str) -> impl Iterator<Item = (Path, &'a Value)> + use<'a> {
        let items = spec::items(self.spec, &format!("/{field}")).iter().take(MOST_ENTRIES);
        items.enumerate().map(move |(index, item)| (Path::spec().key(field).index(index), item))
    }

    /// Whether Karpenter writes `kubelet` into the node's userData.
    pub fn passes_kubelet(&self) -> bool {
        !matches!(self.family, Family::Custom | Family::Unknown)
    }

    /// From 1.15 the CRD takes any `kubelet`. Karpenter validates it after the write, and calls the class not ready.
    pub fn validates_kubelet(&self) -> bool {
        self.karpenter >= Karpenter::V1_15
    }
}

/// Whether Karpenter has a type for this field of `kubelet`, and passes it to every family that it can.
pub fn is_common(field: &str) -> bool {
    "clusterDNS cpuCFSQuota evictionHard evictionMaxPodGracePeriod evictionSoft evictionSoftGracePeriod \
     imageGCHighThresholdPercent imageGCLowThresholdPercent kubeReserved maxPods podsPerCore systemReserved"
        .split(' ')
        .any(|common| common == field)
}

pub fn entries(map: Option<&Value>) -> impl Iterator<Item = (&str, &Value)> {
    let entries = map.and_then(Value::as_object).into_iter().flat_map(Map::iter);
    entries.take(MOST_ENTRIES).map(|(key, value)| (key.as_str(), value))
}

pub fn kubelet_path(field: &str) -> Path {
    Path::spec().key("kubelet").key(&crate::text::clip(field, 64))
}

/// What one check finds, as paths with their messages. A message is a sentence whose subject is the path.
#[derive(Default)]
pub struct Report {
    pub holds: Vec<(String, String)>,
    pub warnings: Vec<(String, String)>,
}

impl Report {
    /// Karpenter's own code shows that this stops launches.
    pub fn hold(&mut self, path: &Path, predicate: impl Display) {
        self.hold_if(true, path, predicate);
    }

    pub fn warn(&mut self, path: &Path, predicate: impl Display) {
        self.hold_if(false, path, predicate);
    }

    /// Holds if it is `certain`, and else warns.
    pub fn hold_if(&mut self, certain: bool, path: &Path, predicate: impl Display) {
        let list = if certain { &mut self.holds } else { &mut self.warnings };
        let finding = (path.to_string(), format!("{path} {predicate}"));
        // One term can select several AMIs with the same fault.
        if !list.contains(&finding) {
            list.push(finding);
        }
    }
}
