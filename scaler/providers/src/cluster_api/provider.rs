//! Cluster API as a [`Provider`]. Until a pool names a namespace, it asks the management cluster nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use kube::Client;
use muster_model::{Act, Cloud, Cluster, Settings, Snapshot};
use muster_shared::resources::Machine as OwnMachine;
use secrecy::SecretString;
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinError, JoinSet},
    time::timeout,
};

use super::{
    api::Management,
    deployment::key,
    history::Outcome,
    matching::Nodes,
    objects::Namespace,
    requests::{Raise, Request, Target},
    state::{Origin, State, deployments_in_use, namespaces_in_use},
    view::{View, lists},
    watch::{Shared, follow},
};
use crate::provider::{PreparedOrder, Provider};

/// Until a namespace has been read, its coming machines are no room, and another pool might buy for their pods.
const FIRST_READING: Duration = Duration::from_secs(5);

pub struct ClusterApiProvider {
    client: Client,
    state: State,
    shared: Shared,
    news: watch::Receiver<BTreeMap<String, Namespace>>,
    has_news: bool,
    /// Dropped with the lead, which ends them.
    watches: JoinSet<()>,
    by_namespace: BTreeMap<String, AbortHandle>,
    /// At most one for each MachineDeployment. Each ends with its key.
    in_flight: JoinSet<(String, Outcome)>,
    answers: Vec<(String, Outcome)>,
    /// When this pass began.
    now: Timestamp,
}

impl ClusterApiProvider {
    /// `client` is that of the management cluster.
    pub fn new(client: Client) -> Self {
        let (shared, news) = watch::channel(BTreeMap::new());
        Self {
            client,
            state: State { origin: Origin::Api, ..State::default() },
            shared,
            news,
            has_news: false,
            watches: JoinSet::new(),
            by_namespace: BTreeMap::new(),
            in_flight: JoinSet::new(),
            answers: Vec::new(),
            now: Timestamp::UNIX_EPOCH,
        }
    }

    async fn follow_only(&mut self, wanted: BTreeSet<&str>) {
        for (name, watch) in self.by_namespace.extract_if(.., |name, _| !wanted.contains(name.as_str())) {
            watch.abort();
            self.shared.send_modify(|all| drop(all.remove(&name)));
        }
        while self.watches.try_join_next().is_some() {}
        for name in wanted {
            if !self.by_namespace.contains_key(name) {
                let watch = self.watches.spawn(follow(self.client.clone(), name.into(), self.shared.clone()));
                self.by_namespace.insert(name.into(), watch);
                let _ = timeout(FIRST_READING, self.shared.subscribe().wait_for(|all| all.contains_key(name))).await;
            }
        }
    }

    /// Does nothing while another request about that MachineDeployment is open.
    fn send<F>(&mut self, namespace: &str, name: &str, to_mark: Option<&str>, run: impl FnOnce(Request) -> F)
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let Some(objects) = self.state.namespaces.get(namespace).filter(|it| it.stale.is_none()) else { return };
        let history = self.state.history.entry(key(namespace, name)).or_default();
        if history.has_open_request(self.now) {
            return;
        }
        history.note_request(to_mark, self.now);
        let management = Management::new(self.client.clone(), namespace, &objects.version);
        let outcome = run(Request { management, namespace: namespace.into(), deployment: name.into(), now: self.now });
        let key = key(namespace, name);
        self.in_flight.spawn(async move { (key, outcome.await) });
    }

    fn keep(&mut self, ended: Result<(String, Outcome), JoinError>) {
        match ended {
            Ok(answer) => self.answers.push(answer),
            // Its MachineDeployment would wait for the answer for ever.
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_) => {}
        }
    }
}

impl Provider for ClusterApiProvider {
    type Request = Raise;
    type Report = State;

