use serde_json::Value;

use super::scratch::{Inspection, ScratchRequest, requests};
use super::*;
use crate::api::PreflightState::{Failed, Inconclusive, Passed, Running};
use crate::api::{DesiredNodeClass, PAUSED, PREFLIGHT_LABEL, PreflightCheck as Check, Status};
use crate::decide::lifecycle::order::Order;
use crate::decide::lifecycle::{advance_preflight as advance, begin_preflight as begin};
use crate::decide::record::Record;
use crate::karpenter::label::{GPU_MAKER, INSTANCE_TYPE};
use crate::karpenter::{NodeClaim, NodePool, SCRATCH_INFIX, Usage};

const ARCH: &str = "kubernetes.io/arch";

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_000_000 + second).unwrap()
}

fn parse<T: serde::de::DeserializeOwned>(object: Value) -> Arc<T> {
    Arc::new(serde_json::from_str(&object.to_string()).unwrap())
}

fn condition(type_: &str, status: &str, reason: &str) -> Value {
    json!({"type": type_, "status": status, "reason": reason, "message": "in its words"})
}

fn node(arch: &str, kind: &str, mut labels: Value) -> Arc<NodeClaim> {
    json_patch::merge(&mut labels, &json!({"karpenter.sh/nodepool": "pool", ARCH: arch, INSTANCE_TYPE: kind}));
    let conditions = [condition("Initialized", "True", "")];
    parse(json!({"metadata": {"name": kind, "labels": labels}, "status": {"conditions": conditions}}))
}

/// One pre-flight, from second 0. It goes through status at every look, as if the operator were restarted each time.
struct Trial {
    record: Record,
    seen: Snapshot,
    check: Check,
}

impl Trial {
    /// Of a class that has one node for each of `arches`.
    fn new(check: Check, arches: &[&str]) -> Self {
        let spec = json!({"template": {"spec": {"role": "new"}}, "rollout": {"preflight": {"check": check}}});
        let desired = DesiredNodeClass::new("a", serde_json::from_value(spec).unwrap());
        let crd = parse(json!({"spec": {"versions": [{"name": "v1", "served": true, "storage": true}]}}));
        let claims = arches.iter().map(|arch| node(arch, &format!("{arch}.large"), json!({}))).collect();
        let seen = Snapshot::of(desired, crd, None, Usage { claims: Some(claims), pools: Vec::new() }, at(0));
        let mut trial = Self { record: Record::default(), seen, check };
        trial.look(0);
        trial
    }

    fn resolved(arches: &[&str]) -> Self {
        let mut trial = Self::new(Check::Node, arches);
        trial.class_is(condition("Ready", "True", "Ready"));
        trial
    }

    /// Whose first NodeClaim has these conditions.
    fn launched(arches: &[&str], conditions: &[Value]) -> Self {
        let mut trial = Self::resolved(arches);
        trial.claim_has(conditions);
        trial
    }

    fn preflight(&mut self) -> &mut Preflight {
        self.record.preflight.as_mut().unwrap()
    }

    fn desired(&mut self) -> &mut DesiredNodeClass {
        Arc::make_mut(&mut self.seen.desired)
    }

    /// Does what a step does, and returns how the pre-flight stands.
    fn look(&mut self, second: i64) -> PreflightState {
        self.seen.now = at(second);
        self.desired().status = Some(self.record.stored_in(Status::default()));
        self.record = Record::of(&self.seen.desired);
        advance(&mut self.record, &self.seen);
        if problem(self.record.preflight.as_deref(), self.check, &self.seen).is_some() {
            begin(&mut self.record, self.check, &self.seen);
        }
        self.status().state
    }

    fn status(&self) -> PreflightStatus {
        self.record.preflight.as_ref().unwrap().status(&self.seen)
    }

    fn requests(&self) -> Vec<ScratchRequest> {
        requests(self.record.preflight.as_deref(), Some(&self.seen.desired.spec.template.spec), &self.seen)
    }

