//! The loop: wait for news, take a snapshot, plan, act.

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use kube::Client;
use muster_model::{ApiOutage, Cluster, Memory, Saving, Settings, Snapshot, Source};
use muster_providers::Provider;
use muster_shared::{errors::describe, values::Period};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::{
    clock::Clock,
    cluster::{ApiServerReader, LastOutage, News, Watches},
    events::Events,
    executor::{Executor, Joining},
    history::Recorder,
    metrics::Metrics,
    plan::plan,
    report::{self, Publisher},
    search_pace::SearchPace,
};

const RETRY: Period = Period::seconds(1);
const LONGEST_RETRY: Period = Period::seconds(10);
/// After a reading that took longer, the cluster is no longer what it was.
const SLOW: Period = Period::seconds(1);
/// Routine news waits so many times the length of the last plan, to keep a busy cluster's share of a core small.
const ROUTINE_PAUSE_FACTOR: u32 = 40;
const LONGEST_ROUTINE_PAUSE: Duration = Duration::from_secs(5);

pub struct Scaler<'a, P: Provider> {
    settings: &'a Settings,
    namespace: &'a str,
    /// Only the watches write to it.
    cluster: Cluster,
    watches: Watches,
    api_server: ApiServerReader,
    provider: P,
    executor: Executor,
    events: Events,
    history: Recorder,
    publisher: Publisher,
    published: Option<P::Report>,
    metrics: &'a Metrics,
    clock: Clock,
    /// Draws the names of new machines.
    seed: u64,
    /// What was last said about the cluster view. `None` is that it is whole.
    trouble: Option<String>,
    was_slow: bool,
    /// Since when every plan has had a write that failed.
    failing_since: Option<Timestamp>,
    last_saving: Option<Saving>,
    searches: SearchPace,
    routine_pause_ends: Timestamp,
}

impl<'a, P: Provider> Scaler<'a, P> {
    pub fn new(
        client: &Client,
        provider: P,
        settings: &'a Settings,
        namespace: &'a str,
        joining: Joining,
        metrics: &'a Metrics,
        clock: Clock,
    ) -> Self {
        Self {
            settings,
            namespace,
            cluster: Cluster::default(),
            watches: Watches::start(client, clock),
            api_server: ApiServerReader::new(client.clone()),
            provider,
            executor: Executor::new(client.clone(), joining),
            events: Events::start(client.clone()),
            history: Recorder::new(client.clone(), clock.now()),
            publisher: Publisher::start(client.clone(), report::OF_SCALER),
            published: None,
            metrics,
            clock,
            seed: fastrand::u64(..),
            trouble: Some(String::new()),
            was_slow: false,
            failing_since: None,
            last_saving: None,
            searches: SearchPace::default(),
            routine_pause_ends: Timestamp::MIN,
        }
    }

    pub async fn run(mut self, last_outage: LastOutage) -> Infallible {
        loop {
            let has_news = self.watches.catch_up(&mut self.cluster).await;
            let began = self.clock.now();
            if has_news {
                self.searches.note_change(began);
            }
            if let Some(since) = self.watches.outage_since() {
                last_outage.note(since, began);
            }
            let mut deadline = None;
            if let Some(complete_since) = self.watches.complete_since() {
                deadline = self.pass(Source::Watches { complete_since }, last_outage.get()).await;
            } else if let Some(trouble) = self.watches.trouble() {
                self.report(trouble);
            }
            if self.wait(began, deadline).await {
                self.searches.note_change(self.clock.now());
            }
        }
    }

    /// Waits for news, or else for the deadline, and says whether there is any. A Lease that lapses is news.
    async fn wait(&mut self, last_pass: Timestamp, mut deadline: Option<Timestamp>) -> bool {
        let mut has_news = false;
        let next_lapse = |cluster: &Cluster| {
            cluster.leases.values().map(|lease| lease.fresh_until).filter(|at| *at > last_pass).min()
        };
        loop {
            let due = next_lapse(&self.cluster).into_iter().chain(deadline).min();
            let pause =
                due.map_or(Duration::MAX, |at| at.duration_since(self.clock.now()).try_into().unwrap_or_default());
            tokio::select! {
                biased;
                news = self.watches.news(&mut self.cluster) => {
                    if news == News::Urgent {
                        return true;
                    }
                    has_news = true;
                    deadline = deadline.into_iter().chain([self.routine_pause_ends]).min();
                }
                () = self.provider.answered() => return true,
                () = sleep(pause) => {}
            }
            // The Lease has most likely been renewed meanwhile, which calls for no plan.
            let has_come = |at: Timestamp| at <= self.clock.now();
            let has_lapsed = next_lapse(&self.cluster).is_some_and(has_come);
            if has_lapsed || deadline.is_some_and(has_come) {
                return has_news || has_lapsed;
            }
        }
    }

