//! The `kube.tf` of the kube-hetzner Terraform module. Where a setting has two names, the first is that of version 3.

mod cluster;
mod pools;
mod unsupported;
mod version;

use anyhow::Result;

use self::{cluster::Cluster, unsupported::UNSUPPORTED};
use super::{
    Import,
    draft::{SYSTEMS, StaticPools},
    fields::Fields,
    terraform::{self, Sources},
};

const AUTOSCALED: &str = "autoscaler_nodepools";
const STATIC: &str = "agent_nodepools";

pub fn import(sources: &Sources, statics: StaticPools) -> Result<Import> {
    let mut import = Import::default();
    let module = terraform::module(sources, &[AUTOSCALED, STATIC])?;
    let mut arguments = Fields::new("", module.arguments)?;
    import
        .notes
        .add(format!("the pools take the scaler's default image in place of kube-hetzner's snapshots: {SYSTEMS}"));
    let cluster = Cluster::read(&mut import.notes, &mut arguments)?;

    for pool in arguments.sections(AUTOSCALED)? {
        import.notes.add(format!(
            "before you empty {AUTOSCALED} to turn Cluster Autoscaler off, see that kube-hetzner still has two nodes of \
             its own. With one, its next run deletes the ingress load balancer and that address"
        ));
        if let Some(draft) = pools::autoscaled_pool(&mut import.notes, &cluster, pool)? {
            import.add(draft)?;
        }
    }
    for pool in arguments.sections(STATIC)? {
        if let Some(draft) = pools::static_pool(&mut import.notes, &cluster, pool, statics)? {
            import.add(draft)?;
        }
    }

    for (argument, variable) in module.defaults_taken {
        if !arguments.has(&argument) {
            import.notes.add(format!("{variable} has its default. If your runs of Terraform set it, give --var-file"));
        }
    }
    arguments.ignore(&["providers", "hcloud_token", "ssh_private_key"]);
    import.notes.all_left_out(arguments.unread(), UNSUPPORTED);
    Ok(import)
}
