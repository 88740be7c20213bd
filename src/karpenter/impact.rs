//! Will this change replace nodes? Specs are compared; Karpenter's hash is not ported.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use super::blind_spot::{BlindSpot, unpaired};
use super::{Release, ami_family, tag};
use crate::api::{Impact, PathImpact};
use crate::spec::{self, Difference, Path, Size};

/// The fields that Karpenter is known to hash, by parent. `*` stands for a user's own key.
const HASHED: [(&str, &str); 11] = [
    (
        "",
        "amiFamily associatePublicIPAddress blockDeviceMappings connectionTracking context cpuOptions \
         detailedMonitoring enclaveOptions instanceProfile instanceStorePolicy kubelet metadataOptions \
         networkInterfaces placementGroupSelector role tags userData",
    ),
    ("tags", "*"),
    (
        "kubelet",
        "clusterDNS cpuCFSQuota evictionHard evictionMaxPodGracePeriod evictionSoft evictionSoftGracePeriod \
         imageGCHighThresholdPercent imageGCLowThresholdPercent kubeReserved maxPods podsPerCore systemReserved",
    ),
    ("metadataOptions", "httpEndpoint httpProtocolIPv6 httpPutResponseHopLimit httpTokens"),
    ("blockDeviceMappings", "deviceName ebs rootVolume"),
    (
        "ebs",
        "deleteOnTermination encrypted iops kmsKeyID snapshotID throughput volumeInitializationRate volumeSize \
         volumeType",
    ),
    ("networkInterfaces", "deviceIndex interfaceType networkCardIndex"),
    ("placementGroupSelector", "id name"),
    ("connectionTracking", "tcpEstablishedTimeout udpStreamTimeout udpTimeout"),
    ("cpuOptions", "nestedVirtualization"),
    ("enclaveOptions", "enabled"),
];

/// What a change does to running nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prediction {
    /// Gravest first.
    pub effects: Vec<PathImpact>,
    /// Paths that alter new nodes while running ones stay as they are.
    pub missed: Vec<String>,
    /// Karpenter will stamp a new hash on the class.
    pub moves_hash: bool,
}

