//! A NodeClaim's life: launched, registered, initialized, drifted and terminated.

use serde_json::{Value, json};

use super::{POOL, StandIn, View, allows, awaited, class, passed, pool, verdict, with_ready};
use crate::harness::fleet::objects::*;
use crate::harness::fleet::{Boot, Instance};
use crate::harness::{condition, merged};

const ARCH: &str = "kubernetes.io/arch";
const ZONE: &str = "topology.kubernetes.io/zone";
const TYPE: &str = "node.kubernetes.io/instance-type";
/// In the order in which the rig's EC2 picks them.
const MACHINES: [(&str, &str); 2] = [("c6g.large", "arm64"), ("m5.large", "amd64")];

enum Failure {
    ClassNotReady,
    NoCapacity,
    /// With Karpenter's reason.
    Refused(&'static str),
}

impl StandIn {
    pub(super) fn reconcile_claim(&mut self, view: &View, claim: &mut Value) {
        if is_deleted(claim) {
            return self.terminate(view, claim);
        }
        view.client.patch(claim, json!({"metadata": {"finalizers": ["karpenter.sh/termination"]}}));
        let Some(instance) = self.instances.iter().find(|instance| instance.backs(claim)) else {
            return self.launch(view, claim);
        };
        if self.stricken.contains(&instance.id) {
            return view.client.delete(claim);
        }
        let node = view.node(claim);
        let mut conditions = with_ready(claim, [vec![passed(claim, "Launched")], join(view, claim)].concat());
        conditions.extend(drift(view, claim, instance).map(|reason| verdict(claim, "Drifted", "True", reason, reason)));
        if self.replacements.contains_key(name(claim)) {
            conditions.push(verdict(claim, "DisruptionReason", "True", "Drifted", "Drifted"));
        }
        view.client.patch(claim, json!({"status": {"nodeName": node.map(name), "conditions": conditions}}));
    }

    fn launch(&mut self, view: &View, claim: &mut Value) {
        let client = view.client;
        let not_joined = |claim: &Value, launched| {
            with_ready(claim, vec![launched, not_registered(claim), awaited(claim, "Initialized")])
        };
        match self.plan_launch(view, claim) {
            Ok((instance, metadata)) => {
                let provider = format!("aws:///{}/{}", text(&metadata["labels"][ZONE]), instance.id);
                let resources = json!({"cpu": "2", "memory": "4Gi", "pods": "29"});
                let status = json!({
                    "providerID": provider, "imageID": instance.image, "capacity": resources, "allocatable": resources,
                    "conditions": not_joined(claim, passed(claim, "Launched")),
                });
                client.patch(claim, json!({"metadata": metadata}));
                client.patch(claim, json!({"status": status}));
                if instance.backs(claim) {
                    self.launches += 1;
                    self.instances.push(instance);
                }
            }
            Err(Failure::Refused(reason)) => {
                let refused = verdict(claim, "Launched", "Unknown", reason, "EC2 refuses the launch");
                let conditions = not_joined(claim, refused);
                client.patch(claim, json!({"status": {"conditions": conditions}}));
            }
            Err(Failure::NoCapacity) => {
                let (metadata, uid) =
                    (json!({"generateName": "launch.", "namespace": "default"}), &claim["metadata"]["uid"]);
                client.create(&json!({
                    "apiVersion": "v1", "kind": "Event", "metadata": metadata, "lastTimestamp": now(), "count": 1,
                    "involvedObject": {"apiVersion": claim["apiVersion"], "kind": "NodeClaim", "name": name(claim), "uid": uid},
                    "type": "Warning", "reason": "InsufficientCapacityError", "message": "there is no capacity",
                }));
                client.delete(claim);
            }
            Err(Failure::ClassNotReady) => client.delete(claim),
        }
    }

    /// The instance, and the labels and annotations that it gives the claim.
    fn plan_launch(&self, view: &View, claim: &Value) -> Result<(Instance, Value), Failure> {
        let class = view.class(&claim["spec"]["nodeClassRef"]).filter(|class| !is_deleted(class));
        let class = class.ok_or(Failure::NoCapacity)?;
        if !is_true(class, "Ready") {
            return Err(Failure::ClassNotReady);
        }
        let (spec, status) = (&class["spec"], &class["status"]);
        let allowed = |key, value: &str| allows(&claim["spec"]["requirements"], key, &value.into());
        let machines = MACHINES.into_iter().filter(|(machine, arch)| allowed(TYPE, machine) && allowed(ARCH, arch));
        let mut bootable = machines.filter_map(|(machine, arch)| Some((machine, arch, ami(class, arch)?)));
        let (machine, arch, image) = bootable.next().ok_or(Failure::NoCapacity)?;
        let subnet = items(&status["subnets"]).iter().find(|subnet| allowed(ZONE, text(&subnet["zone"])));
        let subnet = subnet.filter(|_| !view.account.no_capacity).ok_or(Failure::NoCapacity)?;
        let gib = |disk: &Value| text(&disk["ebs"]["volumeSize"]).strip_suffix("Gi")?.parse().ok();
        let instance = Instance {
            id: format!("i-{:017x}", self.launches + 1),
            image: image.into(),
            subnet: text(&subnet["id"]).into(),
            security_groups: ids(&status["securityGroups"]),
            tags: serde_json::from_value(spec["tags"].clone()).unwrap_or_default(),
            user_data: class::user_data(class),
            volumes_gib: items(&spec["blockDeviceMappings"]).iter().filter_map(gib).collect(),
            ip_prefix_count: spec["ipPrefixCount"].as_u64().unwrap_or(0),
        };
        match view.account.fault(&instance) {
            Some(Boot::Refused) => return Err(Failure::Refused("AMIAuthorizationFailure")),
            Some(Boot::ProfileUnknown) => return Err(Failure::Refused("InstanceProfileNameInvalid")),
            _ => {}
        }
        let labels = json!({
            TYPE: machine, ARCH: arch, ZONE: subnet["zone"], "kubernetes.io/os": "linux", "karpenter.sh/capacity-type": "on-demand",
        });
        Ok((instance, json!({"labels": labels, "annotations": class::hash(class)})))
    }

