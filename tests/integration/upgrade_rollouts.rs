//! Rollouts that record v3 stored go on after an upgrade, and none of them costs a node for it.

use std::time::Duration;

use crate::rollback::abort;
use crate::support::*;

/// Objects as the binary of that commit left them beside real Karpenter. The file is never edited.
///
/// Each class is named for its state, and began with the harness's usual spec. Every bake, soak and `minAge` that is
/// still running lasts 99999h, which is until May 2038.
///
/// | Class | State |
/// |---|---|
/// | `at-rest` | A change to 60Gi has finished |
/// | `at-gate`, `cancelled`, `preflight` | That change awaits approval, was aborted there, or soaks on a scratch node |
/// | `mid-wave` | It bakes in the second wave of four |
/// | `let-go` | It bakes in the second wave of three, and the resource has been deleted |
/// | `frozen` | Its first wave has baked, and only a freeze keeps the second from starting |
/// | `clearing` | It was aborted, and a budget of 0 keeps its one tainted node |
/// | `halted`, `aborted` | Pods crash on new `userData`, under `onFailure: Report` and `Abort` |
/// | `halted-pool` | Pods crash after an edit of the NodePool, under `onFailure: Abort` |
/// | `releases` | It runs v20251001, has skipped v20251002 after an abort, and waits for v20251003 |
const RECORD_V3: &str = include_str!("upgrade-612879a.json");

const NODES: &str = "/api/v1/nodes";

/// The operator allows five seconds for watches that lag, so a mistake can take this long to show.
const HESITATION: Duration = Duration::from_secs(7);

/// A cluster with those objects, in which neither the operator nor Karpenter runs.
struct Cluster {
    world: World,
    stored: Vec<Value>,
    node_versions: Recording,
}

impl Cluster {
    /// There is none before Kubernetes 1.30, where the operator may hold no node.
    fn left_by_record_v3() -> Option<Self> {
        let world = World::new(V1_14);
        if world.minor_version() < 30 {
            return None;
        }
        // Only the operator is upgraded here, so the AMIs are for the server's Kubernetes.
        let stored = RECORD_V3.replace("-1.34-", &format!("-1.{}-", world.minor_version()));
        let stored: Vec<Value> = serde_json::from_str(&stored).unwrap();
        stored.iter().for_each(|object| world.put_into_etcd(object));
        world.apply_file("deploy/preflight/rbac.yaml");
        world.grant_rollout_rights();
        Some(Self { node_versions: world.api.record(NODES), world, stored })
    }

