//! The operator while all the NodeClaims of one class fail, and again with ten times as many.

use std::time::{Duration, Instant};

use crate::figures::quantiles;
use crate::fleet::{Contender, Fleet, LONG, name, spread};
use crate::harness::{json, within};
use crate::load::{fail_a_claim, unguarded};
use crate::profile::{cpu, memory};

const PROBES: usize = 20;

/// `FAILING_CLAIMS` sets another size to begin with than 2,000.
pub fn run() {
    let claims = std::env::var("FAILING_CLAIMS").map_or(2000, |claims| claims.parse().unwrap());
    let [small, large] = [claims, 10 * claims].map(measure);
    let [whole, one_more] = [0, 1].map(|figure| large[figure].div_duration_f64(small[figure]));
    println!("ten times the NodeClaims take {whole:.1} times the CPU, and {one_more:.1} times as much for one more");
}

/// The CPU time for all the failures, and for one more.
fn measure(claims: usize) -> [Duration; 2] {
    println!("failing: {claims} NodeClaims of one class");
    let fleet = &Fleet::new(Contender::Keeper, 1, 0);
    let (world, class, (operator, _)) = (&fleet.world, &name(0), fleet.start_keeper());
    fleet.declare(class, json!({"context": "bad"}), unguarded(json!({})));
    world.synced(class, "InSync");
    world.karpenter().stamp(class);
    let time_to_show = |failed: usize| {
        let start = Instant::now();
        within(LONG, || (world.dnc(class)["status"]["nodes"]["failed"] == failed).then_some(()).ok_or("lags".into()));
        start.elapsed()
    };

    let (start, before) = (Instant::now(), cpu(&operator.process));
    spread(0..claims, |index| fail_a_claim(fleet, &format!("failed-{index}"), class));
    let (took, lag) = (start.elapsed(), time_to_show(claims));
    let whole = cpu(&operator.process) - before;
    println!("  they fail within {took:.0?}, which takes {whole:.1?} of CPU; status has the last after {lag:.1?}");

    let probe = |index: usize| {
        let before = cpu(&operator.process);
        fail_a_claim(fleet, &format!("failed-{index}"), class);
        let lag = time_to_show(index + 1);
        std::thread::sleep(Duration::from_secs(1));
        (cpu(&operator.process) - before, lag)
    };
    let (cpus, lags) = (claims..claims + PROBES).map(probe).unzip();
    let ([one_more, _], [lag, _]) = (quantiles(cpus), quantiles(lags));
    println!("  one more takes {one_more:.0?} of CPU, and shows after {lag:.1?}");
    println!("  peak memory {:.1} MiB", memory(&operator.process, "VmHWM"));
    [whole, one_more]
}
