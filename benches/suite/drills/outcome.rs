//! Watches a drill with its hands off, and says what it cost.

use std::time::{Duration, Instant};

use super::stage::{CLASS, Guards, LONG, POOLS, Stage};
use crate::harness::{Value, condition};

const GLANCE: Duration = Duration::from_millis(250);
/// A drill is over when nothing has moved for this long, and the operator says that it has nothing left to do.
const QUIET: Duration = Duration::from_secs(20);
/// What is still wrong this long after that needs a person.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Outcome {
    /// The old nodes that have gone, by NodePool.
    pub lost: [usize; 3],
    /// Of the Deployments that were there before.
    pub most_down: u64,
    /// When the cluster first said that something was wrong, and with which word.
    pub noticed: Option<(Duration, String)>,
    /// Since when no pod has been down.
    pub pods_back: Option<Duration>,
    /// When the last old node went.
    pub all_replaced: Option<Duration>,
    /// Whether the operator failed, halted or took back a change.
    was_stopped: bool,
    /// What a person would have to mend.
    pub left_to_mend: Option<&'static str>,
}

impl Outcome {
    pub fn lost_in_all(&self) -> usize {
        self.lost.iter().sum()
    }

    pub fn went_through(&self) -> bool {
        self.all_replaced.is_some() && !self.was_stopped && self.left_to_mend.is_none()
    }

    fn note(&mut self, stage: &Stage, began: Instant, down: u64) {
        let (running, now) = (stage.instances(), began.elapsed());
        let gone = || stage.old.iter().filter(|old| running.iter().all(|it| it.id != old.id));
        self.lost = POOLS.map(|pool| gone().filter(|old| old.tags["karpenter.sh/nodepool"] == pool.name).count());
        self.all_replaced = self.all_replaced.or((self.lost_in_all() == stage.old.len()).then_some(now));
        self.most_down = self.most_down.max(down);
        self.pods_back = self.pods_back.or(Some(now)).filter(|_| down == 0);
        if self.noticed.is_none() {
            let refused = stage.refused.get().map(|time| (*time - began, "Refused".into()));
            self.noticed = refused.or_else(|| Some((now, stage.objection()?)));
        }
    }
}

pub fn of(stage: &Stage, script: impl FnOnce() + Send) -> Outcome {
    let mut outcome = Outcome::default();
    std::thread::scope(|scope| {
        let script = scope.spawn(script);
        let (mut picture, mut moved) = (None, Instant::now());
        loop {
            std::thread::sleep(GLANCE);
            let Some((began, down)) = stage.began.get().zip(pods_down(stage)) else {
                assert!(!script.is_finished() || stage.began.get().is_some(), "the incident has not begun");
                continue;
            };
            outcome.note(stage, *began, down);
            let resource = stage.resource();
            outcome.was_stopped |= is_stopped(&resource);
            let is_busy = !script.is_finished() || (stage.guards == Guards::All && is_at_work(&resource));
            let now = Some((outcome.lost, down));
            if std::mem::replace(&mut picture, now) != now || is_busy {
                moved = Instant::now();
            }
            if moved.elapsed() > QUIET || began.elapsed() > LONG {
                break;
            }
        }
    });
    outcome.left_to_mend = left_to_mend(stage);
    outcome
}

fn is_true(object: &Value, type_: &str) -> bool {
    condition(object, type_)["status"] == "True"
}

fn is_at_work(resource: &Value) -> bool {
    let is_done = is_true(resource, "Ready") && is_true(resource, "RolledOut");
    !is_done && !is_true(resource, "Stalled")
}

fn is_stopped(resource: &Value) -> bool {
    let status = &resource["status"];
    let is_skipped = status["releases"]["candidates"][0]["state"] == "Skipped";
    let is_held = ["Aborted", "PreflightFailed", "PinNotResolving"].iter().any(|reason| status["held"] == *reason);
    is_skipped || is_held || status["rollout"]["state"] == "Halted" || status["history"][0]["outcome"] == "Aborted"
}

/// None while the API server is away.
fn pods_down(stage: &Stage) -> Option<u64> {
    let all = stage.api.try_get("/apis/apps/v1/deployments?resourceVersion=0").ok()?;
    let is_watched = |it: &&Value| it["spec"]["template"]["metadata"]["labels"]["noise"].is_null();
    let count = |number: &Value| number.as_u64().unwrap_or(0);
    let down = |it: &Value| count(&it["spec"]["replicas"]).saturating_sub(count(&it["status"]["readyReplicas"]));
    Some(all["items"].as_array()?.iter().filter(is_watched).map(down).sum())
}

/// Asks each NodePool for one more node, as the morning's traffic would, and then looks the cluster over.
fn left_to_mend(stage: &Stage) -> Option<&'static str> {
    let (start, claims) = (Instant::now(), stage.claims());
    for pool in &POOLS {
        let nodes = claims.iter().filter(|claim| claim["metadata"]["labels"]["karpenter.sh/nodepool"] == pool.name);
        stage.scale_to(pool, nodes.count().max(pool.nodes) + 1);
    }
    loop {
        std::thread::sleep(GLANCE * 4);
        let is_unsound = |node: &Value| !is_true(node, "Ready") || !is_true(node, "KernelReady");
        let is_unsettled = |claim: &Value| !is_true(claim, "Initialized") || is_true(claim, "Drifted");
        let agents = stage.api.get("/apis/apps/v1/namespaces/default/daemonsets/agent");
        let faults = [
            (pods_down(stage) != Some(0), "pods are down, or more cannot start"),
            (agents["status"]["numberUnavailable"].is_number(), "a DaemonSet is down on some node"),
            (stage.api.list("/api/v1/nodes").iter().any(is_unsound), "a node is faulty"),
            (stage.claims_of(CLASS).iter().any(is_unsettled), "a NodeClaim is stuck"),
            (!stage.held().is_empty(), "nodes are held"),
        ];
        let fault = faults.into_iter().find_map(|(is_so, fault)| is_so.then_some(fault));
        if fault.is_none() || start.elapsed() > PATIENCE {
            return fault;
        }
    }
}
