use jiff::SignedDuration;
use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::api::{CandidateState, DesiredNodeClass, Phase, RolloutCause};
use crate::class::earlier::Earlier;
use crate::class::{Keeping, Lifecycle, Mark, Revision, mark, rollouts};
use crate::gate::State;
use crate::karpenter::label::ARCH;
use crate::karpenter::{Class, Usage};
use crate::rollout::Rollout;
use crate::rollout::tests::story::{change, fail};
use crate::rollout::tests::trial::{at, parse};

fn terms(alias: &str) -> Value {
    json!({"amiSelectorTerms": [{"alias": alias}]})
}

/// `shown` has the version for amd64 and then for arm64. `-` is a variant that is missing, and `!` marks a deprecated one.
fn class(name: &str, alias: &str, shown: &str, minor: u32) -> Class {
    let ami = |(version, arch): (&str, &str)| {
        let name = format!("amazon-eks-node-al2023-{arch}-standard-1.{minor}-v{}", version.trim_end_matches('!'));
        let requirements = json!([{"key": ARCH, "operator": "In", "values": [arch]}]);
        (version != "-").then(
            || json!({"id": name, "name": name, "deprecated": version.ends_with('!'), "requirements": requirements}),
        )
    };
    let amis: Vec<_> = shown.split(' ').zip(["amd64", "arm64"]).filter_map(ami).collect();
    parse(&json!({
        "metadata": {"name": name, "uid": name, "labels": {crate::api::RELEASES_LABEL: "al2023"}},
        "spec": terms(alias),
        "status": {"amis": amis, "conditions": [{"type": "Ready", "status": "True"}]},
    }))
}

/// A class that is kept at version 1 with a `minAge` of 100 s, and has a node of each architecture.
struct Follower {
    record: Record,
    releases: Option<Box<ReleaseHistory>>,
    seen: Snapshot,
}

impl Follower {
    fn new() -> Self {
        let spec = json!({"template": {"spec": terms("al2023@latest")}, "rollout": {"releases": {"minAge": "100s"}}});
        let desired = DesiredNodeClass::new("web", parse(&spec));
        let current = Revision {
            template: pinned(&desired.spec, Version::parse("v1").as_ref()),
            additions: json!({}),
            ..Revision::default()
        };
        let adoption = Rollout::succeeded(rollouts::spec_of(RolloutCause::Adoption, &current, None), at(-1));
        let keeping = Keeping { current: current.into(), ..Keeping::default() };
        let claim = |arch| {
            let labels = json!({"karpenter.sh/nodepool": "web", ARCH: arch});
            let status = json!({"imageID": format!("amazon-eks-node-al2023-{arch}-standard-1.34-v1")});
            parse(&json!({"metadata": {"name": arch, "labels": labels}, "status": status}))
        };
        let usage = Usage { claims: Some(["amd64", "arm64"].map(claim).into()), pools: Vec::new() };
        let crd = parse(&json!({"spec": {"versions": [{"name": "v1", "storage": true}]}}));
        let mut seen = Snapshot::of(desired, crd, Some(class("web", "al2023@v1", "1 1", 34)), usage, at(0));
        seen.history = seen.rollouts.clone();
        seen.history.add(adoption);
        Self { record: Record { lifecycle: Lifecycle::Keeping(keeping), ..Record::default() }, releases: None, seen }
    }

    fn look(&mut self, second: i64, shown: &str, minor: u32) -> &mut Self {
        let watch = class(&karpenter::scratch::watch_name("al2023"), "al2023@latest", shown, minor);
        (self.seen.now, self.seen.release_watch) = (at(second), Some(watch.into()));
        follow(&mut self.releases, &self.record, |_| None, &self.seen);
        self.seen.pinned = resolve(self.releases.as_deref(), &self.seen.desired.spec);
        self
    }

    /// Each look is a second, a colon, and what the watch class shows.
    fn after(looks: &str) -> Self {
        let mut follower = Self::new();
        for (second, shown) in looks.split(", ").filter_map(|look| look.split_once(": ")) {
            follower.look(second.parse().unwrap(), shown, 34);
        }
        follower
    }

    fn wanted(&self) -> String {
        karpenter::alias(&self.seen.template().spec).unwrap()["al2023@".len()..].into()
    }

