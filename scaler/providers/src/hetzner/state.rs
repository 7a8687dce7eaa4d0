use muster_shared::values::Money;

use super::{
    api::{Catalog, Server},
    defaults::Defaults,
    project::Project,
};

/// All that is known of Hetzner.
#[derive(Clone, Debug, Default)]
pub struct State {
    pub defaults: Defaults,
    pub catalog: Catalog,
    /// Absent when planning from files.
    pub project: Option<Project>,
}

impl State {
    pub fn hourly_price_of(&self, server: &Server) -> Option<Money> {
        self.catalog.hourly_price(self.catalog.server_type(&server.server_type)?, &server.location, server.public_ipv4)
    }

    /// Zero for a type that is no longer listed.
    pub fn price_of(&self, server: &Server) -> Money {
        let server_type = self.catalog.server_type(&server.server_type);
        server_type
            .and_then(|listed| self.catalog.monthly_price(listed, &server.location, server.public_ipv4))
            .unwrap_or_default()
    }
}
