//! Is an operator running? Without one, a resource goes on saying whatever it said last, and nothing is aborted.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use serde::Serialize;

use crate::NAME;
use crate::api::DesiredNodeClass;

/// Twice what a standby needs to take over. An operator that runs looks at an edit far sooner.
const SILENCE: SignedDuration = SignedDuration::from_secs(30);

/// Its JSON form is public interface.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Absence {
    /// Otherwise nothing shows either way.
    pub is_certain: bool,
    pub message: String,
}

fn is_recent(time: Timestamp, now: Timestamp) -> bool {
    now.duration_since(time) < SILENCE
}

/// Whether an operator holds one of these Leases, and has renewed it lately.
pub fn is_leading(leases: &[Lease], now: Timestamp) -> bool {
    let is_held = |spec: &LeaseSpec| {
        spec.holder_identity.as_ref().is_some_and(|it| !it.is_empty())
            && spec.renew_time.as_ref().is_some_and(|it| is_recent(it.0, now))
    };
    leases.iter().flat_map(|lease| &lease.spec).any(is_held)
}

/// None if an operator leads, or there is no resource for one to keep. `leases` are those of its name, in any namespace,
/// if they could be listed.
pub fn absence<'a>(
    resources: impl IntoIterator<Item = &'a DesiredNodeClass>,
    leases: Option<&[Lease]>,
    now: Timestamp,
) -> Option<Absence> {
    let is_recent = |time| is_recent(time, now);
    let mut resources = resources.into_iter().peekable();
    if resources.peek().is_none() || is_leading(leases.unwrap_or_default(), now) {
        return None;
    }
    let ignored = resources.find(|it| !it.is_observed() && it.template_written().is_some_and(|time| !is_recent(time)));
    let certain = |sign: String| {
        let message = format!(
            "No operator is running: {sign}. Nothing is repaired, applied or aborted, and Karpenter goes on replacing \
             nodes that are not held. Check the Deployment {NAME}."
        );
        Absence { is_certain: true, message }
    };
    let open = |why: &str| {
        let message =
            format!("Possibly no operator is running: {why}. If none is, nothing is repaired, applied or aborted.");
        Absence { is_certain: false, message }
    };
    Some(match (leases, ignored) {
        (Some([lease, ..]), _) => certain(format!(
            "nobody renews the Lease {}/{NAME}",
            lease.metadata.namespace.as_deref().unwrap_or_default()
        )),
        (_, Some(desired)) => {
            certain(format!("none has looked at the last edit of DesiredNodeClass {}", desired.name()))
        }
        (Some([]), None) => open("there is no Lease, although the chart runs the operator with --leader-elect"),
        (None, None) => open("leases could not be listed"),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::explain::tests::fixture::ago;

    #[test]
    fn a_lease_or_an_edit_that_nobody_looks_at_shows_that_no_operator_runs() {
        let lease = |holder: &str, renewed| json!([{"spec": {"holderIdentity": holder, "renewTime": format!("{:.6}", ago(renewed))}}]);
        for (leases, observed, written, is_certain) in [
            (lease("pod", 29), 1, 600, None),
            (lease("pod", 30), 2, 600, Some(true)),
            (lease("", 1), 2, 600, Some(true)),
            (json!([]), 2, 600, Some(false)),
            (json!([]), 1, 29, Some(false)),
            (json!([]), 1, 30, Some(true)),
            (Value::Null, 2, 600, Some(false)),
            (Value::Null, 1, 600, Some(true)),
        ] {
            let metadata = json!({"generation": 2, "managedFields": [{"time": ago(written)}]});
            let desired = json!({"metadata": metadata, "spec": {"template": {"spec": {}}}, "status": {"observedGeneration": observed}});
            let desired: DesiredNodeClass = serde_json::from_str(&desired.to_string()).unwrap();
            let parsed: Option<Vec<Lease>> = serde_json::from_value(leases.clone()).unwrap();
            let found = absence([&desired], parsed.as_deref(), ago(0));
            assert_eq!(found.map(|it| it.is_certain), is_certain, "{leases} {observed} {written}");
            assert_eq!(absence([], parsed.as_deref(), ago(0)), None);
        }
    }
}