    fn candidates(&self) -> String {
        let all = status(self.releases.as_ref().unwrap(), &self.record, &self.seen).unwrap().candidates;
        all.iter().map(|it| format!("{} {:?}", it.version, it.state)).collect::<Vec<_>>().join(", ")
    }

    /// The declared template lands with this alias. Returns its rollout.
    fn land(&mut self, cause: RolloutCause, alias: &str) -> &mut Rollout {
        let Lifecycle::Keeping(keeping) = &mut self.record.lifecycle else { unreachable!() };
        keeping.stable = self.seen.history.stable().map(|stable| stable.spec.spec_digest.clone());
        let mut template = Template::clone(&self.seen.desired.spec.template);
        json_patch::merge(&mut template.spec, &terms(alias));
        Arc::make_mut(&mut keeping.current).template = template.into();
        let path = if cause == RolloutCause::Template { "spec.context" } else { "spec.amiSelectorTerms[0].alias" };
        let spec = rollouts::spec_of(cause, &keeping.current, Some(change(path)));
        self.seen.history.add(Rollout::starting(spec, self.seen.now));
        self.seen.history.latest_mut().unwrap()
    }

    fn edit(&mut self, edit: Value) -> &mut Self {
        let mut spec = json!(self.seen.desired.spec);
        json_patch::merge(&mut spec, &edit);
        Arc::make_mut(&mut self.seen.desired).spec = parse(&spec);
        self
    }
}

#[test]
fn the_newest_release_that_is_old_enough_whole_and_on_offer_is_chosen() {
    let cases = [
        ("0: 1 1", "v1", ""),
        ("0: 2 2, 99: 2 2", "v1", "v2 Waiting"),
        ("0: 2 2, 100: 2 2", "v2", "v2 Due"),
        ("0: 2 2, 50: 3 3, 100: 3 3", "v2", "v3 Waiting, v2 Due"),
        ("0: 2 2, 50: 3 3, 150: 3 3", "v3", "v3 Due, v2 Due"),
        ("0: 2 2, 49: 3 3, 100: 3 3", "v1", "v3 Waiting, v2 Superseded"),
        ("0: 2 2, 49: 3 3, 149: 3 3", "v3", "v3 Due, v2 Superseded"),
        ("0: 2 2, 10: 3 3, 20: 4 4, 119: 4 4", "v1", "v4 Waiting, v3 Superseded, v2 Superseded"),
        // Its successor was the bad one.
        ("0: 2 2, 10: 3 3, 20: 2 2, 100: 2 2", "v2", "v3 Withdrawn, v2 Due"),
        ("0: 2 1, 500: 2 1", "v1", "v2 Incomplete"),
        ("0: 2 -, 500: 2 -", "v1", "v2 Incomplete"),
        ("0: 2 1, 90: 2 2, 189: 2 2", "v1", "v2 Waiting"),
        ("0: 2 2, 50: 2 -, 100: 2 2", "v2", "v2 Due"),
        ("0: 2 2, 50: 1 1, 500: 1 1", "v1", "v2 Withdrawn"),
        ("0: 2 2, 50: 2 1, 500: 2 1", "v1", "v2 Withdrawn"),
        ("0: 2 2, 50: 2! 2!, 500: 2! 2!", "v1", "v2 Withdrawn"),
        ("0: 2 2, 50: 1 1, 60: 3 3, 159: 3 3", "v1", "v3 Waiting, v2 Withdrawn"),
        ("0: 2 2, 50: 1 1, 60: 2 2, 159: 2 2", "v1", "v2 Waiting"),
        ("0: 2 2, 50: 3 3, 60: 2 2, 500: 2 2", "v2", "v3 Withdrawn, v2 Due"),
        // Karpenter's cache is behind a pin that a person had chosen, and AWS has taken nothing back.
        ("0: 0 0, 500: 0 0", "v1", ""),
        ("0: 1 1, 50: 0 0, 150: 0 0", "v0", "v0 Due"),
        // With nothing to show whether it is still on offer.
        ("0: 2 2, 500: - -", "v1", "v2 Due"),
    ];
    for (looks, wanted, candidates) in cases {
        let follower = Follower::after(looks);
        assert_eq!((follower.wanted(), follower.candidates()), (wanted.into(), candidates.into()), "{looks}");
    }
}