    /// The object that it wants created.
    fn wanted(&self) -> Value {
        match self.requests().pop() {
            Some(ScratchRequest::CreateClass(object) | ScratchRequest::LaunchClaim(object)) => object,
            other => panic!("{other:?}"),
        }
    }

    fn create(&mut self, status: Value) -> Value {
        let (mut object, now) = (self.wanted(), self.seen.now);
        json_patch::merge(
            &mut object,
            &json!({"metadata": {"creationTimestamp": now, "generation": 1}, "status": status}),
        );
        self.preflight().provided(now);
        object
    }

    fn class_is(&mut self, ready: Value) {
        let ami = |arch| json!({"id": format!("ami-{arch}"), "requirements": [{"key": ARCH, "operator": "In", "values": [arch]}]});
        let class = self.create(json!({"conditions": [ready], "amis": [ami("amd64"), ami("arm64")]}));
        self.seen.scratch.classes = vec![parse(class)];
        self.look(self.seen.now.as_second() - at(0).as_second());
    }

    fn claim_has(&mut self, conditions: &[Value]) {
        let claim = self.create(json!({"conditions": conditions, "nodeName": "scratch"}));
        self.seen.scratch.claims = vec![parse(claim)];
    }

    /// Each pod is the second when it was created, whether it is ready, and the second since when.
    fn inspect(&mut self, second: i64, pods: &[(i64, bool, i64)]) -> PreflightState {
        self.look(second);
        assert_eq!(
            self.requests().pop(),
            Some(ScratchRequest::Inspect(Inspection::Node("scratch".into()))),
            "at {second}"
        );
        let pod = |&(created, is_ready, since)| ReadyState {
            what: "pod x".into(),
            created: at(created),
            is_ready,
            since: at(since),
        };
        let seen = self.seen.clone();
        self.preflight().inspected(&NodeReport(pods.iter().map(pod).collect()), &seen);
        self.look(second)
    }

    /// Whether it wants all its objects deleted, and nothing else.
    fn cleans_up(&self) -> bool {
        let claims = self.seen.scratch.claims.iter().map(|claim| ScratchRequest::DeleteClaim(claim.name.clone()));
        claims
            .chain(self.seen.scratch.classes.iter().map(|class| ScratchRequest::DeleteClass(class.name.clone())))
            .eq(self.requests())
    }
}

fn initialized() -> [Value; 1] {
    [condition("Initialized", "True", "Initialized")]
}

#[test]
fn a_class_that_is_not_ready_fails_once_that_has_lasted() {
    let outdated = json!({"type": "Ready", "status": "True", "observedGeneration": 0});
    for (ready, ends, verdict, words) in [
        (condition("Ready", "False", "SubnetsNotFound"), 10, Failed, "SubnetsNotFound: in its words."),
        (condition("Ready", "Unknown", "Waiting"), 120, Failed, "alias version that does not exist"),
        (condition("Other", "True", ""), 120, Inconclusive, "Is it running?"),
        (outdated, 120, Inconclusive, "Is it running?"),
    ] {
        let mut trial = Trial::new(Check::Class, &["amd64"]);
        trial.class_is(ready.clone());
        assert_eq!(trial.look(ends - 1), Running, "{ready}");
        let seen = trial.seen.clone();
        assert_eq!(trial.preflight().deadline(&seen), Some(at(ends)), "{ready}");
        assert_eq!(trial.look(ends), verdict, "{ready}");
        assert!(trial.status().message.contains(words) && trial.cleans_up(), "{:?}", trial.status());
    }
}

#[test]
fn a_scratch_class_that_comes_late_gets_its_full_time() {
    let mut trial = Trial::new(Check::Class, &["amd64"]);
    trial.look(100);
    trial.class_is(condition("Ready", "False", "ProfileNotFound"));
    assert_eq!([109, 110].map(|second| trial.look(second)), [Running, Failed]);
}

