//! Nodes are judged and paced by group: those of one NodePool with one AMI.
//!
//! Until its launch a NodeClaim shows no AMI, and at most the architecture that it asks for. Its group then includes every
//! one that it may end up in.

use super::label::ARCH;
use super::resolved::Ami;
use super::{Class, NodeClaim};
use crate::api::Group;

impl Group {
    /// An old node belongs with the nodes that replace it, so it is the AMI that it would get now that counts.
    pub fn of(claim: &NodeClaim, class: Option<&Class>) -> Self {
        let due = class.and_then(|class| class.resolved.ami_for(claim)).map(|ami| &ami.id);
        let ami = claim.image.as_ref().map(|own| due.unwrap_or(own).clone());
        Self { pool: claim.pool.clone(), ami, arch: claim.label(ARCH).map(String::from) }
    }

    pub fn includes(&self, other: &Self) -> bool {
        let admits = |ours: &Option<String>, theirs| ours.is_none() || ours == theirs;
        self.pool == other.pool && admits(&self.ami, &other.ami) && admits(&self.arch, &other.arch)
    }

    pub fn of_any_ami(&self) -> Self {
        Self { ami: None, ..self.clone() }
    }

    pub fn may_boot(&self, ami: &Ami) -> bool {
        let fits = |arch: &String| ami.requirements.iter().filter(|it| it.key == ARCH).all(|it| it.admits(Some(arch)));
        self.ami.as_ref().map_or_else(|| self.arch.as_ref().is_none_or(fits), |id| *id == ami.id)
    }

    /// Such as "NodePool general with ami-0a1b (arm64)".
    pub fn describe(&self) -> String {
        let pool = self.pool.as_ref().map_or("no NodePool".into(), |pool| format!("NodePool {pool}"));
        let ami = self.ami.as_ref().map(|ami| format!(" with {ami}")).unwrap_or_default();
        let arch = self.arch.as_ref().map(|arch| format!(" ({arch})")).unwrap_or_default();
        format!("{pool}{ami}{arch}")
    }
}
