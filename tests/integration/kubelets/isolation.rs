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
/// Each test has its lab sleep for a time of its own, so that it can tell that process from those of other tests.
const SLEEP_IN_POD: &str = "987654321";
const SLEEP_IN_TEST: &str = "987654322";

fn machine() -> Vec<String> {
    let sysctls = SYSCTLS.map(|name| fs::read_to_string(format!("/proc/sys/{name}")).unwrap());
    let shell = |script| run(Command::new("sh").args(["-c", script]), "").out;
    let others =
        ["cat /proc/self/mounts", "ls /sys/class/net", "find /sys/fs/cgroup -name 'kubepods*' -o -name k8s.io"];
    [&sysctls[..], &others.map(shell)].concat()
}

fn sleepers(seconds: &str) -> usize {
    let arguments =
        fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read(entry.ok()?.path().join("cmdline")).ok());
    arguments.filter(|all| *all == format!("sleep\0{seconds}\0").into_bytes()).count()
}

#[test]
fn a_lab_leaves_the_machine_as_it_was() {
    if namespaces::is_inside() {
        return inside(&Lab::start());
    }
    let before = machine();
    namespaces::start("kubelets::isolation::a_lab_leaves_the_machine_as_it_was").passes();
    assert_eq!((machine(), sleepers(SLEEP_IN_POD)), (before, 0));
}

#[test]
fn a_lab_ends_when_its_test_dies() {
    if namespaces::is_inside() {
        run(Command::new("sleep").arg(SLEEP_IN_TEST), "");
        return;
    }
    let lab = namespaces::start("kubelets::isolation::a_lab_ends_when_its_test_dies");
    until(|| sleepers(SLEEP_IN_TEST), |count| *count == 1);
    // This closes the lab's standard input, as the death of this process would.
    drop(lab);
    until(|| sleepers(SLEEP_IN_TEST), |count| *count == 0);
}

fn inside(lab: &Lab) {
    web(lab, none());
    cart(lab, 1, &format!("sleep {SLEEP_IN_POD} &"));
    assert_eq!(sleepers(SLEEP_IN_POD), 1);

    assert_eq!(
        fs::read_to_string("/proc/self/uid_map").unwrap().split_whitespace().nth(1),
        Some(namespaces::OUTSIDE_ID)
    );
    let routes = run(Command::new("ip").args(["-4", "route"]), "").ok();
    assert_eq!(routes.lines().map(|route| route.split(' ').next().unwrap()).collect::<Vec<_>>(), ["10.0.0.0/16"]);
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    assert_has(&mounts, &[" /proc/sys proc ro,", " /sys sysfs ro,"]);
    let is_writable = |mount: &&str| mount.split(' ').nth(3).unwrap().starts_with("rw");
    for mount in mounts.lines().filter(is_writable) {
        let [_, path, kind, ..] = mount.split(' ').collect::<Vec<_>>()[..] else { panic!("{mount}") };
        assert!(path.starts_with("/dev/") || [("/", "tmpfs"), ("/proc", "proc")].contains(&(path, kind)), "{mount}");
    }
}
