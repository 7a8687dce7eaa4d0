//! `muster run --shadow`: watches the cluster, and notes what Muster would have cost. It has no executor and takes no
//! Lease, so it can act on nothing and keep no scaler from acting.

use std::convert::Infallible;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::{Api, Client};
use muster_model::{Cluster, Settings};
use muster_providers::hetzner::{Defaults, Filter, Hetzner, Report, Server, State};
use muster_shared::{
    errors::describe,
    resources::{ScalerReport, ScalerReportSpec},
    values::Period,
};
use serde_json::json;
use tokio::time::{Instant, timeout_at};
use tracing::{info, warn};

use crate::{
    clock::Clock,
    cluster::{self, Watches},
    metrics::Metrics,
    report::{self, Publisher},
    savings::{Estimate, Watched, estimate},
    start::first_read,
};

const CATALOG_LASTS: Period = Period::minutes(15);
/// An estimate is followed by a pause so many times its length, up to `LONGEST_PAUSE`.
const PAUSE_FACTOR: u32 = 20;
const LONGEST_PAUSE: Period = Period::minutes(10);

pub struct Shadow<H> {
    pub client: Client,
    pub hetzner: H,
    pub defaults: Defaults,
    pub settings: Settings,
    pub metrics: Metrics,
    pub namespace: String,
    pub clock: Clock,
}

/// What is known from one look to the next.
#[derive(Default)]
struct View {
    cluster: Cluster,
    hetzner: State,
    catalog_at: Option<Timestamp>,
    servers: Vec<Server>,
    /// `None` once anything that it follows from has changed.
    estimate: Option<Estimate>,
    watched: Option<Watched>,
}

impl<H: Hetzner> Shadow<H> {
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        self.client = cluster::with_timeouts(self.client);
        tokio::select! {
            () = stop => Ok(()),
            failure = self.start() => failure,
        }
    }

    async fn start(&self) -> Result<()> {
        let reports = Api::<ScalerReport>::all(self.client.clone());
        let read = || async {
            let stored = reports.get_opt(report::OF_SHADOW).await;
            stored.context("cannot read the ScalerReport: check the API server, and Muster's CRDs and RBAC")
        };
        let stored = first_read(&self.metrics, read).await?;
        let view = View {
            hetzner: State { defaults: self.defaults.clone(), ..State::default() },
            watched: stored.and_then(|report| serde_json::from_value(report.spec.savings).ok()),
            ..View::default()
        };
        info!("in shadow mode: nothing is bought, changed or deleted; see `muster savings`");
        match self.watch(view).await {}
    }

    async fn watch(&self, mut view: View) -> Infallible {
        let mut watches = Watches::start(&self.client, self.clock);
        let publisher = Publisher::start(self.client.clone(), report::OF_SHADOW);
        let mut logged = None;
        loop {
            let read = watches.read_once(&mut view.cluster).await;
            let began = Instant::now();
            let outcome = match read {
                Ok(()) => self.look(&mut view).await,
                Err(error) => Err(error),
            };
            let outcome = outcome.map(|spec| publisher.publish(spec)).map_err(|error| describe(&error));
            if let Err(trouble) = &outcome {
                self.metrics.note_trouble(trouble);
            }
            match &outcome {
                _ if logged.as_ref() == Some(&outcome) => {}
                Ok(()) => info!("ready"),
                Err(trouble) => warn!("nothing is counted meanwhile: {trouble}"),
            }
            logged = Some(outcome);
            let pause = began.elapsed().saturating_mul(PAUSE_FACTOR).min(LONGEST_PAUSE.0);
            let next = Instant::now() + pause.max(self.settings.list_interval.max(Period::seconds(1)).0);
            while timeout_at(next, watches.news(&mut view.cluster)).await.is_ok() {
                view.estimate = None;
            }
        }
    }

    async fn look(&self, view: &mut View) -> Result<ScalerReportSpec> {
        let now = self.clock.now();
        if view.catalog_at.is_none_or(|at| CATALOG_LASTS.after(at) <= now) {
            view.hetzner.catalog = self.hetzner.catalog().await?;
            view.catalog_at = Some(now);
            view.estimate = None;
        }
        let servers = self.hetzner.servers(Filter::All).await?;
        let current = match view.estimate.take().filter(|_| servers == view.servers) {
            Some(unchanged) => unchanged,
            None => {
                view.servers.clone_from(&servers);
                let (cluster, settings, hetzner) = (view.cluster.clone(), self.settings.clone(), view.hetzner.clone());
                // In a large cluster it takes seconds, and the probes have to be answered meanwhile.
                tokio::task::spawn_blocking(move || estimate(cluster, &settings, &hetzner, &servers, now)).await?
            }
        };
        let watched = view.watched.get_or_insert_with(|| Watched::begin(now));
        watched.add(&current, now);
        self.metrics.note_estimate(&current);
        view.estimate = Some(current);
        let spec = report::spec(&self.namespace, &self.settings, &Report::of(&view.hetzner, &view.cluster));
        Ok(ScalerReportSpec { savings: json!(watched), ..spec })
    }
}
