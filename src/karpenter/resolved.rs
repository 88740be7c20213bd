//! What a class's selector terms stand for in AWS, as Karpenter reports it in the class's status.

use serde::{Deserialize, Serialize};

use super::NodeClaim;
use super::requirement::Requirement;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Resolved {
    pub amis: Vec<Ami>,
    pub subnets: Vec<Subnet>,
    pub security_groups: Vec<Identified>,
    pub capacity_reservations: Vec<Identified>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ami {
    pub id: String,
    pub name: String,
    pub requirements: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Subnet {
    pub id: String,
    pub zone: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identified {
    pub id: String,
}

impl Resolved {
    /// The AMI that a node like this one would boot now: the first whose requirements it meets.
    pub fn ami_for(&self, claim: &NodeClaim) -> Option<&Ami> {
        self.amis.iter().find(|ami| ami.requirements.iter().all(|needed| needed.admits(claim.label(&needed.key))))
    }
}
