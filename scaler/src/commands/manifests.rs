//! What a scaler of this version needs in its cluster, built into the binary.

use anyhow::Result;

use super::console;

/// The policies come first, so that the rights are never in force without them.
pub const MANIFESTS: [&str; 3] = [
    include_str!("../../../packaging/manifests/policies.yaml"),
    include_str!("../../../packaging/manifests/crds.yaml"),
    include_str!("../../../packaging/manifests/rbac.yaml"),
];

pub fn run() -> Result<()> {
    console::print(MANIFESTS.join("---\n").trim_end())
}
