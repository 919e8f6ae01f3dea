//! The fuzz target for the load harness's durations, stages and run ids.

#![allow(dead_code, reason = "the harness uses more of these files than the fuzzer does")]

#[path = "../load/src/generator/profile.rs"]
mod profile;
#[path = "../load/src/scenario/run_id.rs"]
mod run_id;
#[path = "../load/src/units.rs"]
pub mod units;

use std::time::Duration;

use self::profile::Profile;
use self::run_id::RunId;

/// `profile` takes it from the module above. Here it is out of the way.
const MAX_IN_FLIGHT: u32 = 1 << 30;

pub fn flags(input: &[u8]) {
    for line in String::from_utf8_lossy(input).lines() {
        assert!(units::duration(line).ok().is_none_or(|it| it <= units::MAX_DURATION));
        assert!(line.parse::<RunId>().ok().is_none_or(|it| !it.selector().contains([',', ' '])));
        let stages: Result<Vec<_>, _> = line.split(',').map(str::parse).collect();
        let Some(profile) =
            stages.ok().and_then(|it| Profile::new(&it, Duration::from_secs(10)).ok())
        else {
            continue;
        };
        let end = profile.duration() + Duration::from_millis(1);
        let last_caller = profile.callers().map_or(0, |callers| callers - 1);
        let turns = [0, last_caller].map(|caller| profile.next_turn(caller, end / 2));
        let mut sends = turns.into_iter().flatten().chain(profile.schedule().take(20));
        assert!(sends.all(|due| due <= end), "{line} sends after its end");
    }
}