#[test]
fn a_node_claim_that_does_not_join_ends_in_time_and_is_deleted() {
    let unlaunched = |reason| vec![condition("Launched", "Unknown", reason)];
    let absent = vec![condition("Launched", "True", ""), condition("Registered", "Unknown", "NodeNotFound")];
    let broken = vec![condition("Registered", "True", ""), condition("Initialized", "Unknown", "NodeNotReady")];
    for (conditions, ends, verdict, words) in [
        (unlaunched("AMINotFound"), 0, Failed, "AMINotFound: in its words."),
        (unlaunched("InsufficientFreeAddressesInSubnet"), 0, Inconclusive, "InsufficientFreeAddresses"),
        (unlaunched("RequestLimitExceeded"), 0, Inconclusive, "RequestLimitExceeded"),
        (unlaunched("AwaitingReconciliation"), 28, Inconclusive, "did not launch"),
        (absent, 600, Failed, "did not register in time: NodeNotFound"),
        (broken, 600, Failed, "was not initialized in time: NodeNotReady"),
    ] {
        let mut trial = Trial::launched(&["amd64"], &conditions);
        if ends > 0 {
            assert_eq!(trial.look(ends - 1), Running, "{words}");
            let seen = trial.seen.clone();
            assert_eq!(trial.preflight().deadline(&seen), Some(at(ends)), "{words}");
        }
        assert_eq!(trial.look(ends), verdict, "{words}");
        assert!(trial.status().message.contains(words) && trial.cleans_up(), "{:?}", trial.status());
    }
}

#[test]
fn only_a_launch_error_of_no_known_kind_fails_by_coming_back() {
    for (reason, third) in [("LaunchFailed", Failed), ("InsufficientInstanceCapacity", Inconclusive)] {
        let (mut trial, mut names) = (Trial::new(Check::Node, &["amd64"]), Vec::new());
        let verdicts = [0, 300, 600].map(|second| {
            trial.seen.scratch = Default::default();
            trial.look(second);
            names.push(trial.wanted()["metadata"]["name"].clone());
            trial.class_is(condition("Ready", "True", "Ready"));
            trial.claim_has(&[condition("Launched", "Unknown", reason)]);
            trial.look(second)
        });
        assert_eq!(verdicts, [Inconclusive, Inconclusive, third], "{reason}");
        assert!(names[0] != names[1] && names[1] != names[2]);
    }
}

#[test]
fn a_node_claim_that_is_never_seen_is_inconclusive() {
    let mut trial = Trial::launched(&["amd64"], &[]);
    trial.seen.scratch.claims.clear();
    assert_eq!([4, 5].map(|second| trial.look(second)), [Running, Inconclusive]);
}

