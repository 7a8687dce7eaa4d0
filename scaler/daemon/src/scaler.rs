//! The loop: wait for news, take a snapshot, plan, act.

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use kube::Client;
use muster_model::{Cluster, Memory, Saving, Settings, Snapshot, Source};
use muster_providers::Provider;
use muster_shared::values::Period;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::{
    clock::Clock,
    cluster::{Inquiries, Watches},
    events::Events,
    executor::{Executor, Joining},
    metrics::Metrics,
    plan::plan,
};

const RETRY: Period = Period::seconds(1);
/// After a reading that took longer, the cluster is no longer what it was.
const SLOW: Period = Period::seconds(1);

/// A search for cheaper servers is followed by a pause so many times its length, to keep its share of a core small.
const SEARCH_PAUSE_FACTOR: u32 = 200;
const LONGEST_SEARCH_PAUSE: Duration = Duration::from_secs(60);

pub struct Scaler<'a, P> {
    settings: &'a Settings,
    /// Only the watches write to it.
    cluster: Cluster,
    watches: Watches,
    inquiries: Inquiries,
    provider: P,
    executor: Executor,
    events: Events,
    metrics: &'a Metrics,
    clock: Clock,
    /// Draws the names of new machines.
    seed: u64,
    /// What was last said about the cluster view. `None` is that it is whole.
    trouble: Option<String>,
    was_slow: bool,
    last_saving: Option<Saving>,
    next_search: Timestamp,
}

impl<'a, P: Provider> Scaler<'a, P> {
    pub fn new(
        client: &Client,
        provider: P,
        settings: &'a Settings,
        joining: Joining,
        metrics: &'a Metrics,
        clock: Clock,
    ) -> Self {
        Self {
            settings,
            cluster: Cluster::default(),
            watches: Watches::start(client, clock),
            inquiries: Inquiries::new(client.clone()),
            provider,
            executor: Executor::new(client.clone(), joining),
            events: Events::start(client.clone()),
            metrics,
            clock,
            seed: fastrand::u64(..),
            trouble: Some(String::new()),
            was_slow: false,
            last_saving: None,
            next_search: Timestamp::MIN,
        }
    }

    pub async fn run(mut self) -> Infallible {
        loop {
            self.watches.catch_up(&mut self.cluster).await;
            let mut deadline = None;
            if let Some(complete_since) = self.watches.complete_since() {
                deadline = self.pass(Source::Watches { complete_since }).await;
            } else if let Some(trouble) = self.watches.trouble() {
                self.report(trouble);
            }
            let pause =
                deadline.map_or(Duration::MAX, |at| at.duration_since(self.clock.now()).try_into().unwrap_or_default());
            tokio::select! {
                biased;
                () = self.watches.news(&mut self.cluster) => {}
                () = self.provider.answered() => {}
                () = sleep(pause) => {}
            }
        }
    }

    /// Returns when the next pass is due even without news.
    async fn pass(&mut self, source: Source) -> Option<Timestamp> {
        // Everything is judged as of when the cluster was last seen, or a slow reading would make Leases look stale.
        let now = self.clock.now();
        let next_read = self.provider.refresh(&self.cluster, self.settings, now).await;
        if let Err(error) = self.inquiries.ask(&self.cluster, self.settings, now).await {
            self.report(format!("{error:#}"));
            return Some(RETRY.after(now));
        }
        // It starts again only once, so that a provider that is always slow does not stop all planning.
        self.was_slow = !self.was_slow && SLOW.after(now) < self.clock.now();
        if self.was_slow {
            return Some(now);
        }
        if self.trouble.take().is_some() {
            info!("ready");
        }

        let began = Instant::now();
        let describe = |snapshot: &Snapshot| self.provider.describe(snapshot);
        let mut snapshot = Snapshot::new(self.settings, &self.cluster, self.inquiries.answers(), source, now, describe);
        let has_just_searched = now < self.next_search;
        snapshot.memory = Memory {
            steering_failure: self.executor.steering_failure(now),
            last_saving: self.last_saving.take(),
            has_just_searched,
        };
        let plan = plan(&snapshot, self.seed);
        let took = began.elapsed();
        self.last_saving.clone_from(&plan.saving);
        if !has_just_searched {
            self.next_search = Period(took.saturating_mul(SEARCH_PAUSE_FACTOR).min(LONGEST_SEARCH_PAUSE)).after(now);
        }
        self.metrics.note_plan(&snapshot, &plan, took);
        let written = self.executor.carry_out(&plan, &snapshot, &mut self.provider).await;

        // A write that seemed to fail may have landed. Drawing the same name again makes the second one fail too.
        if written.used_its_names {
            self.seed = fastrand::u64(..);
        }
        let wrote_machines = self.watches.note_written(&mut self.cluster, written.machines);
        let wrote_pools = self.watches.note_written(&mut self.cluster, written.pools);
        let next_event = self.events.record(&plan, &self.cluster, self.clock.now());
        if wrote_machines || wrote_pools {
            return Some(now);
        }
        // However busy the cluster, plans that come to nothing take at most half of one core.
        sleep(took).await;
        let retry = written.errors.first().map(|_| RETRY.after(self.clock.now()));
        let search = Some(self.next_search).filter(|_| has_just_searched);
        [plan.deadline, next_read, next_event, retry, search].into_iter().flatten().min()
    }

    fn report(&mut self, trouble: String) {
        if self.trouble.as_ref() != Some(&trouble) {
            warn!("nothing is bought or deleted meanwhile: {trouble}");
            self.metrics.note_trouble(&trouble);
            self.trouble = Some(trouble);
        }
    }
}
