use std::path::PathBuf;

use kube::Resource;
use serde_json::{Value, json};

use super::{Connection, Failure, diagnose, failure, print, yaml};
use crate::api::{ALLOW, DesiredNodeClass, Metadata, PREFIX, Spec, Template};
use crate::class::Mark;
use crate::class::validate::validate;
use crate::cluster::Kind;
use crate::karpenter::ami::{self, Alias};
use crate::karpenter::{self, Class, GROUP, KIND, tag};
use crate::manifests::{self, Input, Manifest};
use crate::ownership::tracking;
use crate::releases::ReleaseHistory;
use crate::spec::normalize;
use crate::text;

/// Print DesiredNodeClasses for live classes, or for EC2NodeClass manifests
///
/// Applying the output takes each class over with no change of spec. The output includes userData.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  nodeclass-keeper import default gpu > nodeclasses.yaml
  helm template ./karpenter-config | nodeclass-keeper import -f -

Rights: get on Karpenter's CRDs; get and list on ec2nodeclasses. With -f, no cluster is needed.
Exit status: 0, or 2 for an error.")]
pub struct Options {
    /// The classes to import [default: all]
    #[arg(value_name = "NAME", value_parser = manifests::check_name)]
    names: Vec<String>,
    /// Read manifests from files, folders or - for standard input, and not from a cluster
    #[arg(short, long = "filename", value_name = "PATH", num_args = 1..)]
    files: Vec<PathBuf>,
}

pub async fn run(options: Options, connection: &Connection) -> Result<(), Failure> {
    let mut classes =
        if options.files.is_empty() { live(&options.names, connection).await? } else { from_files(&options.files)? };
    if let Some(name) = options.names.iter().find(|name| classes.iter().all(|(_, class)| class.name != **name)) {
        return Err(format!("there is no {KIND} named {name}. Leave out the names to import all"));
    }
    classes.retain(|(_, class)| options.names.is_empty() || options.names.contains(&class.name));
    if classes.is_empty() {
        return Err(format!("nothing to do: the cluster has no {KIND}"));
    }

    let is_blank = |class: &Class| class.spec.as_object().is_none_or(|spec| spec.is_empty());
    if let Some((_, class)) = classes.iter().find(|(_, class)| is_blank(class)) {
        return Err(format!(
            "the {KIND} {} has no spec, so there is nothing to keep. Name the other classes",
            class.name
        ));
    }

    let mut documents = Vec::new();
    for (api_version, class) in &classes {
        let (mut template, mut rollout) = (template(api_version, class), None);
        if let Some(min_age) = followed_with(class) {
            ami::set_version(&mut template.spec, ami::LATEST);
            rollout = Some(json!({"releases": {"minAge": min_age}}));
        }
        let spec = Spec { template: template.into(), ..Spec::default() };
        let refusal = validate(&spec, None).err().map(|problem| problem.message);
        for warning in [lost_kubelet(api_version, class), lost_settings(class), refusal].into_iter().flatten() {
            diagnose("warning", &format!("{}: {warning}", class.name));
        }
        let mut declared = json!({"template": spec.template});
        json_patch::merge(&mut declared, &json!({"rollout": rollout}));
        documents.push(yaml::write(&json!({
            "apiVersion": DesiredNodeClass::api_version(&()),
            "kind": DesiredNodeClass::kind(&()),
            "metadata": {"name": class.name},
            "spec": declared,
        })));
    }
    let secret = classes.iter().filter(|(_, class)| class.spec.get("userData").is_some());
    let secret = text::list(secret.map(|(_, class)| &class.name));
    if !secret.is_empty() {
        diagnose("warning", &format!("the output has the userData of {secret}. Look for secrets before you commit it"));
    }
    print(&documents.join("---\n"))
}

async fn live(names: &[String], connection: &Connection) -> Result<Vec<(String, Class)>, Failure> {
    let (cluster, version) = connection.open_with_karpenter().await?;
    let mut classes = Vec::new();
    if names.is_empty() {
        classes = cluster.list(Kind::CLASS.at(&version)).await.map_err(failure(&cluster))?;
        // Those are the operator's own, and come and go.
        classes.retain(|class: &Class| !class.is_scratch());
    }
    for name in names.iter().collect::<std::collections::BTreeSet<_>>() {
        classes.extend(cluster.class(&version, name).await.map_err(failure(&cluster))?);
    }
    Ok(classes.into_iter().map(|class| (format!("{GROUP}/{version}"), class)).collect())
}

