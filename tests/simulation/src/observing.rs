//! What a scenario can see.

use serde_json::Value;

use crate::{
    api::Write,
    cloud::{Act, Call, Operation, Server},
    json::Json,
    simulation::Simulation,
};

/// In either of Kubernetes's two forms.
#[derive(Clone, Debug)]
pub struct Event {
    pub reason: String,
    pub message: String,
    pub is_warning: bool,
}

impl Simulation {
    pub fn get(&self, resource: &str, name: &str) -> Option<Value> {
        let key = self.key(resource, name);
        self.world.lock().api.store.get(resource, &key).map(|object| (*object).clone())
    }

    pub fn list(&self, resource: &str) -> Vec<Value> {
        self.world.lock().api.store.all(resource).iter().map(|object| (**object).clone()).collect()
    }

    pub fn node(&self, name: &str) -> Value {
        self.get("nodes", name).unwrap_or_else(|| panic!("there is no Node {name}"))
    }

    pub fn machine(&self, name: &str) -> Value {
        self.get("machines", name).unwrap_or_else(|| panic!("there is no Machine {name}"))
    }

    pub fn pool(&self, name: &str) -> Value {
        self.get("nodepools", name).unwrap_or_else(|| panic!("there is no pool {name}"))
    }

    pub fn pods(&self, app: &str) -> Vec<Value> {
        let pods = self.world.lock().api.store.all("pods");
        pods.iter().filter(|pod| pod.label("app") == Some(app)).map(|pod| (**pod).clone()).collect()
    }

    /// The events on the objects of this name that have not expired, the last written last.
    pub fn events(&self, name: &str) -> Vec<Event> {
        let mut events = self.world.lock().api.store.all("events");
        events.retain(|event| event.get("regarding").unwrap_or(&event["involvedObject"])["name"] == name);
        events.sort_by_key(|event| event["metadata"]["resourceVersion"].text().parse::<u64>().unwrap());
        let read = |event: &Value| Event {
            reason: event["reason"].text().into(),
            message: event.get("note").unwrap_or(&event["message"]).text().into(),
            is_warning: event["type"] == "Warning",
        };
        events.iter().map(|event| read(event)).collect()
    }

    /// The reason for which a pool is not `Healthy`.
    pub fn alarm(&self, pool: &str) -> Option<String> {
        let pool = self.pool(pool);
        let unhealthy = pool.condition("Healthy").filter(|healthy| healthy["status"] == "False");
        unhealthy.map(|condition| condition["reason"].text().into())
    }

    /// Every write that the scaler or an agent asked for, but for those to Leases.
    pub fn audit(&self) -> Vec<Write> {
        self.world.lock().api.audit.clone()
    }

    /// Those that were refused too.
    pub fn evictions(&self) -> Vec<Write> {
        self.world.lock().api.audit.iter().filter(|write| write.request.is_eviction()).cloned().collect()
    }

    /// Those that this cluster has bought, the oldest first.
    pub fn servers(&self) -> Vec<Server> {
        self.world.lock().bought().cloned().collect()
    }

    pub fn server(&self, name: &str) -> Option<Server> {
        self.cloud(|project| project.servers.values().find(|server| server.name == name).cloned())
    }

    /// The servers that the scaler has deleted, in that order.
    pub fn deleted(&self) -> Vec<Server> {
        self.cloud(|project| project.deleted.clone())
    }

    pub fn ledger(&self) -> Vec<Call> {
        self.cloud(|project| project.ledger.clone())
    }

    /// Every request to create a server, whatever its answer.
    pub fn orders(&self) -> Vec<Call> {
        self.cloud(|project| project.ledger.iter().filter(|call| call.operation.is_order()).cloned().collect())
    }

    /// Every request to reset the server of this name, which may have gone since.
    pub fn resets(&self, name: &str) -> Vec<Call> {
        let server = self.server(name).or_else(|| self.deleted().into_iter().find(|server| server.name == name));
        let reset = Operation::Act { id: server.unwrap().id, act: Act::Reset };
        self.cloud(|project| project.ledger.iter().filter(|call| call.operation == reset).cloned().collect())
    }
}
