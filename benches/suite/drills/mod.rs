//! What an incident costs, with Karpenter alone and with every guard on. It prints the tables of docs/measurements/drills.md, and
//! fails if a target is missed.
//!
//! `DRILL=text` runs only those with that in their name, and `SEED` only one seed. `LANES` says how many run at once.

mod bad;
mod innocent;
mod outcome;
mod stage;

use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::harness::SHARE_CORES;
use bad::{Bad, Target};
use innocent::{Innocent, SEEDS};
use outcome::Outcome;
use stage::{Guards, POOLS, Stage};

#[derive(Clone, Copy)]
enum Drill {
    Bad(&'static Bad),
    Innocent(&'static Innocent, u64),
}

impl Drill {
    fn name(self) -> &'static str {
        match self {
            Self::Bad(bad) => bad.name,
            Self::Innocent(innocent, _) => innocent.name,
        }
    }

    fn run(self, guards: Guards) -> Run {
        let stage = &Stage::new(guards);
        let (outcome, seed) = match self {
            Self::Bad(bad) => (outcome::of(stage, || (bad.script)(stage)), String::new()),
            Self::Innocent(innocent, seed) => {
                (outcome::of(stage, || innocent.play(stage, seed)), format!(", seed {seed}"))
            }
        };
        eprintln!("{}{seed}, {guards:?}: {outcome:?}", self.name());
        Run { name: self.name(), guards, outcome }
    }
}

struct Run {
    name: &'static str,
    guards: Guards,
    outcome: Outcome,
}

struct Runs(Vec<Run>);

impl Runs {
    fn of(&self, name: &str, guards: Guards) -> Vec<&Outcome> {
        self.0.iter().filter(|run| run.name == name && run.guards == guards).map(|run| &run.outcome).collect()
    }
}

pub fn run() {
    SHARE_CORES.store(true, Ordering::Relaxed);
    let number = |name| std::env::var(name).ok().map(|text: String| text.parse::<u64>().unwrap());
    let seeds = number("SEED").map_or(SEEDS, |seed| seed..=seed);
    let mut queue = Vec::new();
    for bad in bad::CATALOGUE {
        queue.extend([Guards::None, Guards::All].map(|guards| (Drill::Bad(bad), guards)));
    }
    for innocent in innocent::CATALOGUE {
        // Karpenter alone has nothing to abort, so one run is enough to compare with.
        queue.push((Drill::Innocent(innocent, *seeds.start()), Guards::None));
        queue.extend(seeds.clone().map(|seed| (Drill::Innocent(innocent, seed), Guards::All)));
    }
    queue.retain(|(drill, _)| drill.name().contains(&std::env::var("DRILL").unwrap_or_default()));

    let (queue, runs) = (Mutex::new(queue.into_iter()), Mutex::new(Vec::new()));
    let lane = || {
        for (drill, guards) in std::iter::from_fn(|| queue.lock().unwrap().next()) {
            let run = drill.run(guards);
            runs.lock().unwrap().push(run);
        }
    };
    std::thread::scope(|scope| (0..number("LANES").unwrap_or(5)).for_each(|_| drop(scope.spawn(lane))));

    let runs = Runs(runs.into_inner().unwrap());
    let missed = [print_bad(&runs), print_innocent(&runs)].concat();
    assert!(missed.is_empty(), "these miss their target: {missed:#?}");
}

/// Returns the names of those that miss their target.
fn print_bad(runs: &Runs) -> Vec<&'static str> {
    println!("\n| Bad change | Stopped by | Old nodes lost | Most pods down | Noticed | Pods back | Person needed |");
    println!("|---|---|---|---|---|---|---|");
    let mut missed = Vec::new();
    for bad in bad::CATALOGUE {
        let sides = [Guards::None, Guards::All].map(|guards| runs.of(bad.name, guards).pop());
        let [Some(alone), Some(guarded)] = sides else { continue };
        let both = |cell: &dyn Fn(&Outcome) -> String| format!("{} → **{}**", cell(alone), cell(guarded));
        let cells = [
            bad.name.into(),
            guarded.noticed.as_ref().map_or("", |(_, by)| by).into(),
            both(&|it| it.lost_in_all().to_string()),
            both(&|it| it.most_down.to_string()),
            both(&|it| seconds(it.noticed.as_ref().map(|(time, _)| *time))),
            both(&|it| if it.most_down == 0 { "–".into() } else { seconds(it.pods_back) }),
            both(&|it| if it.left_to_mend.is_some() { "yes" } else { "no" }.into()),
        ];
        println!("| {} |", cells.join(" | "));
        let lost_at_most = |nodes: fn(usize) -> usize| {
            POOLS.iter().zip(guarded.lost).all(|(pool, lost)| lost <= nodes(pool.nodes)) && guarded.noticed.is_some()
        };
        let is_met = match bad.target {
            Target::NoNode => lost_at_most(|_| 0) && guarded.left_to_mend.is_none(),
            Target::FirstWave => lost_at_most(|_| 1) && guarded.left_to_mend.is_none(),
            Target::FirstWaveAndBudget => lost_at_most(|nodes| 1 + nodes.div_ceil(10)),
            Target::None => true,
        };
        missed.extend((!is_met).then_some(bad.name));
    }
    missed
}

/// The same.
fn print_innocent(runs: &Runs) -> Vec<&'static str> {
    println!("\n| Noise in a good rollout | Finished | Most pods down | Last old node gone, median |");
    println!("|---|---|---|---|");
    let mut missed = Vec::new();
    for innocent in innocent::CATALOGUE {
        let [alone, guarded] = [Guards::None, Guards::All].map(|guards| runs.of(innocent.name, guards));
        if guarded.is_empty() {
            continue;
        }
        let both = |cell: &dyn Fn(&[&Outcome]) -> String| format!("{} → **{}**", cell(&alone), cell(&guarded));
        let median = |all: &[&Outcome]| {
            let times: Vec<_> = all.iter().filter_map(|it| it.all_replaced).collect();
            seconds((!times.is_empty()).then(|| crate::figures::quantiles(times)[0]))
        };
        let finished = guarded.iter().filter(|it| it.went_through()).count();
        let most_down = both(&|all| all.iter().map(|it| it.most_down).max().unwrap_or(0).to_string());
        println!("| {} | {finished} of {} | {most_down} | {} |", innocent.name, guarded.len(), both(&median));
        missed.extend((innocent.must_finish && finished < guarded.len()).then_some(innocent.name));
    }
    missed
}

fn seconds(time: Option<Duration>) -> String {
    time.map_or("never".into(), |time| format!("{:.0} s", time.as_secs_f64().ceil()))
}
