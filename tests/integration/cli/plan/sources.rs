//! Repositories as teams keep them: what `plan --base` cannot judge is listed, and what is unrelated is not.

use super::super::offline;
use super::{class, pool};
use crate::support::*;

/// One of each way to keep a class, and as many neighbours that have nothing to do with Karpenter.
fn repository() -> Vec<(&'static str, String)> {
    let yaml = "apiVersion: karpenter.k8s.aws/v1\nkind: EC2NodeClass\nmetadata:\n  name: NAME\nspec:\n  role: ROLE\n";
    let of = |name, role| yaml.replace("NAME", name).replace("ROLE", role);
    let object = |kind: &str, name: &str, rest: &str| {
        let group = if kind == "Kustomization" { "kustomize.toolkit.fluxcd.io/v1" } else { "v1" };
        format!("apiVersion: {group}\nkind: {kind}\nmetadata: {{name: {name}}}\n{rest}\n")
    };
    let embedded = json!({"values": {"resources": [class("gpu", json!({"role": "OLD"}))]}});
    let fed = "spec: {valuesFrom: [{kind: ConfigMap, name: settings}], chart: {spec: {chart: karpenter-nodes}}}";
    let web = "spec: {replicas: OLD, nodeSelector: {karpenter.sh/nodepool: batch}}";
    vec![
        ("README.md", format!("Karpenter, OLD:\n```yaml\n{yaml}```")),
        ("plain/class.yaml", class("a", json!({"userData": "echo ${HOME} ${zone} {{ ds.name }}"})).to_string()),
        ("plain/batch.yaml", pool("batch", "a", none()).to_string()),
        ("plain/web.yaml", object("Deployment", "web", web)),
        ("crds/pools.yaml", object("CustomResourceDefinition", "nodepools.karpenter.sh", "spec: {scope: FIRST}")),
        ("crds/certs.yaml", object("CustomResourceDefinition", "issuers.cert-manager.io", "spec: {}")),
        ("crds/kustomization.yaml", "resources: [pools.yaml, certs.yaml]".into()),
        ("cluster/drop.yaml", object("CustomResourceDefinition", "nodepools.karpenter.sh", "$patch: delete")),
        ("cluster/drop-any.yaml", object("Any", "any", "$patch: delete")),
        ("cluster/kustomization.yaml", "resources: [../crds, ../apps/colours.yaml]".into()),
        ("plain/kustomization.yaml", "resources: [class.yaml, batch.yaml, web.yaml]\nimages: [{newTag: OLD}]".into()),
        ("flux/class.yaml", of("flux", "node-${cluster}-OLD")),
        (
            "flux/sync.yaml",
            object("Kustomization", "infra", "spec: {interval: 1m, postBuild: {substitute: {cluster: OLD}}}"),
        ),
        ("flux/zones.yaml", object("ConfigMap", "zones", "data: {zone: OLD, by: flux}")),
        ("flux/gpu.yaml", object("HelmRelease", "gpu", &format!("spec: {embedded}"))),
        ("flux/nodes.yaml", object("HelmRelease", "nodes", fed)),
        ("flux/kustomization.yaml", "configMapGenerator: [{name: settings, files: [settings.yaml]}]".into()),
        ("flux/settings.yaml", "ami: OLD".into()),
        ("apps/web.yaml", object("HelmRelease", "shop", web)),
        ("apps/colours.yaml", object("ConfigMap", "colours", "data: {sky: OLD}")),
        (
            "apps/sync.yaml",
            object("Kustomization", "apps", "spec: {path: ./apps, postBuild: {substitute: {sky: OLD}}}"),
        ),
        ("charts/a/Chart.yaml", "name: a".into()),
        ("charts/a/values.yaml", "role: OLD".into()),
        ("charts/a/templates/class.yaml", of("chart", "{{ .Values.role }}-OLD")),
        ("charts/a/templates/_helpers.tpl", "{{- define \"a.name\" }}OLD{{ end }}".into()),
        ("charts/a/templates/web.yaml", object("Deployment", "'{{ .Release.Name }}'", web)),
        ("charts/b/Chart.yaml", "name: b".into()),
        ("charts/b/values.yaml", "replicas: OLD".into()),
        ("charts/b/templates/web.yaml", "{{- if .Values.on }}\nkind: Deployment\n{{- end }}".into()),
        ("values-prod.yaml", "ami: OLD".into()),
        ("renovate.json", json!({"karpenter": "OLD"}).to_string()),
        (
            "tf/main.tf",
            format!(
                "yaml_body = <<-Y\n{}Y\nb = templatefile(\"t/b.yaml.tpl\")\nc = file(\"boot.sh\")",
                of("tf", "OLD")
            ),
        ),
        ("tf/terraform.tfvars", "ami = \"OLD\"".into()),
        ("tf/t/b.yaml.tpl", of("b", "${role}-OLD")),
        ("tf/boot.sh", "echo OLD".into()),
        ("tools/cost.py", "print(OLD)".into()),
        ("tf/envs/prod.tfvars", "ami = \"OLD\"".into()),
        ("stack/main.tf", "source = \"../tf/\"\nami = \"OLD\"".into()),
        ("envs/prod.yaml", "ami: OLD".into()),
        ("umbrella/Chart.yaml", "dependencies: [{repository: 'file://../charts/a'}]".into()),
        ("umbrella/settings.yaml", "a: {role: OLD}".into()),
        ("top/kustomization.yaml", "resources: [../middle]\nnamePrefix: OLD".into()),
        ("middle/kustomization.yaml", "resources: [../plain]".into()),
        ("dev/nodes.yaml", object("HelmRelease", "karpenter", "spec: {values: {ami: NEW}}")),
        ("eu/nodes.yaml", object("HelmRelease", "karpenter", "spec: {values: {ami: OLD}}")),
        ("us/nodes.yaml", object("HelmRelease", "karpenter", "spec: {values: {ami: OLD}}")),
        ("site/tsconfig.json", "{ // OLD\n\"a\": 1, \"a\": 2}".into()),
        ("dns/prod.tfvars", "ttl = \"OLD\"".into()),
        ("dns/main.tf", "ttl = \"OLD\"".into()),
    ]
}

