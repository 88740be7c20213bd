//! Bottlerocket's TOML. Karpenter decodes `settings.kubernetes` into a struct of its own, sets some fields, and writes
//! the struct back. So a value of another type is an error, a key that the struct lacks is dropped, and the rest of
//! `settings` passes through.

use serde_json::Value;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::{kubelet_home, path};
use crate::checks::context::Karpenter::{V0, V1_0, V1_1, V1_12, V1_15};
use crate::checks::context::{Context, Karpenter, Report};
use crate::checks::parse::{self, Position};
use crate::spec::schema;
use crate::text;

#[derive(Clone, Copy)]
enum Type {
    Text,
    Integer,
    Unsigned32,
    Boolean,
    List(&'static Type),
    Map(&'static Type),
    Struct(&'static [Keys]),
}

/// Keys of one type that Karpenter learned together.
struct Keys {
    names: &'static str,
    type_: Type,
    /// The first group of releases in which some know them, and the first in which all do.
    known: (Karpenter, Karpenter),
}

const fn always(type_: Type, names: &'static str) -> Keys {
    Keys { names, type_, known: (V0, V0) }
}

const fn since(some: Karpenter, all: Karpenter, type_: Type, names: &'static str) -> Keys {
    Keys { names, type_, known: (some, all) }
}

use Type::{Boolean, Integer, List, Map, Struct, Text, Unsigned32};

const KUBERNETES: &[Keys] = &[
    always(
        Text,
        "api-server cloud-provider cluster-certificate cluster-dns-ip cluster-name container-log-max-size \
         cpu-manager-policy cpu-manager-reconcile-period image-gc-high-threshold-percent \
         image-gc-low-threshold-percent shutdown-grace-period shutdown-grace-period-for-critical-pods \
         topology-manager-scope",
    ),
    always(
        Integer,
        "container-log-max-files event-burst event-qps kube-api-burst kube-api-qps max-pods registry-burst registry-qps",
    ),
    always(Boolean, "cpu-cfs-quota-enforced server-tls-bootstrap"),
    always(List(&Text), "allowed-unsafe-sysctls"),
    always(Map(&Text), "eviction-hard kube-reserved node-labels system-reserved"),
    always(Map(&List(&Text)), "node-taints"),
    always(Map(&Struct(&[always(Boolean, "enabled"), always(Text, "manifest")])), "static-pods"),
    since(V0, V1_0, Text, "cluster-domain topology-manager-policy"),
    since(V0, V1_0, Integer, "pod-pids-limit"),
    since(V0, V1_0, Boolean, "seccomp-default"),
    since(V0, V1_0, Map(&Struct(CREDENTIAL_PROVIDER)), "credential-providers"),
    since(V1_1, V1_12, Text, "container-log-monitor-interval hostname-override-source memory-manager-policy"),
    since(V1_1, V1_12, Integer, "container-log-max-workers eviction-max-pod-grace-period ids-per-pod"),
    since(V1_1, V1_12, Unsigned32, "log-level"),
    since(V1_1, V1_12, Boolean, "device-ownership-from-security-context single-process-oom-kill"),
    since(V1_1, V1_12, List(&Text), "cpu-manager-policy-options"),
    since(V1_1, V1_12, Map(&Text), "eviction-soft eviction-soft-grace-period"),
    since(V1_12, V1_15, Struct(TOPOLOGY_OPTIONS), "topology-manager-policy-options"),
    since(V1_15, V1_15, Map(&Struct(RESERVED_MEMORY)), "memory-manager-reserved-memory"),
];
const CREDENTIAL_PROVIDER: &[Keys] = &[
    always(Boolean, "enabled"),
    always(Text, "cache-duration"),
    always(List(&Text), "image-patterns"),
    always(Map(&Text), "environment"),
];
const TOPOLOGY_OPTIONS: &[Keys] =
    &[always(Boolean, "prefer-closest-numa-nodes"), always(Integer, "max-allowable-numa-nodes")];
const RESERVED_MEMORY: &[Keys] = &[always(Boolean, "enabled"), always(Text, "memory hugepages-2Mi hugepages-1Gi")];
const BOOTSTRAP_COMMAND: &[Keys] =
    &[always(List(&List(&Text)), "commands"), always(Text, "mode"), always(Boolean, "essential")];
const SETTINGS: &[Keys] = &[
    always(Struct(KUBERNETES), "kubernetes"),
    since(V1_1, V1_12, Map(&Struct(BOOTSTRAP_COMMAND)), "bootstrap-commands"),
];
const ROOT: &[Keys] = &[always(Struct(SETTINGS), "settings")];

/// The keys of `settings.kubernetes` that Karpenter sets from a field of `kubelet`, if that is there.
const FROM_KUBELET: [(&str, &str); 11] = [
    ("cluster-dns-ip", "clusterDNS"),
    ("max-pods", "maxPods"),
    ("kube-reserved", "kubeReserved"),
    ("system-reserved", "systemReserved"),
    ("eviction-hard", "evictionHard"),
    ("eviction-soft", "evictionSoft"),
    ("eviction-soft-grace-period", "evictionSoftGracePeriod"),
    ("eviction-max-pod-grace-period", "evictionMaxPodGracePeriod"),
    ("image-gc-high-threshold-percent", "imageGCHighThresholdPercent"),
    ("image-gc-low-threshold-percent", "imageGCLowThresholdPercent"),
    ("cpu-cfs-quota-enforced", "cpuCFSQuota"),
];

type Entry<'t, 'a> = (&'t Spanned<DeString<'a>>, &'t Spanned<DeValue<'a>>);

/// Go matches a struct's keys without regard to case.
fn entry<'t, 'a>(table: &'t DeTable<'a>, name: &str) -> Option<Entry<'t, 'a>> {
    table.iter().find(|(key, _)| key.get_ref().eq_ignore_ascii_case(name))
}

fn child<'t, 'a>(table: &'t DeTable<'a>, name: &str) -> Option<&'t DeTable<'a>> {
    entry(table, name)?.1.get_ref().as_table()
}

fn kubernetes<'t, 'a>(root: &'t DeTable<'a>) -> Option<&'t DeTable<'a>> {
    child(child(root, "settings")?, "kubernetes")
}

fn names(fields: &'static [Keys]) -> impl Iterator<Item = (&'static str, &'static Keys)> {
    fields.iter().flat_map(|keys| keys.names.split(' ').map(move |name| (name, keys)))
}

fn find(fields: &'static [Keys], key: &str) -> Option<(&'static str, &'static Keys)> {
    names(fields).find(|(name, _)| name.eq_ignore_ascii_case(key))
}

/// A value of another type than Karpenter's field has.
struct Mistyped {
    offset: usize,
    key: &'static str,
    wanted: &'static str,
    /// Every release in the group has that field.
    certain: bool,
}

fn mistyped_fields(karpenter: Karpenter, table: &DeTable, fields: &'static [Keys]) -> Option<Mistyped> {
    let found = table.iter().filter_map(|(key, value)| {
        let (name, keys) = find(fields, key.get_ref()).filter(|(_, keys)| karpenter >= keys.known.0)?;
        let found = mistyped(karpenter, name, value, keys.type_)?;
        Some(Mistyped { certain: found.certain && karpenter >= keys.known.1, ..found })
    });
    found.min_by_key(|found| (!found.certain, found.offset))
}

fn mistyped(karpenter: Karpenter, key: &'static str, value: &Spanned<DeValue>, type_: Type) -> Option<Mistyped> {
    let wanted = match (type_, value.get_ref()) {
        (Text, DeValue::String(_)) | (Integer, DeValue::Integer(_)) | (Boolean, DeValue::Boolean(_)) => return None,
        (Unsigned32, number) if parse::toml::integer(number).is_some_and(|n| u32::try_from(n).is_ok()) => return None,
        (List(item), DeValue::Array(items)) => {
            return items.iter().find_map(|one| mistyped(karpenter, key, one, *item));
        }
        (Map(item), DeValue::Table(table)) => {
            return table.values().find_map(|one| mistyped(karpenter, key, one, *item));
        }
        (Struct(fields), DeValue::Table(table)) => return mistyped_fields(karpenter, table, fields),
        (Text, _) => "one value in quotes",
        (Integer, _) => "a whole number without quotes",
        (Unsigned32, _) => "a small whole number without a sign or quotes",
        (Boolean, _) => "true or false without quotes",
        (List(_), _) => "a list in brackets",
        (Map(_) | Struct(_), _) => "a table",
    };
    Some(Mistyped { offset: value.span().start, key, wanted, certain: true })
}

pub fn invalid(class: &Context, root: &DeTable, report: &mut Report) {
    let at = |offset| Position(class.user_data, offset);
    if let Some(Mistyped { offset, key, wanted, certain }) = mistyped_fields(class.karpenter, root, ROOT) {
        let effect = if certain { "so no node launches" } else { "in the releases that know that key" };
        let advice = format!("cannot be decoded by Karpenter, {effect}. At {}, in {key}: write {wanted}.", at(offset));
        report.hold_if(certain, &path(), advice);
    }
    // Karpenter took up TOML 1.1 after 1.12.0, and by 1.14.1.
    if class.karpenter < V1_12
        && let Some(offset) = parse::toml::loose_inline_table(class.user_data, root)
    {
        let advice = format!(
            "cannot be parsed by this Karpenter, so no node launches. At {}: an inline table must be on one line, with \
             no comma at its end.",
            at(offset)
        );
        report.hold(&path(), advice);
    }
}

pub fn overwritten(class: &Context, root: &DeTable, report: &mut Report) {
    let Some(table) = kubernetes(root) else { return };
    let mut lost = |name: &str, key: &Spanned<DeString>, cure: String| {
        let at = Position(class.user_data, key.span().start);
        report.warn(&path(), format!("sets {name} at {at}, which Karpenter overwrites. {cure}."));
    };
    for (name, field) in FROM_KUBELET {
        let Some((key, value)) = entry(table, name).filter(|_| is_kept(class, name)) else { continue };
        match class.kubelet(field) {
            Some(declared) if is_within(value.get_ref(), declared) => {}
            Some(_) => lost(name, key, format!("Keep only {}", kubelet_home(class, field))),
            // Karpenter always writes these two, from the kube-dns Service and the instance type if need be.
            None if matches!(field, "clusterDNS" | "maxPods") => {
                lost(name, key, format!("Move it to {}", kubelet_home(class, field)));
            }
            None => {}
        }
    }
    let has_taints = |taints: &DeTable| taints.keys().any(|key| key.get_ref() != "karpenter.sh/unregistered");
    if let Some((key, _)) = entry(table, "node-taints").filter(|(_, v)| v.get_ref().as_table().is_some_and(has_taints))
    {
        lost("node-taints", key, "Put the taints in the NodePool".into());
    }
}

/// Whether nodes still get what userData says when `declared` replaces it.
fn is_within(written: &DeValue, declared: &Value) -> bool {
    match (written, declared) {
        (_, Value::Array(entries)) => entries.first().is_some_and(|first| is_within(written, first)),
        (DeValue::Table(table), _) => table.iter().all(|(key, value)| {
            declared.get(key.get_ref().as_ref()).is_some_and(|declared| is_within(value.get_ref(), declared))
        }),
        (DeValue::String(text), Value::String(declared)) => text == declared,
        (DeValue::String(text), Value::Number(declared)) => text.parse().ok() == declared.as_i64(),
        (DeValue::Integer(_), _) => parse::toml::integer(written) == declared.as_i64(),
        (DeValue::Boolean(flag), _) => Some(*flag) == declared.as_bool(),
        _ => false,
    }
}

/// Whether some release in the group has this key of `settings.kubernetes`.
fn is_kept(class: &Context, key: &str) -> bool {
    find(KUBERNETES, key).is_some_and(|(_, keys)| class.karpenter >= keys.known.0)
}

pub fn ignored(class: &Context, root: &DeTable, report: &mut Report) {
    let at = |key: &Spanned<DeString>| Position(class.user_data, key.span().start);
    let in_order = |mut keys: Vec<Position<'_>>| {
        keys.sort_by_key(|position| position.1);
        text::list(keys.iter().map(|position| InBrackets(*position)))
    };
    let outside: Vec<_> = root.keys().filter(|key| find(ROOT, key.get_ref()).is_none()).map(at).collect();
    if !outside.is_empty() {
        let advice = format!(
            "has keys outside the table `settings`, which Karpenter drops: {}. Put them under [settings].",
            in_order(outside)
        );
        report.warn(&path(), advice);
    }
    let keys = kubernetes(root).into_iter().flat_map(DeTable::keys);
    let dropped: Vec<_> = keys.filter(|key| !is_kept(class, key.get_ref())).collect();
    let Some(first) = dropped.iter().min_by_key(|key| key.span().start) else { return };
    let cure = match schema::nearest(first.get_ref(), names(KUBERNETES).map(|(name, _)| name)) {
        Some(name) if is_kept(class, name) => format!("Did you mean {name}?"),
        Some(name) => format!("A later Karpenter passes {name} on."),
        None => "Set them with apiclient, in a bootstrap container.".into(),
    };
    let advice = format!(
        "has keys in settings.kubernetes that Karpenter does not know, and drops: {}. {cure}",
        in_order(dropped.into_iter().map(at).collect())
    );
    report.warn(&path(), advice);
}

/// A position has a comma of its own, so in a list it needs brackets.
struct InBrackets<'a>(Position<'a>);

impl std::fmt::Display for InBrackets<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "({})", self.0)
    }
}

