//! `muster-agent status`. It reads only this machine, so it also works when the cluster does not.

use anyhow::Result;
use jiff::Timestamp;
use muster_shared::{resources::Taint, values::Period};
use serde_json::json;

use super::output::say;
use crate::{
    agent::{Agent, TICKET},
    cluster::servers,
    draining,
    host::{Host, systemd},
    k3s::Credentials,
    report::Report,
    settings::{self, Settings},
    state::{Origin, State},
};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(host: Host, args: Args) -> Result<()> {
    if !host.has(TICKET)? {
        // Lets whoever bakes an image check the file.
        let settings = Settings::read(&host, settings::OWN)?;
        if args.json {
            say(format_args!("{:#}", json!({"dormant": true, "settings": settings})));
        } else {
            say("Dormant: this machine has no ticket. `muster invite` prints a line to paste here.");
        }
        return Ok(());
    }
    let agent = Agent::load(host)?;
    let host = &agent.host;
    let status = Report::load(host)?.status;
    let origin = State::load(host)?.k3s;
    let service = systemd::state(host, systemd::AGENT).await?;
    let k3s = systemd::state(host, systemd::K3S).await?;
    let expires = Credentials::find(host)?.map(|credentials| credentials.expires);
    let servers = servers::known(&agent);
    if args.json {
        let all = json!({
            "dormant": false, "name": agent.name, "server": agent.server, "servers": servers, "status": status,
            "agent": service, "k3s": k3s, "k3sOrigin": origin, "certificateExpires": expires,
        });
        say(format_args!("{all:#}"));
        return Ok(());
    }
    let stage = match (status.stage, status.since) {
        (Some(stage), Some(since)) => format!("{stage:?} for {}", Period::between(since.0, Timestamp::now())),
        (Some(stage), None) => format!("{stage:?}"),
        (None, _) => "not connected yet".into(),
    };
    let adopted = if origin == Some(Origin::Adopted) { ", adopted" } else { "" };
    let list = |items: Vec<String>| if items.is_empty() { None } else { Some(items.join(", ")) };
    let rows = [
        ("Machine", Some(agent.name.clone())),
        ("Server", list(servers)),
        ("Stage", Some(stage)),
        ("Error", status.error),
        ("Drain", status.drain.as_ref().map(draining::summary)),
        ("providerID", status.provider_id),
        ("Own labels", list(status.labels.iter().map(|(key, value)| format!("{key}={value}")).collect())),
        ("Own taints", list(status.taints.iter().map(Taint::to_string).collect())),
        ("Agent", Some(format!("{}, {service}", env!("CARGO_PKG_VERSION")))),
        ("k3s", status.k3s_version.map(|version| format!("{version}, {k3s}{adopted}"))),
        ("Certificate", expires.map(|expires| format!("valid until {expires}"))),
    ];
    for (title, value) in rows {
        if let Some(value) = value {
            say(format_args!("{title:<13}{value}"));
        }
    }
    Ok(())
}
