//! The project in memory behind the scaler's `Hetzner` trait. No other file knows the scaler's types for Hetzner.

use std::{sync::LazyLock, time::Duration};

use muster_model::{Act, Power};
use muster_providers::hetzner::{
    Action, ApiUsage, Catalog, Created, Fault, Filter, Found, Group, GroupStep, Hetzner, Lookup, Order, Server,
    ServerSetup,
};
use muster_shared::{resources::Labels, values::NameOrId};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{
    clock,
    cloud::{self, Call, Error, NETWORK, NewServer, Operation, Project, SUBNETS, catalog::CATALOG},
    history, invariants,
    world::{CLUSTER_NAME, Shared, World},
};

const ONE_WAY: Duration = Duration::from_millis(40);
const PAGE: usize = 50;
const ACTIONS_PER_REQUEST: usize = 25;
/// The id of the image and the firewall.
const ANY: i64 = 1;

static PARSED: LazyLock<Catalog> = LazyLock::new(|| serde_json::from_value(CATALOG.clone()).unwrap());

#[derive(Clone)]
pub struct Client {
    pub world: Shared,
    pub process: CancellationToken,
}

impl Client {
    /// `requests` is how many the real client sends for this. What has been sent arrives, even if the scaler dies.
    async fn send<T: Send + 'static>(
        &self,
        operation: Operation,
        requests: usize,
        serve: impl FnOnce(&mut World, Option<cloud::Fault>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Fault> {
        let Self { world, process } = self.clone();
        if process.is_cancelled() {
            return std::future::pending().await;
        }
        let fault = world.lock().cloud.fault_for(&operation);
        if let Some(fault) = fault {
            history::note(format!("fault: {fault:?} for {operation:?}"));
        }
        let has_other_token = world.lock().cloud.read_token();
        if has_other_token && operation.is_order() {
            invariants::check_order_for_other_project(&mut world.lock());
        }
        let arrival = tokio::spawn(async move {
            sleep(if let Some(cloud::Fault::ArriveLate(delay)) = fault { delay } else { ONE_WAY }).await;
            let mut world = world.lock();
            world.cloud.drop_vanished();
            let result = match fault {
                Some(cloud::Fault::Refuse(error)) => Err(error),
                _ if has_other_token => in_other_project(&mut world, &operation, |world| serve(world, fault)),
                _ => serve(&mut world, fault),
            };
            let error = result.as_ref().err().copied();
            if operation.is_write() {
                history::note(format!("hetzner: {operation:?}: {}", error.map_or("done", |error| error.code)));
            }
            world.cloud.ledger.push(Call { at: clock::now(), operation, requests, error });
            result
        });
        let result = arrival.await.map_err(Fault::unknown)?;
        match fault {
            Some(cloud::Fault::LoseAnswer) => return Err(Fault::unknown("the connection was reset")),
            Some(cloud::Fault::KillSender) => process.cancel(),
            Some(cloud::Fault::AnswerLate(delay)) => sleep(delay).await,
            _ => {}
        }
        sleep(ONE_WAY).await;
        result.map_err(|Error { status, code, message }| {
            Fault::from_reply(status, json!({"error": {"code": code, "message": message}}).to_string().as_bytes())
        })
    }
}

fn in_other_project<T>(
    world: &mut World,
    operation: &Operation,
    serve: impl FnOnce(&mut World) -> Result<T, Error>,
) -> Result<T, Error> {
    if operation.is_order() {
        return Err(Error::new(404, "not_found", "network not found"));
    }
    let own = std::mem::take(&mut world.cloud);
    let result = serve(world);
    world.cloud = own;
    result
}

fn visible(project: &Project) -> impl Iterator<Item = &cloud::Server> {
    project.servers.values().filter(|server| !project.hidden.contains(&server.id))
}

fn has_all(labels: &Labels, wanted: &Labels) -> bool {
    wanted.iter().all(|(key, value)| labels.get(key) == Some(value))
}

fn show(server: &cloud::Server) -> Server {
    let power = match (server.is_locked(), server.is_on) {
        (true, _) => Power::Changing,
        (_, true) => Power::On,
        (_, false) => Power::Off,
    };
    Server {
        id: server.id,
        name: server.name.clone(),
        power,
        created: server.created,
        labels: server.labels.clone(),
        server_type: server.server_type.clone(),
        location: server.location.clone(),
        public_ipv4: true,
        lacks_firewall: false,
        private_address: server.private_address.clone().filter(|_| !server.is_locked()),
        delete_protected: server.is_protected,
    }
}

fn catalog(project: &Project) -> Catalog {
    if project.shown_unavailable.is_empty() {
        return PARSED.clone();
    }
    fn named<'j>(list: &'j mut Value, name: &str) -> &'j mut Value {
        list.as_array_mut().unwrap().iter_mut().find(|entry| entry["name"] == name).unwrap()
    }
    let mut catalog = CATALOG.clone();
    for (server_type, location) in &project.shown_unavailable {
        named(&mut named(&mut catalog["server_types"], server_type)["locations"], location)["available"] = json!(false);
    }
    serde_json::from_value(catalog).unwrap()
}

