//! Single requests, by what they are for.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::Method;
use http::header::CONTENT_TYPE;
use json_patch::PatchOperation;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Event;
use kube::core::Request;
use kube::core::params::{Patch, PatchParams, ValidationDirective};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::resource::Desired;
use super::{Cluster, Error, Kind, Resource};
use crate::api::{DesiredNodeClass, FINALIZER, Status};
use crate::class::Write;
use crate::class::write::{guarded, set};
use crate::gate::Question;
use crate::karpenter::{Class, Crd, NodeClaim, NodePool, Usage};
use crate::{COMMANDS_MANAGER, NAME};

pub(super) const JSON: &str = "application/json";

#[derive(Clone, Copy)]
pub enum PatchMode {
    Store,
    DryRun,
    LenientDryRun,
}

impl Cluster {
    pub(super) async fn get<T: DeserializeOwned>(&self, url: &str) -> Result<Option<T>, Error> {
        match self.send(Method::GET, url, (JSON, String::new()), &[]).await {
            Err(Error::NotFound) => Ok(None),
            other => other.map(Some),
        }
    }

    /// The 34 of Kubernetes 1.34. Every client may read it.
    pub async fn kubernetes_minor(&self) -> Result<Option<u32>, Error> {
        let version: Option<Value> = self.get("/version").await?;
        // EKS says "34+".
        Ok(version.and_then(|version| version.get("minor")?.as_str()?.trim_end_matches('+').parse().ok()))
    }

    pub async fn crd<T: DeserializeOwned>(&self, kind: Kind) -> Result<Option<T>, Error> {
        self.get(&format!("{}/{}", Resource::CRD.url(), kind.crd_name())).await
    }

    /// Every object of one of Karpenter's kinds; none if its CRD is not installed.
    async fn list_stored<T: DeserializeOwned>(&self, kind: Kind) -> Result<Option<Vec<T>>, Error> {
        let Some(crd) = self.crd::<Crd>(kind).await? else { return Ok(None) };
        self.list(kind.at(crd.storage_version())).await.map(Some)
    }

    /// What uses each class, read from the server. The function that it returns takes a class's name.
    pub async fn usage(&self) -> Result<impl Fn(&str) -> Usage + use<>, Error> {
        let claims = self.list_stored::<NodeClaim>(Kind::NODE_CLAIM).await?;
        let unused = Usage { claims: claims.as_ref().map(|_| Vec::new()), pools: Vec::new() };
        let mut by_class = BTreeMap::<Option<String>, Usage>::new();
        for claim in claims.into_iter().flatten() {
            by_class.entry(claim.class.clone()).or_default().claims.get_or_insert_default().push(Arc::new(claim));
        }
        for pool in self.list_stored::<NodePool>(Kind::NODE_POOL).await?.into_iter().flatten() {
            by_class.entry(pool.class.clone()).or_insert_with(|| unused.clone()).pools.push(Arc::new(pool));
        }
        Ok(move |name: &str| by_class.get(&Some(name.into())).unwrap_or(&unused).clone())
    }

    pub async fn class(&self, version: &str, name: &str) -> Result<Option<Class>, Error> {
        self.get(&class_url(version, name)).await
    }

    /// What the server would store. It stores nothing.
    pub async fn dry_run(&self, version: &str, question: &Question, quotable: &[&Value]) -> Result<Class, Error> {
        let specs = [quotable, &[&question.target.spec]].concat();
        self.try_write(Kind::CLASS.at(version), &question.target.name, &question.write, &specs).await
    }

    /// The same for any write to a class or a NodePool.
    pub async fn try_write<T: DeserializeOwned>(
        &self,
        resource: Resource<'_>,
        name: &str,
        write: &Write,
        specs: &[&Value],
    ) -> Result<T, Error> {
        let ask = |mode| self.write::<T>(resource, name, write, mode, specs);
        match ask(PatchMode::DryRun).await {
            // The server stops at unknown fields, and the keys of a map where a list belongs count as such.
            Err(Error::Refused(unknown)) if unknown.starts_with("unknown field") => {
                match ask(PatchMode::LenientDryRun).await {
                    Err(Error::Refused(rest)) => Err(Error::Refused(format!("{rest}; {unknown}"))),
                    _ => Err(Error::Refused(unknown)),
                }
            }
            answer => answer,
        }
    }

    /// `specs` are those whose secrets a refusal could quote.
    pub async fn patch(
        &self,
        resource: Resource<'_>,
        name: &str,
        write: &Write,
        mode: PatchMode,
        specs: &[&Value],
    ) -> Result<Class, Error> {
        self.write(resource, name, write, mode, specs).await
    }

    async fn write<T: DeserializeOwned>(
        &self,
        resource: Resource<'_>,
        name: &str,
        write: &Write,
        mode: PatchMode,
        specs: &[&Value],
    ) -> Result<T, Error> {
        // Without Strict, a patch with a misplaced key is accepted and the key dropped. What is stored has passed a
        // strict dry run, and must get through even if the CRD has lost a field since; its answer is checked.
        let validation = match mode {
            PatchMode::DryRun => ValidationDirective::Strict,
            PatchMode::Store | PatchMode::LenientDryRun => ValidationDirective::Ignore,
        };
        let dry_run = !matches!(mode, PatchMode::Store);
        let params = PatchParams { dry_run, field_validation: Some(validation), ..PatchParams::apply(NAME) };
        let request = match write {
            Write::Apply(object) => Request::new(resource.url()).patch(name, &params.force(), &Patch::Apply(object)),
            Write::Rewrite(patch) => {
                Request::new(resource.url()).patch(name, &params, &Patch::<()>::Json(patch.clone()))
            }
        };
        self.send_patch(request, specs).await
    }

