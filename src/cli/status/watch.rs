//! `--watch`: looks again and again, and shows progress, until every rollout has ended or one has failed.

use std::collections::BTreeMap;
use std::io::Write as _;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::read::Reader;
use super::{Format, render};
use crate::cli::{Failure, diagnose, failure, print};
use crate::cluster::Error;
use crate::explain::report::{ClassReport, Counts, Report, State};
use crate::explain::{self, Query};
use crate::text;

const INTERVAL: Duration = Duration::from_secs(2);
/// How long every class must stay done. Nothing shows that Karpenter has yet to compare subnets and security groups
/// after a change, and older releases do not even say which generation of the class they have seen.
const QUIET: Duration = Duration::from_secs(10);
/// How long the API server may be away: rollouts often go with a control-plane upgrade.
const OUTAGE: Duration = Duration::from_secs(120);

/// Returns the last report.
pub async fn watch(
    reader: &mut Reader<'_>,
    query: &Query,
    format: Format,
    timeout: Option<Duration>,
) -> Result<Report, Failure> {
    let (start, cluster) = (Instant::now(), reader.cluster());
    let mut progress = Progress::new(format);
    let mut last_answer = None::<Instant>;
    let mut done_since = None::<(Instant, Vec<i64>)>;
    loop {
        let asked = Instant::now();
        let is_late = || timeout.is_some_and(|timeout| start.elapsed() >= timeout);
        match reader.read(query).await {
            Ok(inventory) => {
                let report = explain::report(&inventory, query)?;
                last_answer = Some(Instant::now());
                progress.show(&report)?;
                let generations = inventory.generations(query);
                let unbroken = done_since.take().filter(|(_, earlier)| *earlier == generations);
                done_since = (report.exit_status() == 0).then(|| unbroken.unwrap_or((asked, generations)));
                if done_since.is_some() {
                    reader.forget_workloads();
                }
                let is_over = match &done_since {
                    // Even past the timeout, which must not turn a doubt into a success.
                    Some((since, _)) => asked.duration_since(*since) >= QUIET,
                    None => report.exit_status() == 1 || is_late(),
                };
                if is_over {
                    return progress.finish().map(|()| report);
                }
            }
            Err(Error::Unavailable(why)) if last_answer.is_some_and(|last| last.elapsed() < OUTAGE) && !is_late() => {
                progress.bars.suspend(|| diagnose("warning", &format!("{why}. Trying again")));
            }
            Err(error) => return Err(failure(cluster)(error)),
        }
        // A large cluster is asked less often, so that watching it is no load to speak of.
        let pause = asked.elapsed().saturating_mul(3).clamp(INTERVAL, 15 * INTERVAL);
        let left = timeout.and_then(|timeout| timeout.checked_sub(start.elapsed()));
        tokio::time::sleep(left.map_or(pause, |left| left.min(pause))).await;
    }
}

/// A bar for each class on a terminal. Anywhere else, a line whenever a class has moved.
struct Progress {
    format: Format,
    bars: MultiProgress,
    shown: BTreeMap<String, (ProgressBar, String)>,
}

impl Progress {
    fn new(format: Format) -> Self {
        let target = match format {
            Format::Text => ProgressDrawTarget::stdout(),
            Format::Json => ProgressDrawTarget::stderr(),
        };
        Self { format, bars: MultiProgress::with_draw_target(target), shown: BTreeMap::new() }
    }

    fn show(&mut self, report: &Report) -> Result<(), Failure> {
        self.shown.retain(|name, _| report.classes.iter().any(|class| class.name == *name));
        let width = report.classes.iter().map(|class| class.name.len()).max().unwrap_or_default();
        let style = ProgressStyle::with_template("{prefix}  [{bar:20}] {pos:>4}/{len:<4} {wide_msg}");
        let style = style.map_err(|error| error.to_string())?.progress_chars("=> ");
        let mut lines = String::new();
        for class in &report.classes {
            let new_bar = || (self.bars.add(ProgressBar::no_length().with_style(style.clone())), String::new());
            let (bar, last) = self.shown.entry(class.name.clone()).or_insert_with(new_bar);
            let (name, gist) = (format!("{:width$}", text::one_line(&class.name)), gist(class));
            let Counts { current, total, .. } = class.nodes;
            let line = format!("{name}  {current}/{total} current  {gist}");
            if self.bars.is_hidden() && line != *last {
                lines += &format!("{} {line}\n", report.time.strftime("%H:%M:%SZ"));
            }
            *last = line;
            bar.update(|state| {
                state.set_len(total.into());
                state.set_pos(current.into());
            });
            bar.set_prefix(name);
            let has_colour = anstream::AutoStream::choice(&std::io::stdout()) != anstream::ColorChoice::Never;
            let colour = if has_colour { render::colour(class.state) } else { anstyle::Style::new() };
            bar.set_message(format!("{colour}{gist}{colour:#}"));
        }
        // Bars drop updates that come close together, and the next ones are seconds away.
        self.shown.values().for_each(|(bar, _)| bar.force_draw());
        self.write(&lines)
    }

    /// Makes room for the report.
    fn finish(self) -> Result<(), Failure> {
        self.shown.values().for_each(|(bar, _)| bar.finish_and_clear());
        self.write(if self.bars.is_hidden() && !self.shown.is_empty() { "\n" } else { "" })
    }

    /// JSON has standard output to itself.
    fn write(&self, lines: &str) -> Result<(), Failure> {
        match self.format {
            Format::Text => print(lines),
            Format::Json => std::io::stderr().write_all(lines.as_bytes()).map_err(|error| error.to_string()),
        }
    }
}

fn gist(class: &ClassReport) -> String {
    let Counts { joining, failed, drifted, leaving, .. } = class.nodes;
    let counts = [(joining, "joining"), (failed, "failed"), (drifted, "drifted"), (leaving, "leaving")];
    let counts = counts.into_iter().filter(|(n, _)| *n > 0);
    let counts: String = counts.map(|(count, word)| format!(", {count} {word}")).collect();
    let why = match (class.state, class.blockers.first()) {
        (State::Done | State::RollingOut, _) if class.wave.is_none() => String::new(),
        (State::Blocked, Some(blocker)) => {
            let until = blocker.until.map(|time| time.strftime(" until %a %H:%M UTC").to_string());
            format!(": {}{}", blocker.message, until.unwrap_or_default())
        }
        (State::NodesNotJoining, _) => class.failures.iter().take(1).map(|why| format!(": {}", why.message)).collect(),
        _ => format!(": {}", class.message),
    };
    text::one_line(&format!("{:?}{counts}{why}", class.state))
}
