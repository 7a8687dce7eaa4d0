//! What the cluster's scaler has said of itself, in its ScalerReport and its Lease.

use jiff::Timestamp;
use kube::{Api, Client};
use muster_daemon::{report, savings::Watched};
use muster_model::{ApiOutage, Settings};
use muster_providers::{Report, cluster_api, hetzner};
use muster_shared::{
    errors::describe,
    resources::{ScalerReport, ScalerReportSpec},
};

use super::leader::{Leader, last_outage};

/// Each part is missing before its first start, and where the scaler is of a release that does not write it.
pub struct RunningScaler {
    pub leader: Leader,
    pub namespace: Option<String>,
    pub api_outage: Option<ApiOutage>,
    pub settings: Option<Settings>,
    pub hetzner: Option<hetzner::Report>,
    pub cluster_api: cluster_api::State,
    /// Whether those are from shadow mode, which knows only the prices of Hetzner.
    pub is_of_shadow: bool,
    pub watched: Option<Watched>,
    /// Why a report that may exist was not read.
    pub warning: Option<String>,
}

impl RunningScaler {
    pub async fn read(client: &Client) -> Self {
        let reports = Api::<ScalerReport>::all(client.clone());
        let mut warning = None;
        let mut get = async |name| match reports.get(name).await {
            Ok(report) => Some(report.spec),
            // It does not exist, or its CRD does not.
            Err(kube::Error::Api(status)) if status.code == 404 => None,
            Err(error) => {
                let error = describe(&error.into());
                warning =
                    Some(format!("the scaler's settings cannot be read, so only flags given here count: {error}"));
                None
            }
        };
        let (scaler, shadow) = (get(report::OF_SCALER).await, get(report::OF_SHADOW).await);
        let watched: Option<Watched> = shadow.as_ref().and_then(|it| serde_json::from_value(it.savings.clone()).ok());
        let mut leader = Leader::read(client, scaler.as_ref().map(|spec| spec.namespace.as_str())).await;
        if let Some(watched) = watched.as_ref().filter(|it| leader.is_absent() && it.is_current(Timestamp::now())) {
            // Not if a scaler has taken over from it, and stopped since.
            if !matches!(leader, Leader::Absent { since: Some(since) } if since > watched.until) {
                leader = Leader::Shadow { since: watched.since };
            }
        }
        let is_of_shadow = matches!(leader, Leader::Shadow { .. }) || (scaler.is_none() && leader.is_absent());
        let Some(ScalerReportSpec { version, namespace, settings, provider, .. }) =
            (if is_of_shadow { shadow } else { scaler })
        else {
            return Self {
                leader,
                namespace: None,
                api_outage: None,
                settings: None,
                hetzner: None,
                cluster_api: cluster_api::State::default(),
                is_of_shadow: false,
                watched,
                warning,
            };
        };
        let settings = serde_json::from_value(settings).ok();
        let (hetzner, cluster_api) = match serde_json::from_value(provider) {
            Ok(Report { hetzner, cluster_api }) => (Some(hetzner), cluster_api),
            Err(_) => (None, cluster_api::State::default()),
        };
        if settings.is_none() || hetzner.is_none() {
            warning = Some(format!("the scaler's report cannot be read in full: use its release of muster, {version}"));
        }
        let api_outage = last_outage(client, &namespace).await;
        Self {
            leader,
            namespace: Some(namespace),
            api_outage,
            settings,
            hetzner,
            cluster_api,
            is_of_shadow,
            watched,
            warning,
        }
    }
}
