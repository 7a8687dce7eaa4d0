//! Lets one replica act at a time. Only elapsed time is compared, never two machines' clocks.

use std::time::Duration;

use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, Client, ResourceExt, api::PostParams};
use muster_shared::{errors::describe, values::Period};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use super::last_outage::LastOutage;
use crate::clock::Clock;

pub const LEASE_NAME: &str = "muster";
/// Others take over after this long without a renewal.
pub const LEASE_DURATION: Duration = Duration::from_secs(15);
/// The leader gives up well before.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
pub const RENEW_INTERVAL: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);

pub struct Election {
    leases: Api<Lease>,
    identity: String,
    last_outage: LastOutage,
    clock: Clock,
}

/// The Lease as this replica wrote it.
pub struct HeldLease {
    lease: Lease,
    /// Counted from when the write was sent.
    renew_by: Instant,
}

/// The version of the Lease that was last seen, and since when.
struct Observed {
    version: String,
    since: Instant,
}

enum Attempt {
    Acquired(Box<HeldLease>),
    HeldBy(String),
}

pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Election {
    pub fn new(client: &Client, namespace: &str, identity: String, clock: Clock) -> Self {
        Self { leases: Api::namespaced(client.clone(), namespace), identity, last_outage: LastOutage::default(), clock }
    }

    pub fn last_outage(&self) -> LastOutage {
        self.last_outage.clone()
    }

    pub async fn acquire(&self) -> HeldLease {
        let mut observed = None;
        let mut logged = String::new();
        loop {
            let began = self.clock.now();
            let attempt = timeout(RENEW_DEADLINE, self.try_acquire(&mut observed)).await;
            let is_answered = match &attempt {
                Ok(Ok(_)) => true,
                Ok(Err(kube::Error::Api(status))) => status.code < 500,
                Ok(Err(_)) | Err(_) => false,
            };
            if !is_answered {
                self.last_outage.note(began, self.clock.now());
            }
            let state = match attempt {
                Ok(Ok(Attempt::Acquired(held))) => {
                    info!("leading as {}", self.identity);
                    return *held;
                }
                Ok(Ok(Attempt::HeldBy(leader))) => format!("standing by while {leader} leads"),
                Ok(Err(error)) => format!("cannot take the Lease {LEASE_NAME}: {}", describe(&error.into())),
                Err(_) => format!("cannot take the Lease {LEASE_NAME}: the API server does not answer"),
            };
            if logged != state {
                info!("{state}");
                logged = state;
            }
            sleep(RETRY).await;
        }
    }

    async fn try_acquire(&self, observed: &mut Option<Observed>) -> kube::Result<Attempt> {
        let lease = self.leases.get_opt(LEASE_NAME).await?.unwrap_or_default();
        self.last_outage.read_from(&lease, self.clock.now());
        let leader = match lease.resource_version() {
            Some(version) => {
                if observed.as_ref().is_none_or(|observed| observed.version != version) {
                    *observed = Some(Observed { version, since: Instant::now() });
                }
                holder(&lease).filter(|holder| *holder != self.identity)
            }
            // A Lease that somebody deleted may have had a holder, who needs the same time to notice.
            None => Some("another replica"),
        };
        let is_current = observed.as_ref().is_some_and(|observed| observed.since.elapsed() < LEASE_DURATION);
        match leader {
            Some(leader) if is_current => Ok(Attempt::HeldBy(leader.into())),
            _ => Ok(Attempt::Acquired(Box::new(self.write(lease, Some(&self.identity)).await?))),
        }
    }

    async fn write(&self, mut lease: Lease, new_holder: Option<&str>) -> kube::Result<HeldLease> {
        let renew_by = Instant::now() + RENEW_DEADLINE;
        let now = MicroTime(self.clock.now());
        let changes_hands = holder(&lease) != new_holder;
        lease.metadata.name = Some(LEASE_NAME.into());
        self.last_outage.write_to(&mut lease);
        let spec = lease.spec.get_or_insert_default();
        if changes_hands {
            spec.holder_identity = new_holder.map(String::from);
            spec.acquire_time = Some(now.clone());
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(LEASE_DURATION.as_secs() as i32);
        let lease = match lease.metadata.resource_version {
            Some(_) => self.leases.replace(LEASE_NAME, &PostParams::default(), &lease).await?,
            None => self.leases.create(&PostParams::default(), &lease).await?,
        };
        Ok(HeldLease { lease, renew_by })
    }

    /// Returns as soon as the lead is lost, or can no longer be counted on.
    pub async fn hold(&self, mut held: HeldLease) {
        let mut renew_by = held.renew_by;
        while let Ok(Some(renewed)) = timeout_at(renew_by, self.renew(held)).await {
            held = renewed;
            renew_by = held.renew_by;
        }
        if renew_by <= Instant::now() {
            let now = self.clock.now();
            self.last_outage.note(Period(RENEW_DEADLINE).before(now), now);
        }
    }

    async fn renew(&self, HeldLease { mut lease, renew_by }: HeldLease) -> Option<HeldLease> {
        sleep(RENEW_INTERVAL).await;
        // After the process was suspended, the deadline must be looked at before anything else.
        while Instant::now() < renew_by && holder(&lease) == Some(&self.identity) {
            match self.write(lease.clone(), Some(&self.identity)).await {
                Ok(renewed) => return Some(renewed),
                Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => {
                    lease = self.leases.get(LEASE_NAME).await.ok()?
                }
                Err(_) => sleep(RETRY).await,
            }
        }
        None
    }

    /// Spares the next leader its wait.
    pub async fn release(&self) {
        let release = async {
            match self.leases.get_opt(LEASE_NAME).await?.filter(|lease| holder(lease) == Some(&self.identity)) {
                Some(lease) => self.write(lease, None).await.map(drop),
                None => Ok(()),
            }
        };
        if !matches!(timeout(RENEW_INTERVAL, release).await, Ok(Ok(()))) {
            warn!("cannot give the Lease {LEASE_NAME} back; it lapses by itself");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{ApiServer, CLOCK, Mode};

    fn replicas(server: &ApiServer) -> [Election; 2] {
        ["first", "second"].map(|name| Election::new(&server.client(), "muster-system", name.into(), CLOCK))
    }

    async fn seconds_for<T>(work: impl Future<Output = T>) -> u64 {
        let began = Instant::now();
        work.await;
        began.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn a_standby_takes_over_only_from_a_leader_that_has_stopped() {
        let [first, second] = replicas(&ApiServer::default());
        let held = first.acquire().await;
        tokio::select! {
            () = first.hold(held) => panic!("the leader lost its Lease"),
            _ = second.acquire() => panic!("two lead"),
            () = sleep(Duration::from_secs(100)) => {}
        }
        assert_eq!(seconds_for(second.acquire()).await, 15);
        second.release().await;
        assert_eq!(seconds_for(first.acquire()).await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_that_gets_no_answer_stops_before_its_lease_lapses() {
        let server = ApiServer::default();
        let [first, _] = replicas(&server);
        let held = first.acquire().await;
        server.set(Mode::Silent);
        assert_eq!(seconds_for(first.hold(held)).await, 10);
    }

    #[tokio::test(start_paused = true)]
    async fn a_deleted_lease_is_waited_out_like_a_held_one() {
        let server = ApiServer::default();
        let [first, second] = replicas(&server);
        first.acquire().await;
        let delete = async {
            sleep(Duration::from_secs(2)).await;
            server.remove("leases", LEASE_NAME);
        };
        assert_eq!(tokio::join!(seconds_for(second.acquire()), delete).0, 15);
    }
}
