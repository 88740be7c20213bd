use std::ops::Deref;

use serde_json::{Value, json};

use super::plane::OPERATOR_USER;
use super::{Api, Karpenter, Operator, Plane, Release, Rig, Webhook, eventually, read_yaml, repo, until};

pub const DNS: &str = "169.254.20.10";
const DESIRED: &str = "/apis/nodeclass-keeper.dev/v1/desirednodeclasses";

/// `base` with a JSON merge patch applied.
pub fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// A realistic EC2NodeClass spec for the release.
pub fn spec(release: Release) -> Value {
    let discovery = json!([{"tags": {"karpenter.sh/discovery": "prod"}}]);
    let common = json!({
        "role": "KarpenterNodeRole-prod", "subnetSelectorTerms": discovery, "securityGroupSelectorTerms": discovery,
        "blockDeviceMappings": [{"deviceName": "/dev/xvda", "ebs": {"volumeSize": "50Gi", "volumeType": "gp3"}}],
    });
    let own = match release {
        Release::V0_33 => json!({"amiFamily": "AL2"}),
        _ => json!({"amiSelectorTerms": [{"alias": "al2023@v20250915"}], "kubelet": {"clusterDNS": [DNS]}}),
    };
    merged(common, own)
}

/// A DesiredNodeClass for [`spec`] with `edit` merged in, and `options` beside its template.
pub fn desired(release: Release, name: &str, edit: Value, options: Value) -> Value {
    let api_version = format!("karpenter.k8s.aws/{}", release.storage_version());
    let spec = json!({"template": {"apiVersion": api_version, "spec": merged(spec(release), edit)}});
    let mut metadata = json!({"name": name});
    if release == Release::V0_33 {
        // That release is older than the tests' Kubernetes, for which there is no AL2 image.
        metadata["annotations"] = json!({"nodeclass-keeper.dev/allow": "AMIVersionUnsupported"});
    }
    json!({"apiVersion": "nodeclass-keeper.dev/v1", "kind": "DesiredNodeClass", "metadata": metadata, "spec": merged(spec, options)})
}

/// Whether a pod is ready, and is not being deleted.
pub fn is_serving(pod: &Value) -> bool {
    condition(pod, "Ready")["status"] == "True" && pod["metadata"]["deletionTimestamp"].is_null()
}

/// Null if the object has no such condition.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

/// A control plane with what a cluster of one Karpenter release holds.
pub struct World {
    pub release: Release,
    pub conversion: Webhook,
    pub operator_token: String,
    plane: Plane,
}

impl Deref for World {
    type Target = Plane;

    fn deref(&self) -> &Plane {
        &self.plane
    }
}

impl World {
    /// With Karpenter's CRDs, and the operator's CRD and roles.
    pub fn new(release: Release) -> Self {
        Self::on(Plane::start(&[]), release).with_keeper().with_karpenter()
    }

    /// Like [`Self::new`], with the CRDs and the conversion of classes that the release itself has. Needs Go.
    pub fn released(release: Release) -> Self {
        let rig = Rig::start(release);
        let crds = rig.crds();
        let mut world = Self::on(Plane::start(&[]), release).with_keeper();
        world.conversion = Webhook::real_conversion(&world, rig);
        world.install(crds);
        world
    }

    /// With nothing installed.
    pub fn on(plane: Plane, release: Release) -> Self {
        Self { release, conversion: Webhook::lossy_conversion(&plane), operator_token: String::new(), plane }
    }

    pub fn with_keeper(mut self) -> Self {
        for file in [
            "deploy/base/namespace.yaml",
            "deploy/base/rbac.yaml",
            "crds/desirednodeclasses.yaml",
            "crds/nodeclassrollouts.yaml",
        ] {
            self.apply_file(file);
        }
        self.wait_until_served(DESIRED);
        self.wait_until_served("/apis/nodeclass-keeper.dev/v1/nodeclassrollouts");
        self.operator_token = self.token_of("nodeclass-keeper", "nodeclass-keeper");
        self
    }