    fn stored<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.stored.iter().filter(move |object| object["kind"] == kind)
    }

    fn stored_class(&self, name: &str) -> &Value {
        self.stored("EC2NodeClass").find(|class| name_of(class) == name).unwrap()
    }

    /// The spec with which every class began.
    fn first_spec(&self) -> &Value {
        &self.stored_class("at-gate")["spec"]
    }

    /// Starts the operator, and waits until it has been through every class.
    fn upgrade(&self) -> Operator {
        let operator = self.world.operator();
        self.stored("DesiredNodeClass").for_each(|resource| operator.wait_for_pass(name_of(resource)));
        operator
    }

    /// Declares `let-go` as it was declared before.
    fn declare_let_go(&self) {
        let waves = json!([{"nodes": 1, "bake": "1s"}, {"nodes": 2, "bake": "99999h"}]);
        self.world.keep("let-go", disk("60Gi"), json!({"rollout": {"onFailure": "Abort", "waves": waves}}));
    }

    /// Gives the operator the time to do whatever it was going to do.
    fn linger(&self) {
        std::thread::sleep(HESITATION);
        self.world.settle();
    }

    /// The scratch class and the watch class count too.
    #[track_caller]
    fn assert_no_class_has_moved(&self) {
        let version =
            |it: &Value| json!([it["spec"], it["metadata"]["generation"], it["metadata"]["deletionTimestamp"]]);
        for old in self.stored("EC2NodeClass") {
            assert_eq!(version(&self.world.class(name_of(old))), version(old), "{}", name_of(old));
        }
        assert_eq!(self.world.api.list(&self.world.classes()).len(), self.stored("EC2NodeClass").count());
    }

    /// No NodeClaim has come or gone, and no hold was lifted even for a moment.
    #[track_caller]
    fn assert_no_node_is_lost(&self) {
        let claims = self.world.api.list(&self.world.nodes("nodeclaims"));
        let living = claims.iter().filter(|claim| claim["metadata"]["deletionTimestamp"].is_null());
        assert_eq!(Vec::from_iter(living.map(name_of)), Vec::from_iter(self.stored("NodeClaim").map(name_of)));

        let mut versions = self.world.api.list(NODES);
        versions.extend(self.node_versions.take().into_iter().map(|(_, mut event)| event["object"].take()));
        for old in self.stored("Node").filter(|node| !holds(node).is_empty()) {
            let node = format!("{} of {}", name_of(old), old["metadata"]["labels"]["karpenter.sh/nodepool"]);
            for new in versions.iter().filter(|new| name_of(new) == name_of(old)) {
                assert_eq!(holds(new), holds(old), "{node}");
                assert_eq!(new["metadata"]["annotations"][DO_NOT_DISRUPT], "true", "{node}");
            }
        }
    }

    /// Waits until each resource says what it said before the upgrade.
    #[track_caller]
    fn assert_status_is_as_before(&self) {
        for old in self.stored("DesiredNodeClass") {
            let (name, before) = (name_of(old), summary(old));
            eventually(|| {
                let now = summary(&self.world.dnc(name));
                if now == before { Ok(()) } else { Err(format!("{name} was\n{before}\nand is\n{now}")) }
            });
        }
    }

    #[track_caller]
    fn assert_abort_leads_to(&self, name: &str, spec: &Value) {
        self.world.karpenter().answering_lookups(|| abort(&self.world, name)).ok();
        self.world.synced(name, "Aborted");
        assert_eq!(&self.world.class(name)["spec"], spec, "{name}");
    }
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// Why a Node is held: for `freeze`, for `waves`, or for both.
fn holds(node: &Value) -> Vec<&str> {
    let hold = node["metadata"]["annotations"][HOLD].as_str().unwrap_or_default();
    hold.split(',').filter_map(|part| Some(part.split_once('=')?.0)).collect()
}

/// The part of a resource's status that an upgrade must keep.
fn summary(resource: &Value) -> Value {
    let status = &resource["status"];
    let pick = |list: &Value, fields: &[&str]| -> Vec<Value> {
        let items = list.as_array().into_iter().flatten();
        items.map(|item| fields.iter().map(|field| item[field].clone()).collect()).collect()
    };
    let conditions = ["Synced", "RolledOut", "Stalled"].map(|type_| {
        let condition = condition(resource, type_);
        json!([type_, condition["status"], condition["reason"]])
    });
    json!({
        "conditions": conditions,
        "driftHash": status["driftHash"],
        "history": pick(&status["history"], &["hash", "paths", "outcome"]),
        "wave": [status["rollout"]["wave"], status["rollout"]["state"]],
        "preflight": status["change"]["preflight"]["state"],
        "releases": pick(&status["releases"]["candidates"], &["version", "state"]),
    })
}

#[test]
fn every_rollout_stays_where_it_was_and_keeps_its_rollback() {
    let Some(cluster) = Cluster::left_by_record_v3() else { return };
    let _operator = cluster.upgrade();
    cluster.linger();
    cluster.assert_no_class_has_moved();
    cluster.assert_no_node_is_lost();
    cluster.assert_status_is_as_before();

    for name in ["at-rest", "at-gate", "preflight", "mid-wave", "halted", "frozen"] {
        cluster.assert_abort_leads_to(name, cluster.first_spec());
    }
}

#[test]
fn a_class_whose_resource_was_deleted_goes_on_in_its_wave() {
    let Some(cluster) = Cluster::left_by_record_v3() else { return };
    let _operator = cluster.upgrade();
    cluster.declare_let_go();
    cluster.linger();
    let position = || {
        let rollout = cluster.world.dnc("let-go")["status"]["rollout"].take();
        json!([rollout["wave"], rollout["state"], rollout["held"]])
    };
    until(position, |position| *position == json!([2, "Baking", 1]));
    cluster.assert_no_class_has_moved();
    cluster.assert_no_node_is_lost();
}

