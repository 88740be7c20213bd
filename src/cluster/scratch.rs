//! The requests of a pre-flight.

use std::collections::BTreeMap;

use http::Method;
use kube::core::params::ListParams;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::objects::JSON;
use super::{Cluster, Error, Resource};
use crate::NAME;
use crate::api::PREFLIGHT_LABEL;
use crate::health::Pod;
use crate::karpenter::{Conditions, NodeClaim};
use crate::meta::Meta;
use crate::preflight::{Isolation, NodeReport, ReadyState, Scheduling};

/// What the chart value `preflight.enabled` grants: a verb, an API group and a resource.
const RIGHTS: [(&str, &str, &str); 4] = [
    ("create", "karpenter.sh", "nodeclaims"),
    ("delete", "karpenter.sh", "nodeclaims"),
    ("get", "", "nodes"),
    ("list", "", "pods"),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeWire {
    metadata: Meta,
    spec: Scheduling,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Conditions,
    allocatable: BTreeMap<String, String>,
}

impl NodeWire {
    fn readiness(&self, what: String) -> ReadyState {
        let (created, conditions) = (self.metadata.creation_timestamp, &self.status.conditions);
        let since = conditions.get("Ready").and_then(|ready| ready.last_transition_time).unwrap_or(created);
        ReadyState { what, is_ready: conditions.is_true("Ready"), since, ..ReadyState::default() }
    }
}

impl Cluster {
    pub async fn create(&self, resource: Resource<'_>, object: &Value, specs: &[&Value]) -> Result<(), Error> {
        let url = format!("{}?fieldManager={NAME}", resource.url());
        self.send::<IgnoredAny>(Method::POST, &url, (JSON, object.to_string()), specs).await.map(drop)
    }

    pub async fn delete(&self, resource: Resource<'_>, name: &str) -> Result<(), Error> {
        let url = format!("{}/{name}", resource.url());
        self.send::<IgnoredAny>(Method::DELETE, &url, (JSON, "{}".into()), &[]).await.map(drop)
    }

    pub async fn scratch_claims(&self, claims: Resource<'_>) -> Result<Vec<NodeClaim>, Error> {
        let mut all = Vec::new();
        self.for_each(claims, ListParams::default().labels(PREFLIGHT_LABEL), |claim| all.push(claim)).await?;
        Ok(all)
    }

    /// Every client may ask this about itself.
    async fn may(&self, (verb, group, resource): (&str, &str, &str)) -> Result<bool, Error> {
        const URL: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let question = json!({"spec": {"resourceAttributes": {"verb": verb, "group": group, "resource": resource}}});
        let answer: Value = self.send(Method::POST, URL, (JSON, question.to_string()), &[]).await?;
        Ok(answer.pointer("/status/allowed") == Some(&Value::Bool(true)))
    }

    /// Fails with the first right that is missing.
    pub async fn check_preflight_rights(&self) -> Result<(), Error> {
        for right @ (verb, _, resource) in RIGHTS {
            if !self.may(right).await? {
                return Err(Error::Denied(format!("the operator may not {verb} {resource}")));
            }
        }
        Ok(())
    }

    pub async fn isolation(&self) -> Result<Isolation, Error> {
        Ok(if self.may(("patch", "", "nodes")).await? { Isolation::Cordon } else { Isolation::Taint })
    }

    /// A Node that has gone counts as not ready.
    pub async fn inspect(&self, name: &str) -> Result<NodeReport, Error> {
        let found: Option<NodeWire> = self.get(&format!("{}/{name}", Resource::NODE.url())).await?;
        let scheduling = found.as_ref().map(|node| (node.metadata.resource_version.clone(), node.spec.clone()));
        let node = found.unwrap_or_default();
        let members = vec![node.readiness(format!("node {name}"))];
        let resources = node.status.allocatable.into_iter().filter(|(_, amount)| amount != "0").map(|(name, _)| name);
        let mut report = NodeReport { scheduling, members, resources: resources.collect() };
        let take = |pod: Pod| report.members.extend(ReadyState::of_daemon(&pod));
        self.for_each(Resource::POD, Self::on_node(name), take).await?;
        Ok(report)
    }
}
