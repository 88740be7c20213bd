//! The series of the process, and those of each class.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::once;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{
    Histogram, HistogramOpts, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder, exponential_buckets,
};
use serde_json::json;

use super::gauges::{self, GAUGES, Sample};
use crate::api::Status;
use crate::class::{Reason, Snapshot};
use crate::rollout::holds::HoldReason;
use crate::spec::{self, Cause, Difference, Path};
use crate::sync::lock;

const PREFIX: &str = "nodeclass_keeper";
const CAUSES: [Cause; 3] = [Cause::Lost, Cause::Changed, Cause::Added];
/// Karpenter's CRD has about forty. From v1.15 on `kubelet` takes any key, and so would give any number.
const MAX_FIELDS: usize = 100;

pub struct Metrics {
    registry: Registry,
    leader: IntGauge,
    errors: IntCounterVec,
    duration: Histogram,
    /// Not among a class's series, which go with its resource. Its holds do not.
    held: IntGaugeVec,
    /// Plain numbers, made into series at each scrape. In the registry, each of a class's fifty takes most of 1 kB.
    classes: Mutex<BTreeMap<String, Arc<Series>>>,
}

#[derive(Clone, Default)]
struct Series {
    /// By field, in the order of [`CAUSES`].
    reassertions: Vec<(Box<str>, [u32; 3])>,
    recreations: u32,
    gauges: Box<[Sample]>,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some(PREFIX.into()), None)?;
        let build = Opts::new("build_info", "1, with the version.").const_label("version", env!("CARGO_PKG_VERSION"));
        let build = IntGauge::with_opts(build)?;
        build.set(1);
        let leader = IntGauge::new("leader", "1 on the replica that writes.")?;
        let errors = Opts::new("reconcile_errors_total", "Requests that failed or did not have their effect.");
        let errors = IntCounterVec::new(errors, &["reason"])?;
        for reason in [Reason::ApiError, Reason::InvalidTemplate, Reason::FieldsNotPersisted] {
            errors.with_label_values(&[reason.as_str()]);
        }
        let duration = HistogramOpts::new("reconcile_duration_seconds", "Time of one look at one class.");
        let duration = Histogram::with_opts(duration.buckets(exponential_buckets(0.001, 2.0, 15)?))?;
        let held = Opts::new("nodes_held", "Nodes that have a hold of ours, by what it waits for.");
        let held = IntGaugeVec::new(held, &["nodeclass", "reason"])?;
        registry.register(Box::new(held.clone()))?;
        registry.register(Box::new(build))?;
        registry.register(Box::new(leader.clone()))?;
        registry.register(Box::new(errors.clone()))?;
        registry.register(Box::new(duration.clone()))?;
        Ok(Self { registry, leader, errors, duration, held, classes: Mutex::default() })
    }

    /// A standby exports nothing about classes, or every alert would fire twice.
    pub fn set_leader(&self, leads: bool) {
        self.leader.set(leads.into());
        self.held.reset();
        lock(&self.classes).clear();
    }

    /// One item for each hold in the cluster, with its class.
    pub fn count_holds<'a>(&self, holds: impl Iterator<Item = (&'a str, HoldReason)>) {
        self.held.reset();
        holds.for_each(|(class, reason)| self.held.with_label_values(&[class, &format!("{reason:?}")]).inc());
    }

    pub fn failed(&self, reason: Reason) {
        self.errors.with_label_values(&[reason.as_str()]).inc();
    }

    pub fn step_took(&self, time: Duration) {
        self.duration.observe(time.as_secs_f64());
    }

    /// Counts each field once for each cause, however many of its keys one write damaged.
    pub fn reasserted(&self, name: &str, damage: &[Difference]) {
        let counted: BTreeSet<_> = damage.iter().map(|damage| (damage.path.field(), damage.cause())).collect();
        self.update(name, |series| {
            for (field, cause) in counted {
                if cause == Cause::Deleted {
                    series.recreations = series.recreations.wrapping_add(1);
                    continue;
                }
                let counts = series.counts(&field).into_iter().flatten().zip(CAUSES);
                counts.for_each(|(count, of)| *count = count.wrapping_add((of == cause).into()));
            }
        });
    }

    /// Sets the gauges, and starts a counter at 0 for each field of the class: `increase()` cannot see a series that
    /// is born at 1. The fields are those that the server has stored, since a template may name any.
    pub fn describe(&self, seen: &Snapshot, status: &Status) {
        let leaves = seen.class().map(|class| spec::diff(&Path::spec(), &class.spec, &json!({}))).unwrap_or_default();
        self.update(seen.desired.name(), |series| {
            leaves.iter().for_each(|leaf| _ = series.counts(&leaf.path.field()));
            series.gauges = gauges::samples(seen, status).into();
        });
    }

    pub fn forget(&self, name: &str) {
        lock(&self.classes).remove(name);
    }

    fn update(&self, name: &str, change: impl FnOnce(&mut Series)) {
        change(Arc::make_mut(lock(&self.classes).entry(name.into()).or_default()));
    }

    /// The series as they are now, in small parts. For a thousand classes the whole text is 5 MB.
    pub fn render(&self) -> impl Iterator<Item = String> + use<> {
        let process = TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default();
        let classes: Arc<[_]> = lock(&self.classes).clone().into_iter().collect();
        let each_class = move || {
            let classes = classes.clone();
            (0..).map_while(move |index| classes.get(index).cloned())
        };
        let counters = each_class().map(|(name, series)| series.counters(&name));
        let counters =
            encode("reassertions_total", "Repairs of a class, by field and cause.", MetricType::COUNTER, counters);
        let gauges = GAUGES.into_iter().flat_map(move |(gauge, help)| {
            encode(gauge, help, MetricType::GAUGE, each_class().map(move |(name, series)| series.gauge(gauge, &name)))
        });
        once(process).chain(counters).chain(gauges)
    }
}

