use std::path::Path;

use crate::support::*;

fn plugins(provider: &str) -> String {
    let folder = std::env::var("TERRAFORM_PROVIDERS").expect("a folder with one prefix for each provider");
    format!("-plugin-dir={folder}/{provider}/plugins")
}

fn terraform(world: &World, folder: &Path, args: &[&str]) -> String {
    let mut command = world.command("terraform");
    command.current_dir(folder).env("CHECKPOINT_DISABLE", "1").env("KUBE_CONFIG_PATH", world.admin_kubeconfig());
    run(command.env("TF_CLI_ARGS", "-no-color").args(args), "").ok()
}

fn saved(world: &World, folder: &Path, flags: &[&str]) -> String {
    terraform(world, folder, &[&["plan", "-out=tfplan"], flags].concat());
    terraform(world, folder, &["show", "-json", "tfplan"])
}

/// With no cluster in reach, unless there are `flags`.
fn plan(json: &str, world: &World, flags: &[&str]) -> Ran {
    let mut command = world.command(Operator::binary());
    if flags.is_empty() {
        command.env("KUBECONFIG", "/nonexistent/kubeconfig");
    }
    run(command.args(["plan", "-f", "-", "--fail-on=replace"]).args(flags), json)
}

#[test]
fn terraform_creates_edits_and_then_plans_nothing_with_each_provider() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    for (version, replaces) in [("2.21.1", true), ("2.27.0", true), ("3.1.0", false)] {
        let folder = world.folder().join(version);
        run(world.command("cp").arg("-r").arg(repo("examples/gitops/terraform")).arg(&folder), "").ok();
        let terraform = |args: &[&str]| terraform(&world, &folder, args);
        assert_has(&terraform(&["init", &plugins(version)]), &[version]);
        terraform(&["apply", "-auto-approve"]);
        let (created, dnc) = (world.class("default"), world.dnc("default"));
        assert!(has_dns(&created), "{version}: the wait block has waited");

        let ran = plan(&saved(&world, &folder, &["-var=volume_size=100Gi"]), &world, &[]);
        assert_has(&ran.out, &["default: update, replaces its nodes", "volumeSize: \"50Gi\" -> \"100Gi\"\n  Replace"]);
        assert_eq!((ran.code, ran.out.contains("The class stays")), (1, replaces), "{version}");

        terraform(&["apply", "tfplan"]);
        let replaced = world.synced("default", "InSync")["metadata"]["uid"] != dnc["metadata"]["uid"];
        let edited = world.class("default");
        assert_eq!(replaced, replaces, "{version}");
        assert_eq!(edited["spec"], merged(created["spec"].clone(), disk("100Gi")));
        assert_eq!(
            (&edited["metadata"]["uid"], &edited["metadata"]["generation"]),
            (&created["metadata"]["uid"], &json!(2))
        );
        terraform(&["plan", "-detailed-exitcode", "-var=volume_size=100Gi"]);

        terraform(&["destroy", "-auto-approve"]);
        assert_eq!(world.class("default"), edited);
        world.api.delete(&world.class_url("default")).unwrap();
    }
}

const STACK: &str = r#"
variable "team" { default = "web" }
variable "later" { default = "1" }
variable "pools" { default = 1 }
variable "token" {
  default   = "first"
  sensitive = true
}
resource "terraform_data" "later" { input = var.later }
locals {
  terms = [{ tags = { cluster = "prod" } }]
  spec = {
    role = "node", amiSelectorTerms = [{ alias = "al2023@v20250915" }]
    subnetSelectorTerms = local.terms, securityGroupSelectorTerms = local.terms
  }
  class = { apiVersion = "karpenter.k8s.aws/v1", kind = "EC2NodeClass" }
  tags  = { team = var.team, later = terraform_data.later.output, token = var.token }
}
resource "kubernetes_manifest" "a" {
  manifest = merge(local.class, { metadata = { name = "a" }, spec = merge(local.spec, { tags = local.tags }) })
}
resource "kubectl_manifest" "b" {
  lifecycle { create_before_destroy = true }
  yaml_body = yamlencode(merge(local.class, { metadata = { name = "b" }, spec = merge(local.spec, { tags = local.tags }) }))
}
resource "kubectl_manifest" "pool" {
  count = var.pools
  yaml_body = <<-YAML
    apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: p}
    spec: {template: {spec: {requirements: [], nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: a}}}}
  YAML
}
resource "kubectl_manifest" "unrelated" {
  yaml_body = "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {team: ${var.team}}}"
}
"#;

#[test]
fn plan_reads_the_saved_plans_of_both_providers() {
    let world = World::new(V1_14);
    let folder = &world.folder().join("stack");
    std::fs::create_dir(folder).unwrap();
    std::fs::write(folder.join("main.tf"), STACK).unwrap();
    terraform(&world, folder, &["init", &plugins("3.1.0"), &plugins("kubectl")]);
    let expect = |flags: &[&str], code, says: &[&str]| {
        let json = saved(&world, folder, flags);
        let ran = plan(&json, &world, &[]);
        assert_has(&ran.out, says);
        assert!(ran.code == code && !format!("{ran:?}").contains(SECRET) && !ran.out.contains("unrelated"), "{ran:?}");
        json
    };
    expect(&[], 1, &["EC2NodeClass a: create", "Not judged: kubectl_manifest kubectl_manifest.b: what it creates"]);
    terraform(&world, folder, &["apply", "tfplan"]);
    world.karpenter().launch("node", "a", "p");

    expect(&[], 0, &["2 classes and 1 NodePool: 0 to change, 0 refused. Replaces no nodes."]);
    let edit = "update, replaces its nodes\n  ~ spec.tags.team: \"web\" -> \"ml\"";
    let json = expect(&["-var=team=ml"], 1, &[&format!("a: {edit}"), &format!("b: {edit}")]);
    assert_has(&plan(&json, &world, &["--dry-run=client"]).out, &["Replaces up to 1 node in 1 NodePool."]);
    let unknown = ["later: \"1\" -> (known after apply)", "b: update, may replace its nodes", "May replace nodes"];
    expect(&["-var=later=2"], 1, &unknown);
    let hidden = "replaces its nodes\n  ~ spec.tags.token: [redacted] -> [redacted]";
    expect(&[&format!("-var=token={SECRET}")], 1, &[&format!("a: update, {hidden}"), &format!("b: update, {hidden}")]);
    expect(&["-var=pools=0"], 1, &["NodePool p: delete, removes all its nodes"]);
    let replace = ["-replace=kubectl_manifest.pool[0]", "-replace=kubernetes_manifest.a"];
    expect(&replace, 1, &["p: update, removes all its nodes", "! Unsafe (Recreated): EC2NodeClass a"]);
    expect(&["-replace=kubectl_manifest.b"], 0, &["EC2NodeClass b: delete"]);

    for class in ["a", "b"] {
        world.damage(class, json!({"tags": {"team": "by-hand"}}));
    }
    expect(&[], 1, &["team: \"by-hand\" -> \"web\"", "Not judged: EC2NodeClass b: the apply undoes an edit"]);

    let state = terraform(&world, folder, &["show", "-json"]);
    let log = terraform(&world, folder, &["plan", "-json"]);
    let cut = json.split_at(json.len() / 2).0;
    for (input, says) in [(&*state, "is a Terraform state"), (&log, "is the log"), (cut, "is no whole Terraform plan")]
    {
        assert_has(&plan(input, &world, &[]).err, &[says, "terraform show -json FILE"]);
    }
}
