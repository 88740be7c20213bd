//! AWS's releases of the AMIs behind an alias. Karpenter reports only an AMI's name, so all is read from that.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::resolved::Ami;
use super::{Class, NodeClaim, Usage};

pub const LATEST: &str = "latest";

/// The families whose aliases take a version, by how the names of their AMIs begin. The more particular come first.
const FAMILIES: [(&str, &str); 3] =
    [("al2023", "amazon-eks-node-al2023-"), ("al2", "amazon-eks-"), ("bottlerocket", "bottlerocket-aws-k8s-")];

/// A spec's alias, such as `al2023@v20251120`, if its family has versions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Alias<'a> {
    pub family: &'static str,
    version: &'a str,
}

/// Such as `v20251120` or `v1.47.0`. It keeps its spelling, and is compared by its numbers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version(String);

/// What the name of one of AWS's AMIs says.
#[derive(Debug, PartialEq)]
pub struct Image {
    pub family: &'static str,
    /// The machines that it is for, such as `x86_64-nvidia`.
    pub variant: String,
    pub kubernetes_minor: u32,
    pub version: Version,
    pub is_deprecated: bool,
}

/// The family of this name, if it has versions.
pub fn family(name: &str) -> Option<&'static str> {
    FAMILIES.iter().map(|(family, _)| *family).find(|family| *family == name)
}

/// Gives the spec's alias another version.
pub fn set_version(spec: &mut Value, version: &str) {
    let terms = spec.get_mut("amiSelectorTerms").and_then(Value::as_array_mut).into_iter().flatten();
    for alias in terms.filter_map(|term| term.get_mut("alias")) {
        if let Some((family, _)) = alias.as_str().and_then(|it| it.split_once('@')) {
            *alias = format!("{family}@{version}").into();
        }
    }
}

impl<'a> Alias<'a> {
    pub fn of(spec: &'a Value) -> Option<Self> {
        let (named, version) = super::alias(spec)?.split_once('@')?;
        Some(Self { family: family(named)?, version })
    }

    pub fn is_latest(self) -> bool {
        self.version == LATEST
    }

    pub fn pin(self) -> Option<Version> {
        Version::parse(self.version)
    }
}

impl fmt::Display for Alias<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}@{}", self.family, self.version)
    }
}

impl Version {
    pub fn parse(text: &str) -> Option<Self> {
        let version = Self(text.into());
        let is_valid = text.len() <= 32 && version.numbers().all(|number| number.is_some());
        is_valid.then_some(version)
    }

