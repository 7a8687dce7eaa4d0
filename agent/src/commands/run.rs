//! `muster-agent run`, the service.

use std::{convert::Infallible, future::pending, time::Duration};

use anyhow::{Result, anyhow};
use muster_shared::errors::describe;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep},
};
use tracing::{info, warn};

use crate::{
    agent::Agent,
    controller, gateway,
    host::{
        Host,
        logind::{self, DelayLock, Logind},
        systemd,
    },
    identity, joining,
    report::Reporter,
    shutdown,
    state::{Phase, State},
};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// In a shutdown that went past logind, pods and k3s are already being stopped. Evictions still get them replaced sooner.
const LATE_DRAIN: Duration = Duration::from_secs(10);

pub async fn run(host: Host) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let agent = Agent::load(host)?;
    info!("muster-agent {} for {} at {}", env!("CARGO_PKG_VERSION"), agent.name, agent.server);
    let mut has_drained = false;
    tokio::select! {
        never = gateway::keep(&agent) => match never {},
        never = follow_interface(&agent) => match never {},
        never = run_between_shutdowns(&agent, &mut has_drained) => match never {},
        _ = terminate.recv() => {}
    }
    // Stopping only the agent, as an upgrade does, drains nothing.
    if !has_drained && systemd::system_is_stopping(&agent.host).await {
        shutdown::drain(&agent, LATE_DRAIN).await;
    }
    Ok(())
}

async fn follow_interface(agent: &Agent) -> Infallible {
    while let Err(error) = controller::interface::follow_rename(&agent.host).await {
        warn!("{}", describe(&error));
        sleep(LONGEST_PAUSE).await;
    }
    pending().await
}

async fn run_between_shutdowns(agent: &Agent, has_drained: &mut bool) -> Infallible {
    loop {
        let (mut logind, lock) = tokio::select! {
            never = join_and_reconcile(agent) => match never {},
            never = controller::certificate::keep_renewed(agent) => match never {},
            held = next_shutdown(&agent.host) => held,
        };
        shutdown::drain(agent, Duration::MAX).await;
        *has_drained = true;
        drop(lock);
        if logind.shutting_down(false).await.is_err() {
            // The bus has gone down with the machine.
            return pending().await;
        }
        info!("the shutdown was called off");
        *has_drained = false;
    }
}

async fn next_shutdown(host: &Host) -> (Logind, DelayLock) {
    if !logind::is_present(host) {
        warn!("there is no system bus, so a shutdown cannot wait for a drain: install dbus");
        return pending().await;
    }
    loop {
        let hold = async {
            let mut logind = Logind::connect(host).await?;
            let lock = logind.delay_shutdowns().await?;
            logind.shutting_down(true).await?;
            anyhow::Ok((logind, lock))
        };
        match hold.await {
            Ok(held) => return held,
            Err(error) => warn!("a shutdown would not wait for a drain: {}", describe(&error)),
        }
        sleep(LONGEST_PAUSE).await;
    }
}

/// Joins and then runs the controller, and tries again whatever fails.
async fn join_and_reconcile(agent: &Agent) -> Infallible {
    let mut reporter = Reporter::new(agent);
    let mut pause = FIRST_PAUSE;
    loop {
        let began = Instant::now();
        let (phase, outcome) = match phase(&agent.host) {
            Ok(Phase::Joining) => (Phase::Joining, joining::attempt(agent, &mut reporter).await),
            Ok(Phase::Joined) => (Phase::Joined, controller::run(agent, &mut reporter).await),
            Ok(Phase::Left) => return pending().await,
            Err(error) => (Phase::Joining, Err(error)),
        };
        if outcome.is_ok() || began.elapsed() > LONGEST_PAUSE {
            pause = FIRST_PAUSE;
        }
        let Err(error) = outcome else { continue };
        if phase == Phase::Joined && pause == FIRST_PAUSE {
            // Watches break whenever a server restarts. That is news only if it lasts.
            info!("connecting again: {}", describe(&error));
        } else {
            reporter.fail(&error).await;
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

fn phase(host: &Host) -> Result<Phase> {
    if identity::is_clone(host)? {
        return Err(anyhow!("this disk is a snapshot of another server, and waits for a ticket of its own"));
    }
    Ok(State::load(host)?.phase)
}
