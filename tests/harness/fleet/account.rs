//! What a test has put into AWS. Real Karpenter and the stand-in read the same account.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The alias in the harness's `spec`.
pub const ALIAS: &str = "al2023@v20250915";

/// How a machine goes wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Boot {
    /// EC2 refuses the launch, which Karpenter calls `AMIAuthorizationFailure`.
    Refused,
    NeverRegisters,
    StaysNotReady,
    JoinsAfter(Duration),
    DaemonsNeverReady,
}

/// An image, a subnet, a security group, a capacity reservation or a placement group.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Resource {
    pub id: String,
    pub name: String,
    pub tags: BTreeMap<String, String>,
    /// Of a subnet or a reservation.
    pub zone: String,
    /// Of an image: `amd64` or `arm64`.
    pub arch: String,
    /// Of an image that Amazon publishes.
    pub alias: String,
}

/// What a machine was launched with.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub id: String,
    pub image: String,
    pub subnet: String,
    pub security_groups: Vec<String>,
    pub tags: BTreeMap<String, String>,
    /// With Karpenter's own part, which has the `kubelet` settings.
    pub user_data: String,
    pub volumes_gib: Vec<u64>,
    pub ip_prefix_count: u64,
}

impl Instance {
    pub fn backs(&self, claim: &Value) -> bool {
        claim["status"]["providerID"].as_str().is_some_and(|provider| provider.ends_with(&self.id))
    }
}

#[derive(Clone, Debug)]
pub struct Account {
    /// Oldest first.
    pub images: Vec<Resource>,
    pub subnets: Vec<Resource>,
    pub security_groups: Vec<Resource>,
    /// Each for the machines with that AMI id, that instance id, or that text in their user data. A fault holds for
    /// as long as it is listed, so it can also break or mend a running node.
    pub faults: Vec<(String, Boot)>,
    /// One for each of the next machines that boot. A launch cannot be refused this way.
    pub next_faults: VecDeque<Boot>,
    pub no_capacity: bool,
    /// The one that real Karpenter believes in. The stand-in reads neither this nor the fields below.
    pub kubernetes_version: String,
    /// Each for ten m5.large.
    pub reservations: Vec<Resource>,
    pub placement_groups: Vec<Resource>,
    pub retired_types: Vec<String>,
    /// Karpenter takes everything for this much older than it is.
    pub hours_passed: u32,
}

impl Default for Account {
    /// The discovery tag `prod` and the tag `tier: private` each select subnet-a, -b and -c, and sg-1 and -2.
    /// The discovery tag `other` selects subnet-d and sg-3.
    fn default() -> Self {
        let resource = |id: &str, zone: &str, cluster: &str| {
            let tier = if cluster == "prod" { "private" } else { "public" };
            let tags = [("karpenter.sh/discovery", cluster), ("tier", tier), ("Name", id)];
            let tags = tags.map(|(key, value)| (key.into(), value.into())).into();
            Resource { id: id.into(), name: id.replace("sg", "group"), tags, zone: zone.into(), ..Resource::default() }
        };
        let mut account = Self {
            images: Vec::new(),
            subnets: vec![
                resource("subnet-a", "test-zone-1a", "prod"),
                resource("subnet-b", "test-zone-1b", "prod"),
                resource("subnet-c", "test-zone-1c", "prod"),
                resource("subnet-d", "test-zone-1a", "other"),
            ],
            security_groups: vec![
                resource("sg-1", "", "prod"),
                resource("sg-2", "", "prod"),
                resource("sg-3", "", "other"),
            ],
            faults: Vec::new(),
            next_faults: VecDeque::new(),
            no_capacity: false,
            kubernetes_version: "1.32".into(),
            reservations: Vec::new(),
            placement_groups: Vec::new(),
            retired_types: Vec::new(),
            hours_passed: 0,
        };
        for alias in [ALIAS, "al2@v20250915", "bottlerocket@v1.45.0", "windows2022@latest"] {
            account.publish(alias);
        }
        account
    }
}

impl Account {
    /// Adds a release of a family, which becomes its `@latest`. Returns the ids for amd64 and arm64. The images are
    /// named like `al2023-v20250915-arm64`.
    pub fn publish(&mut self, alias: &str) -> [String; 2] {
        ["amd64", "arm64"].map(|arch| {
            let id = self.add_image(&format!("{}-{arch}", alias.replace('@', "-")), arch);
            self.images.last_mut().unwrap().alias = alias.into();
            id
        })
    }

    /// Adds an image of the account's own, and returns its id.
    pub fn add_image(&mut self, name: &str, arch: &str) -> String {
        let id = format!("ami-{:017x}", self.images.len() + 1);
        self.images.push(Resource { id: id.clone(), name: name.into(), arch: arch.into(), ..Resource::default() });
        id
    }

    /// The id of a published image.
    pub fn ami(&self, alias: &str, arch: &str) -> String {
        self.images.iter().find(|image| image.alias == alias && image.arch == arch).unwrap().id.clone()
    }

    /// See [`Self::faults`].
    pub fn fail(&mut self, matching: &str, boot: Boot) {
        self.faults.push((matching.into(), boot));
    }

    pub(super) fn fault(&self, instance: &Instance) -> Option<Boot> {
        let applies =
            |text: &String| [&instance.id, &instance.image].contains(&text) || instance.user_data.contains(text);
        self.faults.iter().rev().find(|(text, _)| applies(text)).map(|(_, boot)| *boot)
    }

    /// As tests/rig/karpenter/account.go reads it.
    pub(super) fn for_rig(&self) -> Value {
        let refused: Vec<_> =
            self.faults.iter().filter(|(_, boot)| *boot == Boot::Refused).map(|(text, _)| text).collect();
        json!({
            "images": self.images, "subnets": self.subnets, "securityGroups": self.security_groups,
            "refused": refused, "noCapacity": self.no_capacity, "kubernetesVersion": self.kubernetes_version,
            "reservations": self.reservations, "placementGroups": self.placement_groups,
            "retiredTypes": self.retired_types, "hoursPassed": self.hours_passed,
        })
    }
}
