//! The time of day, as tokio's paused clock has it. Each thread runs one simulation at a time.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use jiff::Timestamp;
use tokio::{runtime::Handle, time::Instant};

/// 2027-01-01T00:00:00Z.
const START: Timestamp = Timestamp::constant(1_798_761_600, 0);
/// Far more than the largest listing takes.
const MOST_READINGS_AT_ONCE: u32 = 10_000;

thread_local! {
    static STARTED: RefCell<Option<(Handle, Instant)>> = const { RefCell::new(None) };
    static READINGS: Cell<(Timestamp, u32)> = const { Cell::new((START, 0)) };
}

pub fn start(runtime: &Handle) {
    let _entered = runtime.enter();
    STARTED.set(Some((runtime.clone(), Instant::now())));
    READINGS.set((START, 0));
}

pub fn now() -> Timestamp {
    STARTED.with_borrow(|started| {
        let (runtime, start) = started.as_ref().expect("no simulation runs on this thread");
        let _entered = runtime.enter();
        START + start.elapsed()
    })
}

/// The paused clock moves only while every task waits, so a loop that never waits would hang the test.
pub fn now_for_scaler() -> Timestamp {
    let (last, count) = READINGS.get();
    let now = now();
    let count = if now == last { count + 1 } else { 0 };
    assert!(count < MOST_READINGS_AT_ONCE, "the scaler spins without waiting for anything");
    READINGS.set((now, count));
    now
}

/// Zero for a moment that is still to come.
pub fn since(moment: Timestamp) -> Duration {
    now().duration_since(moment).try_into().unwrap_or_default()
}

/// As Kubernetes writes a time.
pub fn stamp(moment: Timestamp) -> String {
    format!("{moment:.0}")
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub const fn minutes(count: u64) -> Duration {
    seconds(count * 60)
}

pub const fn hours(count: u64) -> Duration {
    minutes(count * 60)
}
