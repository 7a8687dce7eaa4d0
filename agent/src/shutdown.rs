//! The drain before a poweroff or reboot.
//!
//! It runs under logind's delay lock. A unit's `ExecStop=` would be too late: containers are scopes, which systemd
//! stops at once and in no order with services.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use muster_shared::{
    drain::CordonCause,
    errors::{describe, refused_with},
    resources::Stage,
    values::Period,
};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::{info, warn};

use crate::{
    agent::Agent,
    cluster::Cluster,
    draining,
    host::{Host, logind},
    identity,
    k3s::Credentials,
    managed_files,
    report::Reporter,
    state::State,
};

/// The last file by name wins, and unattended-upgrades ships one that allows only 30 s.
const LOGIND_DROP_IN: &str = "/etc/systemd/logind.conf.d/zz-muster.conf";
const DEFAULT_TIMEOUT: Period = Period::minutes(2);
/// A cluster that has been silent for this long is not waited for.
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(10);
/// Leaves time within that to try another server.
const SERVER_TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(500);
/// The agent lets go by itself before logind takes the lock away.
const MARGIN: Duration = Duration::from_secs(5);

fn time_allowed(host: &Host) -> Result<Duration> {
    Ok(State::load(host)?.shutdown_timeout.unwrap_or(DEFAULT_TIMEOUT).0)
}

pub async fn set_timeout(host: &Host, period: Option<Period>) -> Result<()> {
    State::update(host, |state| state.shutdown_timeout = period)?;
    allow_delay(host, time_allowed(host)?.saturating_add(MARGIN)).await
}

/// Makes logind honour a delay lock for `time`.
async fn allow_delay(host: &Host, time: Duration) -> Result<()> {
    // Never below what unattended-upgrades counts on for its own lock.
    let text = format!("# Written by muster-agent.\n[Login]\nInhibitDelayMaxSec={}\n", time.as_secs().max(30));
    managed_files::write(host, LOGIND_DROP_IN, text.as_bytes(), 0o644)?;
    // Even if the file is unchanged: the agent may have been killed between writing it and this.
    logind::reload(host).await
}

/// Never fails, since the shutdown goes ahead whatever happens here.
pub async fn drain(agent: &Agent, at_most: Duration) {
    let attempt = async {
        let limit = time_allowed(&agent.host)?.min(at_most);
        if identity::has_joined(&agent.host)? && !limit.is_zero() {
            info!("the machine is shutting down: draining for up to {}", Period(limit));
            let evicted = timeout(limit, evict_all(agent)).await;
            evicted.unwrap_or_else(|_| Err(anyhow!("pods remain after {}", Period(limit))))?;
            info!("drained");
        }
        anyhow::Ok(())
    };
    if let Err(error) = attempt.await {
        warn!("shutting down without a full drain: {}", describe(&error));
    }
}

async fn evict_all(agent: &Agent) -> Result<()> {
    let credentials = Credentials::require(&agent.host)?;
    let mut reporter = Reporter::new(agent);
    // A machine that is being removed is not coming back, and must not look as if it were.
    if !matches!(reporter.status().stage, Some(Stage::Draining | Stage::Drained)) {
        reporter.enter(Stage::ShuttingDown);
    }
    reporter.save();
    let began = jiff::Timestamp::now();
    let mut deadline = Instant::now() + CLUSTER_TIMEOUT;
    let mut cluster = connect(agent, &credentials, deadline).await?;
    loop {
        reporter.attach(Some(&cluster));
        // Before the first eviction, so that the scaler buys nothing for the pods. It is not worth a wait, though.
        let _ = timeout(Duration::from_secs(2), reporter.publish()).await;
        let step = tokio::select! {
            step = draining::step(&cluster.client, &agent.name, CordonCause::Shutdown, began) => step,
            () = sleep_until(deadline) => Err(anyhow!("{} does not answer", cluster.server)),
            other = other_server(agent, &credentials, &cluster.server) => {
                cluster = other;
                continue;
            }
        };
        match step {
            Ok(progress) => {
                let pause = draining::pause_after(&progress);
                reporter.status().drain = Some(progress);
                let Some(pause) = pause else { break };
                sleep(pause).await;
                deadline = Instant::now() + CLUSTER_TIMEOUT;
            }
            Err(error) if Instant::now() >= deadline || refused_with(&error) == Some(404) => return Err(error),
            Err(_) => {
                sleep(PAUSE).await;
                cluster = connect(agent, &credentials, deadline).await?;
            }
        }
    }
    let _ = timeout(Duration::from_secs(2), reporter.publish()).await;
    Ok(())
}

async fn connect(agent: &Agent, credentials: &Credentials, deadline: Instant) -> Result<Cluster> {
    loop {
        match timeout_at(deadline, Cluster::as_node(agent, credentials)).await {
            Ok(Ok(cluster)) => return Ok(cluster),
            Ok(Err(error)) if Instant::now() + PAUSE >= deadline => return Err(error),
            Ok(Err(_)) => sleep(PAUSE).await,
            Err(_) => bail!("no k3s server answers"),
        }
    }
}

/// Returns only if a request takes long, and another server than `current` is now the first to answer.
async fn other_server(agent: &Agent, credentials: &Credentials, current: &str) -> Cluster {
    sleep(SERVER_TIMEOUT).await;
    match Cluster::as_node(agent, credentials).await {
        Ok(cluster) if cluster.server != current => cluster,
        _ => std::future::pending().await,
    }
}
