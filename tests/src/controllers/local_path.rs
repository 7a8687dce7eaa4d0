//! k3s's default storage: a folder on the node of the first pod that uses a claim.

use serde_json::json;

use super::repeat;
use crate::api::{Api, Watch};
use crate::csi::{self, SELECTED_NODE};
use crate::json::Json;

pub const CLASS: &str = "local-path";

pub async fn run(admin: Api) {
    let claims = Watch::start(&admin, "persistentvolumeclaims");
    repeat(async move || {
        for claim in claims.objects() {
            let Some(node) = claim["metadata"]["annotations"][SELECTED_NODE].as_str() else { continue };
            if claim["spec"]["storageClassName"] == CLASS && claim["spec"]["volumeName"].is_null() {
                let mut volume = csi::volume(&claim, "kubernetes.io/hostname", node);
                let folder = format!("/var/lib/rancher/k3s/storage/{}", volume.name());
                let local = json!({"spec": {"storageClassName": CLASS, "csi": null, "local": {"path": folder}}});
                crate::manifest::merge(&mut volume, local);
                admin.apply(&volume).await?;
            }
        }
        Ok(())
    })
    .await;
}
