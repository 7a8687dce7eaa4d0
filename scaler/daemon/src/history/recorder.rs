//! Writes the history. Each term of office begins pages of its own, so no two scalers ever write the same one.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::{Api, Client, api::DeleteParams};
use muster_model::{Cluster, ServerRecord, Usage, date_of, month_of};
use muster_shared::{
    errors::describe,
    resources::History,
    values::{Money, Period},
};
use tracing::warn;

use super::{
    gone::Gone,
    pages::{KEPT_FOR, MOST_SERVERS, Page, read_each},
};
use crate::cluster::{is_refusal, put};

const SAMPLE_EVERY: Period = Period::seconds(10);
/// Usage only divides the bill, so little is lost with the minutes that have not been written.
const WRITE_CHANGES_AFTER: Period = Period::minutes(5);
const WRITE_AFTER: Period = Period::minutes(60);
const RETRY: Period = Period::minutes(5);
/// Beyond these, the oldest go early.
const MOST_PAGES: usize = 1000;
/// For each pass, so that clearing away holds up no purchase.
const MOST_DELETIONS: usize = 5;

pub struct Recorder {
    client: Client,
    name: String,
    page: Page,
    /// An hour's, at the last sample.
    usage: Usage,
    sampled_at: Timestamp,
    next_write: Timestamp,
    /// The names of all pages, which begin with their day. `None` until they have been read.
    stored: Option<BTreeSet<String>>,
    next_read: Timestamp,
    gone: Gone,
    has_complained: bool,
}

/// For the metrics.
pub struct Costs {
    pub hourly: Usage,
    pub month: Money,
    /// By its end, if the present servers stay.
    pub projected: Money,
}

impl Recorder {
    pub fn new(client: Client, now: Timestamp) -> Self {
        let (name, page) = new_page(now);
        Self {
            client,
            name,
            page,
            usage: Usage::default(),
            sampled_at: Timestamp::MIN,
            next_write: WRITE_AFTER.after(now),
            stored: None,
            next_read: now,
            gone: Gone::default(),
            has_complained: false,
        }
    }

    /// Until this has succeeded, their Machines are the only record of these servers.
    pub async fn record(&mut self, ended: &[ServerRecord], now: Timestamp) -> Result<()> {
        let fresh: Vec<_> = ended.iter().filter(|server| !self.gone.contains(server)).collect();
        if fresh.is_empty() {
            return Ok(());
        }
        for &server in &fresh {
            self.turn_page_if_due(now).await?;
            if self.page.servers.iter().all(|known| (known.id, known.adopted) != (server.id, server.adopted)) {
                self.page.servers.push(server.clone());
            }
        }
        self.add_usage(now);
        self.write(now).await?;
        for server in fresh {
            self.gone.insert(server, now);
        }
        Ok(())
    }

    /// Called after each pass. It does nothing, and returns nothing, soon after the last time.
    pub async fn sample(&mut self, cluster: &Cluster, now: Timestamp) -> Option<Costs> {
        if now < SAMPLE_EVERY.after(self.sampled_at) {
            return None;
        }
        self.sampled_at = now;
        self.add_usage(now);
        let usage = Usage::of(cluster);
        if usage != self.usage {
            self.usage = usage;
            self.next_write = self.next_write.min(WRITE_CHANGES_AFTER.after(now));
        }
        if let Err(error) = self.keep_up(now).await {
            self.complain(&error);
        }
        let mut running: Vec<_> = cluster.machines.values().filter_map(ServerRecord::of).collect();
        self.gone.tidy(&running, now);
        running.retain(|server| !self.gone.contains(server));
        let (month, of_the_gone) = (month_of(now), self.gone.billed_this_month(now));
        let billed = |end| of_the_gone + running.iter().map(|it| it.billed(month.start..end)).sum();
        Some(Costs { hourly: self.usage.clone(), month: billed(now), projected: billed(month.end) })
    }

    fn add_usage(&mut self, now: Timestamp) {
        // A longer time without a pass was not watched.
        let watched = Period::between(self.page.until, now).min(WRITE_AFTER);
        self.page.usage.add(&self.usage, watched.0.as_secs_f64() / 3600.0);
        self.page.until = now;
    }

    async fn keep_up(&mut self, now: Timestamp) -> Result<()> {
        self.turn_page_if_due(now).await?;
        if self.next_write <= now {
            self.next_write = RETRY.after(now);
            self.write(now).await?;
        }
        if self.stored.is_none() && self.next_read <= now {
            self.next_read = RETRY.after(now);
            self.read(now).await?;
        }
        self.delete_old_pages(now).await
    }

    async fn turn_page_if_due(&mut self, now: Timestamp) -> Result<()> {
        if self.page.day == date_of(now) && self.page.servers.len() < MOST_SERVERS {
            return Ok(());
        }
        self.add_usage(now);
        self.write(now).await?;
        (self.name, self.page) = new_page(now);
        Ok(())
    }

    async fn write(&mut self, now: Timestamp) -> Result<()> {
        if !self.page.servers.is_empty() || !self.page.usage.0.is_empty() {
            match put(&self.client, &self.page.to_object(&self.name)?).await {
                Ok(()) => {
                    self.has_complained = false;
                    if let Some(stored) = &mut self.stored {
                        stored.insert(self.name.clone());
                    }
                }
                // Waiting would not help, and would keep Machines from being deleted.
                Err(error) if is_refusal(&error) => self.complain(&error.into()),
                Err(error) => return Err(error).context("cannot write the history"),
            }
        }
        self.next_write = WRITE_AFTER.after(now);
        Ok(())
    }

    async fn read(&mut self, now: Timestamp) -> Result<()> {
        let (mut names, mut gone) = (BTreeSet::new(), Gone::default());
        let take = |name, page: Result<Page>| {
            names.insert(name);
            for server in page.iter().flat_map(|page| &page.servers) {
                gone.insert(server, now);
            }
        };
        read_each(&self.client, take).await?;
        (self.stored, self.gone) = (Some(names), gone);
        Ok(())
    }

    async fn delete_old_pages(&mut self, now: Timestamp) -> Result<()> {
        let Some(stored) = &mut self.stored else { return Ok(()) };
        let first_day = date_of(KEPT_FOR.before(now)).to_string();
        for _ in 0..MOST_DELETIONS {
            let is_one_too_many = stored.len() > MOST_PAGES;
            let Some(oldest) = stored.first().filter(|oldest| is_one_too_many || **oldest < first_day) else { break };
            match Api::<History>::all(self.client.clone()).delete(oldest, &DeleteParams::default()).await {
                Err(error) if !is_refusal(&error) => return Err(error.into()),
                _ => stored.pop_first(),
            };
        }
        Ok(())
    }

    fn complain(&mut self, error: &anyhow::Error) {
        if !std::mem::replace(&mut self.has_complained, true) {
            let error = describe(error);
            warn!(
                "the history may have gaps: {error}; check the API server, and that Muster's CRDs and RBAC are applied"
            );
        }
    }
}

fn new_page(now: Timestamp) -> (String, Page) {
    let suffix = muster_planner::random_suffix(&mut fastrand::Rng::new());
    let page = Page { day: date_of(now), servers: Vec::new(), usage: Usage::default(), until: now };
    (format!("{}-{suffix}", now.strftime("%F-%H%M%S")), page)
}
