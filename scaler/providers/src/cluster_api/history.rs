//! What the running scaler has found out about one MachineDeployment. Losing it costs one more try at most.

use std::collections::BTreeSet;

use jiff::Timestamp;
use muster_model::{Obstacle, Why, clock, printable};
use muster_shared::values::Period;
use serde::{Deserialize, Serialize};

use super::{
    deployment::{Deployment, MARK_STAYS},
    successors::Successors,
};

/// Longer than the interval at which Flux and Argo CD undo changes by default.
const WRITTEN_BACK_WITHIN: Period = Period::minutes(15);
const FIRST_PAUSE: Period = Period::minutes(5);
const LONGEST_PAUSE: Period = Period::minutes(60);
/// For so long after a pause, other offers come first, and no server is replaced by this one's.
const DOUBTED_FOR: Period = Period::minutes(60);
/// The watch shows a write long before this, unless it has broken.
const WATCH_SHOWS_IT: Period = Period::seconds(60);
const RETRY: Period = Period::seconds(1);
const LONGEST_RETRY: Period = Period::seconds(60);
const FAILURES_TOLERATED: u32 = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DeploymentHistory {
    pub is_in_flight: bool,
    /// No request is sent before this.
    rests_until: Option<Timestamp>,
    /// Until the watch shows it, the count that it shows is not to be built on.
    awaited_generation: Option<i64>,
    /// The counts that Muster has lately replaced, and the generation and count that it wrote last.
    replaced: Vec<(Timestamp, u32)>,
    written: Option<(i64, u32)>,
    /// The machine that the last request may have marked. The watch of Machines may not show that yet.
    marked: Option<(String, Timestamp)>,
    /// How many requests in a row have failed, and how the last one did.
    failures: u32,
    pub last_error: Option<String>,
    rejected_until: Option<Timestamp>,
    written_back: Option<Pause>,
    failing: Option<Pause>,
    /// The machines that `failing` has counted.
    failed: BTreeSet<String>,
    pub successors: Successors,
    /// Since when Cluster API has made no progress, with the count and the number of machines since then.
    unsteady: Option<(Timestamp, u32, u32)>,
    /// An edit of the pool ends the pauses.
    pool_generation: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Pause {
    number: u32,
    since: Timestamp,
    until: Timestamp,
    cause: String,
}

/// How a request ended.
#[derive(Debug)]
pub enum Outcome {
    Scaled {
        from: u32,
        to: u32,
        generation: i64,
    },
    /// The count was low enough already.
    Marked,
    Unmarked,
    /// Something had changed, so the count was not written.
    Conflict {
        has_marked: bool,
    },
    /// It may have taken effect all the same.
    Failed {
        error: String,
        is_refusal: bool,
    },
}

impl Pause {
    /// Twice as long as the last. One that still lasts covers the new cause too.
    fn after(last: Option<Self>, cause: String, now: Timestamp) -> Self {
        let number = match last {
            Some(last) if now < last.until => return last,
            Some(last) => last.number.saturating_add(1),
            None => 0,
        };
        Self { number, since: now, until: FIRST_PAUSE.backoff(2, number, LONGEST_PAUSE).after(now), cause }
    }

    fn obstacle(&self, reason: Obstacle, now: Timestamp) -> Option<Why<Obstacle>> {
        let detail = format!("{}; the next try is at {}, or when the pool is edited", self.cause, clock(self.until));
        (now < self.until).then(|| reason.because(detail).until(self.until))
    }
}

impl DeploymentHistory {
    pub fn note_request(&mut self, to_mark: Option<&str>, now: Timestamp) {
        self.is_in_flight = true;
        if let Some(machine) = to_mark {
            self.marked = Some((machine.into(), now));
        }
    }

    pub fn note_outcome(&mut self, outcome: Outcome, now: Timestamp) {
        self.is_in_flight = false;
        self.rests_until = Some(RETRY.after(now));
        match outcome {
            Outcome::Scaled { from, to, generation } => {
                self.replaced.push((now, from));
                self.written = Some((generation, to));
                self.awaited_generation = Some(generation);
                self.rests_until = Some(WATCH_SHOWS_IT.after(now));
            }
            Outcome::Conflict { has_marked: false } if self.failures == 0 => self.marked = None,
            Outcome::Conflict { .. } | Outcome::Marked | Outcome::Unmarked => {}
            Outcome::Failed { error, is_refusal } => {
                // A count that comes back may now be Muster's own.
                self.written = None;
                self.failures = self.failures.saturating_add(1);
                self.rests_until = Some(RETRY.backoff(2, self.failures, LONGEST_RETRY).after(now));
                if is_refusal || self.failures > FAILURES_TOLERATED {
                    self.rejected_until = Some(LONGEST_RETRY.after(now));
                }
                self.last_error = Some(error);
                return;
            }
        }
        (self.failures, self.last_error) = (0, None);
    }

    pub fn observe(&mut self, deployment: &Deployment, pool_generation: Option<i64>, now: Timestamp) {
        let object = deployment.object;
        if std::mem::replace(&mut self.pool_generation, pool_generation) != pool_generation {
            (self.written_back, self.failing, self.rejected_until) = (None, None, None);
        }
        if self.awaited_generation.take_if(|awaited| object.generation >= *awaited).is_some() {
            self.rests_until = None;
        }
        self.replaced.retain(|(at, _)| now < WRITTEN_BACK_WITHIN.after(*at));
        self.written_back.take_if(|pause| DOUBTED_FOR.after(pause.until) <= now);
        self.failed.retain(|name| deployment.machines.iter().any(|machine| machine.name == *name));

        let is_anothers =
            |(generation, count): &mut (i64, u32)| object.generation > *generation && object.replicas != *count;
        if !self.is_in_flight
            && let Some((_, count)) = self.written.take_if(is_anothers)
            && std::mem::take(&mut self.replaced).iter().any(|(_, before)| *before == object.replicas)
        {
            let cause = format!(
                "something has set the count of {} back from {count} to {}: stop the other autoscaler, or take replicas \
                 out of the manifest that is applied",
                deployment.title(),
                object.replicas
            );
            self.written_back = Some(Pause::after(self.written_back.take(), cause, now));
        }

        let counts = (object.replicas, deployment.live_count());
        let since = self.unsteady.filter(|(_, replicas, live)| (*replicas, *live) == counts).map_or(now, |it| it.0);
        self.unsteady = if deployment.is_steady() { None } else { Some((since, counts.0, counts.1)) };
    }

    pub fn has_counted(&self, machine: &str) -> bool {
        self.failed.contains(machine)
    }

    pub fn note_failure(&mut self, machine: &str, cause: String, now: Timestamp) {
        self.failed.insert(machine.into());
        self.failing = Some(Pause::after(self.failing.take(), cause, now));
    }

    /// A machine that was made at this time has become Ready.
    pub fn note_success(&mut self, created: Timestamp) {
        self.failing.take_if(|pause| pause.since < created);
    }

    pub fn has_open_request(&self, now: Timestamp) -> bool {
        self.is_in_flight || self.rests_until.is_some_and(|until| now < until)
    }

    /// Whether the watch has yet to show the count that was written last.
    pub fn awaits_watch(&self) -> bool {
        self.awaited_generation.is_some()
    }

    pub fn may_have_marked(&self, machine: &str, now: Timestamp) -> bool {
        self.marked.as_ref().is_some_and(|(name, at)| name == machine && now < MARK_STAYS.after(*at))
    }

    pub fn is_stalled(&self, patience: Period, now: Timestamp) -> bool {
        self.unsteady.is_some_and(|(since, ..)| patience.after(since) <= now)
    }

    pub fn is_doubted(&self, now: Timestamp) -> bool {
        self.failing.as_ref().is_some_and(|pause| now < DOUBTED_FOR.after(pause.until))
    }

    pub fn why_contested(&self, now: Timestamp) -> Option<Why<Obstacle>> {
        self.written_back.as_ref()?.obstacle(Obstacle::CountWrittenBack, now)
    }

    pub fn obstacle(&self, now: Timestamp) -> Option<Why<Obstacle>> {
        let rejected = self.rejected_until.filter(|until| now < *until).zip(self.last_error.as_ref());
        self.why_contested(now)
            .or_else(|| self.failing.as_ref()?.obstacle(Obstacle::JoinsFailing, now))
            .or_else(|| rejected.map(|(until, error)| Obstacle::OrderRejected.because(printable(error)).until(until)))
    }

    /// When time alone changes any of the answers above.
    pub fn moments(&self, patience: Period) -> impl Iterator<Item = Timestamp> {
        let failing = self.failing.as_ref().map(|pause| pause.until);
        let moments = [
            self.rests_until,
            self.rejected_until,
            failing,
            failing.map(|until| DOUBTED_FOR.after(until)),
            self.written_back.as_ref().map(|pause| pause.until),
            self.marked.as_ref().map(|(_, at)| MARK_STAYS.after(*at)),
            self.unsteady.map(|(since, ..)| patience.after(since)),
        ];
        moments.into_iter().flatten()
    }
}
