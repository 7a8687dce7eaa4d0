use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a machine is set up. Every ticket can read this, so it must hold no secret.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "muster.k3s",
    version = "v1alpha1",
    kind = "NodeProfile",
    category = "muster",
    derive = "PartialEq",
    doc = "How the agent sets a machine up. None is needed for a default set-up."
)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeProfileSpec {
    /// The k3s release to install, such as v1.34.3+k3s1. By default that of the cluster's oldest server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub k3s_version: Option<String>,
    /// Where k3s is downloaded from, laid out like its GitHub releases.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror: Option<String>,
}