impl Prediction {
    pub fn impact(&self) -> Impact {
        self.effects.first().map_or(Impact::None, |effect| effect.impact)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Seen,
    SeenButSame,
    Missed,
    Equal,
    Reordered,
    ReorderedWithoutRoot,
    Repeated,
    Selector,
    Family,
    Unknown,
}

/// The effect of going from `old` to `new`. Both are specs as stored: with server defaults and the rollout tag.
pub fn predict(release: &Release, old: &Value, new: &Value) -> Prediction {
    let tag_moves = tag::read(old) != tag::read(new);
    let (mut old, mut new) = (old.clone(), new.clone());
    if tag_moves {
        // The tag is reported through the change that moves it.
        tag::write(&mut old, Some(""));
        tag::write(&mut new, Some(""));
    }
    let mut kinds = align(&mut old, &new);
    for difference in spec::diff(&Path::spec(), &new, &old) {
        kinds.push((difference.path.clone(), classify(release, &difference, &old, &new)));
    }
    if tag_moves && !kinds.iter().any(|(_, kind)| *kind == Kind::Missed) {
        kinds.push((Path::spec().key("tags").key(tag::KEY), Kind::Seen));
    }

    let mut prediction = Prediction { moves_hash: tag_moves, ..Prediction::default() };
    for (path, kind) in kinds {
        let (impact, reason) = explain(kind, tag_moves);
        let apart = release.kubelet_apart && path.keys().get(1) == Some(&"kubelet");
        prediction.moves_hash |= impact == Impact::Replace && !apart;
        if kind == Kind::Missed && !tag_moves {
            prediction.missed.push(path.to_string());
        }
        prediction.effects.push(PathImpact { path: path.to_string(), impact, reason: reason.into() });
    }
    prediction.effects.sort_by_key(|effect| std::cmp::Reverse(effect.impact));
    prediction
}

fn explain(kind: Kind, tag_moves: bool) -> (Impact, &'static str) {
    match kind {
        Kind::Seen => (Impact::Replace, "Karpenter hashes this field"),
        Kind::SeenButSame => (
            Impact::Replace,
            "Karpenter sees a change, but the new nodes will probably be identical; keep the old spelling to avoid it",
        ),
        Kind::Missed if tag_moves => (Impact::Replace, "Karpenter misses this change, so the rollout tag forces it"),
        Kind::Missed => (Impact::None, "Karpenter misses this change, so only nodes launched from now on get it"),
        Kind::Equal => (Impact::None, "Karpenter and the nodes see no difference"),
        Kind::Reordered => (Impact::None, "only the order changes"),
        Kind::ReorderedWithoutRoot => (
            Impact::None,
            "only the order changes, but with a Custom AMI and no rootVolume the last mapping sets Karpenter's \
             estimate of ephemeral storage",
        ),
        Kind::Repeated => (Impact::None, "a device is mapped more than once, and Karpenter sees no change"),
        Kind::Selector => (Impact::MayReplace, "nodes are replaced if AWS resolves the terms to other resources"),
        Kind::Family => (Impact::Replace, "the effective AMI family changes"),
        Kind::Unknown => (Impact::MayReplace, "this field is unknown to this version of nodeclass-keeper"),
    }
}

/// Puts the unordered lists of `old` in the order of `new`, so that each item is compared with its own successor.
fn align(old: &mut Value, new: &Value) -> Vec<(Path, Kind)> {
    let identity = |item: &Value| match (item.get("deviceName"), item.get("deviceIndex")) {
        (None, None) => item.clone(),
        (name, index) => json!([name, index, item.get("networkCardIndex")]),
    };
    let mut reordered = Vec::new();
    for (field, value) in old.as_object_mut().into_iter().flatten().filter(|(field, _)| spec::is_unordered(field)) {
        let (Value::Array(items), Some(Value::Array(order))) = (value, new.get(field)) else { continue };
        let before = items.clone();
        let places: HashMap<_, _> = order.iter().enumerate().rev().map(|(place, it)| (identity(it), place)).collect();
        items.sort_by_cached_key(|item| places.get(&identity(item)));
        if *items != before && items == order {
            let rootless = field == "blockDeviceMappings"
                && ami_family(new).as_deref() == Some("custom")
                && !order.iter().any(|mapping| mapping.get("rootVolume") == Some(&Value::Bool(true)));
            let kind = if rootless { Kind::ReorderedWithoutRoot } else { Kind::Reordered };
            reordered.push((Path::spec().key(field), kind));
        }
    }
    reordered
}

fn classify(release: &Release, difference: &Difference, old: &Value, new: &Value) -> Kind {
    let family_changes = release.resolves_ami_family && ami_family(old) != ami_family(new);
    let in_blind_spot = |spot: BlindSpot| {
        let blind = release.misses.contains(&spot) && spot.seen(old) == spot.seen(new);
        blind.then(|| if spot.on_nodes(old) == spot.on_nodes(new) { Kind::Equal } else { Kind::Missed })
    };
    let only_zero = match (&difference.want, &difference.have) {
        (Some(value), None) | (None, Some(value)) => is_zero(value),
        _ => false,
    };
    let size = |value: &Option<Value>| value.as_ref().and_then(Size::parse_quantity);
    let duration = |value: &Option<Value>| spec::duration::parse(value.as_ref()?.as_str()?);
    let keys = difference.path.keys();
    let special = match keys.get(1..).unwrap_or_default() {
        ["amiFamily"] if release.resolves_ami_family => Some(if family_changes { Kind::Family } else { Kind::Equal }),
        ["amiSelectorTerms", ..] if family_changes && old.get("amiFamily") == new.get("amiFamily") => {
            Some(Kind::Family)
        }
        [field, ..] if field.ends_with("SelectorTerms") && spec::is_unordered(field) => Some(Kind::Selector),
        ["ipPrefixCount"] => in_blind_spot(BlindSpot::IpPrefixCount),
        ["kubelet"] if only_zero && !release.sees_empty_kubelet => Some(Kind::Equal),
        ["kubelet", ..] if release.kubelet_as_text => Some(Kind::Seen),
        ["kubelet", "clusterDNS"] => in_blind_spot(BlindSpot::ClusterDnsOrder),
        ["kubelet", "evictionSoftGracePeriod", _] => duration(&difference.have)
            .zip(duration(&difference.want))
            .and_then(|(a, b)| (a == b).then_some(Kind::Equal)),
        ["blockDeviceMappings", "rootVolume"] if only_zero => Some(Kind::Equal),
        ["blockDeviceMappings", "ebs", "volumeSize"] => {
            size(&difference.have).zip(size(&difference.want)).map(|(a, b)| {
                let blind = release.misses.contains(&BlindSpot::VolumeSize) && a.binary == b.binary;
                match (a == b || blind, a.whole_gib() == b.whole_gib()) {
                    (true, true) => Kind::Equal,
                    (true, false) => Kind::Missed,
                    (false, true) => Kind::SeenButSame,
                    (false, false) => Kind::Seen,
                }
            })
        }
        _ => None,
    };
    let kind = special.unwrap_or(match (is_hashed(&keys), only_zero) {
        (false, _) => Kind::Unknown,
        (true, true) => Kind::SeenButSame,
        (true, false) => Kind::Seen,
    });
    // Changes to repeated mappings can cancel out. They get no rollout tag: no machine boots with a device twice.
    let is_seen_disk = keys.get(1) == Some(&"blockDeviceMappings") && matches!(kind, Kind::Seen | Kind::SeenButSame);
    if is_seen_disk && hashed_disks(release, old) == hashed_disks(release, new) { Kind::Repeated } else { kind }
}

/// What Karpenter's hash keeps of `blockDeviceMappings`.
fn hashed_disks(release: &Release, spec: &Value) -> Option<BTreeSet<String>> {
    let hashed = |mapping: &Value| {
        let mut mapping = mapping.clone();
        if let Some(fields) = mapping.as_object_mut() {
            fields.entry("rootVolume").or_insert(false.into());
        }
        if let Some(value) = mapping.pointer_mut("/ebs/volumeSize")
            && let Some(size) = Size::parse_quantity(value)
        {
            let bytes = (!release.misses.contains(&BlindSpot::VolumeSize)).then(|| size.bytes.to_string());
            *value = json!([size.binary, bytes]);
        }
        mapping.sort_all_objects();
        mapping.to_string()
    };
    Some(unpaired(spec.get("blockDeviceMappings")?.as_array()?.iter().map(hashed)))
}

fn is_zero(value: &Value) -> bool {
    [json!(false), json!(0), json!(""), json!({}), json!([])].contains(value)
}

/// Whether some release is known to have this top-level field.
pub fn is_known_field(field: &str) -> bool {
    is_hashed(&["spec", field]) || spec::is_unordered(field) || field == "ipPrefixCount"
}

fn is_hashed(keys: &[&str]) -> bool {
    let mut parent = "";
    for key in keys.iter().skip(1) {
        let Some((_, fields)) = HASHED.iter().find(|(name, _)| *name == parent) else { break };
        if !fields.split(' ').any(|field| field == *key || field == "*") {
            return false;
        }
        parent = if parent == "tags" { break } else { key };
    }
    true
}

#[cfg(all(test, feature = "rig-tests"))]
mod parity;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Kind::*;
    use super::*;
    use crate::spec::arbitrary::{seeded, spec};