#[test]
fn the_soak_passes_only_if_everything_stayed_ready_throughout() {
    const WELL: (i64, bool, i64) = (40, true, 50);
    type Reading = (i64, &'static [(i64, bool, i64)]);
    let cases: [(&str, &[Reading], _); 8] = [
        ("not yet over", &[(50, &[WELL]), (169, &[WELL])], Running),
        ("over", &[(50, &[WELL]), (170, &[WELL])], Passed),
        ("first seen long after", &[(5000, &[WELL])], Running),
        ("never ready", &[(599, &[(40, false, 40)]), (600, &[(40, false, 40)])], Failed),
        ("a lapse", &[(50, &[WELL]), (60, &[(40, false, 55)])], Failed),
        ("a lapse between two readings", &[(50, &[WELL]), (170, &[(40, true, 99)])], Failed),
        ("a new pod starts it again", &[(50, &[WELL]), (170, &[WELL, (100, true, 110)])], Running),
        ("a new pod has time to start", &[(590, &[WELL]), (700, &[WELL, (699, false, 699)])], Running),
    ];
    for (name, readings, verdict) in cases {
        let mut trial = Trial::launched(&["amd64"], &initialized());
        let last = readings.iter().map(|(second, pods)| trial.inspect(*second, pods)).last();
        assert_eq!((last, trial.cleans_up()), (Some(verdict), verdict != Running), "{name}");
    }
}

#[test]
fn each_ami_in_use_gets_one_node_after_the_other() {
    let mut trial = Trial::resolved(&["arm64", "amd64", "arm64"]);
    for (start, arch, verdict) in [(0, "amd64", Running), (200, "arm64", Passed)] {
        assert_eq!(trial.wanted()["spec"]["requirements"][0]["values"], json!([arch]));
        trial.claim_has(&initialized());
        trial.inspect(start, &[(0, true, 0)]);
        assert_eq!(trial.inspect(start + 120, &[(0, true, 0)]), verdict);
        assert!(matches!(trial.requests()[0], ScratchRequest::DeleteClaim(_)));
    }
    assert_eq!(trial.status().message, "A node from ami-amd64 and from ami-arm64 joined and stayed ready.");
}

#[test]
fn a_node_that_no_ami_suits_fails_the_change() {
    let status = Trial::resolved(&["amd64", "riscv"]).status();
    assert!(status.state == Failed && status.message.contains("like riscv.large"), "{status:?}");
}

#[test]
fn a_class_with_no_launched_node_passes_and_says_that_none_was_booted() {
    let mut trial = Trial::new(Check::Node, &[]);
    trial.seen.usage.claims = Some(vec![parse(json!({"metadata": {"labels": {"karpenter.sh/nodepool": "pool"}}}))]);
    trial.class_is(condition("Ready", "True", "Ready"));
    assert!(trial.status().state == Passed && trial.status().message.contains("none was booted"));
}

#[test]
fn the_scratch_node_is_like_the_real_ones_and_takes_none_of_their_pods() {
    let mut trial = Trial::resolved(&["amd64"]);
    let gpu = |kind| node("amd64", kind, json!({GPU_MAKER: "nvidia"}));
    trial.seen.usage.claims = Some(vec![gpu("g5.xlarge"), node("amd64", "m5.large", json!({})), gpu("g6.xlarge")]);
    trial.seen.usage.pools =
        vec![parse(json!({"metadata": {"name": "pool", "annotations": {NodePool::OLD_KUBELET: "{}"}}}))];
    let claim = trial.wanted();
    let one_of = |key, values: &[&str]| json!({"key": key, "operator": "In", "values": values});
    let expected = json!({
        "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": trial.seen.scratch.classes[0].name},
        "requirements": [
            one_of(ARCH, &["amd64"]),
            one_of("karpenter.sh/capacity-type", &["on-demand"]),
            one_of(INSTANCE_TYPE, &["g5.xlarge", "g6.xlarge"]),
        ],
        "resources": {"requests": {"nvidia.com/gpu": "1"}},
        "taints": [{"key": PREFLIGHT_LABEL, "effect": "NoSchedule"}],
        "expireAfter": "1020s", "terminationGracePeriod": "1m",
    });
    assert_eq!(claim["spec"], expected);
    assert_eq!(claim["metadata"]["labels"], json!({PREFLIGHT_LABEL: "a"}));
    assert_eq!(claim["metadata"]["annotations"], json!({NodePool::OLD_KUBELET: "{}"}));
}

#[test]
fn the_longest_name_still_makes_a_label_value() {
    let mut trial = Trial::new(Check::Class, &[]);
    trial.desired().metadata.name = Some(format!("{}.{}-{}", "a".repeat(41), "b".repeat(20), "c".repeat(190)));
    let metadata = &trial.wanted()["metadata"];
    let (name, label) = (metadata["name"].as_str().unwrap(), metadata["labels"][PREFLIGHT_LABEL].as_str().unwrap());
    assert!(name.len() <= 63 && name.contains(&format!("a{}", SCRATCH_INFIX)), "{name}");
    assert!(label.len() <= 63 && label.ends_with('b'), "{label}");
}

