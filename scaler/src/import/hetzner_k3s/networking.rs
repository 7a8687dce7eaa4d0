//! The network, the firewall and the addresses. hetzner-k3s names what it makes after the cluster.

use anyhow::Result;
use muster_shared::{resources::HetznerSettings, values::NameOrId};

use super::UNSUPPORTED;
use crate::import::{cloud_init::NO_LOCAL_FIREWALL, fields::Fields, notes::Notes};

pub fn read(notes: &mut Notes, file: &mut Fields, cluster: &str) -> Result<HetznerSettings> {
    let mut all = file.section("networking")?;
    let (mut public, mut private) = (all.section("public_network")?, all.section("private_network")?);
    let mut ssh = all.section("ssh")?;

    // The second of each pair is the name before version 2.
    let network = private.text("existing_network_name")?.or(file.text("existing_network")?);
    let ipv4 = public.boolean("ipv4")?.or(file.boolean("enable_public_net_ipv4")?);
    let ipv6 = public.boolean("ipv6")?.or(file.boolean("enable_public_net_ipv6")?);
    let port = ssh.text("port")?.or(file.text("ssh_port")?);

    if port.is_some_and(|port| port != "22") {
        notes.left_out("the SSH port", "New servers listen on port 22, which the cluster's firewall may not admit");
    }
    let has_network = private.boolean("enabled")? != Some(false);
    let has_local_firewall = public.boolean("use_local_firewall")? == Some(true);
    if has_local_firewall {
        notes.left_out("the local firewall", NO_LOCAL_FIREWALL);
    }
    let settings = HetznerSettings {
        network: Some(NameOrId(if has_network { network.unwrap_or(cluster.into()) } else { String::new() })),
        firewalls: (!has_local_firewall).then(|| vec![NameOrId(cluster.into())]),
        ssh_keys: ssh.text("existing_ssh_key_name")?.map(|key| vec![NameOrId(key)]),
        public_ipv4: ipv4.filter(|on| !on),
        public_ipv6: ipv6.filter(|on| !on),
        ..HetznerSettings::default()
    };
    notes.all_left_out([public.unread(), private.unread(), ssh.unread(), all.unread()].concat(), UNSUPPORTED);
    Ok(settings)
}
