//! Cluster API's part of the snapshot.

use std::sync::Arc;

use muster_model::{Cloud, ProviderStatus, ServerStatus, Snapshot};

use super::{
    deployment::MARK_STAYS,
    matching::Nodes,
    offers,
    servers::{DELETION_TAKES, Servers, without_machine},
    state::{Origin, State, namespaces_in_use},
    view::{View, own_machines},
};

impl State {
    pub fn describe(&self, snapshot: &Snapshot) -> Cloud {
        let mut cloud = Cloud::default();
        let namespaces = namespaces_in_use(snapshot.cluster);
        if namespaces.is_empty() {
            return cloud;
        }
        cloud.trouble = namespaces.into_iter().find_map(|namespace| self.staleness(namespace));
        let nodes = Nodes::new(snapshot.cluster);
        let views = View::all(self, snapshot, &nodes);
        let mut moments = Vec::new();
        for view in views.values() {
            Servers { view, origin: self.origin, provider: self.status(view.deployment.namespace) }.add_to(&mut cloud);
            moments.extend(view.history.moments(snapshot.settings.join_deadline));
            moments.extend(view.deployment.live().filter_map(|it| it.marked_at()).map(|at| MARK_STAYS.after(at)));
            moments.extend(view.deployment.machines.iter().filter_map(|it| Some(DELETION_TAKES.after(it.deleted?))));
        }
        let of_missing = own_machines(snapshot).into_iter().filter(|(key, _)| !views.contains_key(key));
        for own in of_missing.flat_map(|(_, machines)| machines) {
            let provider = self.status(own.in_cluster_api().map_or("", |it| &it.namespace));
            let blank = ServerStatus { provider, ..ServerStatus::default() };
            cloud.servers.insert(own.name().into(), without_machine(snapshot, self.origin, own, blank));
        }
        for (name, pool) in &snapshot.cluster.pools {
            let Some(settings) = &pool.spec.cluster_api else { continue };
            let mut catalog = offers::catalog(self, &views, self.status(&settings.namespace), name, settings);
            // What was measured must outlast a time in which nothing can be read.
            if catalog.provider.stale.is_some() {
                catalog.measured_nodes = pool.status.as_ref().map(|it| it.measured_nodes.clone()).unwrap_or_default();
            }
            cloud.catalogs.insert(name.clone(), catalog);
        }
        cloud.deadline = snapshot.next_of(moments);
        cloud
    }

    /// Why this namespace is not known as it is now.
    pub fn staleness(&self, namespace: &str) -> Option<String> {
        match self.namespaces.get(namespace) {
            Some(objects) => objects.stale.clone(),
            None if self.origin == Origin::Files => None,
            None => Some(format!("Cluster API's objects in namespace {namespace} have yet to be read")),
        }
    }

    fn status(&self, namespace: &str) -> Arc<ProviderStatus> {
        Arc::new(ProviderStatus {
            name: "Cluster API",
            is_live: self.origin != Origin::Files,
            has_agent: false,
            stale: self.staleness(namespace),
            // One request raises a count by any number.
            orders_allowed: if self.origin == Origin::Files { 0 } else { usize::MAX },
        })
    }
}
