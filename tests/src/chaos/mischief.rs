//! What goes wrong in a storm.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;

use super::names::{LOCATIONS, SERVER_TYPES};
use super::record::is_foreign;
use crate::Lab;
use crate::cluster::Daemon;
use crate::fleet::Boot;
use crate::hetzner::{Call, Fault, Power, Reply};

#[derive(Clone, Copy)]
pub enum Mischief {
    Scale { app: &'static str, most: usize },
    KillScaler,
    RestartApiServer,
    LoseReplies,
    DelayReplies,
    Refuse { status: u16, code: &'static str },
    SellOut,
    FailAction(&'static str),
    NeverBoot,
    Strike(Blow),
}

/// What happens to one of Muster's servers.
#[derive(Clone, Copy, Debug)]
pub enum Blow {
    KillAgent,
    Hang,
    DeleteServer,
    DeleteMachine,
}

/// Each with its weight. Demand often goes beyond the pools' limits.
const MENU: [(usize, Mischief); 17] = [
    (8, Mischief::Scale { app: "web", most: 24 }),
    (6, Mischief::Scale { app: "batch", most: 8 }),
    (5, Mischief::KillScaler),
    (1, Mischief::RestartApiServer),
    (3, Mischief::LoseReplies),
    (2, Mischief::DelayReplies),
    (1, Mischief::Refuse { status: 429, code: "rate_limit_exceeded" }),
    (1, Mischief::Refuse { status: 500, code: "server_error" }),
    (1, Mischief::Refuse { status: 503, code: "unavailable" }),
    (2, Mischief::SellOut),
    (1, Mischief::FailAction("attach_to_network")),
    (1, Mischief::FailAction("start_server")),
    (1, Mischief::NeverBoot),
    (4, Mischief::Strike(Blow::KillAgent)),
    (1, Mischief::Strike(Blow::Hang)),
    (2, Mischief::Strike(Blow::DeleteServer)),
    (2, Mischief::Strike(Blow::DeleteMachine)),
];

impl Mischief {
    pub fn draw(rng: &mut Rng) -> Self {
        let urn: Vec<_> = MENU.iter().flat_map(|(weight, mischief)| std::iter::repeat_n(*mischief, *weight)).collect();
        urn[rng.usize(..urn.len())]
    }

    /// Returns what it did, in words.
    pub async fn commit(self, lab: &Lab, mut rng: Rng) -> Result<String> {
        let is_write = |call: &Call| call.method != "GET";
        Ok(match self {
            Self::Scale { app, most } => {
                let replicas = rng.usize(..=most);
                lab.scale(app, replicas).await;
                format!("{app} is scaled to {replicas}")
            }
            Self::KillScaler => {
                lab.scaler.spawn()?;
                "the scaler is killed".to_owned()
            }
            Self::RestartApiServer => {
                lab.cluster.start_daemon(Daemon::ApiServer).await?;
                "the API server was killed, and is back".to_owned()
            }
            Self::LoseReplies => {
                afflict(lab, 2, is_write, Fault::Misreport(Reply::error(504, "timeout", "request timed out")));
                "the answers to the next two writes will be lost".to_owned()
            }
            Self::DelayReplies => {
                afflict(lab, 2, is_write, Fault::Delay(Duration::from_secs(rng.u64(2..12))));
                "the answers to the next two writes will be late".to_owned()
            }
            Self::Refuse { status, code } => {
                afflict(lab, 4, |_| true, Fault::Refuse(Reply::error(status, code, "try again later")));
                format!("the next four requests will get {status}")
            }
            Self::SellOut => {
                // The last location always has stock, or the run would mostly wait.
                let (server_type, location) = (SERVER_TYPES[rng.usize(..2)], LOCATIONS[rng.usize(..2)]);
                lab.hetzner.with(|project| project.set_stock(server_type, location, rng.usize(..2)));
                format!("{server_type} runs out in {location}")
            }
            Self::FailAction(command) => {
                afflict(
                    lab,
                    1,
                    |call| call.is("POST", "/servers"),
                    Fault::FailAction { command, code: "server_error" },
                );
                format!("the next order will fail at {command}")
            }
            Self::NeverBoot => {
                let mut fate = Some(Boot::Held);
                lab.fleet.before_boot(move |_, _| fate.take().unwrap_or(Boot::Now));
                "the next server will never boot".to_owned()
            }
            Self::Strike(blow) => strike(lab, blow, rng).await?,
        })
    }
}

/// Gives the next `count` requests that `concerns` selects this fault.
fn afflict(lab: &Lab, count: usize, concerns: fn(&Call) -> bool, fault: Fault) {
    let mut faults = vec![fault; count];
    lab.hetzner.inject(move |call| faults.pop_if(|_| concerns(call)));
}

async fn strike(lab: &Lab, blow: Blow, mut rng: Rng) -> Result<String> {
    let targets: Vec<_> =
        lab.servers().iter().filter(|it| !is_foreign(&it.name)).filter_map(|it| lab.fleet.host(&it.name)).collect();
    // When many fail together the scaler rightly leaves them to a person, and the run would never settle.
    if matches!(blow, Blow::Hang) && targets.iter().any(|host| host.has_lost_power()) {
        return Ok("a machine hangs already, so no other does".to_owned());
    }
    let Some(host) = rng.choice(targets) else { return Ok(format!("{blow:?} finds no server")) };
    match blow {
        Blow::KillAgent => drop(host.kill_unit("muster-agent")),
        Blow::Hang => host.power_off(),
        Blow::DeleteServer => lab.hetzner.switch(&host.name, Power::Delete),
        Blow::DeleteMachine => drop(lab.cluster.admin.delete("machines", &host.name).await?),
    }
    Ok(format!("{blow:?} hits {}", host.name))
}
