//! The rollout tag, which makes Karpenter see a change that its hash misses.
//!
//! Two specs that look alike to Karpenter and give different nodes must never carry the same tag. So each blind
//! spot has a variant number, and a history of what each look has meant under each variant. A change keeps the
//! variant unless that would be ambiguous; a revert finds its old variant in the history. The tag is a digest of
//! the variants, and is only ever derived from this stored state, so no restart or upgrade can move it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Release;
use super::blind_spot::BlindSpot;
use crate::spec::digest;

pub const KEY: &str = "nodeclass-keeper.dev/rollout";

/// How many distinct values of one blind spot are remembered.
const HISTORY: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// The tag that the class had when it was taken over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    inherited: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    spots: BTreeMap<BlindSpot, Spot>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Spot {
    variant: u32,
    highest: u32,
    /// Oldest first.
    history: Vec<Meaning>,
}

/// Under `variant`, what Karpenter sees as `seen` gave nodes `nodes`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Meaning {
    variant: u32,
    seen: String,
    nodes: String,
}

impl State {
    /// The state for a class that is taken over as it stands.
    pub fn inherit(live: &Value) -> Self {
        Self { inherited: read(live).map(String::from), spots: BTreeMap::new() }
    }

    pub fn is_blank(&self) -> bool {
        *self == Self::default()
    }

    /// The state that gives the tag of `earlier` again. What the tags since have meant stays known, since nodes
    /// may carry them.
    pub fn returned_to(&self, earlier: &Self) -> Self {
        let mut back = Self { inherited: earlier.inherited.clone(), spots: earlier.spots.clone() };
        for (blind, spot) in &self.spots {
            let variant = earlier.spots.get(blind).map_or(0, |spot| spot.variant);
            back.spots.insert(*blind, Spot { variant, ..spot.clone() });
        }
        back
    }

    pub fn tag(&self) -> Option<String> {
        let variants: BTreeMap<_, _> =
            self.spots.iter().filter(|(_, spot)| spot.variant != 0).map(|(name, spot)| (name, spot.variant)).collect();
        if variants.is_empty() { self.inherited.clone() } else { Some(digest(json!([self.inherited, variants]))) }
    }

    /// The state once the class has gone from `old` to `new`.
    pub fn after(&self, old: &Value, new: &Value, release: &Release, force_drift: bool) -> Self {
        let mut next = self.clone();
        for blind in BlindSpot::ALL {
            let view = |spec: &Value| (digest(blind.seen(spec)), digest(blind.on_nodes(spec)));
            let (before, after) = (view(old), view(new));
            if before != after {
                let spot = next.spots.entry(blind).or_default();
                spot.remember(before);
                if force_drift && release.misses.contains(&blind) {
                    spot.choose_variant(&after);
                }
                spot.remember(after);
            }
        }
        next
    }
}

impl Spot {
    fn choose_variant(&mut self, (seen, nodes): &(String, String)) {
        let alike = || self.history.iter().rev().filter(|meaning| meaning.seen == *seen);
        if let Some(earlier) = alike().find(|meaning| meaning.nodes == *nodes) {
            self.variant = earlier.variant;
        } else if alike().any(|meaning| meaning.variant == self.variant) {
            self.highest = self.highest.saturating_add(1);
            self.variant = self.highest;
        }
    }

    fn remember(&mut self, (seen, nodes): (String, String)) {
        self.history.retain(|meaning| (meaning.variant, &meaning.seen) != (self.variant, &seen));
        self.history.push(Meaning { variant: self.variant, seen, nodes });
        self.history.drain(..self.history.len().saturating_sub(HISTORY));
    }
}

pub fn read(spec: &Value) -> Option<&str> {
    spec.get("tags")?.get(KEY)?.as_str()
}

