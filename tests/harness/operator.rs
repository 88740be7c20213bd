use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::{Api, Process, World, eventually, until};

/// The real binary, running under the shipped ServiceAccount and roles.
pub struct Operator {
    pub process: Process,
    pub address: String,
    pub http: Api,
}

impl Operator {
    /// Cargo builds no binary for an example, so the demo is its own: see its `main`.
    pub fn binary() -> PathBuf {
        option_env!("CARGO_BIN_EXE_nodeclass-keeper").map_or_else(|| std::env::current_exe().unwrap(), PathBuf::from)
    }

    pub fn start(world: &World, server: &str, flags: &[&str]) -> Self {
        let mut command = world.command(Self::binary());
        command.arg0("nodeclass-keeper");
        command.env("KUBECONFIG", world.kubeconfig(server, &world.operator_token, "nodeclass-keeper"));
        Self::spawn(world, command.args(["run", "--listen=127.0.0.1:0", "--log-format=json"]).args(flags))
    }

    /// `command` must log JSON.
    pub fn spawn(world: &World, command: &mut Command) -> Self {
        let mut process = Process::spawn(command, &world.file("operator.log", ""));
        let address = eventually(|| {
            process.assert_running();
            let log = process.log();
            let listen = |line| Some(serde_json::from_str::<Value>(line).ok()?["listen"].as_str()?.to_owned());
            log.lines().find_map(listen).ok_or(log.clone())
        });
        Self { http: Api::new(&format!("http://{address}"), None, None), process, address }
    }

    pub fn probe(&self, route: &str) -> u16 {
        self.http.try_get(route).map_or_else(|refusal| refusal.code, |_| 200)
    }

    pub fn metrics(&self) -> String {
        self.http.get("/metrics").as_str().unwrap().to_owned()
    }

    /// The value of one series, written without the common prefix.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let start = format!("nodeclass_keeper_{series} ");
        self.metrics().lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
    }

    pub fn reassertions(&self, class: &str, field: &str, cause: &str) -> Option<f64> {
        self.metric(&format!(r#"reassertions_total{{cause="{cause}",field="{field}",nodeclass="{class}"}}"#))
    }

    /// Waits until it has been through `class` once, report included.
    pub fn wait_for_pass(&self, class: &str) {
        until(|| self.metric(&format!(r#"synced{{nodeclass="{class}"}}"#)), Option::is_some);
    }

    pub fn leads(&self) -> bool {
        self.metric("leader") == Some(1.0)
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the operator's log\n{}", self.process.log_tail());
        }
    }
}