fn from_files(paths: &[PathBuf]) -> Result<Vec<(String, Class)>, Failure> {
    let input = Input::read(paths, &[manifests::CLASS])?;
    if input.is_empty() {
        return Err(input.nothing_to_do(KIND));
    }
    let read = |manifest: &Manifest| {
        manifest.check_envelope()?;
        let Manifest { origin, name, object } = manifest;
        let [labels, annotations] = ["/metadata/labels", "/metadata/annotations"].map(|map| object.pointer(map));
        let entries = object.pointer("/metadata/managedFields");
        let metadata = json!({"name": name, "labels": labels, "annotations": annotations, "managedFields": entries});
        let class = serde_json::from_value(normalize(json!({"metadata": metadata, "spec": object.get("spec")})));
        Ok((manifest.api_version().to_owned(), class.map_err(|error| format!("{origin}: {error}"))?))
    };
    let classes = input.of(manifests::CLASS).map(read).collect::<Result<_, Failure>>()?;
    // People write the output over the file that it came from.
    if !input.others.is_empty() {
        let others = text::list(input.others.iter().map(|other| format!("{} {}", other.kind(), other.name)));
        diagnose("warning", &format!("the output leaves out {others}. Keep those manifests"));
    }
    if !input.commented.is_empty() {
        diagnose("warning", &format!("the output leaves out the comments in {}", text::list(&input.commented)));
    }
    Ok(classes)
}

/// Server defaults stay: left out, they would follow a later CRD's, which could replace nodes.
fn template(api_version: &str, class: &Class) -> Template {
    let Metadata { mut labels, mut annotations } = class.metadata.clone();
    for map in [&mut labels, &mut annotations] {
        map.retain(|key, _| !(key.starts_with(PREFIX) || karpenter::is_own_key(key) || tracking::is_tool_key(key)));
    }
    annotations.retain(|key, value| !tracking::is_copy(key, value));
    let mut spec = class.spec.clone();
    tag::write(&mut spec, None);
    Template { api_version: api_version.into(), metadata: Metadata { labels, annotations }, spec }
}

/// The `minAge`, if the class's pin is the operator's. Written into the template, that pin would end all patching.
fn followed_with(class: &Class) -> Option<String> {
    let mark = Mark::on(class).filter(|mark| mark.describes(class))?;
    ReleaseHistory::in_mark(&mark)
        .filter(|it| Alias::of(&class.spec).is_some_and(|alias| alias.family == it.family))?
        .min_age
}

fn lost_kubelet(api_version: &str, class: &Class) -> Option<String> {
    let owners = class.owners();
    let applied = class.metadata.annotation("kubectl.kubernetes.io/last-applied-configuration");
    let applied = applied.and_then(|json| serde_json::from_str::<Value>(json).ok());
    let stale: Vec<_> = owners.stale(api_version).into_iter().map(|(manager, _)| manager).collect();
    let evidence = if applied.is_some_and(|applied| applied.pointer("/spec/kubelet").is_some()) {
        "its last kubectl apply had one".into()
    } else if !stale.is_empty() && !api_version.ends_with("v1beta1") {
        format!("it has stale managedFields (of {}), which make applies drop it", text::list(stale))
    } else {
        return None;
    };
    class.spec.get("kubelet").is_none().then(|| {
        format!("may already have lost spec.kubelet: it has none, and {evidence}. Compare the output with your own manifest.")
    })
}

/// Applied over the resource that keeps the class, the output would turn off its approval and protection.
fn lost_settings(class: &Class) -> Option<String> {
    let message = "a DesiredNodeClass has kept it, and the output lacks that one's settings, such as approval, waves, \
                   protect and ignore. If it is still in Git, replace only its spec.template.";
    class.metadata.annotations.keys().any(|key| key.starts_with(PREFIX) && key != ALLOW).then(|| message.into())
}