#[test]
fn nothing_is_launched_unless_it_can_be_watched_and_has_its_class() {
    let mut blind = Trial::resolved(&["amd64"]);
    blind.seen.usage.claims = None;
    assert_eq!((blind.look(1), blind.requests()), (Running, Vec::new()));

    let mut bereft = Trial::resolved(&["amd64"]);
    bereft.seen.scratch.classes.clear();
    bereft.look(1);
    assert_eq!(bereft.wanted()["kind"], "EC2NodeClass");
}

#[test]
fn without_rights_it_stays_failed_and_creates_nothing_until_they_are_there() {
    let (mut trial, denied) = (Trial::resolved(&["amd64"]), Error::Denied("no".into()));
    trial.preflight().hindered(&denied, at(0));
    assert!(trial.look(1) == Failed && trial.cleans_up());
    assert!(trial.status().message.contains("preflight.enabled=true"));
    trial.seen.scratch = Default::default();
    for second in [60, 6000] {
        assert_eq!((trial.look(second), trial.requests()), (Failed, vec![ScratchRequest::Inspect(Inspection::Rights)]));
        let before = trial.record.clone();
        trial.preflight().hindered(&denied, at(second));
        assert_eq!(trial.record, before);
    }
    trial.preflight().provided(at(6000));
    assert_eq!((trial.look(6001), &trial.wanted()["kind"]), (Running, &json!("EC2NodeClass")));
}

#[test]
fn a_failure_stays_until_that_very_attempt_is_retried() {
    let refused = [condition("Launched", "Unknown", "AMINotFound")];
    let mut trial = Trial::launched(&["amd64"], &refused);
    assert_eq!([0, 100_000].map(|second| trial.look(second)), [Failed; 2]);
    let attempt = trial.preflight().failed_attempt().unwrap();
    let order =
        (Order::Rerun(&attempt).annotation().into(), Order::Rerun(&attempt).token(&trial.seen.desired, &trial.record));
    trial.desired().metadata.annotations = Some([order].into());
    assert_eq!(trial.look(100_001), Running);
    trial.class_is(condition("Ready", "True", "Ready"));
    trial.claim_has(&refused);
    assert_eq!([100_002, 100_003].map(|second| trial.look(second)), [Failed; 2]);
}

#[test]
fn it_ends_with_its_objects_when_anything_that_it_is_about_changes() {
    type Edit = fn(&mut Trial);
    let edits: [(Edit, bool); 7] = [
        (|trial| Arc::make_mut(&mut trial.desired().spec.template).spec["role"] = "other".into(), true),
        (|trial| trial.desired().spec.ignore.push("/spec/tags".into()), true),
        (|trial| trial.desired().spec.rollout.preflight.check = Check::Class, true),
        (|trial| trial.desired().metadata.annotations = Some([(PAUSED.into(), String::new())].into()), true),
        (|trial| trial.record.keeper = "another".into(), true),
        (|trial| trial.desired().spec.rollout.join_timeout = "5m".into(), false),
        (|trial| trial.desired().spec.rollout.approved_hash = "abc".into(), false),
    ];
    for (index, (edit, ends)) in edits.into_iter().enumerate() {
        let mut trial = Trial::launched(&["amd64"], &initialized());
        edit(&mut trial);
        advance(&mut trial.record, &trial.seen);
        assert_eq!((trial.record.preflight.is_none(), trial.cleans_up()), (ends, ends), "edit {index}");
    }
}

#[test]
fn a_node_claim_that_can_no_longer_be_watched_is_deleted_and_tried_again() {
    let mut trial = Trial::launched(&["amd64"], &[]);
    let (claims, scratch) = (trial.seen.usage.claims.take(), trial.seen.scratch.claims.remove(0));
    assert_eq!((trial.look(6), trial.requests()), (Running, vec![ScratchRequest::DeleteClaim(scratch.name.clone())]));
    assert!(trial.requests()[0].frees_karpenter(&trial.seen));
    trial.seen.usage.claims = claims;
    assert_eq!(trial.look(7), Inconclusive);
}
