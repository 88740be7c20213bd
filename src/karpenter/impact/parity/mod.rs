//! Predictions against Karpenter's own `Hash()`, for every field of each release that tests/rig links.
//!
//! Run with `--nocapture` for the counts.

mod edits;

use std::collections::HashMap;
use std::rc::Rc;

use serde_json::{Value, json};

use self::edits::Field;
use super::{Kind, explain, predict};
use crate::api::Impact;
use crate::harness::{self, Rig, World};
use crate::karpenter::{Release, tag};

const RANDOM_PAIRS: usize = 1000;

#[test]
fn predictions_equal_the_hash_of_v0_33() {
    compare(harness::Release::V0_33);
}

#[test]
fn predictions_equal_the_hashes_of_v1_0() {
    compare(harness::Release::V1_0);
}

#[test]
fn predictions_equal_the_hash_and_the_launches_of_v1_14() {
    compare(harness::Release::V1_14);
}

#[test]
fn predictions_equal_the_hash_and_the_launches_of_v1_15() {
    compare(harness::Release::V1_15);
}

/// The schema of the spec that a release stores.
fn schema(rig: &Rig) -> Value {
    let [crd, ..] = rig.crds();
    let stored = crd["spec"]["versions"].as_array().unwrap().iter().find(|version| version["storage"] == true);
    let mut spec = stored.unwrap()["schema"]["openAPIV3Schema"]["properties"]["spec"].clone();
    if spec["properties"]["kubelet"]["x-kubernetes-preserve-unknown-fields"] == true {
        // A free-form `kubelet` names no leaves. It gets those that it used to have, and two that it had not.
        let more =
            json!({"properties": {"serializeImagePulls": {"type": "boolean"}, "eventBurst": {"type": "integer"}}});
        let typed = schema(&Rig::start(harness::Release::V1_14))["properties"]["kubelet"].take();
        spec["properties"]["kubelet"] = harness::merged(typed, more);
    }
    spec
}

fn compare(linked: harness::Release) {
    let mut karpenter = Karpenter { world: World::released(linked), rig: Rig::start(linked), known: HashMap::new() };
    let fields = edits::fields(&schema(&karpenter.rig));
    let bases: Vec<_> = edits::bases(linked).iter().map(|base| karpenter.see(base).expect("a valid base")).collect();

    let mut tally = Tally::default();
    let release = Release::known(linked.hash_version()).unwrap();
    for field in &fields {
        let mut changes = 0;
        for base in &bases {
            let mut variants = vec![base.clone()];
            for variant in field.variants(&base.spec).iter().filter_map(|spec| karpenter.see(spec)) {
                if variants.iter().all(|other| other.spec != variant.spec) {
                    variants.push(variant);
                }
            }
            for (index, old) in variants.iter().enumerate() {
                for new in &variants[index + 1..] {
                    changes += usize::from(field.read(&old.spec) != field.read(&new.spec));
                    tally.add(release, old, new);
                }
            }
        }
        assert!(changes > 0, "the CRD accepts no change of {}: give it samples in edits.rs", field.pointer);
    }
    for (old, new) in random_walk(&mut karpenter, &fields, &bases) {
        tally.add(release, &old, &new);
    }

    let Tally { replace, none, may_replace, forced, rendered, wrong } = tally;
    let (leaves, pairs) = (fields.iter().filter(|field| field.is_leaf()).count(), replace + none + may_replace);
    println!(
        "{linked:?}: {leaves} leaves, {pairs} pairs: {replace} Replace, {none} None, {may_replace} MayReplace; {forced} tagged, {rendered} rendered"
    );
    assert!(wrong.is_empty(), "{} of {pairs} are wrong:\n{}", wrong.len(), wrong[..wrong.len().min(60)].join("\n"));
    assert!(replace > 0 && none > 0 && forced > 0);
    assert!(linked < harness::Release::V1_14 || rendered > pairs / 2, "most launches must be compared");
}