    /// Returns when the next pass is due even without news.
    async fn pass(&mut self, source: Source, api_outage: Option<ApiOutage>) -> Option<Timestamp> {
        // Everything is judged as of when the cluster was last seen, or a slow reading would make Leases look stale.
        let now = self.clock.now();
        let next_read = self.provider.refresh(&self.cluster, self.settings, now).await;
        if let Err(error) = self.api_server.ask(&self.cluster, self.settings, now).await {
            self.report(describe(&error));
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
        let mut snapshot =
            Snapshot::new(self.settings, &self.cluster, self.api_server.answers(), source, now, describe);
        let has_just_searched = now < self.searches.next();
        snapshot.memory = Memory {
            steering_failure: self.executor.steering_failure(now),
            refused_releases: self.executor.refused_releases(now),
            eviction_refusals: self.executor.eviction_refusals().clone(),
            last_saving: self.last_saving.take(),
            has_just_searched,
            api_outage,
        };
        let mut plan = plan(&snapshot, self.seed);
        let took = began.elapsed();
        self.routine_pause_ends =
            Period(took.saturating_mul(ROUTINE_PAUSE_FACTOR).min(LONGEST_ROUTINE_PAUSE)).after(now);
        self.last_saving.clone_from(&plan.saving);
        if !has_just_searched {
            self.searches.note_search(now, took);
        }
        if let Some(deadline) = plan.deadline {
            self.searches.note_change(deadline);
        }
        self.metrics.note_plan(&snapshot, &plan, took);
        let unrecorded = self.history.record(&plan.ended, now).await.err();
        if unrecorded.is_some() {
            plan.keep_ended_machines();
        }
        let mut written = self.executor.carry_out(&plan, &snapshot, &mut self.provider).await;
        written.errors.extend(unrecorded);
        self.failing_since = written.errors.first().map(|_| self.failing_since.unwrap_or(now));

        // A write that seemed to fail may have landed. Drawing the same name again makes the second one fail too.
        if written.used_its_names {
            self.seed = fastrand::u64(..);
        }
        let wrote_machines = self.watches.note_written(&mut self.cluster, written.machines);
        let wrote_pools = self.watches.note_written(&mut self.cluster, written.pools);
        let next_event = self.events.record(&plan, &self.cluster, self.clock.now());
        if wrote_machines || wrote_pools {
            self.searches.note_change(now);
            return Some(now);
        }
        self.keep_records(now).await;
        // However busy the cluster, plans that come to nothing take at most half of one core.
        sleep(took).await;
        let retry = self.failing_since.map(|since| retry_at(since, self.clock.now()));
        [plan.deadline, next_read, next_event, retry, Some(self.searches.next())].into_iter().flatten().min()
    }

    /// What only people and their commands read. It waits until the plan has been carried out.
    async fn keep_records(&mut self, now: Timestamp) {
        let current = self.provider.report(&self.cluster);
        if self.published.as_ref() != Some(&current) {
            self.publisher.publish(report::spec(self.namespace, self.settings, &current));
            self.published = Some(current);
            // Prices or stock may be among what differs.
            self.searches.note_change(now);
        }
        if let Some(costs) = self.history.sample(&self.cluster, now).await {
            self.metrics.note_costs(&costs);
        }
    }

    fn report(&mut self, trouble: String) {
        if self.trouble.as_ref() != Some(&trouble) {
            warn!("nothing is bought or deleted meanwhile: {trouble}");
            self.metrics.note_trouble(&trouble);
            self.trouble = Some(trouble);
        }
    }
}

/// The longer writes have failed, the more rarely they are tried: a missing right is not mended in a second.
fn retry_at(failing_since: Timestamp, now: Timestamp) -> Timestamp {
    Period(Period::between(failing_since, now).0 / 4).clamp(RETRY, LONGEST_RETRY).after(now)
}
