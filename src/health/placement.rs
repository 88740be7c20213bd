//! Where a pod can go once it has been evicted, as far as its tolerations and its `nodeSelector` tell.

use k8s_openapi::api::core::v1::Toleration;

use super::Pod;
use crate::karpenter::{NodePool, Taint, label, requirement};

impl Pod {
    /// Whether it needs another node when its own goes.
    pub fn is_movable(&self) -> bool {
        let is_bound =
            self.metadata.owner_references.iter().any(|it| ["DaemonSet", "Node"].contains(&it.kind.as_str()));
        self.is_active() && !is_bound
    }

    pub fn is_kept_off_by(&self, taint: &Taint) -> bool {
        taint.effect != "PreferNoSchedule" && !self.spec.tolerations.iter().any(|it| tolerates(it, taint))
    }

    /// Its affinities and its size may still keep it out.
    pub fn may_run_in(&self, pool: &NodePool) -> bool {
        let wanted = pool.wants();
        let is_offered = |(key, value): (&String, &String)| match requirement::current_key(key) {
            "karpenter.sh/nodepool" => *value == pool.name,
            key => wanted.get(key).map_or(label::is_well_known(key), |it| it.admits(Some(value))),
        };
        !pool.taints.iter().any(|taint| self.is_kept_off_by(taint)) && self.spec.node_selector.iter().all(is_offered)
    }
}

pub(super) fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let [key, operator, value, effect] = [&toleration.key, &toleration.operator, &toleration.value, &toleration.effect]
        .map(|field| field.as_deref().unwrap_or_default());
    ["", &taint.key].contains(&key)
        && ["", &taint.effect].contains(&effect)
        && (operator == "Exists" || value == taint.value)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pod_may_run_where_it_tolerates_every_taint_and_its_selector_can_be_met() {
        let taints =
            json!([{"key": "a", "value": "1", "effect": "NoSchedule"}, {"key": "b", "effect": "PreferNoSchedule"}]);
        let template = json!({"metadata": {"labels": {"team": "ml"}}, "spec": {"taints": taints}});
        let pool: NodePool = from_value(json!({"metadata": {"name": "p"}, "spec": {"template": template}})).unwrap();
        let all = json!({"operator": "Exists"});
        for (toleration, selector, may) in [
            (json!({"key": "a", "value": "1"}), json!({}), true),
            (json!({"key": "a", "value": "2"}), json!({}), false),
            (json!({"key": "a", "operator": "Exists", "effect": "NoExecute"}), json!({}), false),
            (all.clone(), json!({"team": "ml", "kubernetes.io/arch": "arm64", "karpenter.sh/nodepool": "p"}), true),
            (all.clone(), json!({"team": "web"}), false),
            (all.clone(), json!({"tier": "1"}), false),
            (all, json!({"karpenter.sh/nodepool": "q"}), false),
        ] {
            let spec = json!({"tolerations": [toleration], "nodeSelector": selector});
            assert_eq!(from_value::<Pod>(json!({"spec": spec})).unwrap().may_run_in(&pool), may, "{spec}");
        }
    }
}
