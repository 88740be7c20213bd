//! The binaries of the control plane: from `KUBEBUILDER_ASSETS`, or else installed once into a cache.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use sha2::{Digest, Sha512};

const ENVTEST_RELEASES: &str = "https://github.com/kubernetes-sigs/controller-tools/releases/download";
/// The checksums that the envtest releases publish.
const CHECKSUMS: &str = include_str!("envtest.sha512");

pub fn binary(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> =
        LazyLock::new(|| env::var_os("KUBEBUILDER_ASSETS").map_or_else(install, PathBuf::from));
    let path = FOLDER.join(name);
    assert!(path.is_file(), "{} is missing. Correct or unset KUBEBUILDER_ASSETS", path.display());
    path
}

pub fn cache() -> PathBuf {
    let all = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    all.expect("a home folder").join("nodeclass-keeper")
}

fn install() -> PathBuf {
    let (conda, envtest) = match env::var("KUBERNETES_VERSION").as_deref() {
        Ok("1.29") => ("1.29.4", "v1.29.4"),
        Ok("1.34") | Err(_) => ("1.34.3", "v1.34.1"),
        Ok(other) => panic!("KUBERNETES_VERSION is {other}. Use 1.29 or 1.34, or set KUBEBUILDER_ASSETS"),
    };
    let cache = cache();
    fs::create_dir_all(&cache).unwrap();
    let lock = fs::File::create(cache.join("lock")).unwrap();
    lock.lock().unwrap();

    let has_micromamba = Command::new("micromamba").arg("--version").output().is_ok();
    let prefix = cache.join(if has_micromamba { format!("kubernetes-{conda}") } else { format!("envtest-{envtest}") });
    let finished = prefix.join("installed");
    if !finished.exists() {
        eprintln!("Installing etcd, kube-apiserver and kubectl into {}", prefix.display());
        let _ = fs::remove_dir_all(&prefix);
        let result = if has_micromamba {
            let packages = [format!("kubernetes-server={conda}"), format!("kubernetes-client={conda}"), "etcd".into()];
            let create = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
            run(Command::new("micromamba").args(create).arg(&prefix).args(packages)).map(drop)
        } else {
            install_envtest(ENVTEST_RELEASES, CHECKSUMS, envtest, &prefix.join("bin"))
        };
        result.unwrap_or_else(|why| {
            panic!("{why}\nSet KUBEBUILDER_ASSETS to a folder with etcd, kube-apiserver and kubectl")
        });
        fs::write(finished, "").unwrap();
    }
    prefix.join("bin")
}

pub fn bundle_name(version: &str) -> String {
    let os = env::consts::OS.replace("macos", "darwin");
    let arch = env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    format!("envtest-{version}-{os}-{arch}.tar.gz")
}

pub fn install_envtest(releases: &str, checksums: &str, version: &str, folder: &Path) -> Result<(), String> {
    let name = bundle_name(version);
    let expected =
        checksums.lines().find_map(|line| line.strip_suffix(&name)).ok_or(format!("no checksum for {name}"))?;
    let download = tempfile::NamedTempFile::new().unwrap();
    let url = format!("{releases}/envtest-{version}/{name}");
    run(Command::new("curl")
        .args(["--fail", "--silent", "--show-error", "--location", &url, "--output"])
        .arg(download.path()))?;
    if format!("{:x}", Sha512::digest(fs::read(&download).unwrap())) != expected.trim() {
        return Err(format!("{url} does not match its checksum"));
    }
    fs::create_dir_all(folder).unwrap();
    // The binaries are in controller-tools/envtest/.
    run(Command::new("tar").arg("-xzf").arg(download.path()).args(["--strip-components=2", "-C"]).arg(folder)).map(drop)
}

/// Returns what a program has printed, or else why it failed.
pub(super) fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).into())
        .ok_or_else(|| format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)))
}