#[test]
fn no_pace_of_releases_starves_a_class() {
    const DAY: i64 = 24 * 3600;
    // The columns are minAge, the days between releases, and the day on which the first is taken.
    for (min_age, every, expected) in [(7, 7, 7), (7, 5, 7), (30, 7, 30), (2, 7, 2), (7, 2, 15), (7, 1, 14), (0, 1, 0)]
    {
        let mut follower = Follower::new();
        follower.edit(json!({"rollout": {"releases": {"minAge": format!("{}h", 24 * min_age)}}}));
        let taken_on = (0..100).find(|day| {
            let version = 2 + day / every;
            follower.look(day * DAY, &format!("{version} {version}"), 34).wanted() != "v1"
        });
        assert_eq!(taken_on, Some(expected), "{min_age} days, with a release every {every}");
    }
}

#[test]
fn a_commit_goes_first_and_keeps_the_pin_unless_that_is_gone() {
    let mut follower = Follower::after("0: 2 2, 100: 2 2");
    follower.edit(json!({"template": {"spec": {"context": "edited"}}}));
    assert_eq!(follower.look(101, "2 2", 34).wanted(), "v1");
    assert_eq!(follower.look(200, "3 3", 35).look(799, "3 3", 35).wanted(), "v1");
    assert_eq!(follower.look(800, "3 3", 35).wanted(), "v3");
    assert_eq!(follower.candidates(), "v3 Due, v2 Incomplete");

    // Karpenter has found the pin for the new Kubernetes after all.
    follower.seen.class = Some(class("web", "al2023@v1", "1 1", 35).into());
    assert_eq!(follower.look(801, "3 3", 35).wanted(), "v1");
}

#[test]
fn a_release_waits_for_the_rollout_before_it_unless_that_has_halted() {
    type Edit = fn(&mut Rollout);
    let cases: [(_, Edit, _); 5] = [
        (RolloutCause::Template, |_| {}, "v1"),
        (RolloutCause::Template, |rollout| rollout.succeed(at(90)), "v2"),
        (RolloutCause::Template, |rollout| fail(rollout, true), "v2"),
        (RolloutCause::Template, |rollout| rollout.request_abort("ada", at(90)), "v1"),
        (RolloutCause::Rollback, |rollout| fail(rollout, false), "v1"),
    ];
    for (index, (cause, edit, wanted)) in cases.into_iter().enumerate() {
        let mut follower = Follower::after("0: 2 2");
        edit(follower.land(cause, "al2023@v1"));
        assert_eq!(follower.look(100, "2 2", 34).wanted(), wanted, "case {index}");
    }
}

#[test]
fn a_release_that_has_failed_stays_skipped_once_a_later_one_has_taken_its_place() {
    let mut follower = Follower::after("0: 2 2");
    fail(follower.land(RolloutCause::Release, "al2023@v2"), false);
    follower.look(1, "2 2", 34).land(RolloutCause::Release, "al2023@v3");
    follower.look(2, "3 3", 34).land(RolloutCause::Rollback, "al2023@v1");
    follower.look(3, "3 3", 34);
    assert_eq!(follower.look(500, "2 2", 34).look(900, "2 2", 34).candidates(), "v3 Withdrawn, v2 Skipped");
}

#[test]
fn a_release_whose_failure_outlasts_its_rollback_is_not_skipped() {
    let mut follower = Follower::after("0: 2 2");
    fail(follower.land(RolloutCause::Release, "al2023@v2"), false);
    fail(follower.look(1, "2 2", 34).land(RolloutCause::Rollback, "al2023@v1"), false);
    assert_eq!(follower.look(200, "2 2", 34).candidates(), "v2 Skipped");
    follower.seen.history.edit(|it| it.name() == "web-2").for_each(|undone| undone.status.not_at_fault = true);
    assert_eq!(follower.look(201, "2 2", 34).candidates(), "v2 Due");
}

