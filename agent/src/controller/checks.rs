//! The profile's `readyWhen`. The scaler lifts the Node's taint once the agent reports that they have passed.

use std::time::Duration;

use muster_shared::errors::describe;
use tokio::time::{Instant, sleep};

use crate::{agent::Agent, profile_commands};

/// The pod network and DNS may still be starting.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_secs(5);

/// Tries them until they pass, or have failed for a while. Then it gives the last failure.
pub async fn run(agent: &Agent, commands: &[String]) -> Result<(), String> {
    let began = Instant::now();
    while let Err(error) = profile_commands::run(agent, profile_commands::READY_WHEN, commands).await {
        sleep(PAUSE).await;
        if began.elapsed() >= PATIENCE {
            return Err(describe(&error));
        }
    }
    Ok(())
}
