//! Right and wrong verdicts in a simulated busy cluster.
//!
//! The simulation drives the library's private rules, so it is one of the library's tests. This builds those with
//! optimization, and runs that one.

use std::process::Command;

pub fn run() {
    let levels = std::env::var("NOISE").map_or(vec!["1".into(), "5".into()], |level| vec![level]);
    for level in levels {
        let status = Command::new(env!("CARGO"))
            .args(["test", "--lib", "--config", "profile.dev.package.nodeclass-keeper.opt-level=2"])
            .args(["busy::table::all", "--", "--ignored", "--nocapture"])
            .env("NOISE", level)
            .status();
        assert!(status.unwrap().success());
    }
}
