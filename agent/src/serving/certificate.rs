//! k3s renews the kubelet's certificate only when it starts, and a node whose certificate has expired needs a new ticket.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use tokio::time::sleep;
use tracing::info;

use crate::{agent::Agent, host::systemd, k3s::Credentials};

/// Timers stand still while a machine is suspended, so the clock is read again now and then.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 3600);
/// If a restart brought no new certificate, the next one waits this long.
const RETRY_SECONDS: u32 = 3600;

/// With a sixth of its life left: 61 days of k3s's year, inside the time in which k3s agrees to renew.
fn due(issued: Timestamp, expires: Timestamp) -> Timestamp {
    expires.checked_sub(expires.duration_since(issued) / 6).unwrap_or(issued)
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

/// Returns once there is a newer certificate than `current`. Pods keep running through the restart.
pub async fn renew_when_due(agent: &Agent, current: &Credentials) -> Result<()> {
    let due = due(current.issued, current.expires);
    while let Ok(wait) = Duration::try_from(due.duration_since(Timestamp::now())) {
        sleep(wait.clamp(Duration::from_secs(1), LONGEST_SLEEP)).await;
    }
    let is_renewed = || anyhow::Ok(Credentials::find(&agent.host)?.is_some_and(|new| new.expires > current.expires));
    if is_renewed()? {
        return Ok(());
    }
    // A k3s that is stopped or still starting is about to renew it, or cannot.
    if systemd::state(&agent.host, systemd::K3S).await? == "active" {
        info!("restarting k3s to renew the kubelet's certificate, which expires on {}", current.expires);
        systemd::systemctl(&agent.host, &["restart", "--no-block", systemd::K3S]).await?;
    }
    for _ in 0..RETRY_SECONDS / 2 {
        sleep(Duration::from_secs(2)).await;
        if is_renewed()? {
            return Ok(());
        }
    }
    bail!("k3s has not renewed the kubelet's certificate, which expires on {}: see its log", current.expires)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_years_certificate_is_renewed_two_months_early() {
        let at = |date: &str| format!("{date}T00:00:00Z").parse::<Timestamp>().unwrap();
        assert_eq!(due(at("2028-01-01"), at("2029-01-01")), at("2028-11-01"));
    }
}
