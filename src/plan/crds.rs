//! Karpenter's CRDs, as far as they can stand in for the API server.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::server::ApiServer;
use super::{NoPlan, defaults};
use crate::Failure;
use crate::karpenter::{Crd, Kind};
use crate::manifests::Input;
use crate::spec::{self, Path, schema};
use crate::text;

#[derive(Default)]
pub struct Crds {
    pub class: Option<Stored>,
    pub pool: Option<Stored>,
    /// Only of a cluster.
    pub claim: Option<Crd>,
}

/// The version at which a CRD stores its objects.
pub struct Stored {
    pub version: String,
    /// Of `spec`.
    schema: Value,
}

impl Crds {
    pub fn read(paths: &[PathBuf]) -> Result<Self, Failure> {
        let kind = ("apiextensions.k8s.io", "CustomResourceDefinition");
        let input = Input::read(paths, &[kind])?;
        let find = |of: Kind| Stored::of(&input.of(kind).find(|crd| crd.name == of.crd_name())?.object);
        match (find(Kind::CLASS), find(Kind::NODE_POOL)) {
            (None, None) if !paths.is_empty() => Err(format!(
                "the paths after --crd have neither {} nor {} with a schema. `kubectl get crd NAME -o yaml` prints one",
                Kind::CLASS.crd_name(),
                Kind::NODE_POOL.crd_name()
            )),
            (class, pool) => Ok(Self { class, pool, claim: None }),
        }
    }

    pub async fn installed(cluster: &impl ApiServer) -> Result<Self, NoPlan> {
        let (class, pool) = (cluster.crd::<Value>(Kind::CLASS), cluster.crd::<Value>(Kind::NODE_POOL));
        let (class, pool, claim) =
            futures::try_join!(class, pool, cluster.crd(Kind::NODE_CLAIM)).map_err(NoPlan::Read)?;
        let missing = || {
            let name = Kind::CLASS.crd_name();
            format!("{}: Karpenter's CRD {name} is not installed. Is this the right cluster?", cluster.url())
        };
        let class = class.as_ref().and_then(Stored::of).ok_or_else(missing).map_err(NoPlan::Unusable)?;
        Ok(Self { class: Some(class), pool: pool.as_ref().and_then(Stored::of), claim })
    }

    pub fn with_schemas_of(self, given: Self) -> Result<Self, Failure> {
        let choose = |installed: Option<Stored>, given: Option<Stored>| match (installed, given) {
            (Some(installed), Some(given)) if installed.version != given.version => Err(format!(
                "the CRD after --crd stores {}, and the cluster's stores {}. Leave out --crd",
                given.version, installed.version
            )),
            (installed, given) => Ok(given.or(installed)),
        };
        Ok(Self { class: choose(self.class, given.class)?, pool: choose(self.pool, given.pool)?, ..self })
    }

    pub fn of(&self, kind: Kind) -> Option<&Stored> {
        if kind == Kind::CLASS { self.class.as_ref() } else { self.pool.as_ref() }
    }

    /// The CRD of classes as the operator sees it. With none at hand, it is taken to store `version`.
    pub fn for_operator(&self, version: &str) -> Arc<Crd> {
        let version = self.class.as_ref().map_or(version, |stored| &stored.version);
        Crd::deserialize(json!({"spec": {"versions": [{"name": version, "storage": true}]}})).unwrap_or_default().into()
    }

    /// `version` is the one that `spec` is written for.
    pub fn with_defaults(&self, kind: Kind, version: &str, spec: &Value) -> Value {
        let mut spec = spec.clone();
        match self.of(kind) {
            Some(stored) => schema::apply_defaults(&stored.schema, &mut spec),
            None => schema::apply_defaults(&defaults::assumed(kind, version), &mut spec),
        }
        spec
    }

    /// The spec that the server would store, or why it would not.
    pub fn dry_run(&self, kind: Kind, version: &str, spec: &Value) -> Result<Value, String> {
        let spec = self.with_defaults(kind, version, spec);
        let Some(Stored { schema, .. }) = self.of(kind) else { return Ok(spec) };
        let misfits = schema::misfits(schema, &spec, &Path::spec());
        let breaches = schema::breaches(schema, &spec, &Path::spec());
        let faults = misfits.iter().map(|it| it as &dyn Display).chain(breaches.iter().map(|it| it as &dyn Display));
        match text::list(faults) {
            faults if faults.is_empty() => Ok(spec),
            faults => Err(format!("It does not fit the CRD: {faults}")),
        }
    }
}

impl Stored {
    fn of(crd: &Value) -> Option<Self> {
        let stored =
            spec::items(crd, "/spec/versions").iter().find(|it| it.get("storage") == Some(&Value::Bool(true)))?;
        let root = stored.pointer("/schema/openAPIV3Schema")?;
        let schema = root.pointer("/properties/spec").cloned().unwrap_or_default();
        Some(Self { version: stored.get("name")?.as_str()?.into(), schema })
    }
}
