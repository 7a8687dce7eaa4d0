//! The routes of a private network.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::Project;
use super::network::hosts;
use super::wire::{Answer, Reply};
use crate::json::Json;

const ROUTE_LIMIT: usize = 100;
/// The gateway of every server's public interface.
const PUBLIC_GATEWAY: Ipv4Addr = Ipv4Addr::new(172, 31, 1, 1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub destination: Ipv4Net,
    pub gateway: Ipv4Addr,
}

impl Route {
    fn parse(shown: &Value) -> Result<Self, Reply> {
        let (destination, gateway) = (shown["destination"].text().parse(), shown["gateway"].text().parse());
        Ok(Self {
            destination: destination.map_err(|_| Reply::invalid("destination", "must be an IPv4 range"))?,
            gateway: gateway.map_err(|_| Reply::invalid("gateway", "must be an IPv4 address"))?,
        })
    }

    fn is_default(&self) -> bool {
        self.destination.prefix_len() == 0
    }

    fn overlaps(&self, range: Ipv4Net) -> bool {
        self.destination.contains(&range) || range.contains(&self.destination)
    }
}

impl Project {
    pub fn routes(&self, network: u64) -> Vec<Route> {
        let Some(network) = self.find("networks", &json!(network)) else { return Vec::new() };
        network["routes"].items().iter().filter_map(|route| Route::parse(route).ok()).collect()
    }

    /// Adds a route at once, or refuses it as the API would.
    pub fn add_route(&mut self, network: u64, route: Route) -> Result<(), Reply> {
        self.check_route(network, route)?;
        let mut routes = self.routes(network);
        routes.push(route);
        self.set_routes(network, &routes);
        Ok(())
    }

    pub fn delete_route(&mut self, network: u64, route: Route) -> Result<(), Reply> {
        let mut routes = self.routes(network);
        if !routes.contains(&route) {
            return Err(Reply::not_found("route"));
        }
        routes.retain(|other| *other != route);
        self.set_routes(network, &routes);
        Ok(())
    }

    /// `POST /networks/{id}/actions/{action}`.
    pub(super) fn change_routes(&mut self, network: u64, action: &str, body: &Value) -> Answer {
        self.find("networks", &json!(network)).ok_or_else(|| Reply::not_found("network"))?;
        if self.is_changing(network) {
            return Err(Reply::error(409, "conflict", "the network is being changed, please retry"));
        }
        match action {
            "add_route" => self.add_route(network, Route::parse(body)?)?,
            "delete_route" => self.delete_route(network, Route::parse(body)?)?,
            _ => return Err(Reply::not_found("action")),
        }
        Reply::created(json!({"action": self.begin_on(action, ("network", network), 1)}))
    }

    fn set_routes(&mut self, network: u64, routes: &[Route]) {
        let show = |route: &Route| json!({"destination": route.destination.to_string(), "gateway": route.gateway});
        self.object_mut("networks", network)["routes"] = routes.iter().map(show).collect();
    }

    fn check_route(&self, id: u64, route: Route) -> Result<(), Reply> {
        let network = self.find("networks", &json!(id)).ok_or_else(|| Reply::not_found("network"))?;
        let routes = self.routes(id);
        if routes.len() >= ROUTE_LIMIT {
            return Err(Reply::over_quota("network_routes_limit", "route limit reached"));
        }
        if route.gateway == PUBLIC_GATEWAY || hosts(network["ip_range"].text()).next() == Some(route.gateway) {
            return Err(Reply::invalid("gateway", "this address is reserved"));
        }
        // The default route contains every other range, and yet may stand beside them.
        if routes.iter().any(|other| other.is_default() == route.is_default() && route.overlaps(other.destination)) {
            return Err(Reply::invalid("destination", "overlaps with another route"));
        }
        if route.is_default() {
            return Ok(());
        }
        if !route.destination.network().is_private() || !route.destination.broadcast().is_private() {
            return Err(Reply::invalid("destination", "must be a private range or 0.0.0.0/0"));
        }
        let mut subnets = network["subnets"].items().iter().filter_map(|it| it["ip_range"].text().parse().ok());
        if route.destination.contains(&PUBLIC_GATEWAY) || subnets.any(|subnet| route.overlaps(subnet)) {
            return Err(Reply::invalid("destination", "overlaps with a subnet or a reserved address"));
        }
        Ok(())
    }
}
