//! Remembers when the API server was last away. The leader's Lease hands that on to the next leader.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use muster_model::ApiOutage;
use muster_shared::keys;
use serde_json::json;
use tokio::sync::watch;

/// The election and the loop share it, since each sees outages that the other misses.
#[derive(Clone, Default)]
pub struct LastOutage(watch::Sender<Option<ApiOutage>>);

impl LastOutage {
    pub fn get(&self) -> Option<ApiOutage> {
        *self.0.borrow()
    }

    pub fn note(&self, since: Timestamp, until: Timestamp) {
        let seen = ApiOutage { since, until };
        self.0.send_modify(|known| *known = Some(known.map_or(seen, |known| known.merged_with(seen))));
    }

    pub fn read_from(&self, lease: &Lease, now: Timestamp) {
        if let Some(ApiOutage { since, until }) = outage_in(lease) {
            // The clock of its writer may be ahead.
            self.note(since.min(now), until.min(now));
        }
    }

    pub fn write_to(&self, lease: &mut Lease) {
        if let Some(outage) = self.get() {
            lease.annotations_mut().insert(keys::API_OUTAGE.into(), json!(outage).to_string());
        }
    }
}

pub fn outage_in(lease: &Lease) -> Option<ApiOutage> {
    serde_json::from_str(lease.annotations().get(keys::API_OUTAGE)?).ok()
}
