//! Runs one test again inside namespaces of its own, where a kubelet can change nothing of the machine.
//!
//! The scripts in tests/lab make them. The whole test runs in there, with its control plane and its clients, so nothing has
//! to cross over. When it ends, the kernel ends whatever it has started.

use std::io::{BufRead, BufReader, PipeReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use crate::harness::{Operator, Release, assets, repo, rig};

/// The variable that is set inside a lab, to the folder of the installed tools.
const INSIDE: &str = "LAB_TOOLS";
/// Root in a lab is this user outside it, so the kernel refuses it every setting of the machine.
pub const OUTSIDE_ID: &str = "1000000";
const NEEDS: &str = "The tests on real kubelets need Linux, root, user namespaces, util-linux and iproute2";

pub fn is_inside() -> bool {
    env::var_os(INSIDE).is_some()
}

/// Returns a file that `.ci/run install` has installed.
pub fn tool(path: &str) -> PathBuf {
    let path = env::var_os(INSIDE).map_or_else(|| assets::cache().join("tools"), PathBuf::from).join(path);
    assert!(path.exists(), "{} is missing. Run `.ci/run install`", path.display());
    path
}

/// A test that is running in a lab. The lab ends when this is dropped, which closes its standard input.
pub struct Running {
    process: Child,
    output: BufReader<PipeReader>,
}

impl Running {
    /// Waits for the test, and fails if it does.
    pub fn passes(mut self) {
        let mut printed = Vec::new();
        self.output.read_to_end(&mut printed).unwrap();
        let (status, printed) = (self.process.wait().unwrap(), String::from_utf8_lossy(&printed));
        assert!(printed.contains("running 1 test"), "{NEEDS}. The lab did not start the test: {printed}");
        assert!(status.success(), "the test fails inside its lab:\n{printed}");
    }
}

/// Starts the test with this name in a new lab.
pub fn start(test: &str) -> Running {
    let user = fs::metadata("/proc/self").unwrap_or_else(|error| panic!("{NEEDS}, and /proc/self: {error}")).uid();
    assert!(user == 0, "{NEEDS}. This is user {user}. See \"Real kubelets\" in docs/internals/development.md");
    let this = env::current_exe().unwrap();
    let parent = |path: &Path| path.parent().unwrap().to_owned();
    let (tools, kubernetes) = (tool(""), parent(&assets::binary("kubelet")));
    let programs = ["bin", "prometheus/usr/bin", "nodes/usr/bin", "nodes/usr/sbin"].map(tool);
    let path = programs.into_iter().chain([kubernetes.clone(), "/usr/sbin".into(), "/usr/bin".into()]);
    let rig = parent(rig::binary(Release::of_rig()));

    let (output, writer) = std::io::pipe().unwrap();
    let mut command = Command::new(repo("tests/lab/isolate"));
    command.arg(OUTSIDE_ID);
    command.args([repo(""), rig, parent(&Operator::binary()), parent(&this), tools.clone(), kubernetes.clone()]);
    command.arg("--").arg(this).args(["--exact", test, "--nocapture"]);
    command.env_clear().env("PATH", env::join_paths(path).unwrap()).envs(env::var("RIG").map(|it| ("RIG", it)));
    command.env(INSIDE, tools).env("KUBEBUILDER_ASSETS", kubernetes);
    command.stdin(Stdio::piped()).stdout(writer.try_clone().unwrap()).stderr(writer);
    let process = command.spawn().unwrap_or_else(|error| panic!("{NEEDS}, and bash: {error}"));
    drop(command);

    let (mut output, mut printed) = (BufReader::new(output), String::new());
    output.read_line(&mut printed).unwrap();
    assert!(printed == "unmapped\n", "{NEEDS}. Making the namespaces fails: {printed}");
    for map in ["uid_map", "gid_map"] {
        let path = format!("/proc/{}/{map}", process.id());
        fs::write(&path, format!("0 {OUTSIDE_ID} 65536"))
            .unwrap_or_else(|error| panic!("{NEEDS}, and {path}: {error}"));
    }
    process.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    Running { process, output }
}
