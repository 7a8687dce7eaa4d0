//! What a pod's volumes ask of its node.

use foldhash::{HashMap, HashSet};
use muster_model::{AnyOf, Cluster, NamedPod, StorageClass, WaitReason, Why};
use muster_shared::keys;

#[derive(Default)]
pub struct Storage<'a> {
    /// Where its volumes are, or can be made. All must hold.
    pub reach: Vec<&'a AnyOf>,
    /// Driver and claim.
    pub attachments: Vec<(&'a str, &'a str)>,
    /// The node for which a volume is being made right now.
    pub selected_node: Option<&'a str>,
    /// What no server can mend.
    pub problem: Option<Why<WaitReason>>,
}

/// By claim, for those that are for one pod, or that are attached and for one node.
type Users<'a> = HashMap<&'a str, Vec<NamedPod<'a>>>;

pub(super) fn users_of_claims(cluster: &Cluster) -> Users<'_> {
    // Nothing keeps several nodes from mounting a volume that is not attached, such as one of NFS.
    let attached: HashSet<_> = cluster.attachments.values().filter_map(|it| it.volume.as_ref()).collect();
    let mut users = Users::default();
    for (name, claim) in &cluster.claims {
        let is_attached = claim.volume.as_ref().is_some_and(|volume| attached.contains(volume));
        if claim.exclusive || (is_attached && !claim.shared) {
            users.insert(name, Vec::new());
        }
    }
    if users.is_empty() {
        return users;
    }
    for (name, pod) in &cluster.pods {
        for claim in &pod.claims {
            users.get_mut(claim.as_str()).into_iter().for_each(|own| own.push(NamedPod { name, pod }));
        }
    }
    users
}

/// A `ReadWriteOncePod` claim is for the pod that has it, or else for the first that asks.
fn check_only_pod(asking: NamedPod, claim: &str, users: &[NamedPod]) -> Result<(), Why<WaitReason>> {
    match users.iter().rfind(|user| user.pod.node().is_some()).or(users.first()) {
        Some(NamedPod { name: holder, .. }) if *holder != asking.name => {
            Err(WaitReason::VolumeNotReady.because(format!("{holder} has {claim}, which is for one pod")))
        }
        _ => Ok(()),
    }
}

/// The scheduler would part pods that share such a claim, and the later one would never start.
fn check_only_node(asking: NamedPod, claim: &str, users: &[NamedPod]) -> Result<(), Why<WaitReason>> {
    let holds_it = |user: &&NamedPod| {
        let is_beside = asking.pod.node().is_none_or(|node| user.pod.node() == Some(node));
        user.name != asking.name && user.pod.node().is_some() && user.pod.stops_by.is_none() && is_beside
    };
    let follows_others = |user: &NamedPod| user.pod.needs.affinity.iter().any(|it| it.topology_key == keys::HOSTNAME);
    match users.iter().find(holds_it) {
        Some(NamedPod { name: holder, .. }) if !users.iter().any(follows_others) => {
            Err(WaitReason::VolumeNotReady.because(format!("{holder} uses {claim} too, which only one node can mount")))
        }
        _ => Ok(()),
    }
}

impl<'a> Storage<'a> {
    pub(super) fn new(named: NamedPod<'a>, cluster: &'a Cluster, users: &Users) -> Self {
        let mut storage = Self::default();
        for claim in &named.pod.claims {
            let users = users.get(claim.as_str()).map_or(&[][..], Vec::as_slice);
            let outcome = if cluster.claims.get(claim).is_some_and(|claim| claim.exclusive) {
                check_only_pod(named, claim, users).and_then(|()| storage.add(claim, cluster))
            } else {
                storage.add(claim, cluster).and_then(|()| check_only_node(named, claim, users))
            };
            storage.problem = storage.problem.or(outcome.err());
        }
        storage.attachments.sort_unstable();
        storage.attachments.dedup();
        storage
    }

    fn add(&mut self, name: &'a str, cluster: &'a Cluster) -> Result<(), Why<WaitReason>> {
        let not_ready = |what: &str| WaitReason::VolumeNotReady.because(format!("the claim {name} {what}"));
        let claim = cluster.claims.get(name).ok_or_else(|| not_ready("does not exist"))?;
        if claim.lost {
            return Err(not_ready("has lost its volume"));
        }
        if let Some(volume) = &claim.volume {
            if claim.pending {
                return Err(not_ready(&format!("names the volume {volume}, but is not bound to it")));
            }
            let volume =
                cluster.volumes.get(volume).ok_or_else(|| not_ready(&format!("names a missing volume, {volume}")))?;
            self.reach.extend(&volume.reach);
            self.attachments.extend(volume.driver.as_deref().map(|driver| (driver, name)));
            return if claim.deleting { Err(not_ready("is being deleted")) } else { Ok(()) };
        }
        let class: Option<&StorageClass> = match &claim.class {
            Some(class) => cluster.storage_classes.get(class),
            None => cluster.storage_classes.values().find(|class| class.is_default),
        };
        let class = class.ok_or_else(|| not_ready("is not bound, and its StorageClass does not exist"))?;
        if !class.waits_for_pod {
            return Err(not_ready("is not bound yet, and its volume will decide the location"));
        }
        if class.provisioner == "kubernetes.io/no-provisioner" {
            let detail = format!("the claim {name} needs a volume made by hand, which a new server would not have");
            return Err(WaitReason::NotModelled.because(detail));
        }
        self.reach.extend(&class.reach);
        self.attachments.push((&class.provisioner, name));
        self.selected_node = self.selected_node.or(claim.selected_node.as_deref());
        Ok(())
    }
}
