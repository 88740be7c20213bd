//! Every version of the applications' pods, as the real kubelets and controllers wrote them.

use crate::support::*;

pub struct PodHistory {
    at_first: Vec<Value>,
    watch: Recording,
    events: Vec<Value>,
}

impl PodHistory {
    pub fn record(lab: &Lab) -> Self {
        let pods = "/api/v1/namespaces/default/pods";
        Self { watch: lab.api.record(pods), at_first: lab.api.list(pods), events: Vec::new() }
    }

    fn catch_up(&mut self) {
        self.events.extend(self.watch.take().into_iter().map(|(_, event)| event));
    }

    /// Returns the fewest pods of an application that were ever ready, and not being deleted.
    pub fn fewest_ready(&mut self, app: &str) -> usize {
        self.catch_up();
        let serves = |pod: &&Value| pod["metadata"]["labels"]["app"] == app && is_serving(pod);
        let mut pods = self.at_first.clone();
        let mut fewest = pods.iter().filter(serves).count();
        for event in &self.events {
            pods.retain(|pod| pod["metadata"]["uid"] != event["object"]["metadata"]["uid"]);
            pods.extend((event["type"] != "DELETED").then(|| event["object"].clone()));
            fewest = fewest.min(pods.iter().filter(serves).count());
        }
        fewest
    }

    /// Fails unless a real pod has had a status like this one of a simulated kubelet.
    #[track_caller]
    pub fn confirms(&mut self, simulate: impl Fn(&Value) -> Value) {
        self.confirms_among(|_| true, simulate);
    }

    /// Does the same for the pods that were being deleted, and so shows that a status lasted until then.
    #[track_caller]
    pub fn confirms_at_deletion(&mut self, simulate: impl Fn(&Value) -> Value) {
        self.confirms_among(|pod| pod["metadata"]["deletionTimestamp"].is_string(), simulate);
    }

    #[track_caller]
    fn confirms_among(&mut self, counts: fn(&Value) -> bool, simulate: impl Fn(&Value) -> Value) {
        self.catch_up();
        let simulated = outline(&simulate(&self.at_first[0]));
        let mut real: Vec<_> = self
            .events
            .iter()
            .map(|event| &event["object"])
            .filter(|pod| counts(pod))
            .map(|pod| outline(&pod["status"]))
            .collect();
        real.sort();
        real.dedup();
        assert!(real.contains(&simulated), "no real pod was like this:\n{simulated}\nThey were:\n{}", real.join("\n"));
    }
}

/// Returns what the operator reads of a pod's status, but for its times and counts.
fn outline(status: &Value) -> String {
    let (pod, container) = (json!({"status": status}), &status["containerStatuses"][0]);
    let state = |field: &str| {
        let (name, details) = container[field].as_object()?.iter().next()?;
        Some(json!([name, details["reason"], details["exitCode"]]))
    };
    json!({
        "phase": status["phase"], "reason": status["reason"], "ready": condition(&pod, "Ready")["status"],
        "sandbox": condition(&pod, "PodReadyToStartContainers")["status"],
        "container": [container["ready"], state("state"), state("lastState")],
    })
    .to_string()
}
