//! Objects as etcd holds them. Unlike a restore through the API server, this keeps uids and times.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Api, Plane};

impl Plane {
    /// Stores a custom resource, a Node, a Pod or a ReplicaSet, and waits until the API server has it.
    pub fn put_into_etcd(&self, object: &Value) {
        let url = Api::url(object);
        let (name, namespace) = (object["metadata"]["name"].as_str().unwrap(), &object["metadata"]["namespace"]);
        let key = match (object["kind"].as_str().unwrap(), namespace.as_str()) {
            ("Node", _) => format!("/registry/minions/{name}"),
            (kind @ ("Pod" | "ReplicaSet"), Some(namespace)) => {
                format!("/registry/{}s/{namespace}/{name}", kind.to_lowercase())
            }
            _ => url.replace("/apis/", "/registry/").replacen("/v1/", "/", 1),
        };
        let pair = json!({"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(object.to_string())});
        Api::new(&self.etcd_url, None, None).post("/v3/kv/put", &pair).unwrap();
        super::until(|| self.api.get(&url), Value::is_object);
    }
}
