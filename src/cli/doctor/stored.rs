//! Faults in how objects are stored, which upgrades of Karpenter leave behind.

use serde_json::Value;

use crate::class::Write;
use crate::cluster::{Cluster, Error, Kind, PatchMode, Resource};
use crate::explain::findings::Finding;
use crate::karpenter::{self, Class, Crd};
use crate::spec::schema::{self, Fault};
use crate::spec::{self, Path};
use crate::text;

const FIX: &str = "`nodeclass-keeper doctor --fix` migrates them.";

/// Migrates the entries that `finding` is about, or says in it why that failed.
pub async fn fix(cluster: &Cluster, resource: Resource<'_>, object: &Class, finding: &mut Finding) {
    match migrate(cluster, resource, object).await {
        Ok(()) => finding.fixed = true,
        Err(why) => finding.message = finding.message.replace(FIX, &format!("Not fixed: {why}.")),
    }
}

async fn migrate(cluster: &Cluster, resource: Resource<'_>, object: &Class) -> Result<(), String> {
    let Some(write) = Write::migration(object, &resource.api_version()) else { return Ok(()) };
    for mode in [PatchMode::DryRun, PatchMode::Store] {
        let stored = cluster.patch(resource, &object.name, &write, mode, &[&object.spec]).await;
        let stored = stored.map_err(|error| match error {
            Error::Refused(why) => format!("correct what the server refuses first ({})", text::clip(&why, 200)),
            other => format!("{other}; run it again"),
        })?;
        if stored.spec != object.spec {
            return Err("an admission webhook changes the spec on any write, which could replace nodes".into());
        }
        let owners = stored.owners();
        if owners.managers().next().is_none() || !owners.stale(&resource.api_version()).is_empty() {
            return Err("the server does not take the migrated entries; correct any SchemaMismatch first".into());
        }
    }
    Ok(())
}

pub fn stale_entries(noun: &'static str, object: &Class, resource: Resource) -> Option<Finding> {
    let owners = object.owners();
    let stale = owners.stale(&resource.api_version());
    let dropped = if noun == karpenter::KIND { "spec.kubelet" } else { "fields that the old version lacks" };
    let message = format!(
        "managedFields has entries at an old API version: {}. Server-side apply can drop {dropped} without an error, \
         and fails once that version has left the CRD. {FIX}",
        text::list(stale.iter().map(|(manager, version)| format!("{manager} at {version}")))
    );
    (!stale.is_empty()).then(|| Finding::new(noun, &object.name, "StaleManagedFields", message))
}

pub fn misfits(noun: &'static str, object: &Class, definition: &Value, version: &str) -> Option<Finding> {
    let stored =
        spec::items(definition, "/spec/versions").iter().find(|v| v.get("name").is_some_and(|name| name == version));
    let schema = stored?.pointer("/schema/openAPIV3Schema/properties/spec")?;
    let mut misfits = schema::misfits(schema, &object.spec, &Path::spec());
    misfits.retain(|misfit| !matches!(misfit.fault, Fault::Unknown { .. }));
    let message = format!(
        "A stored value no longer fits the CRD ({}). Applies can fail, even with the corrected value. Correct it with \
         `kubectl patch --type=merge`; do not delete the object.",
        text::list(&misfits)
    );
    (!misfits.is_empty()).then(|| Finding::new(noun, &object.name, "SchemaMismatch", message))
}

pub fn old_stored_versions(kind: Kind, crd: &Crd) -> Option<Finding> {
    let (old, name) = (crd.old_stored_versions(), kind.crd_name());
    let message = format!(
        "status.storedVersions still lists {}, so an upgrade to a CRD without it is refused. Let Karpenter's \
         migration finish (v1.0.4 and later 1.0 patches run it), or rewrite every object and then set storedVersions \
         to [\"{}\"].",
        text::list(&old),
        crd.storage_version()
    );
    (!old.is_empty()).then(|| Finding::new("CustomResourceDefinition", &name, "OldStoredVersion", message))
}
