//! Who this machine is, from its firmware and files. No metadata service is asked.
//!
//! The first that applies becomes the Node's providerID:
//!
//! | Source | providerID |
//! |---|---|
//! | `--provider-id`, or `providerID` in the settings | As given |
//! | Hetzner Cloud's firmware | `hcloud://<id>`, if the server is in the scaler's project |
//! | cloud-init's instance data | `linode://<id>`, `aws:///<zone>/<id>`, `openstack:///<id>`, else `<cloud>://<id>` |
//! | `/etc/machine-id` | `muster://<id>` |

use anyhow::{Result, bail};
use muster_shared::keys::cloud_server;
use serde_json::Value;

use crate::{
    agent::Agent,
    error::Refusal,
    host::Host,
    state::{Phase, State},
};

/// What the machine says about itself.
#[derive(Debug, Default)]
pub struct Sources {
    explicit: Option<String>,
    hetzner_id: Option<i64>,
    /// The `v1` section of cloud-init's instance data.
    instance: Value,
    machine_id: Option<String>,
}

impl Sources {
    pub fn gather(agent: &Agent) -> Self {
        let instance = agent.host.read("/run/cloud-init/instance-data.json").ok().flatten();
        let instance = instance.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok()).unwrap_or_default();
        Self {
            explicit: agent.settings.provider_id.clone(),
            hetzner_id: hetzner_id(&agent.host),
            instance: instance["v1"].clone(),
            machine_id: machine_id(&agent.host),
        }
    }

    /// `in_project` says whether the scaler can see the server of [`server_to_look_up`]. Hetzner's cloud controller
    /// deletes a `hcloud://` Node whose server it cannot see.
    pub fn provider_id(&self, in_project: bool) -> Result<String> {
        match (&self.explicit, self.hetzner_id) {
            (Some(id), _) if cloud_server(id).is_some() && !in_project => bail!(Refusal(format!(
                "{id} is no server in the cluster's Hetzner project, so its Node would be deleted: join without --provider-id"
            ))),
            (Some(id), _) => Ok(id.clone()),
            (None, Some(id)) if in_project => Ok(format!("hcloud://{id}")),
            _ => self.id_outside_hetzner(),
        }
    }

    fn id_outside_hetzner(&self) -> Result<String> {
        if let Some(id) = self.cloud_instance() {
            return Ok(id);
        }
        let Some(machine_id) = &self.machine_id else {
            bail!(Refusal("/etc/machine-id is empty: run systemd-machine-id-setup, or pass --provider-id".into()));
        };
        Ok(format!("muster://{machine_id}"))
    }

    fn cloud_instance(&self) -> Option<String> {
        let plain = |text: &&str| !text.is_empty() && text.len() <= 200 && text.chars().all(|c| c.is_ascii_graphic());
        let field = |name: &str| self.instance[name].as_str().filter(plain);
        let id = field("instance_id")?;
        Some(match field("cloud_name")? {
            // Their instance ids are made up by whoever wrote the seed, or, for Hetzner, must be looked up first.
            "unknown" | "none" | "nocloud" | "hetzner" | "hcloud" => return None,
            "akamai" | "linode" => format!("linode://{id}"),
            "aws" | "aws-china" | "aws-gov" => format!("aws:///{}/{id}", field("availability_zone")?),
            "openstack" => format!("openstack:///{id}"),
            cloud => format!("{cloud}://{id}"),
        })
    }
}

/// The Hetzner Cloud server that this machine claims to be.
pub fn server_to_look_up(agent: &Agent) -> Option<i64> {
    match &agent.settings.provider_id {
        Some(provider_id) => cloud_server(provider_id),
        None => hetzner_id(&agent.host),
    }
}

pub fn hetzner_id(host: &Host) -> Option<i64> {
    if word(host, "/sys/class/dmi/id/sys_vendor")? != "Hetzner" {
        return None;
    }
    let serial = word(host, "/sys/class/dmi/id/product_serial")?;
    serial.parse().ok().filter(|id| *id > 0)
}

pub fn machine_id(host: &Host) -> Option<String> {
    word(host, "/etc/machine-id").filter(|id| id.len() <= 64 && id.chars().all(|c| c.is_ascii_hexdigit()))
}

/// Whether this disk is a snapshot of another server that had joined, whose identity it must not use.
pub fn is_clone(host: &Host) -> Result<bool> {
    let stored = State::load(host)?.hetzner_id;
    let current = hetzner_id(host);
    Ok(stored.is_some() && current.is_some() && stored != current)
}

/// Whether the Node that the stored state speaks of exists, and is this machine's.
pub fn has_joined(host: &Host) -> Result<bool> {
    Ok(State::load(host)?.phase == Phase::Joined && !is_clone(host)?)
}

fn word(host: &Host, path: &str) -> Option<String> {
    let text = host.read_text(path).ok().flatten()?;
    let word = text.trim();
    if word.is_empty() { None } else { Some(word.to_owned()) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn on(cloud: &str) -> Sources {
        let instance = json!({"cloud_name": cloud, "instance_id": "77", "availability_zone": "eu-1a"});
        Sources { instance, machine_id: Some("abc".into()), ..Sources::default() }
    }

    #[test]
    fn other_clouds_are_known_by_their_instance_data() {
        for (cloud, id) in [
            ("akamai", "linode://77"),
            ("aws", "aws:///eu-1a/77"),
            ("digitalocean", "digitalocean://77"),
            ("nocloud", "muster://abc"),
            ("unknown", "muster://abc"),
        ] {
            assert_eq!(on(cloud).provider_id(false).unwrap(), id);
        }
        assert!(Sources::default().provider_id(false).unwrap_err().to_string().contains("machine-id"));
    }

    #[test]
    fn a_hetzner_server_is_hcloud_only_in_the_clusters_project() {
        let server = Sources { hetzner_id: Some(42), ..on("hetzner") };
        assert_eq!(server.provider_id(true).unwrap(), "hcloud://42");
        assert_eq!(server.provider_id(false).unwrap(), "muster://abc");
        let claimed = Sources { explicit: Some("hcloud://42".into()), ..server };
        assert!(claimed.provider_id(false).unwrap_err().is::<Refusal>());
    }

    #[test]
    fn an_explicit_id_wins() {
        for id in ["hrobot://321", "hcloud://bm-321", "equinixmetal://0a1b"] {
            let sources = Sources { explicit: Some(id.into()), hetzner_id: Some(42), ..on("akamai") };
            assert_eq!(sources.provider_id(false).unwrap(), id);
        }
    }
}
