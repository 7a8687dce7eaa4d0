//! Lets one replica act at a time. Only elapsed time is compared, never two machines' clocks.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, Client, ResourceExt, api::PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

const NAME: &str = "muster";
/// Others take over after this long without a renewal. The leader gives up well before.
const LASTS: Duration = Duration::from_secs(15);
const GIVE_UP: Duration = Duration::from_secs(10);
const RENEW: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);

pub struct Election {
    leases: Api<Lease>,
    identity: String,
}

/// The Lease as it was written, and when that write was sent.
pub struct Tenure(Lease, Instant);

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Election {
    pub fn new(client: &Client, namespace: &str, identity: String) -> Self {
        Self { leases: Api::namespaced(client.clone(), namespace), identity }
    }

    pub async fn win(&self) -> Tenure {
        let (mut watched, mut said) = (None, String::new());
        loop {
            let news = match timeout(GIVE_UP, self.try_to_win(&mut watched)).await {
                Ok(Ok(Ok(tenure))) => {
                    info!("leading as {}", self.identity);
                    return tenure;
                }
                Ok(Ok(Err(leader))) => format!("standing by while {leader} leads"),
                Ok(Err(error)) => format!("cannot take the Lease {NAME}: {error}"),
                Err(_) => format!("cannot take the Lease {NAME}: the API server does not answer"),
            };
            if said != news {
                info!("{news}");
                said = news;
            }
            sleep(RETRY).await;
        }
    }

    /// `watched` is the version that was last seen, and since when. The inner error names the leader.
    async fn try_to_win(
        &self,
        watched: &mut Option<(Option<String>, Instant)>,
    ) -> kube::Result<Result<Tenure, String>> {
        let lease = self.leases.get_opt(NAME).await?.unwrap_or_default();
        // A Lease that somebody deleted may have had a holder, who needs the same time to notice.
        let was_held = watched.as_ref().is_some_and(|(version, _)| version.is_some());
        let version = lease.resource_version();
        if watched.as_ref().is_none_or(|(seen, _)| *seen != version && (version.is_some() || !was_held)) {
            *watched = Some((version.clone(), Instant::now()));
        }
        let has_lapsed = watched.as_ref().is_some_and(|(_, since)| since.elapsed() >= LASTS);
        match holder(&lease) {
            Some(leader) if leader != self.identity && !has_lapsed => Ok(Err(leader.into())),
            None if version.is_none() && was_held && !has_lapsed => Ok(Err("another replica".into())),
            _ => self.write(lease, Some(&self.identity)).await.map(Ok),
        }
    }

    async fn write(&self, mut lease: Lease, new_holder: Option<&str>) -> kube::Result<Tenure> {
        let (sent, now, changes_hands) =
            (Instant::now(), Some(MicroTime(Timestamp::now())), holder(&lease) != new_holder);
        lease.metadata.name = Some(NAME.into());
        let spec = lease.spec.get_or_insert_default();
        if changes_hands {
            (spec.holder_identity, spec.acquire_time) = (new_holder.map(String::from), now.clone());
        }
        (spec.renew_time, spec.lease_duration_seconds) = (now, Some(LASTS.as_secs() as i32));
        let written = match lease.metadata.resource_version {
            Some(_) => self.leases.replace(NAME, &PostParams::default(), &lease).await?,
            None => self.leases.create(&PostParams::default(), &lease).await?,
        };
        Ok(Tenure(written, sent))
    }

    /// Returns as soon as the lead is lost, or can no longer be counted on.
    pub async fn keep(&self, mut tenure: Tenure) {
        // After the process was suspended, the deadline must be looked at before anything else.
        while let Ok(Some(renewed)) =
            timeout_at(tenure.1 + GIVE_UP, self.renew(tenure.0.clone(), tenure.1 + GIVE_UP)).await
        {
            tenure = renewed;
        }
    }

    async fn renew(&self, mut lease: Lease, deadline: Instant) -> Option<Tenure> {
        sleep(RENEW).await;
        while Instant::now() < deadline && holder(&lease) == Some(&self.identity) {
            match self.write(lease.clone(), Some(&self.identity)).await {
                Ok(tenure) => return Some(tenure),
                Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => {
                    lease = self.leases.get(NAME).await.ok()?
                }
                Err(_) => sleep(RETRY).await,
            }
        }
        None
    }

    /// Spares the next leader its wait.
    pub async fn resign(&self) {
        let release = async {
            match self.leases.get_opt(NAME).await?.filter(|lease| holder(lease) == Some(&self.identity)) {
                Some(lease) => self.write(lease, None).await.map(drop),
                None => Ok(()),
            }
        };
        if !matches!(timeout(RENEW, release).await, Ok(Ok(()))) {
            warn!("cannot give the Lease {NAME} back; it lapses by itself");
        }
    }
}
