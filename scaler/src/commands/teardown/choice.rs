//! Which cluster is meant, and which of its servers have no Machine.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use kube::{ResourceExt, api::DynamicObject};
use muster_providers::hetzner::{Owner, Server};
use muster_shared::{keys, resources::Labels};

/// What the person has said, and what the cluster has.
pub struct ClusterIdentity {
    pub name: Option<String>,
    pub uid: Option<String>,
}

impl ClusterIdentity {
    /// Wider than the answer, so that a mix-up can be named.
    pub fn selector(&self) -> Result<Labels> {
        match (&self.name, &self.uid) {
            (Some(name), _) => Ok([(keys::CLUSTER.into(), name.clone())].into()),
            (None, Some(uid)) => Ok([(keys::CLUSTER_UID.into(), uid.clone())].into()),
            (None, None) => bail!("there is no telling which cluster is meant: give --cluster-name"),
        }
    }

    /// `labels` are those of the servers and groups that the selector found. Two clusters can share a name, and a
    /// restored copy shares its original's UID, so it takes both to tell one.
    pub fn owner<'l>(&self, labels: impl Iterator<Item = &'l Labels>) -> Result<Option<Owner>> {
        let known: BTreeSet<_> =
            labels.filter_map(|labels| Some((labels.get(keys::CLUSTER)?, labels.get(keys::CLUSTER_UID)?))).collect();
        let fitting: Vec<_> = known.iter().filter(|(_, uid)| self.uid.as_ref().is_none_or(|own| own == *uid)).collect();
        let choices = || known.iter().map(|(name, uid)| flags(name, uid)).collect::<Vec<_>>().join(", or ");
        match fitting.as_slice() {
            [(name, uid)] => Ok(Some(Owner { cluster_name: (*name).clone(), cluster_uid: (*uid).clone() })),
            [] if known.is_empty() => Ok(None),
            [] => bail!(
                "nothing was deleted, since the servers of that name belong to another cluster than {}: \
                 if you mean that one, give {}",
                self.uid.as_deref().unwrap_or_default(),
                choices()
            ),
            _ => bail!("nothing was deleted, since {} clusters fit: give {}", fitting.len(), choices()),
        }
    }
}

pub fn flags(name: &str, uid: &str) -> String {
    format!("--cluster-name {name} --cluster-uid {uid}")
}

/// Any tie will do. Machines are read loosely, so that a malformed one still protects its server.
pub fn has_machine(server: &Server, machines: &[DynamicObject]) -> bool {
    machines.iter().any(|machine| {
        machine.name_any() == server.name
            || machine.data["spec"]["server"]["id"] == server.id
            || machine.uid().is_some_and(|uid| server.labels.get(keys::MACHINE_UID) == Some(&uid))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(name: Option<&str>, uid: Option<&str>, found: &[(&str, &str)]) -> Result<Option<String>> {
        let labels =
            |(name, uid): &(&str, &str)| Owner { cluster_name: (*name).into(), cluster_uid: (*uid).into() }.labels();
        let found: Vec<_> = found.iter().map(labels).collect();
        let identity = ClusterIdentity { name: name.map(Into::into), uid: uid.map(Into::into) };
        Ok(identity.owner(found.iter())?.map(|owner| owner.cluster_uid))
    }

    #[test]
    fn namesakes_and_restored_copies_are_never_chosen_between() {
        assert_eq!(owner(Some("x"), Some("2"), &[("x", "1"), ("x", "2")]).unwrap().unwrap(), "2");
        assert!(owner(Some("x"), None, &[("x", "1"), ("x", "2")]).is_err());
        assert!(owner(Some("x"), Some("2"), &[("x", "1")]).is_err());
        assert!(owner(None, Some("1"), &[("x", "1"), ("copy", "1")]).is_err());
        assert_eq!(owner(Some("x"), None, &[]).unwrap(), None);
    }
}