/// Pairs that differ in up to three fields at once.
fn random_walk(karpenter: &mut Karpenter, fields: &[Field], bases: &[Rc<Seen>]) -> Vec<(Rc<Seen>, Rc<Seen>)> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut pairs = Vec::new();
    let mut old = bases[0].clone();
    while pairs.len() < RANDOM_PAIRS {
        let mut spec = old.spec.clone();
        for _ in 0..random.usize(1..=3) {
            let variants = random.choice(fields).unwrap().variants(&spec);
            spec = random.choice(variants).unwrap();
        }
        if let Some(new) = karpenter.see(&spec).filter(|new| new.spec != old.spec) {
            let next = if random.u8(..20) == 0 { random.choice(bases).unwrap() } else { &new }.clone();
            pairs.push((std::mem::replace(&mut old, next), new));
        }
    }
    pairs
}

/// What Karpenter makes of one spec.
struct Seen {
    /// As the API server stores it.
    spec: Value,
    /// `class`, and on v1.0 `kubelet`.
    hashes: Value,
    /// The launch template, where the release's providers are linked and can make one.
    launch: Option<Value>,
}

struct Karpenter {
    world: World,
    rig: Rig,
    known: HashMap<String, Option<Rc<Seen>>>,
}

impl Karpenter {
    /// None if the API server refuses the spec, or Karpenter cannot decode it.
    fn see(&mut self, spec: &Value) -> Option<Rc<Seen>> {
        let Self { world, rig, known } = self;
        let look = || {
            let mut class = world.manifest("a", json!({}));
            class["spec"] = spec.clone();
            let mut stored = match world.api.post(&(world.classes() + "?dryRun=All"), &class) {
                Err(refusal) if refusal.code == 422 => return None,
                answer => answer.unwrap(),
            };
            let hashes = match rig.call("hash", &stored) {
                Err(error) if error.starts_with("decoding") => return None,
                answer => answer.unwrap(),
            };
            let launch = (world.release >= harness::Release::V1_14).then(|| rig.call("render", &stored).ok()).flatten();
            Some(Rc::new(Seen { spec: stored["spec"].take(), hashes, launch }))
        };
        known.entry(spec.to_string()).or_insert_with(look).clone()
    }
}

#[derive(Default)]
struct Tally {
    replace: usize,
    none: usize,
    may_replace: usize,
    /// Changes that the hash misses, and that move the rollout tag.
    forced: usize,
    /// Pairs with a launch template on both sides.
    rendered: usize,
    wrong: Vec<String>,
}

impl Tally {
    /// Counts the pair once, and checks it in both directions.
    fn add(&mut self, release: &Release, a: &Seen, b: &Seen) {
        match predict(release, &a.spec, &b.spec).impact() {
            Impact::Replace => self.replace += 1,
            Impact::None => self.none += 1,
            Impact::MayReplace => self.may_replace += 1,
        }
        self.forced += usize::from(a.hashes == b.hashes && moves_tag(release, a, b));
        self.rendered += usize::from(a.launch.is_some() && b.launch.is_some());
        if let Some(fault) = fault(release, a, b).or_else(|| fault(release, b, a)) {
            let [there, back] = [(a, b), (b, a)].map(|(old, new)| json_patch::diff(&old.spec, &new.spec));
            self.wrong.push(format!("{fault}: {there}, and back {back}"));
        }
    }
}

fn moves_tag(release: &Release, old: &Seen, new: &Seen) -> bool {
    tag::State::default().after(&old.spec, &new.spec, release, true).tag().is_some()
}

fn fault(release: &Release, old: &Seen, new: &Seen) -> Option<&'static str> {
    let prediction = predict(release, &old.spec, &new.spec);
    let drifts = old.hashes != new.hashes;
    let is_unknown = prediction.effects.iter().any(|effect| effect.reason == explain(Kind::Unknown, false).1);
    let alters_launch = old.launch.as_ref().zip(new.launch.as_ref()).map(|(old, new)| old != new);
    let tagged = moves_tag(release, old, new);
    let faults = [
        (is_unknown, "a field is unknown"),
        (drifts && prediction.impact() != Impact::Replace, "nodes drift unforeseen"),
        (!drifts && prediction.impact() == Impact::Replace, "no node drifts"),
        (prediction.moves_hash != (old.hashes["class"] != new.hashes["class"]), "the class's hash does otherwise"),
        (!drifts && alters_launch == Some(true) && !tagged, "the launch changes and the tag stays"),
        (!drifts && alters_launch == Some(false) && tagged, "the tag moves and the launch stays"),
    ];
    faults.into_iter().find_map(|(holds, fault)| holds.then_some(fault))
}
