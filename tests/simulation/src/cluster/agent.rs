//! Muster's agent, as far as the scaler sees it: it reports its stage, and drains with the real agent's code.

use kube::Client;
use muster_shared::{
    drain::{self, CordonCause},
    keys,
    resources::{Machine, Stage},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{
    api::Object,
    clock::{self, seconds},
    connection,
    host::Host,
    json::Json,
    world::{Shared, World},
};

#[derive(PartialEq)]
enum Duty {
    Drain,
    Uncordon,
    Report(&'static str),
}

fn is_running(host: &Host) -> bool {
    host.has_agent && host.is_up()
}

pub fn stop_on_dead_hosts(world: &mut World) {
    for host in &mut world.hosts {
        if host.agent_at_work.is_some() && !is_running(host) {
            host.agent_at_work.take().unwrap().cancel();
        }
    }
}

pub fn run(world: &mut World, shared: &Shared) {
    for index in 0..world.hosts.len() {
        let host = &world.hosts[index];
        let Some((machine, node)) = objects_of(world, &host.name).filter(|_| is_running(host)) else { continue };
        match duty(&machine, &node) {
            _ if host.agent_at_work.is_some() => {}
            Duty::Report(stage) => report(world, node.name(), stage, Value::Null),
            Duty::Drain | Duty::Uncordon => {
                let process = CancellationToken::new();
                world.hosts[index].agent_at_work = Some(process.clone());
                let work = work(shared.clone(), node.name().into(), process.clone());
                tokio::task::spawn_local(process.run_until_cancelled_owned(work));
            }
        }
    }
}

/// Its Machine and its Node. Without the Node it has no credentials.
fn objects_of(world: &World, name: &str) -> Option<(Object, Object)> {
    let host = world.hosts.iter().find(|host| host.name == name)?;
    let machine = world.api.store.get("machines", name).filter(|machine| Machine::deserialize(&**machine).is_ok());
    machine.zip(world.node_of(host))
}

fn parse(machine: &Value) -> Machine {
    serde_json::from_value(machine.clone()).unwrap()
}

fn duty(machine: &Value, node: &Value) -> Duty {
    if machine["spec"]["state"] == "Draining" {
        return match drain::taken_over_at(&parse(machine)) {
            None => Duty::Drain,
            Some(_) if machine["status"]["stage"] == "Drained" => Duty::Report("Drained"),
            Some(_) => Duty::Report("Draining"),
        };
    }
    if node.annotation(keys::CORDON) == Some(CordonCause::Removal.as_str()) {
        return Duty::Uncordon;
    }
    Duty::Report(if node.is_ready() && node.taint(keys::UNCHECKED).is_none() { "Ready" } else { "Registered" })
}

async fn work(shared: Shared, name: String, process: CancellationToken) {
    let client = connection::connect(&shared, &format!("system:node:{name}"), &process);
    let look = || objects_of(&shared.lock(), &name);
    while let Some((machine, node)) = look() {
        let pause = match duty(&machine, &node) {
            Duty::Report(_) => break,
            Duty::Uncordon => drain::uncordon(&client, &name, CordonCause::Removal).await.map(|()| Some(1)),
            Duty::Drain => drain_step(&shared, &client, &parse(&machine)).await,
        };
        match pause {
            Ok(Some(pause)) => sleep(seconds(pause)).await,
            Err(_) => sleep(seconds(2)).await,
            // It watches its Machine and its Node, but no pods.
            Ok(None) => {
                let drained = look();
                while drained.is_some() && look() == drained {
                    sleep(seconds(1)).await;
                }
            }
        }
    }
    shared.lock().host(&name).into_iter().for_each(|host| host.agent_at_work = None);
}

/// Returns the seconds until the next step, unless the drain is done.
async fn drain_step(shared: &Shared, client: &Client, machine: &Machine) -> kube::Result<Option<u64>> {
    let name = machine.name();
    if !matches!(machine.stage(), Some(Stage::Draining | Stage::Drained)) {
        report(&mut shared.lock(), name, "Draining", Value::Null);
    }
    drain::cordon(client, name, CordonCause::Removal).await?;
    let began = machine.spec.removal.as_ref().map_or_else(clock::now, |removal| removal.since.0);
    let progress = drain::evict_step(client, name, began, clock::now(), &[]).await?;
    report(&mut shared.lock(), name, if progress.remaining == 0 { "Drained" } else { "Draining" }, json!(progress));
    Ok(match (progress.remaining, progress.blocked_by) {
        (0, _) => None,
        (_, Some(_)) => Some(3),
        (_, None) => Some(1),
    })
}

fn report(world: &mut World, name: &str, stage: &str, progress: Value) {
    let Some((machine, node)) = objects_of(world, name) else { return };
    let ready_when = world.host(name).and_then(|host| host.ready_when);
    let server = world.host(name).and_then(|host| host.server);
    let old = &machine["status"];
    if old["stage"] == stage && old["drain"] == progress && old["readyWhen"] == json!(ready_when) {
        return;
    }
    let mut capacity = node["status"]["capacity"].clone();
    capacity["ephemeralStorage"] = capacity.as_object_mut().unwrap().remove("ephemeral-storage").unwrap();
    capacity["pods"] = json!(capacity["pods"].millis() / 1000);
    let status = json!({
        "stage": stage,
        "since": if old["stage"] == stage { old["since"].clone() } else { json!(clock::stamp(clock::now())) },
        "providerID": node["spec"]["providerID"],
        "hetznerID": server,
        "k3sVersion": node["status"]["nodeInfo"]["kubeletVersion"],
        "capacity": capacity,
        "drain": progress,
        "readyWhen": ready_when,
    });
    world.api.store.author = format!("system:node:{name}");
    world.api.store.update("machines", name, |machine| {
        machine["status"] = json!({});
        json_patch::merge(&mut machine["status"], &status);
    });
}
