//! The marks by which other tools find what is theirs, and so what they delete once it leaves their manifests.

use serde_json::Value;

use super::Owners;
use crate::api::{Metadata, Warning};

const ARGO_ID: &str = "argocd.argoproj.io/tracking-id";
const ARGO_HOOK: &str = "argocd.argoproj.io/hook";
const ARGO_LABEL: &str = "argocd.argoproj.io/instance";
const INSTANCE: &str = "app.kubernetes.io/instance";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const FLUX_LABEL: &str = "kustomize.toolkit.fluxcd.io/name";
const FLUX_PRUNE: &str = "kustomize.toolkit.fluxcd.io/prune";
const HELM_HOOK: &str = "helm.sh/hook";
const HELM_RELEASE: &str = "meta.helm.sh/release-name";

/// Whether this label or annotation is some tool's bookkeeping, and so has no place in a template.
pub fn is_tool_key(key: &str) -> bool {
    let tools = ["argocd.argoproj.io", "fluxcd.io", "helm.sh", "kubectl.kubernetes.io", "config.kubernetes.io"];
    [INSTANCE, MANAGED_BY].contains(&key) || tools.iter().any(|tool| is_under(key, tool))
}

/// Whether this annotation is a tool's copy of the manifest, as kubectl, kapp, Rancher and Pulumi keep.
pub fn is_copy(key: &str, value: &str) -> bool {
    let has_spec = || serde_json::from_str::<Value>(value).is_ok_and(|json| json.get("spec").is_some());
    ["kapp.k14s.io/original", "objectset.rio.cattle.io/applied"].iter().any(|prefix| key.starts_with(prefix))
        || key.contains("last-applied")
        || has_spec()
}

