//! What a class's selector terms stand for in AWS, as Karpenter reports it in the class's status.

use serde::{Deserialize, Serialize};

use super::NodeClaim;
use super::machine::Machine;
use super::requirement::{self, Requirement};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Resolved {
    pub amis: Vec<Ami>,
    pub subnets: Vec<Subnet>,
    pub security_groups: Vec<SecurityGroup>,
    pub capacity_reservations: Vec<Reservation>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ami {
    pub id: String,
    pub name: String,
    pub requirements: Vec<Requirement>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deprecated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Subnet {
    pub id: String,
    pub zone: String,
    /// Older releases of Karpenter do not give it.
    #[serde(rename = "zoneID", skip_serializing_if = "Option::is_none")]
    pub zone_id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reservation {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub availability_zone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation_type: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SecurityGroup {
    pub id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
}

impl Resolved {
    /// The AMI that a node like this one would boot now: the first whose requirements it meets.
    pub fn ami_for(&self, claim: &NodeClaim) -> Option<&Ami> {
        self.amis.iter().find(|ami| ami.requirements.iter().all(|needed| needed.admits(claim.label(&needed.key))))
    }
}

impl Ami {
    pub fn suits(&self, machine: &Machine) -> bool {
        machine.meets(&requirement::by_key(&self.requirements))
    }
}
