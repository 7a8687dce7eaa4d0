//! Units, through `systemctl`.

use anyhow::Result;

use super::Host;

pub const AGENT: &str = "muster-agent.service";
pub const K3S: &str = "k3s-agent.service";
pub const K3S_SERVER: &str = "k3s.service";

pub fn unit_path(unit: &str) -> String {
    format!("/etc/systemd/system/{unit}")
}

/// Whether a package or a person has provided the unit.
pub fn is_installed(host: &Host, unit: &str) -> bool {
    ["/etc", "/usr/local/lib", "/usr/lib", "/lib"]
        .iter()
        .any(|folder| host.path(&format!("{folder}/systemd/system/{unit}")).exists())
}

pub async fn systemctl(host: &Host, arguments: &[&str]) -> Result<()> {
    host.run("systemctl", arguments).await.map(drop)
}

/// Starts the unit now and at every boot, without waiting: k3s signals readiness only once it has joined, and
/// cloud-init would deadlock on a unit that waits for the boot to finish.
pub async fn enable_and(host: &Host, verb: &str, unit: &str) -> Result<()> {
    // This also makes systemd read its unit files again.
    systemctl(host, &["enable", unit]).await?;
    systemctl(host, &[verb, "--no-block", unit]).await
}

pub async fn stop(host: &Host, unit: &str) -> Result<()> {
    if is_installed(host, unit) { systemctl(host, &["stop", unit]).await } else { Ok(()) }
}

/// Stops the unit, now and for later boots.
pub async fn disable_now(host: &Host, unit: &str) -> Result<()> {
    if is_installed(host, unit) {
        systemctl(host, &["disable", unit]).await?;
    }
    stop(host, unit).await
}

/// Such as `active`, `activating` or `inactive`.
pub async fn state(host: &Host, unit: &str) -> Result<String> {
    answer(host, &["is-active", unit]).await
}

pub async fn is_running(host: &Host, unit: &str) -> Result<bool> {
    Ok(matches!(state(host, unit).await?.as_str(), "active" | "activating" | "reloading"))
}

/// How often the unit has exited and been started again.
pub async fn restarts(host: &Host, unit: &str) -> u32 {
    let shown = answer(host, &["show", "--property=NRestarts", unit]).await.unwrap_or_default();
    shown.lines().find_map(|line| line.strip_prefix("NRestarts=")?.parse().ok()).unwrap_or(0)
}

pub async fn system_is_stopping(host: &Host) -> bool {
    answer(host, &["is-system-running"]).await.is_ok_and(|state| state == "stopping")
}

/// These commands exit non-zero for most answers.
async fn answer(host: &Host, arguments: &[&str]) -> Result<String> {
    Ok(String::from_utf8_lossy(&host.output("systemctl", arguments).await?.stdout).trim().into())
}
