//! Starting k3s, and saying why no Node comes of it. k3s itself retries for ever, and only logs.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use muster_shared::ticket::Ticket;
use secrecy::ExposeSecret;
use tokio::time::{Instant, sleep};
use tracing::info;

use super::machine;
use crate::{
    agent::Agent,
    cluster::{self, Cluster, supervisor},
    error::Refusal,
    host::{Host, systemd},
    k3s, managed_files,
    state::State,
};

const UNIT: &str = include_str!("../../../packaging/systemd/k3s-agent.service");
const DIAGNOSE_EVERY: Duration = Duration::from_secs(10);
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(180);
/// k3s goes on to quote a `vpn-auth-file` that holds nothing but the key.
const BEFORE_VPN_KEY: &str = "VPN auth info includes an unknown parameter";
/// k3s logs this at info level, with the cause behind it, also for mistakes that no waiting will cure.
const NO_CONFIGURATION: &str = "Waiting to retrieve agent configuration";
/// k3s logs this if it has a kubelet's certificate, and there is no such Node.
const CERTIFICATE_REJECTED: &str = "Node authorization rejected";
/// The error that follows, which hides whatever kept k3s from making the Node.
const BODY_USED_UP: &str = "with Body length 0";

/// Restarts k3s only if `inputs`, a hash of all that it reads, is not what it was started with.
pub async fn start(host: &Host, inputs: &str) -> Result<()> {
    if !systemd::is_installed(host, systemd::K3S) {
        managed_files::write(host, &systemd::unit_path(systemd::K3S), UNIT.as_bytes(), 0o644)?;
    }
    let is_current = State::load(host)?.started_with.as_deref() == Some(inputs);
    systemd::enable_and(host, if is_current { "start" } else { "restart" }, systemd::K3S).await?;
    State::update(host, |state| state.started_with = Some(inputs.into()))
}

/// Returns a connection as the node.
pub async fn await_node(agent: &Agent, ticket: &Ticket, with_ticket: &Cluster) -> Result<Cluster> {
    let began = Instant::now();
    let mut next_diagnosis = began + DIAGNOSE_EVERY;
    // Any fault after the certificate brings k3s to the same state again, and that fault is to be reported.
    let mut may_mend = true;
    loop {
        let is_due = Instant::now() >= next_diagnosis;
        match cluster::own_node(agent).await {
            Ok(Some((cluster, _))) => return Ok(cluster),
            Err(error) if is_due => return Err(error),
            // k3s writes its key and its certificate one after the other.
            Ok(None) | Err(_) => {}
        }
        if is_due {
            diagnose(agent, ticket, with_ticket).await?;
            let log = read_log(&agent.host, ticket).await;
            let is_mended = may_mend && is_stuck_on_certificate(&log) && drop_certificate(&agent.host).await?;
            may_mend &= !is_mended;
            let cause = last_error(&log);
            ensure!(systemd::restarts(&agent.host, systemd::K3S).await < 2, "k3s keeps exiting: {cause}");
            ensure!(
                began.elapsed() < REGISTRATION_TIMEOUT && (is_mended || !lacks_configuration(&log)),
                "k3s runs but has not registered a Node: {cause}"
            );
            next_diagnosis = Instant::now() + DIAGNOSE_EVERY;
        }
        sleep((began.elapsed() / 20).clamp(Duration::from_millis(100), Duration::from_secs(2))).await;
    }
}

async fn diagnose(agent: &Agent, ticket: &Ticket, cluster: &Cluster) -> Result<()> {
    let Some(password) = agent.host.read_text(k3s::NODE_PASSWORD)? else { return Ok(()) };
    let name = &agent.name;
    match supervisor::certificate_refusal(cluster, name, password.trim()).await {
        Some(401) => bail!(machine::invalid_ticket(ticket)),
        Some(403) => bail!(Refusal(format!(
            "another machine has joined as {name}: use another name, or, if that machine is gone, delete its Node, run `kubectl -n kube-system delete secret {name}.node-password.k3s` and invite it again"
        ))),
        _ => Ok(()),
    }
}

/// k3s means to try its token next, but sends that request without its body. So it fails for as long as it has the
/// certificate. Returns whether it had one.
async fn drop_certificate(host: &Host) -> Result<bool> {
    let Some(credentials) = k3s::Credentials::find(host)? else { return Ok(false) };
    info!("k3s has the certificate of a Node that does not exist: restarting it without");
    systemd::stop(host, systemd::K3S).await?;
    host.remove(&credentials.certificate)?;
    systemd::enable_and(host, "start", systemd::K3S).await?;
    Ok(true)
}

async fn read_log(host: &Host, ticket: &Ticket) -> String {
    let log = host.run("journalctl", &["--unit", systemd::K3S, "--lines=50", "--output=cat"]).await.unwrap_or_default();
    log.replace(ticket.bearer().expose_secret(), "<ticket>")
}

/// Once k3s has its configuration it logs dozens of lines. Until then only its balancer adds a few.
fn lacks_configuration(log: &str) -> bool {
    log.lines().rev().take(3).any(|line| line.contains(NO_CONFIGURATION))
}

fn is_stuck_on_certificate(log: &str) -> bool {
    lacks_configuration(log) && log.lines().rev().take(4).any(|line| line.contains(CERTIFICATE_REJECTED))
}

fn last_error(log: &str) -> String {
    let marks = ["level=fatal", "level=error", "Error:", NO_CONFIGURATION];
    let mut errors = log.lines().filter(|line| marks.iter().any(|mark| line.contains(mark)));
    let first_hand = errors.clone().rfind(|line| !line.contains(BODY_USED_UP));
    let Some(line) = first_hand.or_else(|| errors.next_back()) else {
        return "see `journalctl -u k3s-agent` on the machine".into();
    };
    let line = line.find(BEFORE_VPN_KEY).map_or(line, |start| &line[..start + BEFORE_VPN_KEY.len()]);
    // Without the time, which would make every repeat a new report.
    match line.split_once(" msg=\"") {
        Some((_, message)) => message.strip_suffix('"').unwrap_or(message).replace("\\\"", "\""),
        None => line.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reason_that_k3s_gives_at_info_level_is_the_error_until_it_gets_further() {
        let reason = "Waiting to retrieve agent configuration; server is not ready: unable to find interface wg0";
        let line = |level: &str, text: &str| format!("time=\"2027-01-01T10:00:00Z\" level={level} msg=\"{text}\"\n");
        let stuck = line("error", "an older failure") + &line("info", reason) + &line("info", "Updated load balancer");
        assert!(lacks_configuration(&stuck));
        assert_eq!(last_error(&stuck), reason);

        let repeat = format!("{NO_CONFIGURATION}: http: ContentLength=189 with Body length 0");
        let rejected = stuck.clone() + &line("info", CERTIFICATE_REJECTED) + &line("info", &repeat);
        assert!(is_stuck_on_certificate(&rejected) && !is_stuck_on_certificate(&stuck));
        assert_eq!(last_error(&rejected), reason);

        let further = stuck + &line("info", "Running containerd").repeat(2) + &line("fatal", r#"no \"overlay\" here"#);
        assert!(!lacks_configuration(&further));
        assert_eq!(last_error(&further), r#"no "overlay" here"#);
    }

    #[test]
    fn a_vpn_key_that_k3s_quotes_is_not_reported() {
        let reason = "VPN Error. The passed VPN auth info includes an unknown parameter";
        assert_eq!(last_error(&format!("level=fatal msg=\"{reason}: tskey-auth-hush\"")), reason);
    }
}
