//! A DesiredNodeClass, built with its options by name.

use crate::support::*;

#[derive(Clone)]
pub struct Declaration<'a> {
    world: &'a World,
    name: &'a str,
    /// As the usual spec is with every edit so far.
    spec: Value,
    options: Value,
}

impl World {
    /// For the harness's usual spec, and with every option at its default.
    pub fn resource<'a>(&'a self, name: &'a str) -> Declaration<'a> {
        Declaration { world: self, name, spec: spec(self.release), options: none() }
    }

    /// Gives the class one node, and waits until the operator has counted it.
    pub fn add_node(&self, class: &str) {
        self.karpenter().stamp(class);
        self.karpenter().launch(&format!("{class}-node"), class, "pool");
        until(|| self.dnc(class)["status"]["nodes"]["total"].take(), |total| total == 1);
    }
}

impl Declaration<'_> {
    /// With `edit` merged into the template's spec.
    pub fn with(&self, edit: Value) -> Self {
        Self { spec: merged(self.spec.clone(), edit), ..self.clone() }
    }

    pub fn option(&self, option: Value) -> Self {
        Self { options: merged(self.options.clone(), option), ..self.clone() }
    }

    pub fn manual(&self) -> Self {
        self.option(json!({"rollout": {"approval": "Manual"}}))
    }

    pub fn approving(&self, hash: &Value) -> Self {
        self.option(json!({"rollout": {"approvedHash": hash}}))
    }

    pub fn ignoring(&self, pointer: &str) -> Self {
        self.option(json!({"ignore": [pointer]}))
    }

    pub fn declare(&self) {
        let mut resource = desired(self.world.release, self.name, none(), self.options.clone());
        resource["spec"]["template"]["spec"] = self.spec.clone();
        self.world.api.apply("git", &resource).unwrap();
    }

    /// Declares it, and returns the class once it is in sync.
    #[track_caller]
    pub fn keep(&self) -> Value {
        self.declare();
        self.world.synced(self.name, "InSync");
        self.world.class(self.name)
    }

    /// The same, and gives the class a node.
    #[track_caller]
    pub fn keep_with_a_node(&self) -> Value {
        self.keep();
        self.world.add_node(self.name);
        self.world.class(self.name)
    }

    /// Declares it, and returns the change once that awaits approval.
    #[track_caller]
    pub fn held(&self) -> Value {
        self.declare();
        self.world.synced(self.name, "AwaitingApproval")["status"]["change"].take()
    }
}