    /// Drains the node, and lets the claim go once it is empty.
    fn terminate(&mut self, view: &View, claim: &mut Value) {
        let pods = view.pods_on(claim);
        pool::set_disrupted(view, claim, true);
        for pod in &pods {
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(pod)}});
            view.client.post(pod, "eviction", &eviction);
        }
        if pods.is_empty() {
            self.instances.retain(|instance| !instance.backs(claim));
            view.node(claim).inspect(|node| view.client.delete(node));
            view.client.patch(claim, json!({"metadata": {"finalizers": null}}));
        }
    }
}

fn not_registered(claim: &Value) -> Value {
    verdict(claim, "Registered", "Unknown", "NodeNotFound", "Node not registered with cluster")
}

/// Takes the node a step further, and returns `Registered` and `Initialized`.
fn join(view: &View, claim: &Value) -> Vec<Value> {
    let Some(mut node) = view.node(claim).cloned() else {
        return vec![not_registered(claim), awaited(claim, "Initialized")];
    };
    let mut taints = items(&node["spec"]["taints"]).to_vec();
    if taints.extract_if(.., |taint| taint["key"] == "karpenter.sh/unregistered").count() > 0 {
        let labels = merged(claim["metadata"]["labels"].clone(), json!({"karpenter.sh/registered": "true"}));
        view.client.patch(&mut node, json!({"metadata": {"labels": labels}, "spec": {"taints": taints}}));
    }
    let initialized = if is_true(claim, "Initialized") {
        condition(claim, "Initialized").clone()
    } else if !is_true(&node, "Ready") {
        verdict(claim, "Initialized", "Unknown", "NodeNotReady", "Node status is NotReady")
    } else if items(&claim["spec"]["startupTaints"]).iter().any(|taint| taints.contains(taint)) {
        verdict(claim, "Initialized", "Unknown", "StartupTaintsExist", "a startup taint is still there")
    } else {
        passed(claim, "Initialized")
    };
    if initialized["status"] == "True" {
        view.client.patch(&mut node, json!({"metadata": {"labels": {"karpenter.sh/initialized": "true"}}}));
    }
    vec![passed(claim, "Registered"), initialized]
}

/// The first cause. A claim with no NodePool has none, and nor has one whose selectors resolve to nothing.
fn drift(view: &View, claim: &Value, instance: &Instance) -> Option<&'static str> {
    let (labels, annotations) = (&claim["metadata"]["labels"], &claim["metadata"]["annotations"]);
    let pool = view.pools.iter().find(|pool| labels[POOL] == name(pool))?;
    let class = view.class(&claim["spec"]["nodeClassRef"])?;
    let requirements = &pool["spec"]["template"]["spec"]["requirements"];
    let is_met =
        |requirement: &Value| allows(requirements, text(&requirement["key"]), &labels[text(&requirement["key"])]);
    let (groups, subnets) = (ids(&class["status"]["securityGroups"]), ids(&class["status"]["subnets"]));
    let has_amis = !items(&class["status"]["amis"]).is_empty();
    let is_resolved = has_amis && !groups.is_empty() && !subnets.is_empty();
    let causes = [
        ("NodePoolDrifted", !selects(&pool::hash(pool), annotations)),
        ("RequirementsDrifted", !items(requirements).iter().all(is_met)),
        ("NodeClassDrift", !selects(&class::hash(class), annotations)),
        ("AMIDrift", has_amis && ami(class, text(&labels[ARCH])) != Some(&instance.image)),
        ("SecurityGroupDrift", is_resolved && groups != instance.security_groups),
        ("SubnetDrift", is_resolved && !subnets.contains(&instance.subnet)),
    ];
    causes.into_iter().find_map(|(reason, holds)| holds.then_some(reason))
}

fn ami<'a>(class: &'a Value, arch: &str) -> Option<&'a str> {
    let fits = |ami: &&Value| allows(&ami["requirements"], ARCH, &arch.into());
    items(&class["status"]["amis"]).iter().find(fits).map(|ami| text(&ami["id"]))
}

fn ids(resources: &Value) -> Vec<String> {
    items(resources).iter().map(|resource| text(&resource["id"]).into()).collect()
}
