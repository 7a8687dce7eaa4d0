//! k3s renews the kubelet's certificate only when it starts, and a node whose certificate has expired needs a new ticket.

use std::{convert::Infallible, time::Duration};

use anyhow::{Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use muster_shared::errors::describe;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::{
    agent::Agent,
    cluster::servers,
    host::systemd,
    identity,
    k3s::Credentials,
    state::{Renewal, State},
};

const EARLIEST_RENEWAL: SignedDuration = SignedDuration::from_hours(60 * 24);
/// Timers stand still while a machine is suspended, so the clock is read again now and then.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 3600);
/// If a restart brought no new certificate, the next one waits this long.
const RETRY: Duration = Duration::from_secs(3600);
/// Between looks at what must hold before a restart.
const PAUSE: Duration = Duration::from_secs(10);

/// A cluster may issue certificates for less than 60 days. Those are renewed with a sixth of their life left.
///
/// k3s from before October 2025 starts a certificate when its CA starts, so the last renewal tells its age better.
fn due(start: Timestamp, expires: Timestamp, last: Option<Renewal>) -> Timestamp {
    let issued = match last {
        Some(renewal) if renewal.old_expiry < expires && renewal.at < expires => start.max(renewal.at),
        _ => start,
    };
    let early = (expires.duration_since(issued) / 6).min(EARLIEST_RENEWAL);
    expires.checked_sub(early).unwrap_or(issued)
}

fn time_until_due(agent: &Agent, credentials: &Credentials) -> Option<Duration> {
    let last = State::load(&agent.host).unwrap_or_default().renewal;
    let wait = due(credentials.issued, credentials.expires, last).duration_since(Timestamp::now());
    Some(Duration::try_from(wait).ok()?.clamp(Duration::from_secs(1), LONGEST_SLEEP))
}

pub fn check(credentials: &Credentials) -> Result<()> {
    ensure!(
        Timestamp::now() < credentials.expires,
        "the kubelet's certificate expired on {}: check the clock, or join with a new ticket from `muster invite --name {}`",
        credentials.expires,
        credentials.node
    );
    Ok(())
}

/// Restarts k3s whenever the certificate is due. Pods keep running. It asks the API server nothing.
pub async fn keep_renewed(agent: &Agent) -> Infallible {
    loop {
        let pause = restart_if_due(agent).await.unwrap_or_else(|error| {
            warn!("renewing the kubelet's certificate: {}", describe(&error));
            RETRY
        });
        sleep(pause).await;
    }
}

/// Returns when to look again.
async fn restart_if_due(agent: &Agent) -> Result<Duration> {
    let host = &agent.host;
    let has_node = identity::has_joined(host)?;
    let Some(current) = Credentials::find(host)? else { return Ok(PAUSE) };
    if !has_node {
        return Ok(PAUSE);
    }
    if let Some(wait) = time_until_due(agent, &current) {
        return Ok(wait);
    }
    check(&current)?;
    // A k3s that is stopped or still starting is about to renew it, or cannot. And one that is restarted while no
    // server listens runs no kubelet until one does.
    if systemd::state(host, systemd::K3S).await? != "active" || !servers::any_listens(agent).await {
        return Ok(PAUSE);
    }
    info!("restarting k3s to renew the kubelet's certificate, which expires on {}", current.expires);
    systemd::systemctl(host, &["restart", "--no-block", systemd::K3S]).await?;
    let renewal = Renewal { at: Timestamp::now(), old_expiry: current.expires };
    State::update(host, |state| state.renewal = Some(renewal))?;
    Ok(RETRY)
}

/// Returns once `current` is due and there is a newer certificate.
pub async fn await_renewal(agent: &Agent, current: &Credentials) -> Result<()> {
    while let Some(wait) = time_until_due(agent, current) {
        sleep(wait).await;
    }
    for _ in 0..RETRY.as_secs() / 2 {
        if Credentials::find(&agent.host)?.is_some_and(|new| new.expires > current.expires) {
            return Ok(());
        }
        sleep(Duration::from_secs(2)).await;
    }
    bail!("k3s has not renewed the kubelet's certificate, which expires on {}: see its log", current.expires)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_renewed_at_most_sixty_days_early_and_never_at_once() {
        let at = |date: &str| format!("{date}T00:00:00Z").parse::<Timestamp>().unwrap();
        assert_eq!(due(at("2028-01-01"), at("2029-01-01"), None), at("2028-11-02"));
        assert_eq!(due(at("2020-01-01"), at("2029-01-01"), None), at("2028-11-02"));
        assert_eq!(due(at("2028-01-01"), at("2028-01-31"), None), at("2028-01-26"));

        let last = Some(Renewal { at: at("2028-01-01"), old_expiry: at("2028-01-06") });
        assert_eq!(due(at("2020-01-01"), at("2028-01-31"), last), at("2028-01-26"));
        assert!(due(at("2020-01-01"), at("2028-01-06"), last) < at("2028-01-01"), "a failed renewal is still due");
    }
}
