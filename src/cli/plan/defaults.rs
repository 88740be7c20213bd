//! The defaults that Karpenter's CRDs add to a spec.

use serde_json::{Map, Value, json};

use crate::cluster::Kind;

/// A schema with nothing but the defaults, for where no CRD is at hand.
pub fn assumed(kind: Kind, version: &str) -> Value {
    let is_beta = version == "v1beta1";
    if kind == Kind::CLASS {
        let options = fields(json!({
            "httpEndpoint": "enabled",
            "httpProtocolIPv6": "disabled",
            "httpPutResponseHopLimit": if is_beta { 2 } else { 1 },
            "httpTokens": "required",
        }));
        return json!({"properties": {"metadataOptions": {"default": {}, "properties": options}}});
    }
    let budgets = json!({"default": [{}], "items": {"properties": fields(json!({"nodes": "10%"}))}});
    let expiry = fields(json!({"expireAfter": "720h"}));
    let (mut disruption, default, template) = match is_beta {
        true => {
            (fields(json!({"consolidationPolicy": "WhenUnderutilized", "expireAfter": "720h"})), json!({}), json!({}))
        }
        false => (
            fields(json!({"consolidationPolicy": "WhenEmptyOrUnderutilized"})),
            json!({"consolidateAfter": "0s"}),
            json!({"properties": {"spec": {"properties": expiry}}}),
        ),
    };
    disruption.insert("budgets".into(), budgets);
    json!({"properties": {"disruption": {"default": default, "properties": disruption}, "template": template}})
}

/// The `properties` of a schema that gives each field of `defaults` its value.
fn fields(defaults: Value) -> Map<String, Value> {
    defaults.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), json!({"default": value}))).collect()
}
