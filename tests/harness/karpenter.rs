//! A stand-in for Karpenter's controllers. It knows nothing of the product's table: it hashes a spec the way each
//! release's Go types are hashed, and its blind spots follow from that.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use serde_json::{Value, json};

use super::api::Answer;
use super::{Api, PREFLIGHT_LABEL, Release, World, condition, merged};

const HASH: &str = "karpenter.k8s.aws/ec2nodeclass-hash";
const HASH_VERSION: &str = "karpenter.k8s.aws/ec2nodeclass-hash-version";
const KUBELET_HASH: &str = "compatibility.karpenter.k8s.aws/kubelet-drift-hash";
const NOW: &str = "2026-01-01T00:00:00Z";

/// It acts only when told to, so a test decides when Karpenter has noticed something.
pub struct Karpenter<'a>(pub(super) &'a World);

impl Karpenter<'_> {
    /// Stamps the class, adds the finalizer and, where the release has conditions, calls it ready.
    pub fn stamp(&self, name: &str) {
        self.try_stamp(&self.0.class(name)).unwrap();
    }

    /// Runs `change`, and meanwhile resolves each new scratch class to the AMIs of the class that it is a copy of. The
    /// operator waits for that before it writes a class that has AMIs.
    pub fn answering_lookups<T>(&self, change: impl FnOnce() -> T) -> T {
        std::thread::scope(|scope| {
            let (_running, ended) = mpsc::channel::<()>();
            scope.spawn(move || {
                while ended.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout) {
                    let scratch = self.0.api.list(&format!("{}?labelSelector={PREFLIGHT_LABEL}", self.0.classes()));
                    scratch.iter().filter(|class| class["status"].is_null()).for_each(|class| self.resolve_copy(class));
                }
            });
            change()
        })
    }

    /// The operator may have deleted the copy meanwhile.
    fn resolve_copy(&self, copy: &Value) {
        let original = self.0.class(copy["metadata"]["labels"][PREFLIGHT_LABEL].as_str().unwrap());
        let status = json!({"status": {"amis": original["status"]["amis"]}});
        let resolved = self.0.api.merge("karpenter", &(Api::url(copy) + "/status"), &status);
        drop(resolved.and_then(|copy| self.try_set_ready(&copy, "True", "Ready")));
    }

    fn try_stamp(&self, class: &Value) -> Answer {
        let annotations = merged(annotations(self.0.release, &class["spec"]), json!({KUBELET_HASH: null}));
        let metadata = json!({"annotations": annotations, "finalizers": ["karpenter.k8s.aws/termination"]});
        let stamped = self.0.api.merge("karpenter", &Api::url(class), &json!({"metadata": metadata}))?;
        if self.0.release == Release::V0_33 { Ok(stamped) } else { self.try_set_ready(&stamped, "True", "Ready") }
    }

    pub fn set_ready(&self, name: &str, status: &str, reason: &str) {
        self.try_set_ready(&self.0.class(name), status, reason).unwrap();
    }

    fn try_set_ready(&self, class: &Value, status: &str, reason: &str) -> Answer {
        let mut ready =
            json!({"type": "Ready", "status": status, "reason": reason, "message": "", "lastTransitionTime": NOW});
        if self.0.release > Release::V1_0 {
            ready["observedGeneration"] = class["metadata"]["generation"].clone();
        }
        self.0.api.merge("karpenter", &(Api::url(class) + "/status"), &json!({"status": {"conditions": [ready]}}))
    }

    /// Lets a terminating class go.
    pub fn finalize(&self, name: &str) {
        self.try_finalize(&self.0.class(name)).unwrap();
    }

    fn try_finalize(&self, class: &Value) -> Answer {
        self.0.api.merge("karpenter", &Api::url(class), &json!({"metadata": {"finalizers": null}}))
    }

    pub fn node_pool(&self, name: &str, class: &str, annotations: Value) -> Value {
        let spec = json!({"template": {"spec": {"nodeClassRef": self.reference(class), "requirements": []}}});
        self.0
            .api
            .apply("git", &self.object("NodePool", json!({"name": name, "annotations": annotations}), spec))
            .unwrap()
    }

    /// Launches a NodeClaim from the class as it is now. Its node joins at once.
    pub fn launch(&self, name: &str, class: &str, pool: &str) -> Value {
        let claim = self.0.api.apply("karpenter", &self.node_claim(name, &self.0.class(class), pool)).unwrap();
        let since = &claim["metadata"]["creationTimestamp"];
        let conditions = ["Launched", "Registered", "Initialized", "Ready"].map(
            |type_| json!({"type": type_, "status": "True", "reason": type_, "message": "", "lastTransitionTime": since}),
        );
        let status = json!({"status": {"conditions": conditions}});
        self.0.api.merge("karpenter", &(Api::url(&claim) + "/status"), &status).unwrap()
    }

    pub fn node_claim(&self, name: &str, class: &Value, pool: &str) -> Value {
        let metadata = json!({"name": name, "labels": {"karpenter.sh/nodepool": pool}, "annotations": annotations(self.0.release, &class["spec"])});
        let reference = self.reference(class["metadata"]["name"].as_str().unwrap());
        self.object("NodeClaim", metadata, json!({"nodeClassRef": reference, "requirements": []}))
    }

    /// Stamps the class, sets or clears `Drifted` on its NodeClaims, and returns the names of the drifted ones.
    pub fn reconcile(&self, class: &str) -> Vec<String> {
        self.stamp(class);
        let current = annotations(self.0.release, &self.0.class(class)["spec"]);
        let mut drifted = Vec::new();
        for claim in self
            .0
            .api
            .list(&self.0.nodes("nodeclaims"))
            .iter()
            .filter(|claim| claim["spec"]["nodeClassRef"]["name"] == class)
        {
            let is_drifted = claim["metadata"]["annotations"] != current;
            if is_drifted == condition(claim, "Drifted").is_null() {
                let mark = json!({"type": "Drifted", "status": "True", "reason": "NodeClassDrift", "message": "", "lastTransitionTime": NOW});
                let mut conditions = claim["status"]["conditions"].as_array().cloned().unwrap_or_default();
                conditions.retain(|condition| condition["type"] != "Drifted");
                conditions.extend(is_drifted.then_some(mark));
                let status = json!({"status": {"conditions": conditions}});
                self.0.api.merge("karpenter", &(Api::url(claim) + "/status"), &status).unwrap();
            }
            drifted.extend(is_drifted.then(|| claim["metadata"]["name"].as_str().unwrap().to_owned()));
        }
        drifted
    }

    fn object(&self, kind: &str, metadata: Value, spec: Value) -> Value {
        json!({"apiVersion": format!("karpenter.sh/{}", self.0.release.storage_version()), "kind": kind, "metadata": metadata, "spec": spec})
    }

    fn reference(&self, class: &str) -> Value {
        match self.0.release {
            Release::V0_33 => json!({"name": class}),
            _ => json!({"name": class, "group": "karpenter.k8s.aws", "kind": "EC2NodeClass"}),
        }
    }
}

