//! Karpenter's CRDs: small fixtures, or the released ones in `KARPENTER_CRDS/<release>/`.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::{merged, read_yaml};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Release {
    V0_33,
    V1_0,
    V1_1,
    V1_14,
    V1_15,
}

impl Release {
    /// Those that have fixtures. The CRDs of v1.15 come only from the rig.
    pub const ALL: [Self; 4] = [Self::V0_33, Self::V1_0, Self::V1_1, Self::V1_14];

    /// The release whose real controllers the tests run: `RIG`, or else v1.14.
    pub fn of_rig() -> Self {
        match std::env::var("RIG").as_deref() {
            Ok("v1.14") | Err(_) => Self::V1_14,
            Ok("v1.15") => Self::V1_15,
            Ok(other) => panic!("RIG is {other}. Use v1.14 or v1.15"),
        }
    }

    /// Its folder in tests/rig, where it has one.
    pub fn name(self) -> &'static str {
        ["v0.33", "v1.0", "v1.1", "v1.14", "v1.15"][self as usize]
    }

    pub fn hash_version(self) -> &'static str {
        ["v1", "v3", "v4", "v5", "v6"][self as usize]
    }

    pub fn storage_version(self) -> &'static str {
        if self == Self::V0_33 { "v1beta1" } else { "v1" }
    }

    /// The CRDs of EC2NodeClass, NodeClaim and NodePool, without conversion webhooks.
    pub fn crds(self) -> [Value; 3] {
        let kinds = [
            ("karpenter.k8s.aws", "ec2nodeclasses", "EC2NodeClass"),
            ("karpenter.sh", "nodeclaims", "NodeClaim"),
            ("karpenter.sh", "nodepools", "NodePool"),
        ];
        kinds.map(|(group, plural, kind)| match std::env::var_os("KARPENTER_CRDS").map(PathBuf::from) {
            Some(folder) => {
                let tag = ["v0.33.0", "v1.0.2", "v1.1.0", "v1.14.1"][self as usize];
                let crd = read_yaml(folder.join(tag).join(format!("{group}_{plural}.yaml"))).remove(0);
                merged(crd, json!({"spec": {"conversion": null}}))
            }
            None => self.fixture(group, plural, kind),
        })
    }

    fn fixture(self, group: &str, plural: &str, kind: &str) -> Value {
        let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let version = |name: &str| {
            let spec = if kind == "EC2NodeClass" { self.class_spec(name == "v1") } else { open.clone() };
            json!({
                "name": name, "served": true, "storage": name == self.storage_version(), "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": object(&[("spec", spec), ("status", open.clone())])},
            })
        };
        let mut versions = vec![version(self.storage_version())];
        versions.extend((self == Self::V1_0).then(|| version("v1beta1")));
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": "Cluster", "names": {"plural": plural, "kind": kind}, "versions": versions},
        })
    }

    fn class_spec(self, v1: bool) -> Value {
        let [text, integer, flag] = ["string", "integer", "boolean"].map(|name| json!({"type": name}));
        let list = |items: Value| json!({"type": "array", "maxItems": 50, "items": items});
        let map = json!({"type": "object", "additionalProperties": text});
        let terms = list(object(&[
            ("id", text.clone()),
            ("alias", text.clone()),
            ("name", text.clone()),
            ("tags", map.clone()),
        ]));
        let size = json!({"type": "string", "pattern": "^[0-9]+[GT]i?$"});
        let ebs = object(&[
            ("volumeSize", size),
            ("volumeType", text.clone()),
            ("encrypted", flag.clone()),
            ("throughput", integer.clone()),
        ]);
        let disk = object(&[("deviceName", text.clone()), ("ebs", ebs), ("rootVolume", flag.clone())]);
        let default = |schema: &Value, value: Value| merged(schema.clone(), json!({"default": value}));
        let metadata_options = object(&[
            ("httpEndpoint", default(&text, json!("enabled"))),
            ("httpProtocolIPv6", default(&text, json!("disabled"))),
            ("httpPutResponseHopLimit", default(&integer, json!(if v1 { 1 } else { 2 }))),
            ("httpTokens", default(&text, json!("required"))),
        ]);
        // The default of the whole object, which in Karpenter 1.0's v1beta1 differs from that of the field.
        let hops = if self == Self::V0_33 { 2 } else { 1 };
        let rule =
            |rule: &str, message: &str| json!({"x-kubernetes-validations": [{"rule": rule, "message": message}]});
        let role = if self < Self::V1_14 { rule("self == oldSelf", "immutable field changed") } else { json!({}) };

        let mut fields = vec![
            ("role", merged(text.clone(), role)),
            ("blockDeviceMappings", list(disk)),
            ("metadataOptions", default(&metadata_options, json!({"httpPutResponseHopLimit": hops}))),
            ("detailedMonitoring", flag),
            ("tags", map),
        ];
        fields.extend(["amiFamily", "instanceProfile", "userData", "context"].map(|name| (name, text.clone())));
        fields.extend(
            ["amiSelectorTerms", "subnetSelectorTerms", "securityGroupSelectorTerms"].map(|name| (name, terms.clone())),
        );
        fields.extend(
            v1.then(|| ("kubelet", object(&[("clusterDNS", list(text.clone())), ("maxPods", integer.clone())]))),
        );
        fields.extend((self == Self::V1_14).then_some(("ipPrefixCount", integer)));
        let spec = merged(object(&fields), json!({"required": ["subnetSelectorTerms", "securityGroupSelectorTerms"]}));
        merged(spec, rule("has(self.role) != has(self.instanceProfile)", "set either role or instanceProfile"))
    }
}

fn object(fields: &[(&str, Value)]) -> Value {
    let properties: Map<_, _> = fields.iter().map(|(name, schema)| (name.to_string(), schema.clone())).collect();
    json!({"type": "object", "properties": properties})
}
