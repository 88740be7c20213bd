//! What the stand-in controllers share: a look at the cluster, writes that may fail, and readings of objects.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::harness::api::Answer;
use crate::harness::{Api, condition};

pub const CLAIMS: &str = "/apis/karpenter.sh/v1/nodeclaims";
pub const NODES: &str = "/api/v1/nodes";
pub const PODS: &str = "/api/v1/pods";
pub const BUDGETS: &str = "/apis/policy/v1/poddisruptionbudgets";

/// A controller's client. Others write too, so a write that fails is left to the next round.
#[derive(Clone)]
pub struct Client {
    pub api: Api,
    pub manager: &'static str,
    /// The failures that are not races, for a test that fails.
    pub errors: Arc<Mutex<Vec<String>>>,
}

impl Client {
    /// None while the server does not answer.
    pub fn list(&self, url: &str) -> Option<Vec<Value>> {
        let mut list = self.api.try_get(url).ok()?;
        let types = (list["apiVersion"].take(), list["kind"].as_str()?.strip_suffix("List")?.to_owned());
        let Value::Array(mut items) = list["items"].take() else { return None };
        for item in &mut items {
            (item["apiVersion"], item["kind"]) = (types.0.clone(), types.1.as_str().into());
        }
        Some(items)
    }

    pub fn create(&self, object: &Value) -> Option<Value> {
        self.check(self.api.create(self.manager, object))
    }

    pub fn delete(&self, object: &Value) {
        let now = json!({"apiVersion": "v1", "kind": "DeleteOptions", "gracePeriodSeconds": 0});
        self.check(self.api.send("DELETE", &Api::url(object), "application/json", &now));
    }

    /// Posts to a subresource.
    pub fn post(&self, object: &Value, subresource: &str, body: &Value) {
        self.check(self.api.post(&format!("{}/{subresource}", Api::url(object)), body));
    }

    /// Merges `patch` into `object`, and into the server's copy if that changes anything and nobody else has.
    pub fn patch(&self, object: &mut Value, mut patch: Value) {
        let mut patched = object.clone();
        json_patch::merge(&mut patched, &patch);
        if patched != *object {
            let url = Api::url(object) + if patch.get("status").is_some() { "/status" } else { "" };
            patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
            if let Some(stored) = self.check(self.api.merge(self.manager, &url, &patch)) {
                *object = stored;
            }
        }
    }

    fn check(&self, answer: Answer) -> Option<Value> {
        if let Err(refusal) = &answer
            && ![404, 409, 429].contains(&refusal.code)
        {
            self.errors.lock().unwrap().push(format!("{}: {}", self.manager, refusal.message));
        }
        answer.ok()
    }
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// Empty if it is not a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty if it is not a list.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn is_deleted(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub fn is_true(object: &Value, type_: &str) -> bool {
    condition(object, type_)["status"] == "True"
}

pub fn is_daemon(pod: &Value) -> bool {
    pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet"
}

/// Under whatever key.
pub fn has_label(object: &Value, value: &str) -> bool {
    object["metadata"]["labels"].as_object().is_some_and(|labels| labels.values().any(|it| it == value))
}

pub fn runs_on(pod: &Value, node: &Value) -> bool {
    pod["spec"]["nodeName"] == name(node)
}

/// Whether `labels` has every entry of `selector`.
pub fn selects(selector: &Value, labels: &Value) -> bool {
    selector.as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
}

pub fn covers(budget: &Value, pod: &Value) -> bool {
    budget["metadata"]["namespace"] == pod["metadata"]["namespace"]
        && selects(&budget["spec"]["selector"]["matchLabels"], &pod["metadata"]["labels"])
}

/// Whether a pod's `spec` allows a node with these labels and taints. Affinities are not read.
pub fn admits(spec: &Value, labels: &Value, taints: &[Value]) -> bool {
    let tolerates = |taint: &Value| {
        items(&spec["tolerations"]).iter().any(|toleration| {
            ["key", "effect"].iter().all(|field| toleration[field].is_null() || toleration[field] == taint[field])
                && (toleration["operator"] == "Exists" || toleration["value"] == taint["value"])
        })
    };
    selects(&spec["nodeSelector"], labels) && taints.iter().all(tolerates)
}

/// A count, or a percentage of `total` rounded up.
pub fn share(value: &Value, total: usize) -> Option<usize> {
    match value.as_str().and_then(|text| text.strip_suffix('%')) {
        Some(percent) => Some((percent.parse::<usize>().ok()? * total).div_ceil(100)),
        None => value.to_string().trim_matches('"').parse().ok(),
    }
}

pub fn now() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}
