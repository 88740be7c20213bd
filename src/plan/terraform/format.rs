//! The output of `terraform show -json`. Most of it is about other things, and stays text.

use std::cell::Cell;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::manifests::{MAX_NODES, json_nodes};
use crate::spec;

/// In a whole plan. Of those, no more are parsed than in any other file.
const MAX_VALUES: usize = 2_000_000;
const ADVICE: &str = "Run `terraform plan -out=FILE`, and give the output of `terraform show -json FILE`";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Plan<'a> {
    #[serde(borrow)]
    pub resource_changes: Vec<Resource<'a>>,
    pub deferred_changes: Vec<Deferred<'a>>,
    errored: bool,
    /// Only a state has this.
    values: Option<IgnoredAny>,
    variables: BTreeMap<String, Variable<'a>>,
    configuration: Configuration,
    prior_state: State<'a>,
    #[serde(skip)]
    parsed: Cell<usize>,
}

#[derive(Deserialize)]
pub struct Resource<'a> {
    pub address: String,
    #[serde(rename = "type")]
    pub type_: String,
    #[serde(borrow)]
    pub change: &'a RawValue,
}

impl Resource<'_> {
    /// Most resources of a plan are, and need not be parsed whole.
    pub fn is_unchanged(&self) -> bool {
        #[derive(Deserialize)]
        struct Change {
            actions: Vec<String>,
        }
        serde_json::from_str(self.change.get()).is_ok_and(|change: Change| change.actions == ["no-op"])
    }
}

#[derive(Deserialize)]
pub struct Deferred<'a> {
    #[serde(borrow)]
    pub resource_change: Resource<'a>,
}

#[derive(Deserialize)]
struct Variable<'a> {
    #[serde(borrow, default)]
    value: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    root_module: Declarations,
    provider_config: BTreeMap<String, Provider>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Provider {
    expressions: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Declarations {
    variables: BTreeMap<String, Declaration>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Declaration {
    sensitive: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State<'a> {
    #[serde(borrow)]
    values: StateValues<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StateValues<'a> {
    #[serde(borrow)]
    root_module: Module<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Module<'a> {
    #[serde(borrow)]
    resources: Vec<Stored<'a>>,
    child_modules: Vec<Module<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored<'a> {
    #[serde(borrow)]
    values: Option<&'a RawValue>,
    sensitive_values: Option<&'a RawValue>,
}

/// Whether Terraform or OpenTofu has written it.
pub fn is_output(text: &str) -> bool {
    let is_shown = text.contains("\"format_version\"") && text.contains("\"terraform_version\"");
    text.trim_start().starts_with('{') && (is_shown || is_log(text))
}

fn is_log(text: &str) -> bool {
    text.trim_start().starts_with("{\"@level\"")
}

impl<'a> Plan<'a> {
    pub fn read(text: &'a str) -> Result<Self, String> {
        if is_log(text) {
            return Err(format!("is the log of `terraform plan -json`, which has no values. {ADVICE}"));
        }
        if json_nodes(text) > MAX_VALUES {
            return Err(too_many(MAX_VALUES));
        }
        // Not the parser's own message, which quotes values.
        let broken = |it: serde_json::Error| {
            format!("is no whole Terraform plan: see line {}, column {}. {ADVICE}", it.line(), it.column())
        };
        match serde_json::from_str::<Self>(text).map_err(broken)? {
            Self { values: Some(_), .. } => Err(format!("is a Terraform state, and no plan. {ADVICE}")),
            Self { errored: true, .. } => {
                Err("is a Terraform plan that failed, so it lacks changes. Mend that first".into())
            }
            plan => Ok(plan),
        }
    }

    pub fn parse(&self, raw: &RawValue) -> Result<Value, String> {
        self.spend(json_nodes(raw.get()))?;
        serde_json::from_str(raw.get()).map_err(|_| "nests deeper than the limit of 127 levels".into())
    }

    /// Counts values that have been parsed, or are about to be.
    pub fn spend(&self, values: usize) -> Result<(), String> {
        self.parsed.set(self.parsed.get() + values);
        if self.parsed.get() > MAX_NODES { Err(too_many(MAX_NODES)) } else { Ok(()) }
    }

    /// Whether a provider adds tags of its own to each resource.
    pub fn has_default_tags(&self) -> bool {
        self.configuration.provider_config.values().any(|provider| provider.expressions.contains_key("default_tags"))
    }

    pub fn sensitive_variables(&self) -> Result<Vec<Value>, String> {
        let names = self.configuration.root_module.variables.iter().filter(|(_, it)| it.sensitive);
        names.filter_map(|(name, _)| self.variables.get(name)?.value).map(|raw| self.parse(raw)).collect()
    }

    /// Of resources and data sources alike.
    pub fn sensitive_state(&self) -> Result<Vec<Value>, String> {
        let (mut modules, mut found) = (vec![&self.prior_state.values.root_module], Vec::new());
        while let Some(module) = modules.pop() {
            modules.extend(&module.child_modules);
            let pairs = module.resources.iter().filter_map(|it| it.values.zip(it.sensitive_values));
            for (values, mask) in pairs.filter(|(_, mask)| mask.get().contains("true")) {
                found.extend(marked(&self.parse(values)?, &self.parse(mask)?).into_iter().cloned());
            }
        }
        Ok(found)
    }
}

fn too_many(limit: usize) -> String {
    format!("has more than the limit of {limit} values. Plan fewer resources, with `terraform plan -target`")
}

/// The parts of `value` at which `mask`, which has the same shape, is true.
pub fn marked<'a>(value: &'a Value, mask: &Value) -> Vec<&'a Value> {
    match mask {
        Value::Bool(true) => vec![value],
        Value::Object(map) => {
            map.iter().flat_map(|(key, mask)| value.get(key).map(|it| marked(it, mask))).flatten().collect()
        }
        Value::Array(masks) => {
            spec::items(value, "").iter().zip(masks).flat_map(|(it, mask)| marked(it, mask)).collect()
        }
        _ => Vec::new(),
    }
}
