//! logind's delay lock, which holds a shutdown before systemd stops any unit or container.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use zbus::{Connection, Message, MessageStream, OwnedFd, connection::Builder};

use super::{Host, systemd};

const BUS: &str = "/run/dbus/system_bus_socket";
const SERVICE: Option<&str> = Some("org.freedesktop.login1");
const OBJECT: &str = "/org/freedesktop/login1";
const MANAGER: &str = "org.freedesktop.login1.Manager";

pub struct Logind {
    bus: Connection,
    signals: MessageStream,
}

/// Shutdowns wait until this is dropped, or logind's cap is reached.
pub struct DelayLock {
    _held: OwnedFd,
}

pub fn is_present(host: &Host) -> bool {
    host.path(BUS).exists()
}

impl Logind {
    pub async fn connect(host: &Host) -> Result<Self> {
        let address = format!("unix:path={}", host.path(BUS).display());
        let builder = Builder::address(address.as_str()).method_timeout(Duration::from_secs(30));
        let bus = builder.build().await.context("connecting to the system bus")?;
        let rule = format!(
            "type='signal',sender='org.freedesktop.login1',path='{OBJECT}',interface='{MANAGER}',member='PrepareForShutdown'"
        );
        let signals = MessageStream::for_match_rule(rule.as_str(), &bus, None).await.context("listening to logind")?;
        Ok(Self { bus, signals })
    }

    /// logind refuses this once a shutdown has begun.
    pub async fn delay_shutdowns(&self) -> Result<DelayLock> {
        let arguments = ("shutdown", "muster-agent", "Draining this Kubernetes node", "delay");
        let reply = self.bus.call_method(SERVICE, OBJECT, Some(MANAGER), "Inhibit", &arguments).await;
        Ok(DelayLock { _held: reply.context("asking logind for a delay lock")?.body().deserialize()? })
    }

    /// Waits until a shutdown begins (`true`) or is called off (`false`).
    pub async fn shutting_down(&mut self, awaited: bool) -> Result<()> {
        loop {
            let signal: Message = self.signals.next().await.context("the system bus closed")??;
            if signal.body().deserialize::<bool>()? == awaited {
                return Ok(());
            }
        }
    }
}

pub async fn reload(host: &Host) -> Result<()> {
    if is_present(host) && systemd::state(host, "systemd-logind.service").await? == "active" {
        systemd::systemctl(host, &["kill", "--signal=HUP", "systemd-logind.service"]).await?;
    }
    Ok(())
}