/// Whether the prefix of `key` is `domain` or a subdomain of it.
pub fn is_under(key: &str, domain: &str) -> bool {
    key.split_once('/')
        .and_then(|(prefix, _)| prefix.strip_suffix(domain))
        .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// A warning for each tool that would delete the class. `declared` is the template's own metadata.
pub fn prune_risks(live: &Metadata, declared: &Metadata, owners: &Owners) -> Vec<Warning> {
    // The advice below would be fatal here: the run that applies a keep annotation to a hook first deletes it.
    if let Some(warning) = hook_risk(live) {
        return vec![warning];
    }
    let label = |key: &str| live.labels.get(key).map(String::as_str);
    let helm = live.annotation(HELM_RELEASE).is_some();
    let flux = label(FLUX_LABEL).is_some();
    // Argo CD 2 tracks by a label that charts and people set too.
    let argo_by_instance = label(INSTANCE).is_some()
        && (owners.managers().any(|manager| manager.starts_with("argocd"))
            || !(helm || flux || declared.labels.contains_key(INSTANCE)));
    let argo = live.annotation(ARGO_ID).is_some() || label(ARGO_LABEL).is_some() || argo_by_instance;

    let helm_keeps = live.annotation("helm.sh/resource-policy") == Some("keep");
    let argo_options = live.annotation("argocd.argoproj.io/sync-options").unwrap_or_default();
    let argo_has = |wanted| argo_options.split(',').any(|option| option.trim() == wanted);
    // A sync heeds only Prune. Deleting the Application heeds only Delete, or Helm's annotation.
    let argo_keeps = argo_has("Prune=false") && (argo_has("Delete=false") || helm_keeps);
    let flux_settings = [live.annotation(FLUX_PRUNE), label(FLUX_PRUNE)];
    let flux_keeps = flux_settings.into_iter().flatten().any(|value| value.eq_ignore_ascii_case("disabled"));
    let risks = [
        (argo && !argo_keeps, "Argo CD", "argocd.argoproj.io/sync-options: Prune=false,Delete=false"),
        (flux && !flux_keeps, "Flux", "kustomize.toolkit.fluxcd.io/prune: disabled"),
        (helm && !helm_keeps, "Helm", "helm.sh/resource-policy: keep"),
    ];
    let warn = |(_, tool, keep): (bool, &str, &str)| {
        may_delete(format!(
            "{tool} still tracks the class, and deletes it with its old manifest or with all that it installed. First \
             add the annotation \"{keep}\" to that manifest and let {tool} apply it."
        ))
    };
    risks.into_iter().filter(|(at_risk, ..)| *at_risk).map(warn).collect()
}

/// The tool that runs this object as a hook, and the annotation that says so. Both tools delete a hook before they run
/// it, whatever else it says.
pub fn hook(metadata: &Metadata) -> Option<(&'static str, &'static str)> {
    // Argo CD's own annotation overrides Helm's, and with Skip the object is not applied at all.
    match (metadata.annotation(ARGO_HOOK), metadata.annotation(HELM_HOOK)) {
        (Some(phases), _) if phases.trim() != "Skip" => Some(("Argo CD", ARGO_HOOK)),
        (_, Some(_)) => Some(("Helm", HELM_HOOK)),
        _ => None,
    }
}

/// Helm gives a hook none of its usual marks.
fn hook_risk(live: &Metadata) -> Option<Warning> {
    let (tool, key) = hook(live)?;
    Some(may_delete(format!(
        "{tool} made the class as a hook, and deletes it whenever the hook runs again. No keep annotation stops that. \
         Remove its old manifest before the next upgrade or sync. Then, in one edit, remove from the class the \
         annotation {key} and any tracking label or annotation of Argo CD's."
    )))
}

fn may_delete(message: String) -> Warning {
    Warning::new("OldOwnerMayDelete", message)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tracking_tool_is_a_risk_until_told_to_keep_the_class() {
        let options = "argocd.argoproj.io/sync-options";
        for (live, expected) in [
            (json!({"annotations": {ARGO_ID: "a"}}), "Argo"),
            (json!({"labels": {INSTANCE: "a"}}), "Argo"),
            (json!({"annotations": {ARGO_ID: "a", options: "Replace=true, Prune=false"}}), "Argo"),
            (json!({"annotations": {ARGO_ID: "a", options: "Delete=false"}}), "Argo"),
            (json!({"annotations": {ARGO_ID: "a", options: "Delete=false, Prune=false"}}), ""),
            (json!({"annotations": {ARGO_ID: "a", "helm.sh/resource-policy": "keep"}}), "Argo"),
            (json!({"annotations": {ARGO_ID: "a", options: "Prune=false", "helm.sh/resource-policy": "keep"}}), ""),
            (json!({"labels": {FLUX_LABEL: "a", FLUX_PRUNE: "Disabled"}}), ""),
            (json!({"annotations": {ARGO_HOOK: "Skip"}}), ""),
            (json!({"labels": {FLUX_LABEL: "a"}}), "Flux"),
            (json!({"labels": {FLUX_LABEL: "a"}, "annotations": {FLUX_PRUNE: "disabled"}}), ""),
            (json!({"labels": {INSTANCE: "a"}, "annotations": {HELM_RELEASE: "a"}}), "Helm"),
            (json!({"annotations": {HELM_RELEASE: "a", "helm.sh/resource-policy": "keep"}}), ""),
            (json!({"labels": {"team": "a"}}), ""),
        ] {
            let metadata = serde_json::from_value(live.clone()).unwrap();
            let risks = prune_risks(&metadata, &Metadata::default(), &Owners::default());
            assert_eq!(crate::text::list(risks.iter().map(|risk| &risk.message[..4])), expected, "{live}");
        }
    }

    #[test]
    fn a_hook_is_a_risk_whatever_it_says_and_is_never_told_to_get_a_keep_annotation() {
        let keep =
            json!({"helm.sh/resource-policy": "keep", "argocd.argoproj.io/sync-options": "Prune=false,Delete=false"});
        for others in [json!({}), json!({ARGO_ID: "a"}), keep] {
            for (key, phase) in [(HELM_HOOK, "post-install,post-upgrade"), (ARGO_HOOK, "PostSync")] {
                let mut live: Metadata = serde_json::from_value(json!({"annotations": others})).unwrap();
                live.annotations.insert(key.into(), phase.into());
                let risks = prune_risks(&live, &Metadata::default(), &Owners::default());
                assert!(matches!(&risks[..], [only] if only.message.contains(key)), "{key} with {others}");
            }
        }
    }
}
