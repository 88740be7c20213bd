//! Why Karpenter finds no place for a pod. Only its own simulation can tell, and it says so in an Event.

use crate::karpenter::NodePool;

/// The first pod of a `DisruptionBlocked` message, and why `pool` will not take it, if the message says.
///
/// Karpenter lists an error for every NodePool in the cluster, and names the NodePool only in those about limits.
pub fn read<'a>(message: &'a str, pool: Option<&NodePool>) -> Option<(&'a str, Option<&'a str>)> {
    let (_, pods) = message.split_once("all pods would schedule, ")?;
    let (pod, rest) = pods.split_once(" => ")?;
    // The next pod's name stands between its errors and these.
    let errors = rest.split_once(" => ").map_or(rest, |(own, _)| own.rsplit_once(' ').map_or(own, |(own, _)| own));
    let errors: Vec<_> = errors.split("; ").map(str::trim).collect();
    let is_own = |error: &&str| pool.is_some_and(|pool| is_about(error, pool).unwrap_or(errors.len() == 1));
    Some((pod, errors.iter().copied().find(is_own)))
}

/// None if it names neither a NodePool nor a taint.
fn is_about(error: &str, pool: &NodePool) -> Option<bool> {
    let after = |leads: &[&str]| {
        leads.iter().find_map(|lead| error.split_once(lead)?.1.split([')', ',', '"', '=', ':']).next())
    };
    let name = after(&["NodePool=", "nodepool \"", "nodepool: \""]).map(|name| name == pool.name);
    name.or_else(|| after(&["taint=", "did not tolerate "]).map(|key| pool.taints.iter().any(|taint| taint.key == key)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_error_of_the_nodes_own_node_pool_is_quoted() {
        let pool =
            json!({"metadata": {"name": "ml"}, "spec": {"template": {"spec": {"taints": [{"key": "dedicated"}]}}}});
        let pool: NodePool = serde_json::from_value(pool).unwrap();
        let limits = |pool| format!("all available instance types exceed limits for nodepool (NodePool={pool})");
        let taint = |key| format!("did not tolerate taint (taint={key}=ml:NoSchedule)");
        let old =
            |pool| format!("incompatible with nodepool \"{pool}\", daemonset overhead={{}}, did not tolerate a=b");
        for (errors, expected) in [
            (vec![limits("ml-2"), taint("dedicated")], Some(1)),
            (vec![taint("gpu"), limits("ml")], Some(1)),
            (vec!["incompatible requirements".into()], Some(0)),
            (vec![old("other"), old("ml")], Some(1)),
            (vec![limits("other"), taint("dedicated-2"), "incompatible requirements".into()], None),
        ] {
            let message = format!("not all pods would schedule, a/b => {} a/c => {} ", errors.join("; "), limits("ml"));
            assert_eq!(read(&message, Some(&pool)), Some(("a/b", expected.map(|index| &*errors[index]))), "{message}");
        }
    }
}
