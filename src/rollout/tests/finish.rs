//! When a rollout can end at the earliest.

use serde_json::json;

use super::trial::{at, merge};
use super::waves::{Paced, paced};
use crate::rollout::earliest_finish;

#[test]
fn the_earliest_finish_is_the_bakes_that_are_left() {
    let left = |paced: &mut Paced, seconds, scene: &str| {
        paced.after(seconds, scene);
        let (waves, now) = (paced.trial.settings.waves.clone(), at(paced.trial.now));
        let finish = paced.trial.with_fleet(scene.split_once(':').unwrap().0, |fleet| earliest_finish(fleet, &waves));
        finish.map(|time| time.duration_since(now).as_mins())
    };
    // The bakes take ten and twenty minutes, and the last one takes joinTimeout.
    let mut six = paced();
    for (seconds, scene, minutes) in [
        (0, "DDDDDD:wwwwww", Some(40)),
        (5, "DDDDDD:wwwwww", Some(40)),
        (60, "DDDDD-J:wwwww-w", Some(40)),
        (240, "DDDDD-J:wwwww-w", Some(36)),
        (360, "DDDDD-J:wwwww-w", Some(30)),
        (60, "DDD---JJJ:www---www", Some(30)),
        (1200, "DDD---JJJ:www---www", Some(10)),
        (60, "------JJJJJJ:------wwwwww", Some(10)),
        (540, "------JJJJJJ:------wwwwww", Some(1)),
        (60, "------JJJJJJ:------wwwwww", None),
    ] {
        assert_eq!(left(&mut six, seconds, scene), minutes, "{seconds} s later, at {scene}");
    }

    // A single node leaves nothing for the second wave, and a halt has no end.
    let mut one = paced();
    assert_eq!(left(&mut one, 0, "D:w"), Some(20));
    one.after(5, "D:w");
    assert_eq!(left(&mut one, 60, "-J:-C"), None);

    // It is 14:46, and the budget allows no disruption until 17:00.
    let closed = json!({"nodes": "0", "schedule": "0 14 * * *", "duration": "3h"});
    for (mut paced, minutes) in [(paced(), 133 + 40), (Paced::new(json!([])), 133 + 10)] {
        merge(&mut paced.trial.pools[0], json!({"spec": {"disruption": {"budgets": [closed]}}}));
        assert_eq!(left(&mut paced, 0, "DDDDDD:wwwwww"), Some(minutes));
    }
}
