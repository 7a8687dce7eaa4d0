//! One replica of the real scaler, as `muster run` would start it.

use muster_daemon::{
    Clock, Daemon, cluster::with_timeouts, download::AgentDownload, executor::Joining, metrics::Metrics,
};
use muster_model::Settings;
use muster_providers::{
    Providers,
    cluster_api::ClusterApiProvider,
    hetzner::{Defaults, HetznerProvider, Owner},
};
use tokio_util::sync::CancellationToken;

use crate::{
    clock, connection, hetzner, history,
    world::{CLUSTER_NAME, Shared},
};

/// The signals that a replica can be sent, and what its probes read.
#[derive(Clone, Default)]
pub struct Process {
    pub kill: CancellationToken,
    pub terminate: CancellationToken,
    pub metrics: Metrics,
}

pub async fn run(world: Shared, identity: String, settings: Settings, process: Process) {
    history::note(format!("{identity} starts"));
    let api = hetzner::Client { world: world.clone(), process: process.kill.clone() };
    let client = connection::connect(&world, &identity, &process.kill);
    let new_provider = |cluster_uid: &str| {
        let owner = Owner { cluster_name: CLUSTER_NAME.into(), cluster_uid: cluster_uid.into() };
        Providers {
            hetzner: Some(HetznerProvider::new(api.clone(), Defaults::default(), owner)),
            cluster_api: ClusterApiProvider::new(with_timeouts(client.clone())),
        }
    };
    let daemon = Daemon {
        client: client.clone(),
        new_provider,
        joining: Joining { agent: AgentDownload::default(), deadline: settings.join_deadline },
        settings: Settings { cluster_name: Some(CLUSTER_NAME.into()), ..settings },
        metrics: process.metrics.clone(),
        namespace: "muster-system".into(),
        identity: identity.clone(),
        clock: Clock(clock::now_for_scaler),
    };
    tokio::select! {
        biased;
        () = process.kill.cancelled() => history::note(format!("{identity} is killed")),
        outcome = Box::pin(daemon.run(process.terminate.cancelled())) => match outcome {
            Ok(()) if process.terminate.is_cancelled() => history::note(format!("{identity} has stopped")),
            outcome => world.lock().violate(format!("{identity} exited with {:?}", outcome.map_err(|it| format!("{it:#}")))),
        },
    }
    process.kill.cancel();
}
