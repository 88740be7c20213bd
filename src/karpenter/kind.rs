//! The names under which the API server keeps Karpenter's objects.

/// A kind whose version has to be looked up in its CRD.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    pub group: &'static str,
    pub plural: &'static str,
}

impl Kind {
    pub const CLASS: Self = Self { group: super::GROUP, plural: "ec2nodeclasses" };
    pub const NODE_CLAIM: Self = Self { group: "karpenter.sh", plural: "nodeclaims" };
    pub const NODE_POOL: Self = Self { group: "karpenter.sh", plural: "nodepools" };

    pub fn crd_name(self) -> String {
        format!("{}.{}", self.plural, self.group)
    }
}
