//! Booting and stopping a machine.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::{Host, WANTS, commands};
use crate::json::random_hex;
use crate::process::{Task, lock};

const BOOT_ID: &str = "proc/sys/kernel/random/boot_id";

impl Host {
    /// Starts the enabled units, with an empty `/run`.
    pub async fn power_on(self: &Arc<Self>) -> Result<()> {
        self.power_off();
        let _ = std::fs::remove_dir_all(self.path("run"));
        std::fs::create_dir_all(self.path("run/systemd/system"))?;
        self.write(BOOT_ID, &format!("{}\n", random_hex(32)))?;
        let listener = tokio::net::UnixListener::bind(self.path(commands::SOCKET));
        let listener =
            listener.with_context(|| format!("cannot listen in {}; use a shorter TMPDIR", self.root.display()))?;
        lock(&self.state).power = Some(Task::spawn(commands::serve(listener, Arc::downgrade(self))));
        for link in std::fs::read_dir(self.path(WANTS))? {
            self.start_unit(&link?.file_name().to_string_lossy(), false).await?;
        }
        Ok(())
    }

    /// Whether it has been on, and is off now.
    pub fn has_lost_power(&self) -> bool {
        lock(&self.state).power.is_none() && self.read(BOOT_ID).is_some()
    }

    /// Pulls the plug.
    pub fn power_off(&self) {
        let mut state = lock(&self.state);
        (state.power, state.stopping, state.gateway) = (None, false, None);
        state.services.clear();
        state.scripts.drain(..).for_each(|script| script.kill());
    }

    /// Stops every unit with SIGTERM, then powers off. There is no logind to announce it.
    pub async fn shut_down(&self) {
        lock(&self.state).stopping = true;
        // By name and in reverse, which stops muster-agent before k3s-agent.
        let units: Vec<_> = lock(&self.state).services.keys().rev().cloned().collect();
        for unit in units {
            self.stop_unit(&unit).await;
        }
        self.power_off();
    }

    pub async fn reboot(self: &Arc<Self>) -> Result<()> {
        self.shut_down().await;
        self.power_on().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Hardware;

    #[tokio::test]
    async fn only_a_machine_that_has_been_on_can_have_lost_power() {
        let root = tempfile::tempdir().unwrap();
        let host = Arc::new(Host::new("worker", root.path().into(), Hardware::default(), &[]).unwrap());
        assert!(!host.has_lost_power());
        host.power_on().await.unwrap();
        assert!(!host.has_lost_power());
        host.power_off();
        assert!(host.has_lost_power());
    }
}