/// What Karpenter stamps on a NodeClaim that it launches from this spec.
pub(super) fn annotations(release: Release, spec: &Value) -> Value {
    let untagged = json!({"subnetSelectorTerms": null, "securityGroupSelectorTerms": null, "amiSelectorTerms": null, "ipPrefixCount": null});
    let mut hashed = merged(spec.clone(), untagged);
    if release >= Release::V1_0 {
        let family = spec["amiFamily"].as_str().or(spec["amiSelectorTerms"][0]["alias"].as_str());
        hashed["amiFamily"] = json!(family.and_then(|family| family.split('@').next()).map(str::to_lowercase));
    }
    let hash = |value: &Value| hash(release, "", value).to_string();
    match release {
        Release::V0_33 => json!({HASH: hash(&hashed)}),
        Release::V1_0 => {
            json!({KUBELET_HASH: hash(&spec["kubelet"]), HASH: hash(&merged(hashed, json!({"kubelet": null}))), HASH_VERSION: release.hash_version()})
        }
        Release::V1_1 | Release::V1_14 => json!({HASH: hash(&hashed), HASH_VERSION: release.hash_version()}),
        Release::V1_15 => panic!("only the rig runs {release:?}"),
    }
}

/// Structs, maps and slices are all combined by XOR.
fn hash(release: Release, key: &str, value: &Value) -> u64 {
    let mut hasher = DefaultHasher::new();
    match value {
        Value::Object(map) => map.iter().fold(0, |sum, (key, value)| sum ^ hash(release, key, value)).hash(&mut hasher),
        Value::Array(items) => items.iter().fold(0, |sum, item| sum ^ hash(release, "", item)).hash(&mut hasher),
        // A Quantity exports only its format. Later releases hash its canonical text.
        Value::String(size) if key == "volumeSize" => {
            size.ends_with('i').hash(&mut hasher);
            (release > Release::V0_33).then(|| size.replace("1024Gi", "1Ti")).hash(&mut hasher);
        }
        other => other.to_string().hash(&mut hasher),
    }
    key.hash(&mut hasher);
    hasher.finish()
}
