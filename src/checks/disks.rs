//! Block device mappings that Karpenter or EC2 cannot use, or that do not give pods the space that was meant.

use serde_json::Value;

use super::ami::stock_family;
use super::context::{Context, Family, Karpenter, Report};
use crate::spec::Path;
use crate::spec::quantity::{self, GIB};

const BOTTLEROCKET_OS: &str = "/dev/xvda";
/// Well above any size that Bottlerocket's OS volume has needed, so that room to spare is not a finding.
const LARGE_OS_VOLUME: f64 = 20.0 * GIB;

struct Mapping<'a> {
    path: Path,
    device: Option<&'a str>,
    ebs: Option<&'a Value>,
    is_root: bool,
    bytes: Option<f64>,
}

impl Mapping<'_> {
    fn ebs(&self, field: &str) -> Option<&Value> {
        self.ebs?.get(field)
    }

    fn size_path(&self) -> Path {
        self.path.key("ebs").key("volumeSize")
    }

    /// A bare number counts bytes. One of a GiB or more was meant that way, and works.
    fn lacks_unit(&self) -> bool {
        self.ebs("volumeSize").and_then(Value::as_f64).is_some_and(|bytes| bytes < GIB)
    }
}

fn mappings<'a>(class: &Context<'a>) -> Vec<Mapping<'a>> {
    let read = |(path, mapping): (Path, &'a Value)| Mapping {
        path,
        device: mapping.get("deviceName").and_then(Value::as_str),
        ebs: mapping.get("ebs"),
        is_root: mapping.get("rootVolume").and_then(Value::as_bool).unwrap_or_default(),
        bytes: mapping
            .pointer("/ebs/volumeSize")
            .and_then(|size| size.as_f64().or(quantity::parse(size.as_str().unwrap_or_default()))),
    };
    class.list("blockDeviceMappings").map(read).collect()
}

/// The device on which the family keeps images and pods' files.
fn pod_device(family: Family) -> Option<&'static str> {
    match family {
        Family::Al2 | Family::Al2023 => Some("/dev/xvda"),
        Family::Bottlerocket => Some("/dev/xvdb"),
        Family::Ubuntu | Family::Windows => Some("/dev/sda1"),
        Family::Custom | Family::Unknown => None,
    }
}

/// The mapping whose size Karpenter takes for a node's ephemeral storage.
fn counted<'m, 'a>(class: &Context, mappings: &'m [Mapping<'a>]) -> Option<&'m Mapping<'a>> {
    let root = mappings.iter().find(|mapping| mapping.is_root).filter(|root| root.bytes.is_some());
    root.or_else(|| match class.family {
        Family::Custom => mappings.last(),
        family => mappings.iter().find(|mapping| mapping.device.is_some() && mapping.device == pod_device(family)),
    })
}

/// Whether Karpenter finds less than no ephemeral storage on every instance type, and so launches none.
fn leaves_no_storage(class: &Context, mappings: &[Mapping], mapping: &Mapping) -> bool {
    let is_counted = counted(class, mappings).is_some_and(|counted| counted.path == mapping.path);
    let has_other_storage = class.spec.get("instanceStorePolicy").is_some();
    let has_other_kubelet =
        class.karpenter == Karpenter::V1_0 && class.pools.iter().any(|pool| pool.old_kubelet.is_some());
    let Some(bytes) = mapping.bytes.filter(|_| is_counted && !has_other_storage && !has_other_kubelet) else {
        return false;
    };
    let setting = |field, key| class.kubelet(field).and_then(|map| map.get(key)).and_then(Value::as_str);
    let reserved = |field, default| {
        setting(field, "ephemeral-storage").map_or(default, |amount| quantity::parse(amount).unwrap_or(0.0))
    };
    let eviction = match setting("evictionHard", "nodefs.available") {
        // Karpenter, like the kubelet, takes 100% to turn the threshold off.
        Some(amount) => {
            quantity::percentage(amount).map(|percent| bytes * (percent % 100.0) / 100.0).or(quantity::parse(amount))
        }
        None if setting("evictionSoft", "nodefs.available").is_some() => None,
        None => Some(bytes / 10.0),
    };
    bytes < reserved("kubeReserved", GIB) + reserved("systemReserved", 0.0) + eviction.unwrap_or(0.0)
}

pub fn size_in_bytes(class: &Context, report: &mut Report) {
    let mappings = mappings(class);
    for mapping in mappings.iter().filter(|mapping| mapping.lacks_unit()) {
        let certain = leaves_no_storage(class, &mappings, mapping);
        let effect = if certain { "no instance type has room for a pod" } else { "the volume gets 1 GiB at most" };
        let advice = format!("has no unit, so it counts bytes and {effect}. Add a unit, as in 50Gi.");
        report.hold_if(certain, &mapping.size_path(), advice);
    }
}

