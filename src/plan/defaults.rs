//! The defaults that Karpenter's CRDs add to a spec.

use serde_json::{Map, Value, json};

use crate::api::Warning;
use crate::karpenter::Kind;
use crate::spec::{self, Path};
use crate::text;

pub const RESTORED: &str = "DefaultRestored";

/// Names the keys that were in the `earlier` spec and are not in the one that is `written`, yet are in it once it is
/// `defaulted`. Whoever removed one may believe that its effect has gone.
pub fn restored(earlier: &Value, written: &Value, defaulted: &Value) -> Option<Warning> {
    let added = |spec| spec::diff(&Path::spec(), spec, written).into_iter().filter(|it| it.have.is_none());
    let removed: Vec<_> = added(earlier).map(|it| it.path).collect();
    let back = added(defaulted).filter(|it| removed.contains(&it.path));
    let back = text::list(back.map(|it| format!("{} is {}", it.path, it.shown_want().unwrap_or_default())));
    let message =
        format!("A key that is removed takes Karpenter's default: {back}. For another value, spell that out.");
    (!back.is_empty()).then(|| Warning::new(RESTORED, message))
}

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
