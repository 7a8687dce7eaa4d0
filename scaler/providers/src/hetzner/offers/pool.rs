use muster_model::Snapshot;
use muster_shared::resources::{NodePool, NodeProfileSpec};

use crate::hetzner::{api::Found, defaults::ServerSettings, project::Project, state::State};

/// A pool that buys at Hetzner, with all that its offers depend on.
pub struct Pool<'a> {
    pub snapshot: &'a Snapshot<'a>,
    pub state: &'a State,
    pub name: &'a str,
    pub object: &'a NodePool,
    pub settings: ServerSettings<'a>,
}

impl<'a> Pool<'a> {
    /// Without one, the scaler's defaults are not known either.
    pub fn project(&self) -> Option<&'a Project> {
        self.state.project.as_ref()
    }

    pub fn network(&self) -> Option<&'a Found> {
        self.settings.network_in(self.project()?)
    }

    pub fn profile(&self) -> Option<&'a NodeProfileSpec> {
        Some(&self.snapshot.cluster.profiles.get(&self.object.spec.node.profile)?.spec)
    }

    pub fn server_url(&self) -> Option<String> {
        self.snapshot.settings.server_url(self.snapshot.cluster)
    }
}
