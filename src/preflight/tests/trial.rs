//! A pre-flight, with the cluster around it simulated by hand.

use super::*;

/// One pre-flight, from second 0. It goes through status at every look, as if the operator were restarted each time.
pub struct Trial {
    pub state: State,
    pub seen: Snapshot,
    check: Check,
    /// What the server says of the operator's rights.
    pub isolation: Isolation,
}

impl Trial {
    /// Of a class that has one node for each of `arches`.
    pub fn new(check: Check, arches: &[&str]) -> Self {
        let spec = json!({"template": {"spec": {"role": "new"}}, "rollout": {"preflight": {"check": check}}});
        let desired = DesiredNodeClass::new("a", serde_json::from_value(spec).unwrap());
        let crd = parse(json!({"spec": {"versions": [{"name": "v1", "served": true, "storage": true}]}}));
        let claims = arches.iter().map(|arch| node(arch, &format!("any.{arch}"), json!({}))).collect();
        let seen = Snapshot::of(
            desired,
            crd,
            None,
            Usage { claims: Some(claims), pools: vec![pool("pool", json!({}))] },
            at(0),
        );
        let mut trial = Self { state: State::default(), seen, check, isolation: Isolation::Taint };
        trial.look(0);
        trial
    }

    pub fn resolved(arches: &[&str]) -> Self {
        let mut trial = Self::new(Check::Node, arches);
        trial.class_is(condition("Ready", "True", "Ready"));
        trial
    }

    /// Makes the present node the second try, so that its failure decides.
    pub fn after_a_dud(mut self) -> Self {
        self.preflight().dud = Some("It was a dud.".into());
        self
    }

    /// Whose first NodeClaim has these conditions.
    pub fn launched(arches: &[&str], conditions: &[Value]) -> Self {
        let mut trial = Self::resolved(arches);
        trial.claim_has(conditions);
        trial
    }

    pub fn preflight(&mut self) -> &mut Preflight {
        self.state.preflight.as_mut().unwrap()
    }

    pub fn desired(&mut self) -> &mut DesiredNodeClass {
        Arc::make_mut(&mut self.seen.desired)
    }

    /// Does what a step does, and returns how the pre-flight stands.
    pub fn look(&mut self, second: i64) -> PreflightState {
        self.seen.now = at(second);
        self.desired().status = Some(self.state.stored_in(Status::default()));
        self.state = State::of(&self.seen.desired);
        advance(&mut self.state.preflight, &self.state.record, &self.seen);
        if problem(self.state.preflight.as_deref(), self.check, &self.seen).is_some() {
            begin(&mut self.state.preflight, self.check, &self.state.record, &self.seen);
        }
        if self.preflight().is_running() {
            self.answer_for_rights();
        }
        self.status().state
    }

    fn answer_for_rights(&mut self) {
        if self.requests().contains(&ScratchRequest::Inspect(Inspection::Rights)) {
            let isolation = self.isolation;
            self.preflight().permitted(isolation);
            advance(&mut self.state.preflight, &self.state.record, &self.seen);
        }
    }

    pub fn status(&self) -> PreflightStatus {
        self.state.preflight.as_ref().unwrap().status(&self.seen)
    }

    pub fn requests(&self) -> Vec<ScratchRequest> {
        requests(self.state.preflight.as_deref(), Some(&self.seen.desired.spec.template.spec), &[], &self.seen)
    }

    /// The object that it wants created.
    pub fn wanted(&self) -> Value {
        match self.requests().pop() {
            Some(ScratchRequest::CreateClass(object) | ScratchRequest::LaunchClaim(object)) => object,
            other => panic!("{other:?}"),
        }
    }

    pub fn create(&mut self, status: Value) -> Value {
        let (mut object, now) = (self.wanted(), self.seen.now);
        json_patch::merge(
            &mut object,
            &json!({"metadata": {"creationTimestamp": now, "generation": 1}, "status": status}),
        );
        self.preflight().provided(now);
        object
    }

    pub fn class_is(&mut self, ready: Value) {
        let ami = |arch| json!({"id": format!("ami-{arch}"), "requirements": [{"key": ARCH, "operator": "In", "values": [arch]}]});
        let class = self.create(json!({"conditions": [ready], "amis": [ami("amd64"), ami("arm64")]}));
        self.seen.scratch.classes = vec![parse(class)];
        self.look(self.seen.now.as_second() - at(0).as_second());
    }

    pub fn claim_has(&mut self, conditions: &[Value]) {
        let is_registered = conditions.iter().any(|it| it["type"] != "Launched" && it["status"] == "True");
        let is_launched = conditions.iter().any(|it| it["status"] == "True");
        let (node, instance) = (is_registered.then_some("scratch"), is_launched.then_some("aws:///a/i-1"));
        let claim = self.create(json!({"conditions": conditions, "nodeName": node, "providerID": instance}));
        self.seen.scratch.claims = vec![parse(claim)];
    }

    /// Each pod is whether it is ready, and the second since when.
    pub fn inspect(&mut self, second: i64, pods: &[(bool, i64)]) -> PreflightState {
        let pod = |&(is_ready, since)| ReadyState {
            what: "pod x".into(),
            daemon_set: Some("x".into()),

            is_ready,
            since: at(since),
            health: None,
        };
        self.report(second, &alone(NodeReport { members: pods.iter().map(pod).collect(), ..NodeReport::default() }));
        self.look(second)
    }

    pub fn report(&mut self, second: i64, report: &Inspected) -> Option<ScratchRequest> {
        self.look(second);
        let asked = self.requests().pop();
        assert!(matches!(asked, Some(ScratchRequest::Inspect(Inspection::Node { .. }))), "at {second}: {asked:?}");
        let seen = self.seen.clone();
        self.preflight().inspected(report, &seen)
    }

    /// Has the node that it wants join at once, and stay well.
    pub fn boot(&mut self, start: i64) -> PreflightState {
        self.claim_has(&initialized());
        self.inspect(start, &[(true, 0)]);
        self.inspect(start + 120, &[(true, 0)])
    }

    /// It runs until `second`, wakes for that, and then has the verdict and cleans up.
    #[track_caller]
    pub fn assert_ends(&mut self, second: i64, verdict: PreflightState, words: &str) {
        if second > 0 {
            assert_eq!(self.look(second - 1), Running, "{words}");
            let seen = self.seen.clone();
            assert_eq!(self.preflight().deadline(&seen), Some(at(second)), "{words}");
        }
        assert_eq!(self.look(second), verdict, "{words}");
        assert!(self.status().message.contains(words) && self.cleans_up(), "{:?}", self.status());
    }

    /// Whether it wants its objects deleted, and nothing else. The class stays for another try.
    pub fn cleans_up(&self) -> bool {
        let is_retried = self.state.preflight.is_some() && self.status().state == Inconclusive;
        let claims = self.seen.scratch.claims.iter().map(|claim| ScratchRequest::DeleteClaim(claim.name.clone()));
        let classes = self.seen.scratch.classes.iter().filter(|_| !is_retried);
        claims.chain(classes.map(|class| ScratchRequest::DeleteClass(class.name.clone()))).eq(self.requests())
    }
}
