//! Every field of a CRD's schema, and the ways to set, change, zero, respell and reorder it.

use serde_json::{Value, json};

use crate::harness::{self, Release, merged};

/// Specs to start from. Some fields exclude each other, and some are valid only beside others.
pub fn bases(release: Release) -> [Value; 3] {
    let plain = harness::spec(release);
    let disk = |name, size| json!({"deviceName": name, "ebs": {"volumeSize": size, "snapshotID": "snap-1", "encrypted": true}});
    let interface = |index, kind| json!({"networkCardIndex": 0, "deviceIndex": index, "interfaceType": kind});
    let dns = ["10.0.0.1", "10.0.0.2"];
    let full = json!({
        "blockDeviceMappings": [disk("/dev/xvda", "50Gi"), disk("/dev/xvdb", "1Ti")],
        "networkInterfaces": [interface(1, "efa-only"), interface(0, "interface")],
        "capacityReservationSelectorTerms": [{"tags": {"a": "a"}}, {"id": "cr-1"}],
        "tags": {"a": "a", "b": "b"}, "userData": "#!/bin/sh\n",
        "kubelet": {
            "clusterDNS": dns, "evictionSoft": {"memory.available": "5%"},
            "evictionSoftGracePeriod": {"memory.available": "1m"},
        },
    });
    let own = json!({
        "amiFamily": "Bottlerocket", "amiSelectorTerms": [{"name": "a"}, {"id": "ami-1"}],
        "role": null, "instanceProfile": "a", "blockDeviceMappings": null, "kubelet": {"clusterDNS": dns},
    });
    [merged(plain.clone(), full), merged(plain.clone(), own), merged(plain, json!({"kubelet": null}))]
}

/// Strings for the fields that take only some. Several are the same value in another spelling.
fn samples(field: &str) -> &'static [&'static str] {
    match field {
        "alias" => &["al2023@latest", "al2@latest", "bottlerocket@v1.45.0", "windows2022@latest"],
        "clusterDNS" => &["10.0.0.2", "10.0.0.3"],
        "deviceName" => &["/dev/xvdb", "/dev/xvdc"],
        "evictionHard" | "evictionSoft" => &["5%", "5.0%", "1Gi", "1024Mi"],
        "evictionSoftGracePeriod" => &["60s", "1m", "1m0s", "90s", "1.5m", "0s", "0"],
        "id" => &["ami-2", "cr-2", "pg-2", "sg-2", "subnet-2"],
        "kubeReserved" | "systemReserved" => &["1", "1000m", "0"],
        "ownerID" => &["111111111111", "222222222222"],
        "userData" => &["#!/bin/sh", "#!/bin/sh\n", "[settings]\n"],
        "volumeSize" => &["50Gi", "100Gi", "53G", "54G", "1024Gi", "1Ti", "1000G", "1T", "1.5Ti", "1536Gi", "51200Mi"],
        _ => &["a", "b"],
    }
}

fn sample_key(map: &str) -> &'static str {
    match map {
        "evictionHard" | "evictionSoft" | "evictionSoftGracePeriod" => "memory.available",
        "kubeReserved" | "systemReserved" => "cpu",
        _ => "a",
    }
}

/// A place in a spec. In a list it is the first item, and in a map one key.
pub struct Field {
    pub pointer: String,
    name: String,
    schema: Value,
}

/// The leaves, and the objects, lists and maps that hold them.
pub fn fields(spec: &Value) -> Vec<Field> {
    let mut fields = Field { pointer: String::new(), name: String::new(), schema: spec.clone() }.children();
    let mut visited = 0;
    while let Some(field) = fields.get(visited) {
        fields.extend(field.children());
        visited += 1;
    }
    fields
}

impl Field {
    fn children(&self) -> Vec<Self> {
        let child = |step: &str, name: &str, schema: &Value| Self {
            pointer: format!("{}/{step}", self.pointer),
            name: name.into(),
            schema: schema.clone(),
        };
        let properties = self.schema["properties"].as_object().into_iter().flatten();
        let item = self.schema.get("items").map(|schema| child("0", &self.name, schema));
        let entry =
            self.schema.get("additionalProperties").map(|schema| child(sample_key(&self.name), &self.name, schema));
        properties.map(|(name, schema)| child(name, name, schema)).chain(item).chain(entry).collect()
    }

    pub fn is_leaf(&self) -> bool {
        self.children().is_empty()
    }

    pub fn read<'a>(&self, spec: &'a Value) -> Option<&'a Value> {
        spec.pointer(&self.pointer)
    }

    /// `spec` with this field absent, or set to each of its values. Many will be invalid: the API server decides.
    pub fn variants(&self, spec: &Value) -> Vec<Value> {
        let pointer = jsonptr::Pointer::parse(&self.pointer).unwrap();
        let mut absent = spec.clone();
        if self.read(spec).is_some() {
            pointer.delete(&mut absent);
        }
        let mut variants = vec![absent];
        // The fields of a selector term exclude each other, so each is also tried in an empty term.
        let mut alone = spec.clone();
        let parent = self.pointer.rsplit_once('/').unwrap().0;
        let term = alone.pointer_mut(parent).filter(|_| parent.ends_with("Terms/0"));
        let has_term = term.map(|term| *term = json!({})).is_some();
        for value in self.values(self.read(spec)) {
            for start in [spec].into_iter().chain(has_term.then_some(&alone)) {
                let mut variant = start.clone();
                pointer.assign(&mut variant, value.clone()).unwrap();
                variants.push(variant);
            }
        }
        variants
    }

    fn values(&self, current: Option<&Value>) -> Vec<Value> {
        let schema = &self.schema;
        let strings = || samples(&self.name).iter().chain(&[""]).map(|text| json!(text));
        match (schema["enum"].as_array(), schema["type"].as_str()) {
            (Some(options), _) => options.clone(),
            (_, Some("boolean")) => vec![json!(true), json!(false)],
            (_, Some("integer")) => {
                let least = schema["minimum"].as_f64().map_or(1, |minimum| minimum as i64);
                [least, least + 1, least + 2, 0].map(Value::from).into()
            }
            (_, Some("string")) => strings().collect(),
            (_, Some("array")) => {
                let items = current.and_then(Value::as_array).cloned().unwrap_or_default();
                let reversed: Vec<_> = items.iter().rev().cloned().collect();
                let (first, last) = (&items[..items.len().min(1)], &reversed[..items.len().min(1)]);
                let repeated = [[&items, last].concat(), [&items, last, last].concat(), [first, first].concat()];
                [vec![], first.to_vec(), reversed.clone()].into_iter().chain(repeated).map(Value::from).collect()
            }
            (_, Some("object")) => {
                // Empty, or with one child set: some objects are refused when empty.
                let with = |child: &Field| {
                    let key = child.pointer.rsplit('/').next()?.to_owned();
                    Some(json!({key: child.values(None).into_iter().next()?}))
                };
                self.children().iter().filter_map(with).chain([json!({})]).collect()
            }
            // A string or an integer.
            _ => strings().chain([json!(50u64 << 30), json!(100u64 << 30), json!(0)]).collect(),
        }
    }
}
