//! The one table of Karpenter's behaviour. A new release is a new row.

use jiff::SignedDuration;

use super::blind_spot::BlindSpot::{self, ClusterDnsOrder, IpPrefixCount, VolumeSize};
use super::{Class, HASH_VERSION};

/// How the releases that share one hash version behave.
#[derive(Debug, PartialEq)]
pub struct Release {
    pub hash_version: &'static str,
    /// Which releases, for people.
    pub name: &'static str,
    storage_version: &'static str,
    /// Changes that alter nodes and leave Karpenter's hash as it was.
    pub(super) misses: &'static [BlindSpot],
    /// The hash covers the effective AMI family rather than the `amiFamily` field.
    pub(super) resolves_ami_family: bool,
    /// `kubelet` has a hash of its own: nodes drift while the class's hash stays, and a NodePool can override it.
    pub(super) kubelet_apart: bool,
    /// `kubelet: {}` hashes differently from no `kubelet`.
    pub(super) sees_empty_kubelet: bool,
    /// `kubelet` is hashed as JSON text, so every key and spelling counts. Before, it was decoded first.
    pub(super) kubelet_as_text: bool,
    /// Every one of these releases sets a `Ready` condition, so its absence means "not yet".
    pub reports_ready: bool,
    /// How long Karpenter may take to mark nodes for a change that does not show in the class's hash. Before 1.0
    /// it looks at each NodeClaim every five minutes; later releases watch the class.
    pub notices_within: SignedDuration,
}

const V1: Release = Release {
    hash_version: "v1",
    name: "v0.32 to v0.35",
    storage_version: "v1beta1",
    misses: &[VolumeSize],
    resolves_ami_family: false,
    kubelet_apart: false,
    sees_empty_kubelet: false,
    kubelet_as_text: false,
    reports_ready: false,
    notices_within: SignedDuration::from_mins(6),
};
const V2: Release = Release { hash_version: "v2", name: "v0.36 and v0.37", misses: &[], ..V1 };
const V3: Release = Release {
    hash_version: "v3",
    name: "v1.0",
    storage_version: "v1",
    misses: &[ClusterDnsOrder],
    resolves_ami_family: true,
    kubelet_apart: true,
    sees_empty_kubelet: false,
    kubelet_as_text: false,
    reports_ready: true,
    notices_within: SignedDuration::from_mins(1),
};
const V4: Release = Release {
    hash_version: "v4",
    name: "v1.1 to v1.11",
    misses: &[ClusterDnsOrder, IpPrefixCount],
    kubelet_apart: false,
    sees_empty_kubelet: true,
    ..V3
};
const V5: Release = Release { hash_version: "v5", name: "v1.12 to v1.14", ..V4 };
const V6: Release = Release {
    hash_version: "v6",
    name: "v1.15",
    misses: &[IpPrefixCount],
    sees_empty_kubelet: false,
    kubelet_as_text: true,
    ..V5
};

/// Oldest first.
static RELEASES: [Release; 6] = [V1, V2, V3, V4, V5, V6];

impl Release {
    /// The release that runs, going by the class's hash version and the CRD's storage version. What is served says
    /// nothing: late v0.3x patches serve v1 and store v1beta1.
    pub fn of(class: Option<&Class>, storage_version: &str) -> &'static Self {
        Self::detect(class.and_then(|class| class.metadata.annotation(HASH_VERSION)), storage_version)
    }

    pub(super) fn detect(hash_version: Option<&str>, storage_version: &str) -> &'static Self {
        let [.., newest] = &RELEASES;
        let mut possible = RELEASES.iter().filter(|release| release.storage_version == storage_version);
        let found = match hash_version.map(Self::known) {
            Some(Some(stamped)) if stamped.storage_version == storage_version => Some(stamped),
            // The CRD has been upgraded and the class not yet stamped again.
            Some(Some(_)) => possible.next(),
            Some(None) => None,
            // Never stamped. Assuming the most blind spots can add a tag to a change that replaces nodes anyway;
            // assuming too few would leave nodes without the change.
            None => possible.max_by_key(|release| release.misses.len()),
        };
        found.unwrap_or(newest)
    }

    /// The later releases that may be running instead, where no stamp on the class tells.
    pub fn alternatives(&self, class: &Class) -> impl Iterator<Item = &'static Self> {
        let is_open = class.metadata.annotation(HASH_VERSION).is_none();
        let later = RELEASES.iter().skip_while(move |release| *release != self).skip(1);
        later.filter(move |release| is_open && release.storage_version == self.storage_version)
    }

    pub(super) fn known(hash_version: &str) -> Option<&'static Self> {
        RELEASES.iter().find(|release| release.hash_version == hash_version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_release_follows_the_annotation_and_the_storage_version() {
        for (annotation, storage, expected) in [
            (None, "v1beta1", "v1"),
            (Some("v2"), "v1beta1", "v2"),
            (Some("v2"), "v1", "v3"),
            (Some("v4"), "v1", "v4"),
            (None, "v1", "v5"),
            (Some("v99"), "v1", "v6"),
            (None, "v2", "v6"),
        ] {
            assert_eq!(Release::detect(annotation, storage).hash_version, expected, "{annotation:?} {storage}");
        }
    }
}