    fn disks(disks: &[(&str, &str)]) -> Value {
        let disks = disks.iter().map(|(name, size)| json!({"deviceName": name, "ebs": {"volumeSize": size}}));
        json!({"blockDeviceMappings": disks.collect::<Vec<_>>()})
    }

    #[test]
    fn each_change_has_the_impact_that_its_release_gives_it() {
        let size = |size| disks(&[("a", size)]);
        let bytes = |size: u64| json!({"blockDeviceMappings": [{"deviceName": "a", "ebs": {"volumeSize": size}}]});
        let alias = |alias| json!({"amiSelectorTerms": [{"alias": alias}]});
        let dns = |servers| json!({"kubelet": {"clusterDNS": servers}});
        let grace = |period| json!({"kubelet": {"evictionSoftGracePeriod": {"memory.available": period}}});
        let (ab, ba) = (disks(&[("a", "1Gi"), ("b", "2Gi")]), disks(&[("b", "2Gi"), ("a", "1Gi")]));
        let with = |mut spec: Value, family: &str| {
            spec["amiFamily"] = family.into();
            spec
        };
        for (version, old, new, expected) in [
            ("v1", size("50Gi"), size("100Gi"), Missed),
            ("v2", size("50Gi"), size("100Gi"), Seen),
            ("v1", bytes(50 << 30), bytes(100 << 30), Missed),
            ("v1", bytes(50 << 30), size("100G"), Missed),
            ("v1", size("50Gi"), size("53G"), SeenButSame),
            ("v5", size("50Gi"), size("53G"), SeenButSame),
            ("v5", size("1024Gi"), size("1Ti"), Equal),
            ("v1", ab.clone(), disks(&[("b", "1Gi"), ("a", "1Gi")]), Missed),
            ("v5", ab.clone(), ba.clone(), Reordered),
            ("v5", size("1Gi"), disks(&[("a", "1Gi"), ("b", "1Ti"), ("b", "1024Gi")]), Repeated),
            ("v5", size("1Gi"), disks(&[("a", "1Gi"), ("a", "1Gi")]), Seen),
            ("v5", with(ab, "Custom"), with(ba, "Custom"), ReorderedWithoutRoot),
            (
                "v5",
                json!({"blockDeviceMappings": [{}]}),
                json!({"blockDeviceMappings": [{"rootVolume": false}]}),
                Equal,
            ),
            ("v5", json!({}), json!({"tags": {}}), SeenButSame),
            ("v5", json!({}), json!({"detailedMonitoring": false}), SeenButSame),
            ("v5", json!({}), json!({"tags": {"ebs": "x"}}), Seen),
            ("v5", json!({}), json!({"kubelet": {"kubeReserved": {"cpu": "1"}}}), Seen),
            ("v5", json!({}), json!({"kubelet": {}}), SeenButSame),
            ("v6", json!({}), json!({"kubelet": {}}), Equal),
            ("v4", json!({}), json!({"ipPrefixCount": 2}), Missed),
            ("v5", dns(["a", "b"]), dns(["b", "a"]), Missed),
            ("v6", dns(["a", "b"]), dns(["b", "a"]), Seen),
            ("v5", dns(["a", "b"]), dns(["a", "c"]), Seen),
            ("v5", alias("al2@v1"), alias("al2@v2"), Selector),
            ("v5", alias("al2@v1"), alias("al2023@v1"), Family),
            ("v5", alias("al2@v1"), with(alias("al2@v1"), "AL2"), Equal),
            ("v2", json!({"amiFamily": "AL2"}), json!({"amiFamily": "Ubuntu"}), Seen),
            ("v5", json!({}), json!({"hibernation": true}), Unknown),
            ("v5", json!({}), json!({"kubelet": {"swap": true}}), Unknown),
            ("v6", json!({}), json!({"kubelet": {"swap": true}}), Seen),
            ("v6", json!({}), json!({"enclaveOptions": {"enabled": true}}), Seen),
            ("v3", grace("60s"), grace("1m"), Equal),
            ("v5", grace("60s"), grace("1m"), Equal),
            ("v5", grace("60s"), grace("61s"), Seen),
            ("v6", grace("60s"), grace("1m"), Seen),
        ] {
            let effects = predict(Release::known(version).unwrap(), &old, &new).effects;
            let effects: Vec<_> = effects.iter().map(|effect| (effect.impact, effect.reason.as_str())).collect();
            assert_eq!(effects, [explain(expected, false)], "{version}: {old} to {new}");
        }
    }

    #[test]
    fn on_1_0_a_kubelet_change_replaces_nodes_while_the_hash_stays() {
        let change =
            |version| predict(Release::known(version).unwrap(), &json!({}), &json!({"kubelet": {"maxPods": 9}}));
        assert_eq!((change("v3").impact(), change("v3").moves_hash), (Impact::Replace, false));
        assert!(change("v4").moves_hash);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_change_is_explained(old in spec(), new in spec(), version in "v[1-6]") {
            let release = Release::known(&version).unwrap();
            prop_assert_eq!(predict(release, &old, &new).effects.is_empty(), old == new);
            prop_assert_eq!(predict(release, &old, &old), Prediction::default());
        }
    }
}