    pub(super) async fn send_patch<T: DeserializeOwned>(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
        specs: &[&Value],
    ) -> Result<T, Error> {
        let (head, body) = request.map_err(|error| Error::Refused(error.to_string()))?.into_parts();
        let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or(JSON);
        let body = yaml_safe(&String::from_utf8_lossy(&body));
        self.send(Method::PATCH, &head.uri.to_string(), (content_type, body), specs).await
    }

    /// A JSON merge patch.
    pub async fn merge(&self, resource: Resource<'_>, name: &str, patch: Value, manager: &str) -> Result<(), Error> {
        let request = Request::new(resource.url()).patch(name, &PatchParams::apply(manager), &Patch::Merge(patch));
        self.send_patch::<IgnoredAny>(request, &[]).await.map(drop)
    }

    /// Deletes the class only if it is still as it was read.
    pub async fn delete_class(&self, version: &str, class: &Class, specs: &[&Value]) -> Result<(), Error> {
        let options = json!({"preconditions": {"uid": class.uid, "resourceVersion": class.resource_version}});
        let url = class_url(version, &class.name);
        self.send::<IgnoredAny>(Method::DELETE, &url, (JSON, options.to_string()), specs).await.map(drop)
    }

    pub async fn desired(&self, name: &str) -> Result<Option<DesiredNodeClass>, Error> {
        Ok(self.get(&format!("{}/{name}", Resource::DESIRED.url())).await?.map(|Desired(desired)| desired))
    }

    pub async fn all_desired(&self) -> Result<Vec<DesiredNodeClass>, Error> {
        Ok(self.list(Resource::DESIRED).await?.into_iter().map(|Desired(desired)| desired).collect())
    }

    pub async fn write_status(
        &self,
        desired: &DesiredNodeClass,
        status: &Status,
        specs: &[&Value],
    ) -> Result<DesiredNodeClass, Error> {
        let (params, patch) = (PatchParams::apply(NAME), unless_changed(desired, set(&["status"], json!(status))));
        let request =
            Request::new(Resource::DESIRED.url()).patch_subresource("status", desired.name(), &params, &patch);
        self.send_patch(request, specs).await.map(|Desired(stored)| stored)
    }

    pub async fn set_finalizer(
        &self,
        desired: &DesiredNodeClass,
        present: bool,
        specs: &[&Value],
    ) -> Result<DesiredNodeClass, Error> {
        let others = desired.metadata.finalizers.iter().flatten().map(String::as_str).filter(|f| *f != FINALIZER);
        let finalizers = set(&["metadata", "finalizers"], others.chain(present.then_some(FINALIZER)).collect());
        let (params, patch) = (PatchParams::apply(NAME), unless_changed(desired, finalizers));
        let request = Request::new(Resource::DESIRED.url()).patch(desired.name(), &params, &patch);
        self.send_patch(request, specs).await.map(|Desired(stored)| stored)
    }

    /// Sets or removes annotations in a person's name, unless the resource has been replaced since it was read.
    pub async fn annotate(&self, desired: &DesiredNodeClass, edits: BTreeMap<&str, Option<&str>>) -> Result<(), Error> {
        let patch = json!({"metadata": {"uid": desired.uid(), "annotations": edits}});
        let params = PatchParams::apply(COMMANDS_MANAGER);
        let request = Request::new(Resource::DESIRED.url()).patch(desired.name(), &params, &Patch::Merge(patch));
        self.send_patch::<IgnoredAny>(request, &[&desired.spec.template.spec]).await.map(drop)
    }

    /// Events about cluster-scoped objects live in the namespace `default`.
    pub async fn create_event(&self, event: &Event) -> Result<(), Error> {
        let url = "/api/v1/namespaces/default/events";
        self.send::<IgnoredAny>(Method::POST, url, (JSON, json!(event).to_string()), &[]).await.map(drop)
    }

    pub async fn lease(&self, namespace: &str) -> Result<Option<Lease>, Error> {
        self.get(&format!("{}/{NAME}", leases_url(namespace))).await
    }

    /// The operator's, in whichever namespace it is installed. The operator itself may read only the one in its own, and so
    /// may a command that runs in its pod.
    pub async fn leases(&self) -> Result<Vec<Lease>, Error> {
        let mut all = Vec::new();
        let named = Self::pages().fields(&format!("metadata.name={NAME}"));
        match self.for_each(Resource::LEASE, named, |lease| all.push(lease)).await {
            Err(denied @ Error::Denied(_)) => Ok(vec![self.lease(self.default_namespace()).await?.ok_or(denied)?]),
            listed => listed.map(|()| all),
        }
    }

    /// Creates the lease, or replaces it if it is still as it was read.
    pub async fn write_lease(&self, namespace: &str, lease: &Lease) -> Result<Lease, Error> {
        let (method, url) = match lease.metadata.resource_version {
            Some(_) => (Method::PUT, format!("{}/{NAME}", leases_url(namespace))),
            None => (Method::POST, leases_url(namespace)),
        };
        self.send(method, &format!("{url}?fieldManager={NAME}"), (JSON, json!(lease).to_string()), &[]).await
    }
}

fn unless_changed(desired: &DesiredNodeClass, operation: PatchOperation) -> Patch<()> {
    Patch::Json(guarded(desired.metadata.resource_version.as_deref().unwrap_or_default(), [operation]))
}

fn class_url(version: &str, name: &str) -> String {
    format!("{}/{name}", Kind::CLASS.at(version).url())
}

fn leases_url(namespace: &str) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
}

/// JSON that means the same as YAML. The server parses an apply as YAML, which refuses some raw characters and
/// takes others for line breaks.
fn yaml_safe(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                safe.push_str(&format!("\\u{:04x}", u32::from(c)));
            }
            _ => safe.push(c),
        }
    }
    safe
}