/// `edit` gives each file's new path and text, or nothing if it is removed.
fn plan(edit: impl Fn(&'static str, String) -> Vec<(&'static str, String)>, flags: &[&str]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let new = repository().into_iter().flat_map(|(path, text)| edit(path, text)).collect();
    for (side, files) in [("base", repository()), ("new", new)] {
        for (path, text) in files {
            let path = folder.path().join(side).join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
    }
    let mut command = offline(&["plan", "-f", "new", "--base", "base", "--fail-on=replace"]);
    run(command.args(flags).current_dir(folder.path()), "")
}

fn replacing(file: &str, old: &str, new: &str) -> Ran {
    plan(|path, text| vec![(path, if path == file { text.replace(old, new) } else { text })], &[])
}

#[test]
fn a_changed_file_is_listed_with_its_command_just_if_it_may_define_or_feed_an_object() {
    let mut report = String::new();
    for (file, _) in repository().into_iter().filter(|(_, text)| text.contains("OLD")) {
        let ran = replacing(file, "OLD", "NEW");
        let listed: String = ran.out.lines().filter_map(|it| it.strip_prefix("Not judged:")).collect();
        assert_eq!((ran.code, ran.out.contains("No all-clear")), (!listed.is_empty() as i32, !listed.is_empty()));
        report += &format!("{file}:{listed}\n");
    }
    insta::assert_snapshot!("sources", report);
}

#[test]
fn a_kustomization_counts_by_what_it_does_to_karpenters_objects() {
    for (old, new, code) in [
        (" batch.yaml,", "", 1),
        ("images:", "namePrefix: prod-\nimages:", 1),
        ("web.yaml", "web.yaml, ../../elsewhere", 1),
        ("images:", "patches: [{target: {labelSelector: a=b}, patch: '[]'}]\nimages:", 1),
        ("images:", "patches: [{target: {kind: Deployment}, patch: '[]'}]\nimages:", 0),
        (", web.yaml", "", 0),
        ("class.yaml, batch.yaml", "batch.yaml, ./class.yaml", 0),
    ] {
        let ran = replacing("plain/kustomization.yaml", old, new);
        assert_eq!((ran.code, ran.out.contains("`kustomize build new/plain`")), (code, code == 1), "{new}: {ran:?}");
    }
    for (entry, code) in [("pools/batch.yaml,", 0), ("", 1)] {
        let moved = |path, text: String| match path {
            "plain/batch.yaml" => vec![("plain/pools/batch.yaml", text)],
            _ => vec![(path, text.replace("batch.yaml,", entry))],
        };
        assert_eq!(plan(moved, &[]).code, code);
    }
}

#[test]
fn a_patch_is_told_to_be_built_and_is_taken_for_no_manifest() {
    let patch = "{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: batch}, spec: {weight: 1}}";
    let with = |entry: &'static str| {
        move |path, text: String| match path {
            "plain/kustomization.yaml" => vec![(path, text + entry), ("plain/patch.yaml", patch.into())],
            _ => vec![(path, text)],
        }
    };
    for (entry, code) in [("\npatchesStrategicMerge: [patch.yaml]", 1), ("\npatches: [{path: patch.yaml}]", 1), ("", 2)]
    {
        let ran = plan(with(entry), &[]);
        assert_eq!((ran.code, (ran.out + &ran.err).contains("`kustomize build")), (code, true));
    }
}