    async fn refresh(&mut self, cluster: &Cluster, settings: &Settings, now: Timestamp) -> Option<Timestamp> {
        self.now = now;
        self.follow_only(namespaces_in_use(cluster)).await;
        if std::mem::take(&mut self.has_news) | self.news.has_changed().unwrap_or(false) {
            self.state.namespaces.clone_from(&self.news.borrow_and_update());
        }
        while let Some(ended) = self.in_flight.try_join_next() {
            self.keep(ended);
        }
        let mut before = std::mem::take(&mut self.state.history);
        for (key, outcome) in self.answers.drain(..) {
            before.entry(key).or_default().note_outcome(outcome, now);
        }
        for (namespace, name) in deployments_in_use(cluster) {
            let mut history = before.remove(&key(namespace, name)).unwrap_or_default();
            if let Some(deployment) = self.state.deployment(namespace, name) {
                let pool = cluster.pools.values().find(|pool| lists(pool, namespace, name));
                history.observe(&deployment, pool.and_then(|pool| pool.metadata.generation), now);
                history.successors.observe(&deployment, settings.join_deadline);
            }
            self.state.history.insert(key(namespace, name), history);
        }
        None
    }

    fn describe(&self, snapshot: &Snapshot) -> Cloud {
        self.state.describe(snapshot)
    }

    fn report(&self, cluster: &Cluster) -> State {
        self.state.cut_down(cluster)
    }

    fn prepare(&mut self, snapshot: &Snapshot, machines: &[&OwnMachine]) -> Vec<PreparedOrder<Raise>> {
        if self.state.is_empty() {
            return Vec::new();
        }
        let due: BTreeSet<_> = machines.iter().map(|machine| machine.name()).collect();
        let (mut orders, mut updated, mut to_unmark) = (Vec::new(), Vec::new(), Vec::new());
        let nodes = Nodes::new(snapshot.cluster);
        for (key, view) in View::all(&self.state, snapshot, &nodes) {
            orders.extend(orders_for(&view, &due));
            let mut history = view.history.clone();
            view.new_failures().for_each(|(machine, cause)| history.note_failure(&machine.name, cause, self.now));
            let ready = view.matching.matched.iter().filter(|(own, _)| own.spec.ready_at.is_some());
            ready.filter_map(|(_, machine)| machine.created).for_each(|created| history.note_success(created));
            updated.push((key, history));
            if view.deployment.stale_mark(self.now).is_some() {
                to_unmark.push((view.deployment.namespace.to_owned(), view.deployment.name.to_owned()));
            }
        }
        self.state.history.extend(updated);
        to_unmark.iter().for_each(|(namespace, name)| self.send(namespace, name, None, Request::unmark));
        orders
    }

    /// The first of a pass's orders raises the count for all.
    fn create(&mut self, machine: &OwnMachine, raise: Raise, _: Option<SecretString>) {
        if let Some((own, purchase)) = machine.in_cluster_api().zip(machine.spec.server.as_ref()) {
            self.send(&own.namespace, &purchase.server_type, None, |request| request.raise(raise));
        }
    }

    fn act(&mut self, machine: &OwnMachine, id: i64, act: Act) {
        let Some((own, purchase)) = machine.in_cluster_api().zip(machine.spec.server.as_ref()) else { return };
        if let (Act::Delete { .. }, Some(name)) = (act, &own.machine) {
            let target = Target { name: name.clone(), id, has_joined: machine.spec.joined_at.is_some() };
            self.send(&own.namespace, &purchase.server_type, Some(name), |request| request.remove(target));
        }
    }

    async fn answered(&mut self) {
        tokio::select! {
            biased;
            Some(ended) = self.in_flight.join_next() => self.keep(ended),
            _ = self.news.changed() => self.has_news = true,
        }
    }
}

fn orders_for(view: &View, due: &BTreeSet<&str>) -> Vec<PreparedOrder<Raise>> {
    let deployment = &view.deployment;
    // A higher count would only save the machine that is about to go.
    if deployment.is_shrinking() {
        return Vec::new();
    }
    let names: Vec<_> =
        view.matching.unsent.iter().map(|order| order.name()).filter(|name| due.contains(name)).collect();
    let to = deployment.object.replicas.saturating_add(names.len() as u32);
    let order = |name: &str| PreparedOrder {
        machine: name.into(),
        image: None,
        placement_group: None,
        to_attach: None,
        raised_to: Some(to),
        boot: None,
        request: Raise { generation: deployment.object.generation, to },
    };
    names.into_iter().map(order).collect()
}
