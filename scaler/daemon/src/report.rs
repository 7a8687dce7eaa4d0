//! Keeps the ScalerReport up to date, through which the operator's commands see what the scaler sees.

use std::time::Duration;

use kube::Client;
use muster_model::Settings;
use muster_shared::{
    errors::describe,
    resources::{ScalerReport, ScalerReportSpec},
};
use serde::Serialize;
use serde_json::json;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::warn;

use crate::cluster::{is_refusal, put};

/// The objects' names.
pub const OF_SCALER: &str = "scaler";
pub const OF_SHADOW: &str = "shadow";

const LEAST_PAUSE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);
/// After a refusal, and in case somebody has deleted it.
const AGAIN_AFTER: Duration = Duration::from_secs(3600);

pub fn spec(namespace: &str, settings: &Settings, provider: &impl Serialize) -> ScalerReportSpec {
    ScalerReportSpec {
        version: env!("CARGO_PKG_VERSION").into(),
        namespace: namespace.into(),
        settings: json!(settings),
        provider: json!(provider),
        ..ScalerReportSpec::default()
    }
}

/// It writes beside the loop, so that it holds up no purchase.
pub struct Publisher {
    latest: watch::Sender<ScalerReport>,
    /// Dropped with the lead, which ends the writing.
    _writer: JoinSet<()>,
}

impl Publisher {
    pub fn start(client: Client, name: &str) -> Self {
        let (latest, reports) = watch::channel(ScalerReport::new(name, ScalerReportSpec::default()));
        let mut writer = JoinSet::new();
        writer.spawn(write_each(client, reports));
        Self { latest, _writer: writer }
    }

    pub fn publish(&self, spec: ScalerReportSpec) {
        self.latest.send_modify(|report| report.spec = spec);
    }
}

async fn write_each(client: Client, mut reports: watch::Receiver<ScalerReport>) {
    let mut is_failing = false;
    let mut news = reports.changed().await;
    while news.is_ok() {
        let report = reports.borrow_and_update().clone();
        let error = put(&client, &report).await.err();
        drop(report);
        let again_after = if error.as_ref().is_some_and(|error| !is_refusal(error)) { RETRY } else { AGAIN_AFTER };
        let error = error.map(|error| describe(&error.into()));
        if let Some(error) = error.as_ref().filter(|_| !is_failing) {
            warn!(
                "cannot write the ScalerReport, so commands use their own flags: {error}; apply Muster's CRDs and RBAC"
            );
        }
        is_failing = error.is_some();
        sleep(LEAST_PAUSE).await;
        news = timeout(again_after, reports.changed()).await.unwrap_or(Ok(()));
    }
}
