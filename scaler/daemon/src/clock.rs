use jiff::Timestamp;

/// Tells the time. The simulation has its own, which follows tokio's paused clock.
#[derive(Clone, Copy, Debug)]
pub struct Clock(pub fn() -> Timestamp);

impl Clock {
    pub const SYSTEM: Self = Self(Timestamp::now);

    pub fn now(self) -> Timestamp {
        self.0()
    }
}