#[test]
fn only_the_revert_of_a_commit_returns_to_the_pin_before() {
    let context = |value: Option<&str>| json!({"template": {"spec": {"context": value}}});
    let family = |alias| json!({"template": {"spec": terms(alias)}});
    let releases = |value| json!({"rollout": {"releases": value}});
    let cases = [
        (json!({}), "al2023@v2", json!({"ignore": ["/spec/tags"]}), "v2"),
        (json!({}), "al2023@v2", json!({"mode": "Observe"}), "v2"),
        (
            json!({"template": {"metadata": {"labels": {"a": "b"}}}}),
            "al2023@v2",
            json!({"template": {"metadata": null}}),
            "v2",
        ),
        (context(Some("edited")), "al2023@v2", context(Some("again")), "v2"),
        (context(Some("edited")), "al2023@v2", context(None), "v1"),
        (family("bottlerocket@latest"), "bottlerocket@v1.45.0", family("al2023@latest"), "v1"),
        (releases(Value::Null), "al2023@latest", releases(json!({})), "v1"),
    ];
    for (commit, landed, edit, wanted) in cases {
        let mut follower = Follower::after("0: 1 1, 1: 2 2");
        follower.edit(commit.clone()).land(RolloutCause::Template, landed);
        follower.look(2, "2 2", 34);
        assert_eq!(follower.edit(edit.clone()).look(3, "2 2", 34).wanted(), wanted, "{commit}, then {edit}");
    }
}

#[test]
fn a_new_class_starts_on_the_version_that_the_earlier_one_has_settled_on() {
    for (phase, wanted) in [(Phase::Progressing, "v1"), (Phase::Halted, "v1"), (Phase::Succeeded, "v2")] {
        let mut batch = Follower::new();
        batch.land(RolloutCause::Release, "al2023@v2").status.phase = phase;
        let state = State { record: batch.record, ..State::default() };
        Arc::make_mut(&mut batch.seen.desired).status = Some(state.stored_in(Default::default()));
        let mut new = Follower { record: Record::default(), ..Follower::new() };
        (new.seen.class, new.seen.history) = Default::default();
        new.seen.earlier =
            [("batch".into(), Earlier { desired: batch.seen.desired, rollouts: batch.seen.history })].into();
        assert_eq!(new.edit(json!({"rollout": {"after": ["batch"]}})).look(0, "3 3", 34).wanted(), wanted);
    }
}

#[test]
fn a_new_resource_takes_up_its_class_before_it_leaves_a_pin_that_is_lost() {
    let mut follower = Follower::after("0: 1 1, 1: 0 0, 500: 0 0");
    let Lifecycle::Keeping(keeping) = std::mem::take(&mut follower.record.lifecycle) else { unreachable!() };
    let sealed = Keeping { current: Revision::clone(&keeping.current).sealed().into(), ..keeping };
    let class = Arc::make_mut(follower.seen.class.as_mut().unwrap());
    class.metadata.annotations.insert(mark::ANNOTATION.into(), Mark::new("earlier", &sealed, None).encode());
    assert_eq!(follower.look(501, "0 0", 34).wanted(), "v1");
    follower.record.lifecycle = Lifecycle::Keeping(sealed);
    assert_eq!(follower.look(502, "0 0", 34).wanted(), "v0");
}

#[test]
fn a_class_on_latest_is_pinned_only_to_a_version_that_all_its_nodes_get() {
    for (resolved, arches, wanted) in [("1 1", 2, "v1"), ("1 2", 2, "latest"), ("1 2", 1, "v1"), ("1 2", 0, "v2")] {
        let mut follower = Follower::new();
        follower.record = Record::default();
        follower.seen.class = Some(class("web", "al2023@latest", resolved, 34).into());
        follower.seen.usage.claims.as_mut().unwrap().truncate(arches);
        assert_eq!(follower.look(0, "9 9", 34).wanted(), wanted, "{resolved} with {arches}");
    }
}

#[test]
fn a_pin_is_refused_that_leaves_a_node_without_an_ami_or_would_move_one() {
    let cases = [
        ("al2023@v1", "2 2", ""),
        ("al2023@v1", "2 -", "has no AMI for a node like arm64"),
        ("al2023@v1", "2 2!", "AWS has deprecated"),
        ("al2023@latest", "1 1!", ""),
        ("al2023@latest", "1 2", "would replace nodes"),
    ];
    for (alias, resolved, words) in cases {
        let mut follower = Follower::after("0: 1 1");
        follower.seen.class = Some(class("web", alias, "1 1", 34).into());
        let scratch = class("scratch", &format!("al2023@v{}", &resolved[..1]), resolved, 34);
        let why = objection(&scratch, &follower.seen).unwrap_or_default();
        assert!(why.contains(words) && why.is_empty() == words.is_empty(), "{alias} to {resolved}: {why}");
    }
}

