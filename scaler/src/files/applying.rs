//! What Helm and `kubectl apply` make of a manifest.

use k8s_openapi::api::{batch::v1::Job, core::v1::PersistentVolumeClaim};
use kube::api::ObjectMeta;
use muster_shared::resources::NodePool;

/// The events at which Helm makes this object, if it is a hook that is not yet in a cluster.
pub fn helm_events(metadata: &ObjectMeta) -> Option<&String> {
    metadata.annotations.as_ref()?.get("helm.sh/hook").filter(|_| metadata.uid.is_none())
}

/// `helm template` prints a chart's tests too, and its hooks for a deletion or rollback.
pub fn is_made_on_install(metadata: &ObjectMeta) -> bool {
    helm_events(metadata).is_none_or(|events| events.contains("install") || events.contains("upgrade"))
}

/// A kind of which the cluster fills in something that a plan depends on.
pub trait FilledIn {
    /// For a manifest that is applied over `stored`.
    fn keep_from(&mut self, stored: Self);
}

impl FilledIn for NodePool {
    fn keep_from(&mut self, stored: Self) {
        let edits = i64::from(self.spec != stored.spec);
        self.metadata.generation = stored.metadata.generation.map(|generation| generation.saturating_add(edits));
        self.metadata.uid = stored.metadata.uid;
        self.metadata.creation_timestamp = stored.metadata.creation_timestamp;
        self.status = self.status.take().or(stored.status);
    }
}

impl FilledIn for PersistentVolumeClaim {
    fn keep_from(&mut self, stored: Self) {
        // Once it is bound, only its size can change.
        if stored.status.is_some() && stored.spec.as_ref().is_some_and(|spec| spec.volume_name.is_some()) {
            *self = stored;
        }
    }
}

impl FilledIn for Job {
    fn keep_from(&mut self, stored: Self) {
        // Helm deletes a hook's last Job, and makes it anew.
        if helm_events(&self.metadata).is_none() {
            self.status = self.status.take().or(stored.status);
        }
    }
}
