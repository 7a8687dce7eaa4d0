//! Whether a scaler leads, by its Lease.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, api::ListParams};
use muster_daemon::cluster::{LEASE_DURATION, LEASE_NAME, RENEW_INTERVAL, holder, outage_in};
use muster_model::{ApiOutage, day_and_clock, printable};
use muster_shared::{errors::describe, values::Period};
use serde::Serialize;
use tokio::time::{Instant, sleep};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "state")]
pub enum Leader {
    Leading {
        identity: String,
        since: Option<Timestamp>,
    },
    /// `since` is when one last did.
    Absent {
        since: Option<Timestamp>,
    },
    /// None leads, and one watches in shadow mode.
    Shadow {
        since: Timestamp,
    },
    Unknown {
        cause: String,
    },
}

impl Leader {
    /// Without a namespace, the Lease is looked for in all.
    pub async fn read(client: &Client, namespace: Option<&str>) -> Self {
        Self::try_read(client, namespace).await.unwrap_or_else(|error| Self::Unknown { cause: describe(&error.into()) })
    }

    async fn try_read(client: &Client, namespace: Option<&str>) -> kube::Result<Self> {
        let Some(lease) = find(client, namespace).await? else { return Ok(Self::Absent { since: None }) };
        let absent = Self::Absent { since: renewal(&lease) };
        let Some(identity) = holder(&lease) else { return Ok(absent) };
        if renewal(&lease) < Some(Period(LEASE_DURATION).before(Timestamp::now())) {
            // This computer's clock may be ahead.
            sleep(RENEW_INTERVAL.mul_f32(1.5)).await;
            if find(client, namespace).await?.as_ref().and_then(renewal) == renewal(&lease) {
                return Ok(absent);
            }
        }
        let since = lease.spec.as_ref().and_then(|spec| spec.acquire_time.as_ref()).map(|time| time.0);
        Ok(Self::Leading { identity: identity.into(), since })
    }

    /// Waits for a sign of life. A scaler that was uninstalled has lost the right to give its Lease back.
    pub async fn confirmed(mut self, client: &Client, namespace: Option<&str>) -> Self {
        let last_renewal = async || find(client, namespace).await.map(|lease| lease.as_ref().and_then(renewal)).ok();
        let (first, lapse) = (last_renewal().await, Instant::now() + LEASE_DURATION);
        while matches!(self, Self::Leading { .. }) && Instant::now() < lapse {
            sleep(RENEW_INTERVAL / 4).await;
            if last_renewal().await != first {
                break;
            }
            self = Self::read(client, namespace).await;
        }
        self
    }

    /// Whether it is certain that no plan is carried out.
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent { .. } | Self::Shadow { .. })
    }

    pub fn describe(&self) -> String {
        let idle = "so nothing is bought, repaired or returned";
        match self {
            Self::Leading { identity, .. } => format!("the scaler {} leads", printable(identity)),
            Self::Absent { since: Some(since) } => format!("no scaler leads since {}, {idle}", day_and_clock(*since)),
            Self::Absent { since: None } => format!("no scaler leads, and none has left a Lease, {idle}"),
            Self::Shadow { since } => {
                format!("no scaler leads, {idle}; one has watched in shadow mode since {}", day_and_clock(*since))
            }
            Self::Unknown { cause } => format!("there is no telling whether a scaler leads: {}", printable(cause)),
        }
    }
}

/// If the Lease cannot be read, [`Leader::read`] says so.
pub async fn last_outage(client: &Client, namespace: &str) -> Option<ApiOutage> {
    outage_in(&find(client, Some(namespace)).await.ok()??)
}

async fn find(client: &Client, namespace: Option<&str>) -> kube::Result<Option<Lease>> {
    if let Some(namespace) = namespace {
        return Api::namespaced(client.clone(), namespace).get_opt(LEASE_NAME).await;
    }
    let named =
        ListParams::default().fields(&format!("metadata.name={LEASE_NAME},metadata.namespace!=kube-node-lease"));
    Ok(Api::all(client.clone()).list(&named).await?.into_iter().max_by_key(renewal))
}

fn renewal(lease: &Lease) -> Option<Timestamp> {
    Some(lease.spec.as_ref()?.renew_time.as_ref()?.0)
}
