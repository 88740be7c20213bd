//! Values that pass the CRD, and that Karpenter or the kubelet cannot read.

use std::net::IpAddr;

use serde_json::Value;

use super::context::{Context, Family, Karpenter, MOST_ENTRIES, Report, kubelet_path};
use super::parse::cel;
use crate::spec::{self, Path, duration, quantity};

/// Before 1.15 these fields have Go types, so one bad value fails the list that Karpenter's cache is filled from.
fn undecodable(class: &Context) -> &'static str {
    if class.validates_kubelet() { NOT_READY } else { "Karpenter cannot decode the class" }
}

pub const NOT_READY: &str = "Karpenter calls the class not ready";
const KUBELET_STOPS: &str = "the kubelet will not start";

pub fn durations(class: &Context, report: &mut Report) {
    for (signal, value) in class.kubelet_map("evictionSoftGracePeriod") {
        let path = kubelet_path("evictionSoftGracePeriod").key(signal);
        match duration::parse(value) {
            None => report.hold(
                &path,
                format!("is not a duration, so {}. Write a number with h, m or s, as in 90s.", undecodable(class)),
            ),
            Some(period) if period.is_negative() && class.validates_kubelet() => {
                report.hold(&path, format!("is negative, so {NOT_READY}. Remove the sign."));
            }
            Some(period) if period.is_negative() && class.passes_kubelet() => {
                report.warn(&path, format!("is negative, so {KUBELET_STOPS}. Remove the sign."));
            }
            Some(_) => {}
        }
    }
}

pub fn quantities(class: &Context, report: &mut Report) {
    let is_unreadable = |value| quantity::parse(value).is_none() && cel::is_no_expression(value);
    for field in ["kubeReserved", "systemReserved"] {
        for (resource, _) in class.kubelet_map(field).filter(|(_, value)| is_unreadable(value)) {
            let effect = if class.validates_kubelet() { NOT_READY } else { "Karpenter panics on it" };
            let example = if resource == "cpu" { "200m" } else { "512Mi" };
            report.hold(
                &kubelet_path(field).key(resource),
                format!("is not a quantity, so {effect}. Write one such as {example}."),
            );
        }
    }
    for field in ["evictionHard", "evictionSoft", "evictionMinimumReclaim"] {
        for (signal, value) in class.kubelet_map(field) {
            threshold(class, report, field, signal, value);
        }
    }
}

fn threshold(class: &Context, report: &mut Report, field: &str, signal: &str, value: &str) {
    let amount = quantity::parse(value);
    let is_unreadable = amount.is_none() && quantity::percentage(value).is_none();
    let fault = match amount {
        _ if is_unreadable => "is neither a quantity nor a percentage",
        Some(amount) if amount < 0.0 => "is negative",
        Some(amount) if amount == 0.0 && field != "evictionMinimumReclaim" => "is zero",
        _ => return,
    };
    // Karpenter parses only the thresholds that it subtracts from a node's capacity. The soft ones were among those
    // in 1.0, and ceased to be at some release before 1.11.
    let is_subtracted = ["memory.available", "nodefs.available"].contains(&signal)
        && match field {
            "evictionHard" => true,
            "evictionSoft" => class.karpenter == Karpenter::V1_0 && class.family != Family::Bottlerocket,
            _ => false,
        };
    let (certain, effect) = if class.validates_kubelet() && amount != Some(0.0) {
        (true, NOT_READY)
    } else if is_unreadable && is_subtracted {
        (true, "Karpenter panics on it")
    } else if class.passes_kubelet() {
        (false, KUBELET_STOPS)
    } else {
        return;
    };
    let advice = format!("{fault}, so {effect}. Write one such as 500Mi or 5%, or 0% to turn the threshold off.");
    report.hold_if(certain, &kubelet_path(field).key(signal), advice);
}

/// Older API servers do not hold an integer to the CRD's `format: int32`.
pub fn large_numbers(class: &Context, report: &mut Report) {
    let kubelet = ["maxPods", "podsPerCore", "evictionMaxPodGracePeriod"];
    let kubelet = kubelet.map(|field| (kubelet_path(field), class.kubelet(field)));
    let interfaces = class.list("networkInterfaces").flat_map(|(path, interface)| {
        ["networkCardIndex", "deviceIndex"].map(|field| (path.key(field), interface.get(field)))
    });
    let prefixes = (Path::spec().key("ipPrefixCount"), class.spec.get("ipPrefixCount"));
    for (path, value) in kubelet.into_iter().chain(interfaces).chain([prefixes]) {
        let range = f64::from(i32::MIN)..=f64::from(i32::MAX);
        if value.and_then(Value::as_f64).is_some_and(|number| !range.contains(&number)) {
            report.hold(&path, "does not fit in 32 bits, so Karpenter cannot decode it. Write a smaller number.");
        }
    }
}

pub fn cluster_dns(class: &Context, report: &mut Report) {
    let used = match class.family {
        Family::Custom | Family::Unknown => 0,
        Family::Al2023 => MOST_ENTRIES,
        _ => 1,
    };
    for (index, entry) in spec::items(class.spec, "/kubelet/clusterDNS").iter().take(used).enumerate() {
        if entry.as_str().is_some_and(|entry| entry.parse::<IpAddr>().is_err()) {
            report.warn(
                &kubelet_path("clusterDNS").index(index),
                "is not an IP address, so pods do not get it as their DNS server. Write one address to an entry, \
                 with no port or prefix length.",
            );
        }
    }
}
