//! The commands that people run.

mod doctor;
mod import;
mod input;
mod plan;
mod status;

use std::process::Command;

use crate::support::*;

/// The binary with no cluster in reach.
fn offline(args: &[&str]) -> Command {
    let mut command = Command::new(Operator::binary());
    command.env_clear().env("KUBECONFIG", "/nonexistent/kubeconfig").args(args);
    command
}

impl World {
    /// A cluster with Karpenter and nothing of nodeclass-keeper's.
    fn without_keeper(release: Release) -> Self {
        Self::on(Plane::start(&[]), release).with_karpenter()
    }

    fn cli(&self, args: &[&str], input: &str) -> Ran {
        run(self.command(Operator::binary()).args(args), input)
    }
}

#[test]
fn the_committed_crds_are_what_the_binary_prints() {
    let committed = ["crds/desirednodeclasses.yaml", "crds/nodeclassrollouts.yaml"]
        .map(|file| std::fs::read_to_string(repo(file)).unwrap().split_once('\n').unwrap().1.to_owned());
    assert_eq!(committed.join("---\n"), run(&mut offline(&["crd"]), "").ok(), "run scripts/generate");
}

#[test]
fn every_command_has_help_with_an_example_and_is_completed() {
    let completions = run(&mut offline(&["completions", "bash"]), "").ok();
    for command in
        ["run", "crd", "plan", "import", "doctor", "status", "freeze", "thaw", "history", "promote", "completions"]
    {
        let help = run(&mut offline(&[command, "--help"]), "").ok();
        assert_has(help.split_once("Example").unwrap().1, &[&format!("nodeclass-keeper {command}")]);
        assert_has(&completions, &[command]);
    }
}

#[test]
fn it_works_as_a_kubectl_plugin() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(Operator::binary(), folder.path().join("kubectl-nodeclass_keeper")).unwrap();
    let mut kubectl = Command::new(assets::binary("kubectl"));
    kubectl.env_clear().env("PATH", folder.path()).env("HOME", folder.path()).args([
        "nodeclass-keeper",
        "plan",
        "--help",
    ]);
    assert_has(&run(&mut kubectl, "").ok(), &["Usage: kubectl nodeclass-keeper plan"]);
}

#[test]
fn a_cluster_out_of_reach_or_missing_rights_give_one_clear_line() {
    let world = World::new(V1_14);
    let nobody =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "nobody", "namespace": "default"}});
    world.api.apply("git", &nobody).unwrap();
    let silent = Proxy::start(&world);
    silent.set(Fault::Hang);
    for (kubeconfig, expected) in [
        (
            world.kubeconfig(&format!("https://127.0.0.1:{}", free_port()), "x", "default"),
            "cannot reach the API server",
        ),
        (world.kubeconfig(&silent.url, "x", "default"), "did not answer within 1 s"),
        (world.kubeconfig(&world.url, "wrong", "default"), "log in again"),
        (world.kubeconfig(&world.url, &world.token_of("default", "nobody"), "default"), "cannot get resource"),
        (world.folder().join("missing"), "no cluster to talk to"),
    ] {
        for command in [&["plan", "-f", "-"][..], &["import"], &["doctor"], &["status"], &["status", "--watch"]] {
            let flags = ["--request-timeout=1", "--kubeconfig", kubeconfig.to_str().unwrap()];
            let ran = world.cli(&[command, &flags].concat(), &desired(V1_14, "a", none(), none()).to_string());
            assert_eq!((ran.code, ran.out.as_str(), ran.err.lines().count()), (2, "", 1), "{ran:?}");
            assert_has(&ran.err, &[expected]);
        }
    }
}

#[test]
fn no_command_passes_over_an_object_that_it_cannot_read() {
    let world = World::without_keeper(V1_14);
    world.api.apply("git", &world.manifest("a", none())).unwrap();
    world.karpenter().stamp("a");
    let claim = world.karpenter().launch("odd", "a", "pool");
    // The CRD takes this date, which is past the last one that the commands can hold.
    let ready = json!({"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": "9999-12-31T23:59:59Z"});
    world.api.merge("karpenter", &(Api::url(&claim) + "/status"), &json!({"status": {"conditions": [ready]}})).unwrap();

    for command in [&["doctor"][..], &["status"], &["plan", "-f", "-"]] {
        let ran = world.cli(command, &world.manifest("a", json!({"context": "new"})).to_string());
        assert_eq!((ran.code, ran.out.as_str()), (2, ""), "{command:?}");
        assert_has(&ran.err, &["nodeclaims/odd has a form that this version cannot read"]);
    }
}
