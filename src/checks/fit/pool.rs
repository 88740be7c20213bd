//! A NodePool that would get no node from any class.

use super::{Fault, Pair};
use crate::karpenter::label::*;
use crate::karpenter::machine::{Label, Machine};
use crate::karpenter::requirement::Combined;
use crate::text;

/// The values that a label can have on an instance.
#[derive(Clone, Copy)]
enum Values {
    OneOf(&'static [&'static str]),
    /// With what it counts.
    Number(&'static str),
    /// With a test, and an example that passes it.
    Like(fn(&str) -> bool, &'static str),
}

/// Those of a label of Karpenter's own, and whether every instance has one.
fn values_of(key: &str) -> Option<(Values, bool)> {
    use Values::*;
    let ours = key.strip_prefix("karpenter.k8s.aws/instance-").unwrap_or_default();
    Some(match (key, ours) {
        (ARCH, _) => (OneOf(&["amd64", "arm64"]), true),
        (OS, _) => (OneOf(&["linux", "windows"]), true),
        (CAPACITY_TYPE, _) => (OneOf(&["on-demand", "spot", "reserved"]), true),
        (TENANCY, _) => (OneOf(&["default", "dedicated"]), true),
        (RESERVATION_TYPE, _) => (OneOf(&["default", "capacity-block"]), false),
        (INSTANCE_TYPE, _) => {
            (Like(|it| it.split_once('.').is_some_and(|(a, b)| is_family(a) && is_word(b)), "m5.large"), true)
        }
        (FAMILY, _) => (Like(is_family, "m5"), true),
        (CATEGORY, _) => (Like(|it| it.bytes().all(|byte| byte.is_ascii_lowercase()), "m"), true),
        (SIZE, _) => (Like(is_word, "2xlarge"), true),
        (GENERATION, _) => (Number("generation"), true),
        (_, "cpu") => (Number("CPUs"), true),
        (_, "memory") => (Number("MiB"), true),
        (_, "gpu-memory") => (Number("MiB"), false),
        (_, "local-nvme") => (Number("GB"), false),
        (_, "gpu-count" | "accelerator-count") => (Number("devices"), false),
        (_, "network-bandwidth" | "ebs-bandwidth") => (Number("Mbit/s"), false),
        (_, "cpu-sustained-clock-speed-mhz") => (Number("MHz"), false),
        (_, "hypervisor") => (OneOf(&["nitro", "xen", ""]), true),
        (_, "encryption-in-transit-supported" | "capability-flex") => (OneOf(&["true", "false"]), true),
        (_, "cpu-manufacturer" | "gpu-manufacturer" | "accelerator-manufacturer") => (Like(is_lower, "amd"), false),
        (_, "gpu-name" | "accelerator-name") => (Like(is_lower, "t4"), false),
        _ => return None,
    })
}

fn is_lower(text: &str) -> bool {
    !text.bytes().any(|byte| byte.is_ascii_uppercase())
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && is_lower(text) && !text.contains(['.', '_'])
}

fn is_family(text: &str) -> bool {
    is_word(text) && text.bytes().any(|byte| byte.is_ascii_digit())
}

impl Values {
    fn has(self, value: &str) -> bool {
        match self {
            Self::OneOf(all) => all.contains(&value),
            Self::Number(_) => value.parse::<u64>().is_ok(),
            Self::Like(test, _) => test(value),
        }
    }

    fn any_meets(self, wanted: &Combined) -> bool {
        match (self, wanted.listed()) {
            (_, Some(listed)) => listed.into_iter().any(|value| self.has(value)),
            (Self::OneOf(all), None) => all.iter().any(|value| wanted.admits(Some(value))),
            _ => wanted.admits_some(),
        }
    }

    fn advice(self) -> String {
        match self {
            Self::OneOf(all) => format!("Its values are {}", text::list(all.iter().filter(|it| !it.is_empty()))),
            Self::Number(unit) => format!("Its value is a bare number ({unit}), and Gt and Lt leave out their bound"),
            Self::Like(_, example) => format!("Its values are like {example}"),
        }
    }
}

/// What Karpenter validates after the write, and the CRD does not before it.
pub fn invalid(pair: &Pair) -> Option<Fault> {
    let pool = pair.pool;
    let mut values = pool.all_requirements().flat_map(|it| it.values.iter().map(|v| (&it.key, v)));
    if let Some((key, value)) = values.find(|(_, value)| !is_label_value(value)) {
        let why = format!("{:?} under {} is not a label value", text::clip(value, 80), text::clip(key, 80));
        return Some(Fault::certain(why, "Write one value to an entry, with no space, comma or wildcard"));
    }
    let taints = || pool.taints.iter().chain(&pool.startup_taints);
    let mut seen = std::collections::BTreeSet::new();
    if let Some(taint) = taints().find(|taint| !seen.insert((&taint.key, &taint.effect))) {
        let why = format!("it has the taint {}:{} twice", text::clip(&taint.key, 80), text::clip(&taint.effect, 20));
        return Some(Fault::certain(why, "Keep one, in taints or in startupTaints"));
    }
    None
}

fn is_label_value(value: &str) -> bool {
    let is_inner = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    value.len() <= 63 && value.chars().all(is_inner) && value.trim_matches(['-', '_', '.']) == value
}

pub fn unsatisfiable(pair: &Pair) -> Option<Fault> {
    for (key, wanted) in &pair.wanted {
        let Some((values, is_on_all)) = values_of(key) else { continue };
        if !values.any_meets(wanted) && (is_on_all || !wanted.admits(None)) {
            return Some(Fault::certain(format!("no instance has {key} {wanted}"), values.advice()));
        }
    }
    if !pair.machines.is_empty() {
        return None;
    }
    let is_told = |key: &&str| {
        [INSTANCE_TYPE, FAMILY, CATEGORY, GENERATION, SIZE].contains(key)
            || Machine::default().label(key) != Label::Unknown
    };
    let why = format!("no instance type has all of {}", pair.asks(pair.wanted.keys().copied().filter(is_told)));
    Some(Fault::certain(why, "Correct or remove the one that contradicts the others"))
}

/// Karpenter goes on with the other values, so that a misspelled `on-demand` shows only when spot runs out.
pub fn unknown_value(pair: &Pair) -> Option<Fault> {
    pair.wanted.iter().find_map(|(key, wanted)| {
        let (values, _) = values_of(key)?;
        let unknown: Vec<_> = wanted.listed()?.into_iter().filter(|value| !values.has(value)).collect();
        let why = format!("no instance has {key} {}, so that allows nothing", text::clip(&text::list(&unknown), 160));
        (!unknown.is_empty()).then(|| Fault::likely(why, values.advice()))
    })
}
