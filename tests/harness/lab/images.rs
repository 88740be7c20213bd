//! The container images of a lab. They are built from files at hand, and nothing is pulled.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::namespaces::tool;
use crate::harness::{Operator, assets, read_yaml, repo};

pub const REGISTRY: &str = "lab.invalid";
pub const BUSYBOX: &str = "lab.invalid/busybox:1";

/// Returns the archive of [`BUSYBOX`]. Its own command only waits, so it serves as the pods' sandbox too.
pub fn busybox(folder: &Path) -> PathBuf {
    let (root, busybox) = (folder.join("busybox"), ["nodes/bin/busybox", "nodes/usr/bin/busybox"]);
    // Distributions differ in where they put it.
    let busybox = busybox.into_iter().map(|path| tool("").join(path)).find(|path| path.exists()).expect("busybox");
    copy(&busybox, &root, "/bin/busybox");
    for applet in run(Command::new(busybox).arg("--list")).lines().filter(|applet| *applet != "busybox") {
        symlink("busybox", root.join("bin").join(applet)).unwrap();
    }
    let wait = ["/bin/sh", "-c", "trap exit TERM INT; sleep 2147483647 & wait"];
    let entrypoint = wait.map(|word| format!("--config.entrypoint={word}"));
    pack(&root, BUSYBOX, [&entrypoint[..], &["--config.env=PATH=/bin".into(), "--config.user=65535".into()]].concat())
}

/// Returns the archive of the operator's image, made by following the last stage of the Dockerfile.
///
/// The base image cannot be pulled, so the libraries that the binary links stand in for it. The binary is the one under test,
/// and not that of the Dockerfile's first stage.
pub fn operator(folder: &Path) -> PathBuf {
    let (root, binary) = (folder.join("operator"), folder.join("stripped"));
    run(Command::new("strip").arg(Operator::binary()).arg("-o").arg(&binary));
    for library in run(Command::new("ldd").arg(&binary)).split_whitespace().filter(|word| word.starts_with('/')) {
        copy(Path::new(library), &root, library);
    }
    let dockerfile = fs::read_to_string(repo("Dockerfile")).unwrap().replace("\\\n", "");
    let last_stage = dockerfile.rsplit("\nFROM ").next().unwrap().lines().skip(1);
    let mut config = Vec::new();
    for (instruction, rest) in last_stage.filter_map(|line| line.split_once(' ')) {
        let words: Vec<_> = rest.split_whitespace().collect();
        let list = || serde_json::from_str::<Vec<String>>(rest).unwrap().into_iter();
        match (instruction, &words[..]) {
            ("COPY", ["--from=build", _, target]) => copy(&binary, &root, target),
            ("COPY", [source, target]) => copy(&repo(source), &root, target),
            ("USER", [user]) => config.push(format!("--config.user={user}")),
            ("LABEL", _) => config.extend(words.iter().map(|it| format!("--config.label={}", it.replace('"', "")))),
            ("ENTRYPOINT", _) => config.extend(list().map(|word| format!("--config.entrypoint={word}"))),
            ("CMD", _) => config.extend(list().map(|word| format!("--config.cmd={word}"))),
            _ => panic!("the lab cannot follow this line of the Dockerfile: {instruction} {rest}"),
        }
    }
    let chart = read_yaml(repo("deploy/helm/nodeclass-keeper/Chart.yaml")).remove(0);
    pack(&root, &format!("{REGISTRY}/nodeclass-keeper:{}", chart["appVersion"].as_str().unwrap()), config)
}

fn copy(source: &Path, root: &Path, target: &str) {
    let target = root.join(target.trim_start_matches('/'));
    fs::create_dir_all(target.parent().unwrap()).unwrap();
    fs::copy(source, target).unwrap();
}

/// Returns an OCI archive with `root` as its only layer. `config` has flags of `umoci config`.
fn pack(root: &Path, name: &str, config: Vec<String>) -> PathBuf {
    let (layout, archive) = (root.with_extension("oci"), root.with_extension("tar"));
    let image = format!("--image={}:only", layout.display());
    run(Command::new("umoci").args(["init", "--layout"]).arg(&layout));
    run(Command::new("umoci").args(["new", &image]));
    run(Command::new("umoci").args(["insert", &image]).arg(root).arg("/"));
    run(Command::new("umoci").args(["config", &image]).args(config));
    let mut index: Value = serde_json::from_slice(&fs::read(layout.join("index.json")).unwrap()).unwrap();
    index["manifests"][0]["annotations"] = json!({"io.containerd.image.name": name});
    fs::write(layout.join("index.json"), index.to_string()).unwrap();
    run(Command::new("tar").arg("-cf").arg(&archive).arg("-C").arg(&layout).arg("."));
    archive
}

fn run(command: &mut Command) -> String {
    assets::run(command).unwrap()
}
