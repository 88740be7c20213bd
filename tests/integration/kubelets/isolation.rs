//! A lab changes nothing of the machine, reaches nothing, and leaves nothing behind.

use std::fs;
use std::process::Command;

use super::web::*;
use crate::harness::lab::namespaces;
use crate::support::*;

/// These are the settings that a kubelet or a CNI plugin changes where it may.
const SYSCTLS: [&str; 7] = [
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
    "net/ipv4/ip_forward",
];
/// A pod runs a program with this argument, so that its process can be told from those of other tests.
const MARK: &str = "987654321";

fn machine() -> Vec<String> {
    let sysctls = SYSCTLS.map(|name| fs::read_to_string(format!("/proc/sys/{name}")).unwrap());
    let shell = |script| run(Command::new("sh").args(["-c", script]), "").out;
    let others =
        ["cat /proc/self/mounts", "ls /sys/class/net", "find /sys/fs/cgroup -name 'kubepods*' -o -name k8s.io"];
    [&sysctls[..], &others.map(shell)].concat()
}

fn marked_processes() -> usize {
    let arguments =
        fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read(entry.ok()?.path().join("cmdline")).ok());
    arguments.filter(|all| *all == format!("sleep\0{MARK}\0").into_bytes()).count()
}

#[test]
fn a_lab_leaves_the_machine_as_it_was() {
    if namespaces::is_inside() {
        return inside(&Lab::start());
    }
    let before = machine();
    namespaces::run_inside("kubelets::isolation::a_lab_leaves_the_machine_as_it_was");
    assert_eq!((machine(), marked_processes()), (before, 0));
}

fn inside(lab: &Lab) {
    web(lab, none());
    cart(lab, 1, &format!("sleep {MARK} &"));
    assert_eq!(marked_processes(), 1);

    assert_eq!(fs::read_to_string("/proc/self/uid_map").unwrap().split_whitespace().nth(1), Some("1000000"));
    let routes = run(Command::new("ip").args(["-4", "route"]), "").ok();
    assert_eq!(routes.lines().map(|route| route.split(' ').next().unwrap()).collect::<Vec<_>>(), ["10.0.0.0/16"]);
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    let is_writable = |mount: &&str| mount.split(' ').nth(3).unwrap().starts_with("rw");
    for mount in mounts.lines().filter(is_writable) {
        let [_, path, kind, ..] = mount.split(' ').collect::<Vec<_>>()[..] else { panic!("{mount}") };
        assert!(path.starts_with("/dev/") || [("/", "tmpfs"), ("/proc", "proc")].contains(&(path, kind)), "{mount}");
    }
}
