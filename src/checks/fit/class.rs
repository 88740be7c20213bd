//! A NodePool that asks for what its class does not have.

use std::collections::BTreeSet;

use super::{Fault, Offer, Pair};
use crate::karpenter::label::*;
use crate::karpenter::machine::{Device, Label, Machine};
use crate::karpenter::resolved::{Ami, Reservation};
use crate::text;

const WINDOWS_BUILDS: [(&str, &str); 3] =
    [("windows2019", "10.0.17763"), ("windows2022", "10.0.20348"), ("windows2025", "10.0.26100")];

pub fn operating_system(pair: &Pair) -> Option<Fault> {
    let (family, os) = (text::clip(pair.offer.family.as_ref()?, 32), pair.offer.os()?);
    let build = WINDOWS_BUILDS.iter().find(|(name, _)| *name == family).map(|(_, build)| *build);
    if let Some(build) = build.filter(|build| !pair.admits(WINDOWS_BUILD, Some(build))) {
        let why = format!("it asks for {}, and the AMI family {family} has {build}", pair.asks([WINDOWS_BUILD]));
        return Some(Fault::certain(why, "Make them agree"));
    }
    if pair.machines.is_empty() || pair.runnable().next().is_some() {
        return None;
    }
    let asks = pair.asks([OS, WINDOWS_BUILD, ARCH, INSTANCE_TYPE, FAMILY]);
    let (offers, cure) = match os {
        "windows" => ("windows on amd64", "Allow that, or use a class for Linux"),
        _ => ("linux", "For Windows, the class needs an amiFamily such as Windows2022, also with an AMI of your own"),
    };
    Some(Fault::certain(format!("it asks for {asks}, and the AMI family {family} offers only {offers}"), cure))
}

pub fn min_values(pair: &Pair) -> Option<Fault> {
    let (key, least, most) = pair.wanted.iter().find_map(|(key, wanted)| {
        let (least, most) = (wanted.min_values()?, most_values(pair, key)?);
        (most < least).then_some((key, least, most))
    })?;
    let is_relaxed = pair.usage.claims().any(|claim| claim.has_relaxed_min_values);
    let why = format!("it has minValues {least} for {key}, and its instance types have at most {most} between them");
    let cure = "Lower minValues, or allow more. If Karpenter's minValuesPolicy is BestEffort, add this finding to the annotation nodeclass-keeper.dev/allow";
    (!is_relaxed && !pair.machines.is_empty()).then(|| Fault::certain(why, cure))
}

/// Karpenter counts the values that the instance types have, and not those that the NodePool lists.
fn most_values(pair: &Pair, key: &str) -> Option<usize> {
    let value = |machine: &Machine<'_>| match machine.label(key) {
        Label::Is(value) => Some(value.to_owned()),
        _ => None,
    };
    let values: Option<BTreeSet<_>> = match key {
        _ if !is_well_known(key) => return Some(0),
        ZONE | ZONE_ID if !pair.offer.subnets.is_empty() => {
            pair.offer.subnets.iter().map(|it| Some(it.zone.clone())).collect()
        }
        _ => pair.runnable().map(value).collect(),
    };
    values.map(|values| values.len())
}

pub fn ami(pair: &Pair) -> Option<Fault> {
    let amis = &pair.offer.amis;
    let machine = pair.runnable().next().filter(|_| !amis.is_empty() && pair.bootable().next().is_none())?;
    let device = match machine.device.filter(|_| pair.runnable().all(|other| other.device == machine.device)) {
        Some(Device::Gpu) => " with a GPU",
        Some(Device::Accelerator) => " with an accelerator",
        None => "",
    };
    let arches: BTreeSet<_> = pair.runnable().map(|machine| machine.arch).collect();
    let why = format!(
        "it allows only {} machines{device}, and none of the class's AMIs is for those ({})",
        text::list(arches),
        text::list(amis.iter().map(name))
    );
    Some(Fault::certain(why, "Select an AMI for them too, or point the NodePool at another class"))
}

fn name(ami: &Ami) -> String {
    text::clip(if ami.id.is_empty() { &ami.name } else { &ami.id }, 80)
}

pub fn subnet(pair: &Pair) -> Option<Fault> {
    let subnets = &pair.offer.subnets;
    if subnets.is_empty() || usable_zones(pair).next().is_some() {
        return None;
    }
    let zones: BTreeSet<_> = match pair.wanted.contains_key(ZONE_ID) {
        true => subnets.iter().map(|it| format!("{} ({})", it.zone, it.zone_id.as_deref().unwrap_or("?"))).collect(),
        false => subnets.iter().map(|it| it.zone.clone()).collect(),
    };
    let why =
        format!("it asks for {}, and the class has subnets only in {}", pair.asks([ZONE, ZONE_ID]), text::list(zones));
    Some(Fault::certain(why, "Select a subnet there, or allow one of those zones"))
}