/// These need an operator that keeps its rollouts as NodeClassRollouts.
mod record_v4 {
    use super::*;

    const ROLLOUTS: &str = "/apis/nodeclass-keeper.dev/v1/nodeclassrollouts";
    const CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodeclassrollouts.nodeclass-keeper.dev";

    /// Each is a class, a cause and a phase. A class may have others too, such as its adoption or a rollback.
    const EXPECTED: [[&str; 3]; 13] = [
        ["at-rest", "Template", "Succeeded"],
        ["at-gate", "Template", "Pending"],
        ["cancelled", "Template", "Rejected"],
        ["preflight", "Template", "Pending"],
        ["mid-wave", "Template", "Progressing"],
        ["halted", "Template", "Halted"],
        ["halted-pool", "NodePool", "Halted"],
        ["aborted", "Template", "RolledBack"],
        ["clearing", "Template", "RolledBack"],
        ["frozen", "Template", "Progressing"],
        ["releases", "Release", "Succeeded"],
        ["releases", "Release", "RolledBack"],
        ["let-go", "Template", "Progressing"],
    ];

    #[track_caller]
    fn assert_is_converted(cluster: &Cluster, name: &str) {
        until(|| cluster.world.dnc(name)["status"]["record"].to_string(), |record| record.starts_with("\"v4:"));
    }

    #[test]
    fn every_rollout_becomes_an_object() {
        let Some(cluster) = Cluster::left_by_record_v3() else { return };
        let _operator = cluster.upgrade();
        cluster.declare_let_go();
        for [class, cause, phase] in EXPECTED {
            assert_is_converted(&cluster, class);
            eventually(|| {
                let all = cluster.world.api.list(ROLLOUTS);
                let own = all.iter().filter(|rollout| rollout["spec"]["class"] == class);
                let own = Vec::from_iter(own.map(|it| json!([it["spec"]["cause"], it["status"]["phase"]])));
                match own.iter().filter(|it| **it == json!([cause, phase])).count() {
                    1 => Ok(()),
                    _ => Err(format!("{class} should have one {cause} that is {phase}, and has {}", json!(own))),
                }
            });
        }
        cluster.assert_no_class_has_moved();
        cluster.assert_no_node_is_lost();
    }

    #[test]
    fn with_the_image_alone_damage_is_repaired_and_a_change_waits_for_the_crd() {
        let Some(cluster) = Cluster::left_by_record_v3() else { return };
        let world = &cluster.world;
        world.api.delete(CRD).unwrap();
        until(|| (world.api.get(CRD), world.api.get(ROLLOUTS)), |(crd, list)| crd.is_null() && list.is_null());
        let _operator = cluster.upgrade();
        for name in ["at-rest", "at-gate", "mid-wave", "aborted"] {
            world.damage(name, lose_dns());
            world.restored(cluster.stored_class(name));
        }

        let stable = &cluster.stored_class("at-rest")["spec"];
        world.declare("at-rest", disk("70Gi"), none());
        assert_has(&world.message("at-rest", "RolloutsUnavailable"), &["helm upgrade"]);
        cluster.linger();
        for class in cluster.stored("EC2NodeClass") {
            assert_eq!(world.class(name_of(class))["spec"], class["spec"], "{}", name_of(class));
        }
        cluster.assert_no_node_is_lost();

        world.apply_file("crds/nodeclassrollouts.yaml");
        world.karpenter().answering_lookups(|| world.synced("at-rest", "InSync"));
        assert_eq!(world.class("at-rest")["spec"], merged(stable.clone(), disk("70Gi")));
        cluster.stored("DesiredNodeClass").for_each(|resource| assert_is_converted(&cluster, name_of(resource)));
        cluster.assert_no_node_is_lost();
        cluster.assert_abort_leads_to("at-rest", stable);
        cluster.assert_abort_leads_to("mid-wave", cluster.first_spec());
    }
}
