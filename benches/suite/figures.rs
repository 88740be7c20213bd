//! From samples to the figures that are reported.

use std::time::Duration;

pub const SAMPLES: usize = 1000;

/// The median and the 99th percentile.
pub fn quantiles(mut times: Vec<Duration>) -> [Duration; 2] {
    times.sort();
    [50, 99].map(|percent| times[times.len() * percent / 100])
}

/// Prints both contenders' figures.
pub fn compare(label: &str, ours: Vec<Duration>, theirs: Vec<Duration>) {
    let [low, high] = interval(&ours, &theirs);
    let (ours, theirs) = (quantiles(ours), quantiles(theirs));
    for ((what, ours), theirs) in ["median", "p99"].into_iter().zip(ours).zip(theirs) {
        println!("  {label}, {what}: {ours:.2?}; baseline {theirs:.2?}; ratio {:.3}", ours.div_duration_f64(theirs));
    }
    println!("  {label}, ratio of medians with 95% confidence: {low:.3} to {high:.3}");
}

/// Where the ratio of medians falls for 95% of resamplings.
fn interval(ours: &[Duration], theirs: &[Duration]) -> [f64; 2] {
    let median = |all: &[Duration]| quantiles(all.iter().map(|_| all[fastrand::usize(..all.len())]).collect())[0];
    let mut ratios: Vec<_> = (0..1000).map(|_| median(ours).div_duration_f64(median(theirs))).collect();
    ratios.sort_by(f64::total_cmp);
    [ratios[25], ratios[975]]
}