fn usable_zones<'a>(pair: &'a Pair) -> impl Iterator<Item = &'a str> {
    let has_its_id = |id: &Option<String>| id.as_deref().is_none_or(|id| pair.admits(ZONE_ID, Some(id)));
    let usable =
        pair.offer.subnets.iter().filter(move |it| pair.admits(ZONE, Some(&it.zone)) && has_its_id(&it.zone_id));
    usable.map(|subnet| subnet.zone.as_str())
}

pub fn reservation(pair: &Pair) -> Option<Fault> {
    let (terms, reservations) = (pair.offer.reservation_terms?, &pair.offer.reservations);
    if !pair.pool.needs_reservation() || reservations.iter().any(|reservation| can_use(pair, reservation)) {
        return None;
    }
    let asks = pair.asks([CAPACITY_TYPE, RESERVATION, RESERVATION_TYPE]);
    if terms.is_empty() {
        let why = format!("it asks for {asks}, and the class selects no capacity reservation");
        return Some(Fault::certain(why, "Add capacityReservationSelectorTerms, or allow on-demand"));
    }
    let why =
        format!("it asks for {asks}, and can use none of the class's reservations ({})", describe(reservations.iter()));
    let cure = "Select one of an instance type and in a zone that it allows, or allow on-demand";
    // A reservation shows only while it is active, so a term may yet find another.
    let are_all_known = terms.iter().all(|term| reservations.iter().any(|it| term["id"] == it.id));
    (!reservations.is_empty()).then(|| if are_all_known { Fault::certain(why, cure) } else { Fault::likely(why, cure) })
}

pub fn unused_reservation(offer: &Offer, pairs: &[Pair]) -> Option<Fault> {
    offer.reservation_terms.filter(|terms| !terms.is_empty() && !pairs.is_empty())?;
    if !pairs.iter().any(|pair| pair.admits(CAPACITY_TYPE, Some("reserved"))) {
        let why =
            "The class selects capacity reservations, and none of its NodePools allows the capacity type reserved";
        return Some(Fault::likely(
            why.into(),
            format!("Add reserved to {CAPACITY_TYPE}, or they are paid for and stay idle"),
        ));
    }
    let unused = offer.reservations.iter().filter(|reservation| !pairs.iter().any(|pair| can_use(pair, reservation)));
    let unused = Some(describe(unused)).filter(|unused| !unused.is_empty())?;
    let why = format!("No NodePool of the class can use the capacity reservation {unused}");
    Some(Fault::likely(why, "Allow its instance type and zone, and select a subnet there"))
}

fn can_use(pair: &Pair, Reservation { id, instance_type, availability_zone, reservation_type }: &Reservation) -> bool {
    let has_subnet = |zone| pair.offer.subnets.is_empty() || usable_zones(pair).any(|usable| usable == zone);
    pair.admits(CAPACITY_TYPE, Some("reserved"))
        && pair.admits(RESERVATION, Some(id))
        && reservation_type.as_deref().is_none_or(|type_| pair.admits(RESERVATION_TYPE, Some(type_)))
        && availability_zone.as_deref().is_none_or(|zone| pair.admits(ZONE, Some(zone)) && has_subnet(zone))
        && instance_type.as_deref().is_none_or(|name| Machine::is_allowed(name, &pair.wanted))
}

fn describe<'a>(reservations: impl IntoIterator<Item = &'a Reservation>) -> String {
    text::list(reservations.into_iter().map(|it| match (&it.instance_type, &it.availability_zone) {
        (Some(name), Some(zone)) => format!("{} for {name} in {zone}", it.id),
        _ => it.id.clone(),
    }))
}

/// Only an alias tells Karpenter which AMI is for which device. Under any other term, it boots what it is given.
pub fn driver(pair: &Pair) -> Option<Fault> {
    let (_, ami) = pair.bootable().next()?;
    let why = format!(
        "it allows only machines with a GPU or an accelerator, and {} has no driver for them",
        text::clip(&ami.name, 100)
    );
    let cure = "Use an alias, or select the nvidia or neuron variant. If a DaemonSet installs the driver, add this finding to the annotation nodeclass-keeper.dev/allow";
    pair.bootable().all(|(machine, ami)| lacks_driver(&ami.name, machine.device)).then(|| Fault::likely(why, cure))
}

/// By the name or SSM parameter of one of AWS's AMIs. Bottlerocket has Neuron's driver in every variant.
fn lacks_driver(name: &str, device: Option<Device>) -> bool {
    let begins = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    let is_standard = begins(&["amazon-eks-node-1.", "amazon-eks-arm64-node-1."])
        || (begins(&["amazon-eks-node-al2023-", "/aws/service/eks/"]) && name.contains("standard"));
    let is_bottlerocket = begins(&["bottlerocket-aws-k8s-", "/aws/service/bottlerocket/"]);
    match device {
        Some(Device::Gpu) => is_standard || (is_bottlerocket && !name.contains("nvidia")),
        Some(Device::Accelerator) => is_standard,
        None => false,
    }
}