#[test]
fn a_manifest_is_listed_if_it_gains_a_variable_moves_or_is_removed_unrendered() {
    let ran = replacing("plain/batch.yaml", "10%", "${budget}");
    assert_has(&ran.out, &["Not judged: NodePool batch: it has changed, and it has variables", "0 to change"]);
    let ran =
        plan(|path, text| vec![(if path == "plain/batch.yaml" { "archive/batch.yaml" } else { path }, text)], &[]);
    assert_has(&ran.out, &["Not judged: NodePool batch: it has moved to another folder"]);
    let ran = plan(|path, text| Vec::from_iter((path != "flux/class.yaml").then_some((path, text))), &[]);
    assert_has(&ran.out, &["Not judged: EC2NodeClass flux: it is gone"]);
}

#[test]
fn other_line_endings_change_a_heredoc_and_no_manifest() {
    assert_has(
        &replacing("tf/main.tf", "\n", "\r\n").out,
        &["tf/main.tf: it has changed only in spaces or line endings"],
    );
    assert_has(&replacing("flux/class.yaml", "\n", "\r\n").ok(), &["Replaces no nodes."]);
}

#[test]
fn a_file_that_names_karpenter_is_refused_past_the_limit_of_size() {
    let ran = replacing("tf/main.tf", "boot.sh", &"#".repeat(16 << 20));
    assert_has(&ran.err, &["new/tf/main.tf: larger than the limit of 16 MiB"]);
}

#[test]
fn karpenters_crd_must_stay_applied_though_its_file_stays_and_it_may_change() {
    let patched = |patch: &str| format!("]\npatches: [{patch}]");
    let dropping = |target: &str| patched(&format!("{{path: drop-any.yaml, target: {{{target}}}}}"));
    let inline =
        "{patch: '{$patch: delete, kind: CustomResourceDefinition, metadata: {name: nodepools.karpenter.sh}}'}";
    let local = "nodepools.karpenter.sh, annotations: {config.kubernetes.io/local-config: 'true'}";
    for (file, old, new, code) in [
        ("crds/kustomization.yaml", "pools.yaml,", "", 1),
        ("cluster/kustomization.yaml", "../crds,", "", 1),
        ("cluster/kustomization.yaml", "]", &patched(inline), 1),
        ("cluster/kustomization.yaml", "]", &patched("{path: drop.yaml}"), 1),
        ("cluster/kustomization.yaml", "]", &dropping("kind: CustomResourceDefinition"), 1),
        ("cluster/kustomization.yaml", "]", &dropping("name: nodepools.karpenter.sh"), 1),
        ("crds/pools.yaml", "nodepools.karpenter.sh", local, 1),
        (
            "cluster/kustomization.yaml",
            "]",
            &dropping("kind: CustomResourceDefinition, name: issuers.cert-manager.io"),
            0,
        ),
        ("cluster/kustomization.yaml", "]", &dropping("kind: Deployment"), 0),
        ("crds/kustomization.yaml", ", certs.yaml", "", 0),
        ("cluster/kustomization.yaml", ", ../apps/colours.yaml", "", 0),
        ("crds/pools.yaml", "FIRST", "SECOND", 0),
    ] {
        let ran = replacing(file, old, new);
        assert_eq!((ran.code, ran.out.contains("No all-clear")), (code, code == 1), "{file} with {new:?}: {ran:?}");
    }
}
