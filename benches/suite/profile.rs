//! What a contender uses: requests by the API server's audit log, and CPU time and memory by /proc.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::figures::{quantiles, samples};
use crate::fleet::Fleet;
use crate::harness::{Operator, Process, Value};

pub struct Profile<'a> {
    fleet: &'a Fleet,
    contender: &'a Process,
    requests_before: usize,
    cpu_before: Duration,
}

impl<'a> Profile<'a> {
    pub fn start(fleet: &'a Fleet, contender: &'a Process) -> Self {
        Self { fleet, contender, requests_before: fleet.world.audit().len(), cpu_before: cpu(contender) }
    }

    /// Prints what the contender has done since the start, for each sample.
    pub fn print(self, label: &str) {
        let cpu = (cpu(self.contender) - self.cpu_before) / samples() as u32;
        let requests = self.fleet.world.read_audit(|entry| entry).split_off(self.requests_before);
        let mut kinds = BTreeMap::<_, usize>::new();
        for request in requests.iter().filter(|request| request["verb"] != "watch") {
            *kinds
                .entry(format!("{} {}", text(&request["verb"]), text(&request["objectRef"]["resource"])))
                .or_default() += 1;
        }
        let kinds: Vec<_> =
            kinds.iter().map(|(kind, n)| format!("{:.2} {kind}", *n as f64 / samples() as f64)).collect();

        let name = |request: &Value| text(&request["objectRef"]["name"]).to_owned();
        let is_repair = |it: &&Value| it["objectRef"]["resource"] == "ec2nodeclasses" && name(it).starts_with("class-");
        let mut repairs: Vec<_> = requests.iter().filter(is_repair).collect();
        // The baseline applies again when it sees its own write.
        repairs.dedup_by_key(|request| name(request));
        let [in_server, _] = quantiles(repairs.into_iter().map(time_in_server).collect());
        println!("    {label}: {in_server:.2?} inside the API server; {cpu:.2?} of CPU; {}", kinds.join(", "));
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn time_in_server(request: &Value) -> Duration {
    let time = |field: &str| text(&request[field]).parse::<Timestamp>().unwrap();
    time("stageTimestamp").duration_since(time("requestReceivedTimestamp")).unsigned_abs()
}

/// Of the main thread, on which both contenders do all their work.
pub fn cpu(process: &Process) -> Duration {
    let stats = std::fs::read_to_string(format!("/proc/{}/schedstat", process.id())).unwrap();
    Duration::from_nanos(stats.split_whitespace().next().unwrap().parse().unwrap())
}

/// A line of /proc/PID/status, in MiB.
pub fn memory(process: &Process, field: &str) -> f64 {
    try_memory(process, field).unwrap()
}

/// None once the process has ended.
pub fn try_memory(process: &Process, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}

/// The seconds that all steps have taken, and how many there were.
pub fn steps(operator: &Operator) -> (f64, f64) {
    let total = |part| operator.metric(&format!("reconcile_duration_seconds_{part}")).unwrap();
    (total("sum"), total("count"))
}