impl Hetzner for Client {
    async fn catalog(&self) -> Result<Catalog, Fault> {
        self.send(Operation::ReadCatalog, 3, |world, _| Ok(catalog(&world.cloud))).await
    }

    async fn servers(&self, filter: Filter) -> Result<Vec<Server>, Fault> {
        let (operation, pages) = match &filter {
            Filter::Named(name) => (Operation::FindServer { name: name.clone() }, 1),
            _ => (Operation::ListServers, self.world.lock().bought().count().div_ceil(PAGE).max(1)),
        };
        self.send(operation, pages, move |world, fault| {
            let matches = |server: &&cloud::Server| match &filter {
                Filter::Having(key) => server.labels.contains_key(*key),
                Filter::Named(name) => server.name == *name,
                Filter::All => true,
                Filter::Labelled(labels) => has_all(&server.labels, labels),
            };
            let mut servers: Vec<_> = visible(&world.cloud).filter(matches).map(show).collect();
            if let (Some(cloud::Fault::SkipRow(row)), 1..) = (fault, servers.len()) {
                servers.remove(row % servers.len());
            }
            Ok(servers)
        })
        .await
    }

    async fn server(&self, id: i64) -> Result<Option<Server>, Fault> {
        let read = move |world: &mut World, _| Ok(visible(&world.cloud).find(|server| server.id == id).map(show));
        self.send(Operation::ReadServer { id }, 1, read).await
    }

    async fn look_up(&self, lookup: &Lookup) -> Result<Option<Found>, Fault> {
        let lookup = lookup.clone();
        self.send(Operation::LookUp, 1, move |World { cloud, .. }, _| {
            Ok(match &lookup {
                Lookup::SshKey(key) if cloud.lacks_ssh_key || key.id().is_some_and(|id| id != cloud.ssh_key) => None,
                Lookup::SshKey(_) => Some(Found { id: cloud.ssh_key, ..Found::default() }),
                Lookup::Image(..) | Lookup::Firewall(_) => Some(Found { id: ANY, ..Found::default() }),
                Lookup::Network(_) => Some(Found {
                    id: NETWORK,
                    gateway: Some([10, 0, 0, 1].into()),
                    subnets: SUBNETS
                        .into_iter()
                        .filter(|it| cloud.missing_subnet != Some(it))
                        .map(String::from)
                        .collect(),
                    servers: cloud.in_network(),
                    ..Found::default()
                }),
            })
        })
        .await
    }

    async fn server_setup(&self, server: &NameOrId) -> Result<Option<ServerSetup>, Fault> {
        let wanted = server.clone();
        self.send(Operation::LookUp, 2, move |world, _| {
            let server = visible(&world.cloud).find(|server| server.name == wanted.0 || Some(server.id) == wanted.id());
            Ok(server.map(|server| ServerSetup {
                server_name: server.name.clone(),
                networks: server.private_address.iter().map(|address| (NETWORK, address.clone())).collect(),
                firewalls: vec![ANY],
                ssh_keys: if world.cloud.lacks_ssh_key {
                    Vec::new()
                } else {
                    vec![(world.cloud.ssh_key, CLUSTER_NAME.into())]
                },
            }))
        })
        .await
    }