impl Series {
    /// Fields beyond the limit are counted together, as `spec`.
    fn counts(&mut self, field: &str) -> Option<&mut [u32; 3]> {
        let has = |field: &str| self.reassertions.iter().any(|(known, _)| **known == *field);
        let field = if has(field) || self.reassertions.len() < MAX_FIELDS { field } else { "spec" };
        if !has(field) {
            self.reassertions.push((field.into(), [0; 3]));
        }
        self.reassertions.iter_mut().find(|(known, _)| **known == *field).map(|(_, counts)| counts)
    }

    fn counters(&self, name: &str) -> Vec<Metric> {
        let by_field = self
            .reassertions
            .iter()
            .flat_map(|(field, counts)| CAUSES.into_iter().zip(counts).map(|(cause, count)| (&**field, cause, *count)));
        let counter = |(field, cause, count): (&str, Cause, u32)| {
            let mut metric = labelled([("cause", cause.as_str()), ("field", field), ("nodeclass", name)]);
            let mut counter = proto::Counter::default();
            counter.set_value(count.into());
            metric.set_counter(counter);
            metric
        };
        [("spec", Cause::Deleted, self.recreations)].into_iter().chain(by_field).map(counter).collect()
    }

    fn gauge(&self, gauge: &str, name: &str) -> Vec<Metric> {
        let series = |sample: &Sample| {
            let labels = sample.labels.iter().map(|(key, value)| (*key, &**value));
            let mut metric = labelled([("nodeclass", name)].into_iter().chain(labels));
            let mut gauge = proto::Gauge::default();
            gauge.set_value(sample.value(Timestamp::now()).into());
            metric.set_gauge(gauge);
            metric
        };
        self.gauges.iter().filter(|sample| sample.gauge == gauge).map(series).collect()
    }
}

fn labelled<'a>(labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> Metric {
    let pair = |(name, value): (&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };
    Metric::from_label(labels.into_iter().map(pair).collect())
}

/// Encodes one family a class at a time. The encoder starts each part with the family's comments, and the format allows
/// those only once.
fn encode(
    name: &str,
    help: &str,
    type_: MetricType,
    parts: impl Iterator<Item = Vec<Metric>>,
) -> impl Iterator<Item = String> {
    parts.filter(|metrics| !metrics.is_empty()).enumerate().map(move |(index, metrics)| {
        let mut family = MetricFamily::default();
        family.set_name(format!("{PREFIX}_{name}"));
        family.set_help(help.into());
        family.set_field_type(type_);
        family.set_metric(metrics);
        let part = TextEncoder::new().encode_to_string(&[family]).unwrap_or_default();
        part.split_inclusive('\n').filter(|line| index == 0 || !line.starts_with('#')).collect()
    })
}
