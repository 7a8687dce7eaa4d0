//! From a request to the part of the project that answers it.

use serde_json::{Value, json};

use super::selector::are_labels;
use super::server::Server;
use super::wire::{Answer, Call, Reply, page, referenced};
use super::{LOCATIONS, Project};
use crate::json::Json;

impl Project {
    pub(super) fn route(&mut self, call: &Call) -> Answer {
        let segments: Vec<_> = call.path.trim_matches('/').split('/').collect();
        let id = segments.get(1).and_then(|id| id.parse().ok()).unwrap_or_default();
        match (call.method.as_str(), segments.as_slice()) {
            (_, ["datacenters", ..]) => Err(gone()),
            ("GET", ["actions"]) if call.parameter("id").is_none() => Err(gone()),
            ("GET", ["pricing"]) => Reply::ok(self.catalog.pricing()),
            ("GET", ["servers", "actions"]) => page(call, "actions", self.rows("actions")?, self.page_limit),
            ("GET", ["servers", _, "actions"]) => {
                let mut actions = self.rows("actions")?;
                actions.retain(|action| action["resources"][0]["id"] == id);
                page(call, "actions", actions, self.page_limit)
            }
            ("GET", ["servers", _]) => {
                let server = self.servers.get(&id).ok_or_else(|| Reply::not_found("server"))?;
                Reply::ok(json!({"server": server.render(self)}))
            }
            ("GET", ["servers"]) => self.list_servers(call),
            ("GET", ["images"]) => self.list_images(call),
            ("GET", [plural]) => page(call, plural, self.rows(plural)?, self.page_limit),
            ("GET", [plural, _]) => match (referenced(&self.rows(plural)?, &json!(id)), plural.trim_end_matches('s')) {
                (Some(object), singular) => Reply::ok(json!({singular: object})),
                (None, "action") => Err(Reply { status: 404, body: json!("404 page not found") }),
                (None, singular) => Err(Reply::not_found(singular)),
            },
            ("POST", ["servers"]) => self.create_server(&call.body),
            ("POST", ["servers", _, "actions", action]) => self.act(id, action, &call.body),
            ("POST", ["networks", _, "actions", action]) => self.change_routes(id, action, &call.body),
            ("PUT", ["servers", _]) => self.update_server(id, &call.body),
            ("DELETE", ["servers", _]) => self.delete_server(id),
            ("POST", ["placement_groups"]) => self.create_group(&call.body),
            ("DELETE", ["placement_groups", _]) => self.delete_group(id),
            _ => Err(Reply::not_found("endpoint")),
        }
    }

    /// Only the page's servers are rendered in full, since there may be a thousand.
    fn list_servers(&self, call: &Call) -> Answer {
        let headings = self.servers.values().map(Server::heading).collect();
        let mut reply = page(call, "servers", headings, self.page_limit)?;
        let listed = reply.body["servers"].items().iter().filter_map(|row| self.servers.get(&row["id"].as_u64()?));
        reply.body["servers"] = listed.map(|server| server.render(self)).collect();
        Ok(reply)
    }

    fn list_images(&self, call: &Call) -> Answer {
        let mut images = self.all("images");
        if call.parameter("include_deprecated") != Some("true") {
            images.retain(|image| image["deprecation"].is_null());
        }
        page(call, "images", images, self.page_limit)
    }

    fn rows(&self, plural: &str) -> Result<Vec<Value>, Reply> {
        Ok(match plural {
            "server_types" => self.catalog.server_types.clone(),
            "locations" => LOCATIONS.iter().map(|location| location.render()).collect(),
            "actions" => self.actions.iter().map(|action| action.shown.clone()).collect(),
            _ if self.resources.contains_key(plural) => self.all(plural),
            _ => return Err(Reply::not_found("endpoint")),
        })
    }

    fn update_server(&mut self, id: u64, request: &Value) -> Answer {
        if self.servers.values().any(|other| other.id != id && request["name"] == other.name) {
            return Err(Reply::error(409, "uniqueness_error", "server name is already used"));
        }
        let labels = checked_labels(request)?;
        let server = self.servers.get_mut(&id).ok_or_else(|| Reply::not_found("server"))?;
        if let Some(labels) = labels {
            server.labels = labels.clone();
        }
        if let Some(name) = request["name"].as_str() {
            name.clone_into(&mut server.name);
        }
        Reply::ok(json!({"server": self.servers[&id].render(self)}))
    }

    fn create_group(&mut self, request: &Value) -> Answer {
        if request["type"] != "spread" || request.name().is_empty() {
            return Err(Reply::invalid("type", "a placement group needs a name and the type spread"));
        }
        if self.find("placement_groups", &request["name"]).is_some() {
            return Err(Reply::error(409, "uniqueness_error", "name is already used"));
        }
        if self.resources["placement_groups"].len() >= 50 {
            return Err(Reply::over_quota("placement_group_limit", "placement group limit reached"));
        }
        let group = json!({"name": request["name"], "type": "spread", "labels": checked_labels(request)?});
        self.add("placement_groups", group);
        Reply::created(json!({"placement_group": self.all("placement_groups").last(), "action": null}))
    }

    fn delete_group(&mut self, id: u64) -> Answer {
        self.find("placement_groups", &json!(id)).ok_or_else(|| Reply::not_found("placement_group"))?;
        self.resources.entry("placement_groups").or_default().retain(|group| group["id"] != id);
        for server in self.servers.values_mut() {
            server.placement_group.take_if(|group| *group == id);
        }
        Ok(Reply { status: 204, body: Value::Null })
    }
}

fn checked_labels(request: &Value) -> Result<Option<&Value>, Reply> {
    match &request["labels"] {
        Value::Null => Ok(None),
        labels if are_labels(labels) => Ok(Some(labels)),
        _ => Err(Reply::invalid("labels", "invalid label key or value")),
    }
}

fn gone() -> Reply {
    let details = json!({"announcement": "https://docs.hetzner.cloud/changelog"});
    Reply::error(410, "deprecated_api_endpoint", "API functionality was removed").with_details(details)
}
