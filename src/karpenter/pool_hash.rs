//! Karpenter's hash of a NodePool's template, at hash version v3.
//!
//! A NodeClaim keeps no copy of its template, only this hash, so nothing else tells which nodes a revert spares. It is
//! Go's `hashstructure` over Karpenter's types, whose names and order of fields are part of it. Callers trust it only
//! where it gives the hash that Karpenter has stamped on the NodePool as it stands.

use serde_json::Value;

use crate::spec::duration;

/// Of a NodePool's `spec`, as its annotation spells it.
pub fn hash(spec: &Value) -> String {
    let at = |pointer: &str| spec.get("template")?.pointer(pointer);
    let nanos = |pointer| Some(duration::parse(at(pointer)?.as_str()?)?.as_nanos() as i64);
    let number = |nanos: i64| fnv(nanos.to_le_bytes());
    let metadata = [("Labels", map(at("/metadata/labels"))), ("Annotations", map(at("/metadata/annotations")))];
    let reference =
        |it| record("NodeClassReference", texts(it, [("Kind", "kind"), ("Name", "name"), ("Group", "group")]));
    let grace = |nanos| record("Duration", [("Duration", (nanos != 0).then(|| number(nanos)))]);
    let expiry = |nanos| record("NillableDuration", [("Duration", Some(number(nanos)))]);
    let fields = [
        ("Taints", taints(at("/spec/taints"))),
        ("StartupTaints", taints(at("/spec/startupTaints"))),
        ("NodeClassRef", at("/spec/nodeClassRef").map(reference)),
        ("TerminationGracePeriod", nanos("/spec/terminationGracePeriod").map(grace)),
        ("ExpireAfter", nanos("/spec/expireAfter").map(expiry)),
    ];
    let metadata = metadata.iter().any(|(_, hash)| hash.is_some()).then(|| record("ObjectMeta", metadata));
    let parts = [("ObjectMeta", metadata), ("Spec", Some(record("NodeClaimTemplateSpec", fields)))];
    record("NodeClaimTemplate", parts).to_string()
}

/// A Go struct. A field with its zero value is `None`, and is left out.
fn record<const N: usize>(name: &str, fields: [(&str, Option<u64>); N]) -> u64 {
    let present = fields.into_iter().filter_map(|(name, hash)| Some(pair(fnv(name.bytes()), hash?)));
    present.fold(fnv(name.bytes()), |sum, field| fnv((sum ^ field).to_le_bytes()))
}

fn texts<'a, const N: usize>(object: &Value, fields: [(&'a str, &str); N]) -> [(&'a str, Option<u64>); N] {
    let text = |key| object.get(key).and_then(Value::as_str).filter(|text| !text.is_empty());
    fields.map(|(name, key)| (name, text(key).map(|text| fnv(text.bytes()))))
}

fn taints(list: Option<&Value>) -> Option<u64> {
    let taint = |it| record("Taint", texts(it, [("Key", "key"), ("Value", "value"), ("Effect", "effect")]));
    Some(list?.as_array()?.iter().fold(0, |sum, item| sum ^ taint(item)))
}

fn map(map: Option<&Value>) -> Option<u64> {
    let entry =
        |(key, value): (&String, &Value)| pair(fnv(key.bytes()), fnv(value.as_str().unwrap_or_default().bytes()));
    Some(fnv(map?.as_object()?.iter().map(entry).fold(0, |sum, entry| sum ^ entry).to_le_bytes()))
}

fn pair(a: u64, b: u64) -> u64 {
    fnv(a.to_le_bytes().into_iter().chain(b.to_le_bytes()))
}

/// FNV-1, of 64 bits.
fn fnv(bytes: impl IntoIterator<Item = u8>) -> u64 {
    bytes.into_iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| hash.wrapping_mul(0x100_0000_01b3) ^ u64::from(byte))
}
