//! The loop: wait for news, bring the snapshot up to date, plan, act.

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use kube::Client;
use muster_shared::values::Period;
use tracing::{info, warn};

use crate::{
    clock::Clock,
    cluster::{Inquiries, Watches},
    events::Events,
    executor::{Executor, Progress},
    hetzner::Hetzner,
    metrics::Metrics,
    planner,
    project::Tracker,
    snapshot::{Snapshot, Source},
};

const RETRY: Period = Period::seconds(1);
const SLOW: Period = Period::seconds(1);

pub struct Scaler<H> {
    watches: Watches,
    inquiries: Inquiries,
    events: Events,
    metrics: Metrics,
    hetzner: H,
    tracker: Tracker,
    executor: Executor<H>,
    snapshot: Snapshot,
    /// What was last said about the cluster view. `None` is that it is whole.
    said: Option<String>,
    was_slow: bool,
    clock: Clock,
}

impl<H: Hetzner> Scaler<H> {
    pub fn new(
        client: &Client,
        hetzner: H,
        executor: Executor<H>,
        snapshot: Snapshot,
        metrics: Metrics,
        clock: Clock,
    ) -> Self {
        Self {
            watches: Watches::start(client, clock),
            inquiries: Inquiries::new(client.clone()),
            events: Events::start(client.clone()),
            metrics,
            hetzner,
            tracker: Tracker::default(),
            executor,
            snapshot,
            said: Some(String::new()),
            was_slow: false,
            clock,
        }
    }

    pub async fn run(mut self) -> Infallible {
        loop {
            self.watches.catch_up(&mut self.snapshot.cluster).await;
            while let Some((machine, outcome)) = self.executor.finished_call() {
                self.tracker.note(&mut self.snapshot, &machine, outcome, self.clock.now());
            }
            let alarm = match self.watches.complete_since() {
                Some(complete_since) => self.pass(complete_since).await,
                None => {
                    self.watches.trouble().into_iter().for_each(|trouble| self.report(trouble));
                    None
                }
            };
            let pause =
                alarm.map_or(Duration::MAX, |at| at.duration_since(self.clock.now()).try_into().unwrap_or_default());
            tokio::select! {
                biased;
                () = self.watches.news(&mut self.snapshot.cluster) => {}
                (machine, outcome) = self.executor.next_call() => {
                    self.tracker.note(&mut self.snapshot, &machine, outcome, self.clock.now());
                }
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    /// Returns when the next pass is due even without news.
    async fn pass(&mut self, complete_since: Timestamp) -> Option<Timestamp> {
        self.snapshot.source = Source::Watches { complete_since };
        let began = self.clock.now();
        self.tracker.refresh(&self.hetzner, &mut self.snapshot, began).await;
        if let Err(error) = self.inquiries.ask(&mut self.snapshot, began).await {
            self.report(format!("{error:#}"));
            return Some(RETRY.after(began));
        }
        // After a slow answer from Hetzner, the cluster is no longer what it was.
        if SLOW.after(began) < self.clock.now() && !std::mem::replace(&mut self.was_slow, true) {
            return Some(began);
        }
        self.was_slow = false;
        if self.said.take().is_some() {
            info!("ready");
        }
        let (started, now) = (std::time::Instant::now(), self.clock.now());
        let plan = planner::plan(&self.snapshot, now);
        let rest = started.elapsed();
        self.metrics.note_plan(&self.snapshot, &plan, rest);
        let progress = self.executor.carry_out(&plan, &mut self.snapshot, now).await;
        let events_due = self.events.record(&plan, &self.snapshot.cluster, self.clock.now());
        let retry = match progress {
            Progress::Wrote => return Some(now),
            Progress::Failed => Some(RETRY.after(self.clock.now())),
            Progress::Idle => None,
        };
        // However busy the cluster, plans that come to nothing take at most half of one core.
        tokio::time::sleep(rest).await;
        [plan.next_look, self.tracker.next_read, retry, events_due].into_iter().flatten().min()
    }

    fn report(&mut self, trouble: String) {
        if self.said.as_ref() != Some(&trouble) {
            warn!("nothing is bought or deleted meanwhile: {trouble}");
            self.metrics.note_trouble(&trouble);
            self.said = Some(trouble);
        }
    }
}