/// The fewest bytes that the user's settings can take once Karpenter has written them out again, without comments.
pub fn least_size(class: &Context, root: &DeTable) -> usize {
    let is_replaced = |key: &str| {
        ["api-server", "cluster-certificate", "cluster-name", "node-taints"].contains(&key)
            || FROM_KUBELET.iter().any(|(name, _)| *name == key)
    };
    let settings = child(root, "settings").into_iter().flatten();
    let others = settings.filter(|(key, _)| !key.get_ref().eq_ignore_ascii_case("kubernetes"));
    let own = kubernetes(root).into_iter().flatten();
    let own = own.filter(|(key, _)| is_kept(class, key.get_ref()) && !is_replaced(key.get_ref()));
    others.chain(own).map(entry_size).sum()
}

fn entry_size((key, value): Entry) -> usize {
    key.get_ref().len() + " = ".len() + value_size(value.get_ref())
}

fn value_size(value: &DeValue) -> usize {
    match value {
        DeValue::String(text) => text.len() + "''\n".len(),
        DeValue::Array(items) => items.iter().map(|item| value_size(item.get_ref())).sum(),
        DeValue::Table(table) => table.iter().map(entry_size).sum(),
        _ => "0\n".len(),
    }
}

#[cfg(all(test, feature = "rig-tests"))]
pub fn keys() -> impl Iterator<Item = &'static str> {
    names(KUBERNETES).map(|(name, _)| name)
}