/// Sets or removes the tag. Removing the only tag leaves no `tags: {}`, which Karpenter would see as a change.
pub fn write(spec: &mut Value, tag: Option<&str>) {
    let Value::Object(spec) = spec else { return };
    if let Some(tag) = tag {
        if let Value::Object(tags) = spec.entry("tags").or_insert_with(|| Map::new().into()) {
            tags.insert(KEY.into(), tag.into());
        }
    } else if let Some(Value::Object(tags)) = spec.get_mut("tags")
        && tags.remove(KEY).is_some()
        && tags.is_empty()
    {
        spec.remove("tags");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn disk(size: &str) -> Value {
        json!({"blockDeviceMappings": [{"deviceName": "/dev/xvda", "ebs": {"volumeSize": size}}]})
    }

    fn dns(family: &str, servers: &str) -> Value {
        json!({"amiFamily": family, "kubelet": {"clusterDNS": servers.chars().collect::<Vec<_>>()}})
    }

    /// The tag after each step: `-` for none, and a letter for each distinct value.
    fn tags(first: Value, steps: &[(&str, bool, Value)]) -> String {
        let (mut state, mut spec, mut seen) = (State::default(), first, Vec::new());
        let step = |(version, force, next): &(&str, bool, Value)| {
            state = state.after(&spec, next, Release::known(version).unwrap(), *force);
            spec = next.clone();
            let Some(tag) = state.tag() else { return '-' };
            if !seen.contains(&tag) {
                seen.push(tag.clone());
            }
            char::from(b'a' + seen.iter().position(|known| *known == tag).unwrap() as u8)
        };
        steps.iter().map(step).collect()
    }

    #[test]
    fn sizes_move_the_tag_only_where_karpenter_would_miss_them() {
        for (version, sizes, expected) in [
            ("v1", "100Gi 200Gi 100Gi 50Gi", "aba-"),
            ("v1", "1Ti 1024Gi", "aa"),
            ("v1", "58G 59G 60G", "--a"),
            // The nodes from the start look like these to Karpenter, although it saw each step.
            ("v1", "53G 100Gi", "-a"),
            ("v2", "100Gi 50Gi", "--"),
        ] {
            let steps: Vec<_> = sizes.split(' ').map(|size| (version, true, disk(size))).collect();
            assert_eq!(tags(disk("50Gi"), &steps), expected, "{version} {sizes}");
        }
    }

    #[test]
    fn so_do_sizes_in_bytes() {
        let bytes = |size: u64| json!({"blockDeviceMappings": [{"ebs": {"volumeSize": size}}]});
        assert_eq!(tags(bytes(50 << 30), &[("v1", true, bytes(100 << 30)), ("v1", true, bytes(50 << 30))]), "a-");
    }

    #[test]
    fn cluster_dns_moves_the_tag_only_where_nodes_would_differ_unseen() {
        for (version, family, lists, expected) in [
            ("v4", "AL2023", "bac abc", "a-"),
            ("v3", "AL2023", "abcdd", "a"),
            ("v5", "AL2023", "bac x bac", "aaa"),
            ("v5", "AL2023", "x bac", "-a"),
            ("v5", "AL2", "acb bac", "-a"),
            ("v5", "Custom", "bac", "-"),
            ("v6", "AL2023", "bac", "-"),
        ] {
            let steps: Vec<_> = lists.split(' ').map(|list| (version, true, dns(family, list))).collect();
            assert_eq!(tags(dns(family, "abc"), &steps), expected, "{version} {family} {lists}");
        }
    }

    #[test]
    fn upgrades_and_the_force_drift_switch_leave_the_tag() {
        let upgraded = [("v1", true, disk("100Gi")), ("v2", true, disk("100Gi")), ("v2", true, disk("50Gi"))];
        assert_eq!(tags(disk("50Gi"), &upgraded), "aaa");
        let (on, off) = (|size| ("v1", true, disk(size)), |size| ("v1", false, disk(size)));
        assert_eq!(tags(disk("50Gi"), &[off("100Gi"), on("100Gi"), on("50Gi"), off("50Gi"), on("100Gi")]), "--aa-");
    }

    #[test]
    fn a_first_missed_change_never_repeats_an_inherited_tag() {
        let change = |state: State| state.after(&disk("1Gi"), &disk("2Gi"), Release::known("v1").unwrap(), true).tag();
        let first = change(State::default());
        assert_ne!(change(State::inherit(&json!({"tags": {KEY: first}}))), first);
    }
}
