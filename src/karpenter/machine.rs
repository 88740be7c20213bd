//! What can be told of the machines that a NodePool allows, with no word from EC2.
//!
//! An instance type's name gives its family, category, generation and size, and by AWS's convention its architecture and
//! whether it has a GPU. Whatever a name leaves open is taken to go either way.

use super::label::*;
use super::requirement::{ByKey, Combined};

/// One instance type under one operating system, or many that are alike in all that is known of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Machine<'a> {
    pub name: Option<&'a str>,
    family: Option<&'a str>,
    category: Option<&'a str>,
    pub arch: &'static str,
    pub os: &'static str,
    pub device: Option<Device>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Device {
    Gpu,
    /// Inferentia or Trainium.
    Accelerator,
}

/// What a machine has for one label.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Label<'a> {
    Is(&'a str),
    /// With a value that only EC2 knows.
    Present,
    Absent,
    Unknown,
}

impl<'a> Machine<'a> {
    /// Those that meet these requirements.
    pub fn all_for(wanted: &ByKey<'a>) -> Vec<Self> {
        let listed = |key| wanted.get(key)?.listed();
        let any = Self::default();
        let named: Vec<_> = match (listed(INSTANCE_TYPE), listed(FAMILY), listed(CATEGORY)) {
            (Some(types), ..) => types.into_iter().map(Self::of_type).collect(),
            (_, Some(families), _) => families.into_iter().map(Self::of_family).collect(),
            (.., Some(categories)) => categories.into_iter().map(|it| Self { category: Some(it), ..any }).collect(),
            _ => vec![any],
        };
        named.into_iter().flat_map(Self::variants).filter(|machine| machine.meets(wanted)).collect()
    }

    /// Whether this instance type may meet these requirements.
    pub fn is_allowed(name: &'a str, wanted: &ByKey) -> bool {
        Self::of_type(name).variants().any(|machine| machine.meets(wanted))
    }

    fn of_type(name: &'a str) -> Self {
        Self { name: Some(name), ..Self::of_family(name.split('.').next().unwrap_or(name)) }
    }

    fn of_family(family: &'a str) -> Self {
        Self { family: Some(family), category: parts(family).map(|[category, ..]| category), ..Self::default() }
    }

    /// Each way in which what its name leaves open could be.
    fn variants(self) -> impl Iterator<Item = Self> {
        let arches: &[_] = match self.family.and_then(parts) {
            Some(["a", "1", ""]) => &["arm64"],
            Some([.., traits]) if traits.starts_with('g') => &["arm64"],
            Some([.., traits]) if !traits.trim_end_matches("-flex").contains('-') => &["amd64"],
            _ => &["amd64", "arm64"],
        };
        let devices: &[_] = match self.category {
            Some("c" | "m" | "r" | "t") => &[None],
            Some("g" | "gr" | "p") => &[Some(Device::Gpu)],
            Some("inf" | "trn") => &[Some(Device::Accelerator)],
            _ => &[None, Some(Device::Gpu), Some(Device::Accelerator)],
        };
        // EKS has no Windows for arm64.
        let systems = [("amd64", "linux"), ("amd64", "windows"), ("arm64", "linux")];
        let systems = systems.into_iter().filter(|(arch, _)| arches.contains(arch));
        systems.flat_map(move |(arch, os)| devices.iter().map(move |&device| Self { arch, os, device, ..self }))
    }

    pub fn label(&self, key: &str) -> Label<'a> {
        let known = |value: Option<&'a str>| value.map_or(Label::Unknown, Label::Is);
        let present_if = |is: bool| if is { Label::Present } else { Label::Absent };
        match key {
            ARCH => Label::Is(self.arch),
            OS => Label::Is(self.os),
            WINDOWS_BUILD => present_if(self.os == "windows"),
            INSTANCE_TYPE => known(self.name),
            FAMILY => known(self.family),
            CATEGORY => known(self.category),
            GENERATION => known(self.family.and_then(parts).map(|[_, generation, _]| generation)),
            SIZE => known(self.name.and_then(|name| Some(name.split_once('.')?.1))),
            _ if key.starts_with("karpenter.k8s.aws/instance-gpu-") => present_if(self.device == Some(Device::Gpu)),
            _ if key.starts_with("karpenter.k8s.aws/instance-accelerator-") => {
                present_if(self.device == Some(Device::Accelerator))
            }
            _ => Label::Unknown,
        }
    }

    /// False only where that is certain.
    pub fn meets(&self, wanted: &ByKey) -> bool {
        wanted.iter().all(|(key, requirements)| self.label(key).may_meet(requirements))
    }
}

impl Label<'_> {
    fn may_meet(self, requirements: &Combined) -> bool {
        match self {
            Self::Is(value) => requirements.admits(Some(value)),
            Self::Present => requirements.admits_some(),
            Self::Absent => requirements.admits(None),
            Self::Unknown => true,
        }
    }
}

/// The category, the generation and the traits: `c`, `7` and `gn` of `c7gn`. None for an odd one out, such as `u-6tb1`.
fn parts(family: &str) -> Option<[&str; 3]> {
    let (category, rest) = family.split_at(family.find(|c: char| !c.is_ascii_lowercase())?);
    let (generation, traits) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    (!category.is_empty() && !generation.is_empty()).then_some([category, generation, traits])
}
