//! The drain before a poweroff or reboot.
//!
//! It runs under logind's delay lock. A unit's `ExecStop=` would be too late: containers are scopes, which systemd
//! stops at once and in no order with services.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use muster_shared::{drain::CordonCause, resources::Stage, values::Period};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::{info, warn};

use crate::{
    agent::Agent,
    cluster::{Cluster, refused_with},
    draining,
    host::{Host, logind},
    joining::fitness,
    journal::{Journal, Phase},
    k3s::Credentials,
    report::{Reporter, describe},
};

const DEFAULT_TIMEOUT: Period = Period::minutes(2);
/// A cluster that has been silent for this long is not waited for.
const SILENCE: Duration = Duration::from_secs(10);
/// Leaves time within that silence to try another server.
const SERVER_SILENCE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(500);
/// The agent lets go by itself before logind takes the lock away.
const MARGIN: Duration = Duration::from_secs(5);

fn time_allowed(host: &Host) -> Result<Duration> {
    Ok(Journal::load(host)?.shutdown_timeout.unwrap_or(DEFAULT_TIMEOUT).0)
}

pub async fn set_timeout(host: &Host, period: Option<Period>) -> Result<()> {
    Journal::update(host, |journal| journal.shutdown_timeout = period)?;
    logind::allow_delay(host, time_allowed(host)?.saturating_add(MARGIN)).await
}

/// Never fails, since the shutdown goes ahead whatever happens here.
pub async fn drain(agent: &Agent, at_most: Duration) {
    let attempt = async {
        let limit = time_allowed(&agent.host)?.min(at_most);
        let has_node = Journal::load(&agent.host)?.phase == Phase::Joined && !fitness::is_clone(&agent.host)?;
        if has_node && !limit.is_zero() {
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
    let mut give_up = Instant::now() + SILENCE;
    let mut cluster = connect(agent, &credentials, give_up).await?;
    loop {
        reporter.attach(Some(&cluster));
        // Before the first eviction, so that the scaler buys nothing for the pods. It is not worth a wait, though.
        let _ = timeout(Duration::from_secs(2), reporter.publish()).await;
        let step = tokio::select! {
            step = draining::step(&cluster.client, &agent.name, CordonCause::Shutdown, began) => step,
            () = sleep_until(give_up) => Err(anyhow!("{} does not answer", cluster.server)),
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
                give_up = Instant::now() + SILENCE;
            }
            Err(error) if Instant::now() >= give_up || refused_with(&error) == Some(404) => return Err(error),
            Err(_) => {
                sleep(PAUSE).await;
                cluster = connect(agent, &credentials, give_up).await?;
            }
        }
    }
    let _ = timeout(Duration::from_secs(2), reporter.publish()).await;
    Ok(())
}

async fn connect(agent: &Agent, credentials: &Credentials, give_up: Instant) -> Result<Cluster> {
    loop {
        match timeout_at(give_up, Cluster::as_node(agent, credentials)).await {
            Ok(Ok(cluster)) => return Ok(cluster),
            Ok(Err(error)) if Instant::now() + PAUSE >= give_up => return Err(error),
            Ok(Err(_)) => sleep(PAUSE).await,
            Err(_) => bail!("no k3s server answers"),
        }
    }
}

/// Returns only if a request takes long, and another server than `current` is now the first to answer.
async fn other_server(agent: &Agent, credentials: &Credentials, current: &str) -> Cluster {
    sleep(SERVER_SILENCE).await;
    match Cluster::as_node(agent, credentials).await {
        Ok(cluster) if cluster.server != current => cluster,
        _ => std::future::pending().await,
    }
}