#[test]
fn a_copied_mark_tells_what_was_skipped_and_gives_no_release_an_age() {
    let mut earlier = Follower::after("0: 2 2, 50: 3 3, 100: 3 3");
    let mut cancelled = Rollout::default();
    cancelled.spec.template_hash = earlier.seen.template_hash();
    cancelled.request_abort("ada", at(100));
    cancelled.end(Phase::Rejected, at(100));
    earlier.seen.history.add(cancelled);
    let releases = earlier.look(100, "3 3", 34).releases.as_ref().unwrap().for_mark();
    for (uid, candidates) in [("web", "v3 Due, v2 Skipped"), ("elsewhere", "v3 Waiting, v2 Skipped")] {
        let mark = Mark { class: uid.into(), releases: Some(json!(releases)), ..Mark::default() };
        let mut follower = Follower::new();
        let class = Arc::make_mut(follower.seen.class.as_mut().unwrap());
        class.metadata.annotations.insert(mark::ANNOTATION.into(), mark.encode());
        assert_eq!(follower.look(500, "3 3", 34).candidates(), candidates);
    }
}

#[test]
fn what_cannot_be_followed_is_refused_with_the_reason() {
    let selecting = |term| json!({"template": {"spec": {"amiSelectorTerms": [term]}}});
    let cases = [
        (selecting(json!({"alias": "bottlerocket@latest"})), ""),
        (selecting(json!({"alias": "al2023@v20250915"})), ""),
        (selecting(json!({"alias": "windows2022@latest"})), "Windows has only @latest"),
        (selecting(json!({"alias": "ubuntu@latest"})), "\"ubuntu@latest\" is of no family"),
        (selecting(json!({"name": "amazon-eks-node-al2023-*"})), "a name pattern"),
        (json!({"template": {"spec": {"amiSelectorTerms": null, "amiFamily": "AL2"}}}), "Karpenter 1.0"),
        (json!({"ignore": ["/spec/tags"]}), ""),
        (json!({"ignore": ["/spec/amiSelectorTerms"]}), "spec.ignore leaves"),
    ];
    for (edit, words) in cases {
        let why =
            refusal(&Follower::new().edit(edit.clone()).seen.desired.spec).map(|it| it.message).unwrap_or_default();
        assert!(why.contains(words) && why.is_empty() == words.is_empty(), "{edit}: {why}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8, ..crate::spec::arbitrary::seeded() })]

    #[test]
    fn the_release_history_is_bounded_and_at_rest_and_chooses_nothing_young(looks in prop::collection::vec((0..60i64, 0..60, 0..3), 1..70)) {
        let (mut follower, mut second, mut first_seen) = (Follower::new(), 0, std::collections::BTreeMap::new());
        for (wait, version, lag) in looks {
            second += wait;
            let shown = [version, version - i32::from(lag == 0 && version > 0)];
            shown.iter().for_each(|version| _ = first_seen.entry(format!("v{version}")).or_insert(at(second)));
            let shown = format!("{} {}", shown[0], shown[1]);
            let releases = follower.look(second, &shown, 34).releases.clone().unwrap();
            prop_assert!(releases.known.len() <= 40);
            prop_assert_eq!(&parse::<ReleaseHistory>(&json!(releases)), &*releases);
            let wanted = follower.wanted();
            prop_assert!(wanted == "v1" || at(second).duration_since(first_seen[&wanted]) >= SignedDuration::from_secs(100));
            let status = status(&releases, &follower.record, &follower.seen).unwrap();
            prop_assert!(status.candidates.iter().all(|it| it.version != wanted || it.state == CandidateState::Due));
            let mut again = Follower { record: follower.record.clone(), releases: follower.releases.clone(), seen: follower.seen.clone() };
            prop_assert_eq!(&again.look(second + 1, &shown, 34).releases.as_ref().unwrap().known, &releases.known);
        }
    }
}