    /// Bottlerocket's may end in a commit.
    fn numbers(&self) -> impl Iterator<Item = Option<u64>> {
        let release = self.0.trim_start_matches('v').split('-').next().unwrap_or_default();
        release.split('.').map(|number| number.parse().ok())
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        self.numbers().cmp(other.numbers())
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Image {
    pub fn of(ami: &Ami) -> Option<Self> {
        let (family, rest) =
            FAMILIES.iter().find_map(|(family, start)| Some((*family, ami.name.strip_prefix(start)?)))?;
        let words: Vec<_> = rest.split('-').collect();
        let (at, version) = words
            .iter()
            .enumerate()
            .find_map(|(at, it)| Some((at, Version::parse(it).filter(|_| it.starts_with('v'))?)))?;
        let before = words.get(..at)?;
        let kubernetes_minor = before.iter().find_map(|word| word.strip_prefix("1.")?.parse().ok())?;
        // A number is that of Kubernetes or of a driver, which one variant changes over time.
        let is_telling = |word: &&str| *word != "node" && !word.starts_with(|c: char| c.is_ascii_digit());
        let variant = before.iter().copied().filter(is_telling).collect::<Vec<_>>().join("-");
        let variant = if variant.is_empty() { "standard".into() } else { variant };
        Some(Self { family, variant, kubernetes_minor, version, is_deprecated: ami.deprecated })
    }
}

/// The version of Kubernetes that the class's AMIs are built for, if that is older than `minor` and its alias is pinned.
///
/// Karpenter looks an alias up for the cluster's version. Where that fails it keeps what it had, and the class stays
/// ready. So AMIs for an older version are the only sign of a pin that has stopped resolving.
pub fn outdated_pin(class: &Class, minor: u32) -> Option<u32> {
    Alias::of(&class.spec)?.pin()?;
    built_for(class).filter(|built_for| *built_for < minor && !class.is_ahead_of_karpenter())
}

/// The minor version of Kubernetes that the class's AMIs are for.
pub fn built_for(class: &Class) -> Option<u32> {
    class.resolved.amis.iter().filter_map(Image::of).map(|image| image.kubernetes_minor).max()
}

/// The class's nodes, each with the AMI that it would get now.
pub fn due<'a>(class: &'a Class, usage: &'a Usage) -> impl Iterator<Item = (&'a NodeClaim, &'a Ami)> {
    let launched = usage.pooled().filter(|claim| claim.image.is_some() && claim.deleted_at.is_none());
    launched.filter_map(|claim| Some((claim, class.resolved.ami_for(claim)?)))
}

/// Those AMIs, each once.
pub fn in_use<'a>(class: &'a Class, usage: &'a Usage) -> impl Iterator<Item = &'a Ami> {
    let ids: BTreeSet<_> = due(class, usage).map(|(_, ami)| &ami.id).collect();
    class.resolved.amis.iter().filter(move |ami| ids.contains(&ami.id))
}

/// The one version of the AMIs that the class gives its nodes. With no node, the newest that it would give.
pub fn running(family: &str, class: &Class, usage: &Usage) -> Option<Version> {
    usage.claims.as_ref()?;
    let version = |ami| Image::of(ami).filter(|image| image.family == family).map(|image| image.version);
    let mut versions: BTreeSet<_> = in_use(class, usage).map(version).collect();
    match versions.pop_first() {
        Some(one) => one.filter(|_| versions.is_empty()),
        None => class.resolved.amis.iter().filter_map(version).max(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_tells_the_family_the_variant_and_both_versions() {
        let cases = [
            ("amazon-eks-node-al2023-x86_64-standard-1.34-v20251120", "al2023 x86_64-standard 34 v20251120"),
            ("amazon-eks-node-al2023-x86_64-nvidia-560-1.31-v20241016", "al2023 x86_64-nvidia 31 v20241016"),
            ("amazon-eks-node-1.32-v20250915", "al2 standard 32 v20250915"),
            ("amazon-eks-gpu-node-1.32-v20250915", "al2 gpu 32 v20250915"),
            ("bottlerocket-aws-k8s-1.34-aarch64-v1.45.0-0a1b2c3d", "bottlerocket aarch64 34 v1.45.0"),
            ("bottlerocket-aws-k8s-1.34-nvidia-x86_64-v1.45.0-12345678", "bottlerocket nvidia-x86_64 34 v1.45.0"),
            ("Windows_Server-2022-English-Core-EKS_Optimized-1.32-2025.09.15", ""),
            ("amazon-eks-node-al2023-x86_64-standard-1.34-hardened", ""),
            ("golden-1.34-v20251120", ""),
            ("", ""),
        ];
        for (name, expected) in cases {
            let image = Image::of(&Ami { name: name.into(), ..Ami::default() });
            let told = image.map(|it| format!("{} {} {} {}", it.family, it.variant, it.kubernetes_minor, it.version));
            assert_eq!(told.unwrap_or_default(), expected, "{name}");
        }
    }

    #[test]
    fn versions_are_compared_by_their_numbers() {
        let version = |text| Version::parse(text).unwrap();
        assert!(version("v1.9.2") < version("v1.10.0") && version("v20250915") < version("v20251001"));
        assert_eq!(version("1.45.0"), version("v1.45.0-0a1b2c3d"));
        for text in ["latest", "", "v", "v1..2", "v2025 1001", "v99999999999999999999999"] {
            assert_eq!(Version::parse(text), None, "{text}");
        }
    }
}
