//! The ways in which the class and its resource are damaged, deleted and restored.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::Simulation;
use super::server::{CLASS, merged};
use crate::api::{Adoption, DesiredNodeClass, Status};
use crate::class::{fingerprint, mark};
use crate::karpenter::tag;
use crate::rollout::RolloutWrite;

impl Simulation {
    pub(super) fn damage(&mut self) -> &'static str {
        let patches = [
            json!({"spec": {"role": null}}),
            json!({"spec": {"context": "damaged"}}),
            json!({"spec": {"tags": {tag::KEY: "damaged"}}}),
            json!({"metadata": {"annotations": {mark::ANNOTATION: null}, "managedFields": null}}),
        ];
        let patch = self.random.choice(patches).unwrap();
        // Without its mark, a class that has no keeper is anyone's, and `Overwrite` means what it says.
        if patch["spec"].is_null() && self.git.spec.adoption == Adoption::Overwrite {
            self.checker.forget_edits();
        }
        if patch["spec"].is_null() {
            self.server.patch_class(patch)
        } else {
            self.server.edit_class(patch["spec"].clone())
        }
        "damage"
    }

    pub(super) fn delete_class(&mut self) -> &'static str {
        self.checker.forget_edits();
        self.server.store_class(Value::Null);
        "class deleted"
    }

    /// Another cluster's dump is applied over the class, or creates it.
    pub(super) fn copy_from_staging(&mut self) -> &'static str {
        let spec = json!({"role": "staging", "context": "staging", "tags": {"team": "a"}});
        let fingerprint = fingerprint(&spec, &[]);
        let mark = mark::Mark {
            class: "elsewhere".into(),
            keeper: "elsewhere".into(),
            revision: 999,
            fingerprint,
            ..Default::default()
        };
        let mut copy =
            merged(json!({}), self.server.class.as_object().map_or(json!({}), |_| self.server.class.clone()));
        copy["spec"] = spec;
        self.checker.forget_edits();
        self.server.store_class(merged(copy, json!({"metadata": {"annotations": {mark::ANNOTATION: mark.encode()}}})));
        "copy from another cluster"
    }

    /// The objects come back from a backup with new uids. The backup may lack the class, the status or the rollouts.
    pub(super) fn restore(&mut self) -> &'static str {
        let (backup, class) = (self.server.desired.clone(), self.server.class.clone());
        self.server.store_desired(None);
        self.delete_class();
        self.checker.verdicts.forget();
        let has_rollouts = self.random.bool();
        for rollout in self.server.rollouts().iter() {
            self.server.write_rollout(&RolloutWrite::Delete(rollout.clone())).unwrap();
            if has_rollouts {
                self.server.write_rollout(&RolloutWrite::Create(rollout.clone())).unwrap();
            }
        }
        if self.random.bool() && !class.is_null() {
            self.server.store_class(class);
        }
        let restored = backup.map(|backup| {
            let mut restored = DesiredNodeClass::new(CLASS, backup.spec);
            restored.metadata.annotations = backup.metadata.annotations;
            restored.status =
                backup.status.filter(|_| self.random.bool()).map(|it| Status { observed_generation: -1, ..it });
            restored
        });
        self.server.store_desired(restored);
        "restore"
    }

    pub(super) fn delete_resource(&mut self) -> &'static str {
        let now = Time(self.server.now);
        self.server.edit_desired(|desired| desired.metadata.deletion_timestamp = Some(now));
        "resource deleted"
    }

    /// With nothing left that uses the class, `deletionPolicy: Delete` takes effect.
    pub(super) fn retire(&mut self) -> &'static str {
        self.server.fleet.remove_nodes_and_pools();
        self.checker.note_nodes(&self.server, &self.git);
        let what = self.delete_resource();
        if self.random.bool() {
            self.run_for(2);
        }
        what
    }
}