    async fn actions(&self, ids: &[i64]) -> Result<Vec<Action>, Fault> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let ids = ids.to_vec();
        self.send(Operation::ReadActions, ids.len().div_ceil(ACTIONS_PER_REQUEST), move |world, _| {
            let action = |id: i64| {
                let (ends, succeeds) = *world.cloud.actions.get(&id)?;
                let command =
                    if world.cloud.failed_creations.contains(&id) { "create_server" } else { "attach_to_network" };
                let outcome = if succeeds { Ok(()) } else { Err(format!("{command} failed: server_error")) };
                Some(Action { id, outcome: (ends <= clock::now()).then_some(outcome) })
            };
            Ok(ids.into_iter().filter_map(action).collect())
        })
        .await
    }

    async fn create(&self, order: &Order, user_data: &SecretString) -> Result<Created, Fault> {
        let Order { name, server_type, location, ssh_keys, .. } = order.clone();
        let new = NewServer {
            name: name.clone(),
            server_type: server_type.clone(),
            location: location.clone(),
            labels: order.labels.clone(),
            user_data: user_data.expose_secret().into(),
            has_network: order.network.is_some(),
            starts: order.start,
            group: order.placement_group,
        };
        self.send(Operation::Order { name, server_type, location }, 1, move |world, fault| {
            if ssh_keys.iter().any(|id| world.cloud.lacks_ssh_key || *id != world.cloud.ssh_key) {
                return Err(Error::NO_SSH_KEY);
            }
            let fails_at_once = matches!(fault, Some(cloud::Fault::FailCreation | cloud::Fault::Vanish));
            let (server, action) =
                world.cloud.create(new, !fails_at_once && fault != Some(cloud::Fault::FailAction))?;
            if fails_at_once {
                world.cloud.failed_creations.push(action);
            }
            if fault == Some(cloud::Fault::Vanish) {
                world.cloud.vanishing.push(server.id);
            }
            invariants::check_purchase(world, &server);
            Ok(Created { server: show(&server), actions: vec![action] })
        })
        .await
    }

    async fn act(&self, id: i64, act: &Act, labels: &Labels) -> Result<Option<i64>, Fault> {
        let subnet = if let Act::Attach(subnet) = act { subnet.range.clone() } else { String::new() };
        let labels = labels.clone();
        let act = match act {
            Act::Attach(_) => cloud::Act::Attach,
            Act::PowerOn => cloud::Act::PowerOn,
            Act::PowerOff => cloud::Act::PowerOff,
            Act::Reset => cloud::Act::Reset,
            Act::Relabel => cloud::Act::Relabel,
            Act::Delete { .. } => cloud::Act::Delete,
        };
        self.send(Operation::Act { id, act }, 1, move |world, _| {
            invariants::check_act(world, id, act);
            world.cloud.act(id, act, &subnet, labels)
        })
        .await
    }

    async fn groups(&self, labels: &Labels) -> Result<Vec<Group>, Fault> {
        let wanted = labels.clone();
        self.send(Operation::ListGroups, 1, move |world, _| {
            let groups = world.cloud.groups.iter().filter(|group| has_all(&group.labels, &wanted)).cloned();
            let show =
                |cloud::Group { id, name, labels }| Group { id, name, labels, servers: world.cloud.members_of(id) };
            Ok(groups.map(show).collect())
        })
        .await
    }

    async fn change_groups(&self, step: &GroupStep) -> Result<(), Fault> {
        match step.clone() {
            GroupStep::Create { name, labels } => {
                self.send(Operation::CreateGroup, 1, move |world, _| {
                    invariants::check_new_group(world, &name, &labels);
                    world.cloud.create_group(&name, labels)
                })
                .await
            }
            GroupStep::Delete(id) => {
                self.send(Operation::DeleteGroup, 1, move |world, _| {
                    invariants::check_group_deletion(world, id);
                    world.cloud.delete_group(id)
                })
                .await
            }
        }
    }

    fn usage(&self) -> ApiUsage {
        self.world.lock().cloud.read_token();
        let Project { requests_left, token_changes, .. } = self.world.lock().cloud;
        ApiUsage { requests_left, token_changes, ..ApiUsage::default() }
    }
}