pub fn mapping_invalid(class: &Context, report: &mut Report) {
    let mappings = mappings(class);
    // Unless a root volume gives the size, Karpenter reads each device name until it finds the family's.
    let has_sized_root = mappings.iter().any(|mapping| mapping.is_root && mapping.bytes.is_some());
    let mut is_searching = !has_sized_root && pod_device(class.family).is_some();
    for (index, mapping) in mappings.iter().enumerate() {
        if mapping.ebs.is_none() {
            report.hold(&mapping.path.key("ebs"), "is missing, so Karpenter panics. Add it, with a volumeSize.");
        }
        let path = mapping.path.key("deviceName");
        if mapping.device.is_none() {
            let effect = if is_searching { "Karpenter panics" } else { "EC2 refuses the launch" };
            report.hold_if(is_searching, &path, format!("is missing, so {effect}. Name a device, such as /dev/xvda."));
        } else if mappings.iter().take(index).any(|earlier| earlier.device == mapping.device) {
            report.warn(&path, "repeats an earlier mapping's, so EC2 refuses the launch. Keep one.");
        }
        is_searching &= mapping.device != pod_device(class.family);

        let Some(volume_type) = mapping.ebs("volumeType").and_then(Value::as_str) else { continue };
        let path = |field| mapping.path.key("ebs").key(field);
        if ["io1", "io2"].contains(&volume_type) && mapping.ebs("iops").is_none() {
            report.warn(&path("iops"), format!("is missing, and EC2 needs it for {volume_type}. Add it, or use gp3."));
        }
        if ["io1", "io2", "gp2", "st1", "sc1", "standard"].contains(&volume_type) && mapping.ebs("throughput").is_some()
        {
            report.warn(&path("throughput"), format!("cannot be set for {volume_type}. Remove it, or use gp3."));
        }
        if ["gp2", "st1", "sc1", "standard"].contains(&volume_type) && mapping.ebs("iops").is_some() {
            report.warn(&path("iops"), format!("cannot be set for {volume_type}. Remove it, or use gp3."));
        }
    }
}

pub fn too_small(class: &Context, report: &mut Report) {
    let mappings = mappings(class);
    // The snapshots in AWS's AMIs. Where they differ by variant or release, this is the smallest.
    let snapshot = match stock_family(class) {
        Some(Family::Al2 | Family::Al2023) => Some(("/dev/xvda", 20.0)),
        Some(Family::Bottlerocket) => Some((BOTTLEROCKET_OS, 2.0)),
        Some(Family::Windows) => Some(("/dev/sda1", 30.0)),
        _ => None,
    };
    for mapping in mappings.iter().filter(|mapping| !mapping.lacks_unit()) {
        let Some(gib) = mapping.bytes.map(|bytes| (bytes / GIB).ceil()) else { continue };
        let has_own_snapshot = mapping.ebs("snapshotID").is_some();
        let needed = snapshot.filter(|(device, _)| mapping.device == Some(device) && !has_own_snapshot);
        if leaves_no_storage(class, &mappings, mapping) {
            report.hold(
                &mapping.size_path(),
                "is less than the ephemeral storage that the kubelet reserves, so no instance type has room for a \
                 pod. Write a larger size, such as 50Gi.",
            );
        } else if gib == 0.0 {
            report.warn(&mapping.size_path(), "is zero, so EC2 refuses the launch. Write a size such as 50Gi.");
        } else if let Some((_, needed)) = needed.filter(|(_, needed)| gib < *needed) {
            let advice = format!(
                "is less than the AMI's snapshot, which has {needed} GiB or more, so EC2 refuses the launch. Write a larger size."
            );
            report.warn(&mapping.size_path(), advice);
        }
    }
}

pub fn wrong_volume_sized(class: &Context, report: &mut Report) {
    let mappings = mappings(class);
    let Some(device) = pod_device(class.family) else { return };
    let for_pods = mappings.iter().find(|mapping| mapping.device == Some(device));
    let mistaken = if class.family == Family::Bottlerocket {
        let data = for_pods.map_or(Some(0.0), |mapping| mapping.bytes).unwrap_or(f64::INFINITY);
        let is_large = |bytes: f64| bytes > LARGE_OS_VOLUME && bytes > data;
        mappings.iter().find(|mapping| mapping.device == Some(BOTTLEROCKET_OS) && mapping.bytes.is_some_and(is_large))
    } else {
        // Another family's root device, with nothing in userData that could mount it.
        let is_unused = for_pods.is_none() && class.user_data.is_empty() && stock_family(class) == Some(class.family);
        mappings.iter().find(|mapping| is_unused && matches!(mapping.device, Some("/dev/xvda" | "/dev/sda1")))
    };
    if let Some(mapping) = mistaken {
        report.warn(
            &mapping.path,
            format!(
                "gives pods no space, because {} keeps images and pods' files on {device}. Put the size on a mapping \
                 for {device}.",
                class.family.name()
            ),
        );
    }
}

pub fn root_volume_misplaced(class: &Context, report: &mut Report) {
    let mappings = mappings(class);
    let Some(device) = pod_device(class.family) else { return };
    let Some(root) = counted(class, &mappings).filter(|root| root.is_root && root.device != Some(device)) else {
        return;
    };
    // userData, or an AMI of one's own, can move the kubelet's directory to any disk but Bottlerocket's OS volume.
    let cannot_hold_pods = match class.family {
        Family::Bottlerocket if root.device == Some(BOTTLEROCKET_OS) => true,
        family => class.user_data.is_empty() && stock_family(class) == Some(family),
    };
    let actual = mappings.iter().find(|mapping| mapping.device == Some(device)).and_then(|mapping| mapping.bytes);
    if cannot_hold_pods && root.bytes != actual {
        report.warn(
            &root.path.key("rootVolume"),
            format!(
                "makes Karpenter count this volume's {} GiB as ephemeral storage, but {} keeps pods' files on \
                 {device}. Move rootVolume to {device}, or remove it.",
                (root.bytes.unwrap_or_default() / GIB).ceil(),
                class.family.name()
            ),
        );
    }
}
