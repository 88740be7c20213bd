//! The requests about rollouts.

use std::sync::Arc;

use http::Method;
use kube::core::Request;
use kube::core::params::{Patch, PatchParams};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::objects::JSON;
use super::{Cluster, Error, Resource};
use crate::NAME;
use crate::api::CLASS_LABEL;
use crate::class::write::{guarded, set};
use crate::karpenter::scratch;
use crate::rollout::{Rollout, RolloutWrite};

impl Cluster {
    /// Returns the rollouts of one class, or of all. A long name is cut short in the label, so others may be among them.
    pub async fn rollouts(&self, class: Option<&str>) -> Result<Vec<Arc<Rollout>>, Error> {
        let (mut all, mut params) = (Vec::new(), Self::pages());
        params.label_selector = class.map(|class| format!("{CLASS_LABEL}={}", scratch::label(class)));
        self.for_each(Resource::ROLLOUT, params, |rollout| all.push(rollout)).await.map(|()| all)
    }

    pub async fn rollout(&self, name: &str) -> Result<Option<Rollout>, Error> {
        self.get(&format!("{}/{name}", Resource::ROLLOUT.url())).await
    }

    /// Returns the rollout as it is stored, unless it was deleted. `specs` are those whose secrets a refusal could quote.
    pub async fn write_rollout(&self, write: &RolloutWrite, specs: &[&Value]) -> Result<Option<Rollout>, Error> {
        let url = Resource::ROLLOUT.url();
        match write {
            RolloutWrite::Create(rollout) => {
                let object = json!({
                    "apiVersion": Resource::ROLLOUT.api_version(),
                    "kind": "NodeClassRollout",
                    "metadata": {"name": rollout.name(), "labels": {CLASS_LABEL: scratch::label(&rollout.spec.class)}},
                    "spec": rollout.spec,
                    "status": rollout.status,
                });
                self.send(Method::POST, &format!("{url}?fieldManager={NAME}"), (JSON, object.to_string()), specs).await
            }
            RolloutWrite::Update(rollout) => {
                let version = rollout.metadata.resource_version.as_deref().unwrap_or_default();
                let patch =
                    guarded(version, [set(&["spec"], json!(rollout.spec)), set(&["status"], json!(rollout.status))]);
                let request =
                    Request::new(url).patch(rollout.name(), &PatchParams::apply(NAME), &Patch::<()>::Json(patch));
                self.send_patch(request, specs).await
            }
            RolloutWrite::Delete(rollout) => {
                let options = json!({"preconditions": {"resourceVersion": rollout.metadata.resource_version}});
                let url = format!("{url}/{}", rollout.name());
                self.send::<IgnoredAny>(Method::DELETE, &url, (JSON, options.to_string()), specs).await.map(|_| None)
            }
        }
    }

    /// Returns the user that these credentials stand for. Every client may ask that.
    pub async fn user(&self) -> Result<Option<String>, Error> {
        let url = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
        let review: Value = self.send(Method::POST, url, (JSON, "{}".into()), &[]).await?;
        Ok(review.pointer("/status/userInfo/username").and_then(Value::as_str).map(String::from))
    }
}
