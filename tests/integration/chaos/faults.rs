//! What happens to the operator, and between it and the API server.

use std::collections::BTreeMap;

use super::checker::revision;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Kill,
    KillBetweenWrites,
    SecondLeader,
    RestartApiServer,
    Compact,
    TooManyRequests,
    ServerError,
    Hang,
    DropResponses,
    WebhookDown,
    RightsRevoked,
    Restore,
}

use Kind::*;

/// Each kind of fault once, and the kills, which are cheap and strike anywhere, more often.
const DECK: [Kind; 17] = [
    Kill,
    Kill,
    KillBetweenWrites,
    KillBetweenWrites,
    KillBetweenWrites,
    SecondLeader,
    SecondLeader,
    RestartApiServer,
    Compact,
    TooManyRequests,
    ServerError,
    Hang,
    DropResponses,
    DropResponses,
    WebhookDown,
    RightsRevoked,
    Restore,
];

/// Runs the operator, and deals it faults.
pub struct Faults {
    operators: Vec<Operator>,
    proxy: Proxy,
    random: fastrand::Rng,
    undealt: Vec<Kind>,
    pub struck: BTreeMap<Kind, u32>,
}

impl Faults {
    pub fn new(world: &World, seed: u64) -> Self {
        let (operators, undealt, struck) = Default::default();
        Self { operators, proxy: Proxy::start(world), random: fastrand::Rng::with_seed(seed), undealt, struck }
    }

    pub fn start_operator(&mut self, world: &World) {
        self.operators.push(Operator::start(world, &self.proxy.url, &["--request-timeout=2"]));
    }

    pub fn deal(&mut self) -> Kind {
        if self.undealt.is_empty() {
            self.undealt = DECK.into();
            self.random.shuffle(&mut self.undealt);
        }
        self.undealt.pop().unwrap()
    }

    pub fn begin(&mut self, kind: Kind, world: &World) {
        *self.struck.entry(kind).or_default() += 1;
        let binding = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/nodeclass-keeper";
        match kind {
            // The first strikes at its end, and the second is up to the run.
            Kill | Restore => {}
            KillBetweenWrites => self.proxy.set(Fault::StopAfter(self.random.usize(0..4))),
            SecondLeader => self.operators.push(Operator::start(world, &world.url, &[])),
            RestartApiServer => {
                world.restart_apiserver();
                until(|| world.api.try_get(&world.dncs()), Result::is_ok).unwrap();
            }
            Compact | Hang => self.proxy.set(Fault::Hang),
            TooManyRequests => self.proxy.set(Fault::Answer(429)),
            ServerError => self.proxy.set(Fault::Answer(500)),
            DropResponses => self.proxy.set(Fault::DropResponses),
            WebhookDown => world.conversion.set_down(true),
            RightsRevoked => drop(world.api.delete(binding).unwrap()),
        }
    }

    /// It can leave a new operator beside an old one, until [`Self::depose`].
    pub fn end(&mut self, kind: Kind, world: &World) {
        match kind {
            Kill | KillBetweenWrites => self.operators = Vec::new(),
            SecondLeader => drop(self.operators.remove(0)),
            Compact => self.expire_watches(world),
            RightsRevoked => world.apply_file("deploy/base/rbac.yaml"),
            _ => {}
        }
        self.proxy.set(Fault::None);
        world.conversion.set_down(false);
        if self.operators.is_empty() || kind == SecondLeader {
            self.start_operator(world);
        }
    }

    /// Ends every operator but the newest.
    pub fn depose(&mut self) {
        self.operators.drain(..self.operators.len() - 1);
    }

    /// Ends every watch, and compacts etcd past the point from which it would resume.
    fn expire_watches(&self, world: &World) {
        let now = revision(&world.api.get(&world.dncs()));
        // It fails only if nothing has been written since the last compaction.
        let _ = Api::new(&world.etcd_url, None, None).post("/v3/kv/compaction", &json!({"revision": now}));
        self.proxy.set(Fault::Answer(503));
    }
}