    /// What the chart value `rollouts.enabled` grants. Before Kubernetes 1.30 that is all but the patching of Nodes.
    pub fn grant_rollout_rights(&self) {
        let has_policies = self.minor_version() >= 30;
        for mut object in read_yaml(repo("deploy/rollouts/rollouts.yaml")) {
            if let Some(rules) = object.get_mut("rules").and_then(Value::as_array_mut) {
                rules.retain(|rule| has_policies || rule["verbs"] != json!(["patch"]));
            }
            if has_policies || !object["kind"].as_str().unwrap().starts_with("Validating") {
                self.api.apply("git", &object).unwrap();
            }
        }
        // Not by a request of its own, which would be in the audit log.
        let attributes = json!({"verb": "list", "resource": "nodes"});
        let review = json!({"spec": {"user": OPERATOR_USER, "resourceAttributes": attributes}});
        let ask = || self.api.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).unwrap();
        until(ask, |answer| answer["status"]["allowed"] == true);
    }

    /// The operator's requests about pods.
    pub fn pod_reads(&self) -> Vec<String> {
        self.audit().into_iter().filter(|request| request.contains("/pods?")).collect()
    }

    pub fn with_karpenter(mut self) -> Self {
        self.upgrade(self.release);
        self
    }

    pub fn token_of(&self, namespace: &str, account: &str) -> String {
        let url = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let request = json!({"spec": {"expirationSeconds": 7 * 24 * 3600}});
        self.api.post(&url, &request).unwrap()["status"]["token"].as_str().unwrap().into()
    }

    /// For the ServiceAccount that Karpenter's chart makes, here with every right.
    pub fn karpenter_token(&self) -> String {
        let (name, namespace) = ("karpenter", "kube-system");
        let account =
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}});
        let binding = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": name},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
        });
        for object in [account, binding] {
            eventually(|| self.api.apply("helm", &object).map_err(|refusal| refusal.message));
        }
        let token = self.token_of(namespace, name);
        let api = self.api_as(&token);
        eventually(|| api.try_get("/api/v1/nodes").map_err(|refusal| refusal.message));
        token
    }

    pub fn api_as(&self, token: &str) -> Api {
        Api::new(&self.url, Some(self.tls.cert.der()), Some(token))
    }

    pub fn apply_file(&self, path: &str) {
        read_yaml(repo(path)).iter().for_each(|object| drop(self.api.apply("git", object).unwrap()));
    }

    /// Installs the CRDs of `release` over whatever is there.
    pub fn upgrade(&mut self, release: Release) {
        self.release = release;
        self.install(release.crds());
    }

    pub(super) fn install(&self, [mut class, claim, mut pool]: [Value; 3]) {
        let release = self.release;
        if release == Release::V1_0 {
            let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": self.conversion.client_config});
            class["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
            pool["spec"]["conversion"] = class["spec"]["conversion"].clone();
        }
        for crd in [class, claim, pool] {
            if release > Release::V1_0 {
                // As Karpenter's own migration does before v1beta1 may go. There is nothing to patch the first time.
                let _ = self.api.merge(
                    "karpenter",
                    &(Api::url(&crd) + "/status"),
                    &json!({"status": {"storedVersions": ["v1"]}}),
                );
            }
            self.api.apply("helm", &crd).unwrap();
        }
        [self.classes(), self.nodes("nodeclaims"), self.nodes("nodepools")]
            .iter()
            .for_each(|url| self.wait_until_served(url));
    }

    /// Changes the schema of one field of the class's spec, and waits until a spec with `accepted` is.
    pub fn retype(&self, field: &str, schema: Value, accepted: Value) {
        let mut crd =
            self.api.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/ec2nodeclasses.karpenter.k8s.aws");
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"][field] = schema;
        self.api.merge("helm", &Api::url(&crd), &json!({"spec": {"versions": crd["spec"]["versions"]}})).unwrap();
        until(|| self.probe(json!({field: accepted})), Result::is_ok).unwrap();
    }

    /// What the server would store for a new class, as a way to tell that it has caught up with a change.
    pub fn probe(&self, edit: Value) -> super::api::Answer {
        let url = format!("{}?fieldManager=probe&dryRun=All", self.class_url("probe"));
        self.api.send("PATCH", &url, "application/apply-patch+yaml", &self.manifest("probe", edit))
    }

    fn wait_until_served(&self, collection: &str) {
        eventually(|| self.api.try_get(&format!("{collection}?resourceVersion=0")).map_err(|refusal| refusal.message));
    }

    pub fn operator(&self) -> Operator {
        Operator::start(self, &self.url, &["--log-level=debug"])
    }

    pub fn karpenter(&self) -> Karpenter<'_> {
        Karpenter(self)
    }

    pub fn classes(&self) -> String {
        format!("/apis/karpenter.k8s.aws/{}/ec2nodeclasses", self.release.storage_version())
    }

    /// The collection `nodeclaims` or `nodepools`.
    pub fn nodes(&self, plural: &str) -> String {
        format!("/apis/karpenter.sh/{}/{plural}", self.release.storage_version())
    }

    pub fn class_url(&self, name: &str) -> String {
        format!("{}/{name}", self.classes())
    }

    pub fn dncs(&self) -> String {
        DESIRED.into()
    }

    pub fn dnc_url(&self, name: &str) -> String {
        format!("{DESIRED}/{name}")
    }

    pub fn class(&self, name: &str) -> Value {
        self.api.get(&self.class_url(name))
    }

    pub fn dnc(&self, name: &str) -> Value {
        self.api.get(&self.dnc_url(name))
    }

    /// An EC2NodeClass manifest for [`spec`] with `edit` merged in.
    pub fn manifest(&self, name: &str, edit: Value) -> Value {
        let api_version = format!("karpenter.k8s.aws/{}", self.release.storage_version());
        json!({"apiVersion": api_version, "kind": "EC2NodeClass", "metadata": {"name": name}, "spec": merged(spec(self.release), edit)})
    }

    /// Makes a class at v1beta1 with Karpenter's finalizer, as every cluster from before 1.0 has them.
    pub fn born_at_v1beta1(&self, name: &str) -> Value {
        let mut old = self
            .manifest(name, json!({"amiFamily": "AL2023", "kubelet": null, "amiSelectorTerms": [{"id": "ami-0123"}]}));
        old["apiVersion"] = "karpenter.k8s.aws/v1beta1".into();
        self.api.apply("terraform", &old).unwrap();
        self.api
            .merge(
                "karpenter",
                &Api::url(&old),
                &json!({"metadata": {"finalizers": ["karpenter.k8s.aws/termination"]}}),
            )
            .unwrap()
    }

    /// Applies a DesiredNodeClass: see [`desired`].
    pub fn declare(&self, name: &str, edit: Value, options: Value) {
        self.api.apply("git", &desired(self.release, name, edit, options)).unwrap();
    }

    /// Sets the reasons that a DesiredNodeClass allows, or with null removes them.
    pub fn allow(&self, name: &str, reasons: impl Into<Value>) {
        let patch = json!({"metadata": {"annotations": {"nodeclass-keeper.dev/allow": reasons.into()}}});
        self.api.merge("admin", &self.dnc_url(name), &patch).unwrap();
    }

    /// Declares, and returns the class once it is in sync.
    #[track_caller]
    pub fn keep(&self, name: &str, edit: Value, options: Value) -> Value {
        self.declare(name, edit, options);
        self.synced(name, "InSync");
        self.class(name)
    }

    /// Waits for a reason on the current generation, and returns the DesiredNodeClass.
    #[track_caller]
    pub fn reaches(&self, name: &str, type_: &str, reason: &str) -> Value {
        eventually(|| {
            let dnc = self.dnc(name);
            let current = dnc["status"]["observedGeneration"] == dnc["metadata"]["generation"];
            match current && condition(&dnc, type_)["reason"] == reason {
                true => Ok(dnc),
                false => Err(format!("{name} is not {reason} but {}", condition(&dnc, type_))),
            }
        })
    }

    #[track_caller]
    pub fn synced(&self, name: &str, reason: &str) -> Value {
        self.reaches(name, "Synced", reason)
    }

    /// Waits for a `Synced` reason, and returns its message.
    #[track_caller]
    pub fn message(&self, name: &str, reason: &str) -> String {
        condition(&self.synced(name, reason), "Synced")["message"].as_str().unwrap().into()
    }

    /// Merges `edit` into the class's spec as the manager `rival`.
    pub fn damage(&self, name: &str, edit: Value) -> Value {
        self.api.merge("rival", &self.class_url(name), &json!({"spec": edit})).unwrap()
    }

    /// Waits until the class has the spec of `earlier`, and returns it.
    #[track_caller]
    pub fn restored(&self, earlier: &Value) -> Value {
        until(|| self.class(earlier["metadata"]["name"].as_str().unwrap()), |now| now["spec"] == earlier["spec"])
    }

    /// The Events about a DesiredNodeClass, as `Reason: note`.
    pub fn events(&self, name: &str) -> Vec<String> {
        let mut events = self.api.list("/apis/events.k8s.io/v1/namespaces/default/events");
        events.retain(|event| event["regarding"]["name"] == name && event["regarding"]["kind"] == "DesiredNodeClass");
        events.sort_by_key(|event| event["eventTime"].to_string());
        events.iter().map(|e| format!("{}: {}", e["reason"].as_str().unwrap(), e["note"].as_str().unwrap())).collect()
    }

    /// Waits for an Event that starts with `text`, and returns it whole.
    #[track_caller]
    pub fn event(&self, name: &str, text: &str) -> String {
        eventually(|| {
            self.events(name)
                .into_iter()
                .find(|event| event.starts_with(text))
                .ok_or_else(|| format!("{:?}", self.events(name)))
        })
    }
}
