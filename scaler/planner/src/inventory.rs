//! Each Machine, matched with its pool, its Node and its server.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use muster_shared::{
    cloud_controller::Pending,
    drain::CordonCause,
    keys,
    resources::{Machine, MachineSpec, MachineState, NodePool, Removal, RemovalReason, Setback, Stage},
    values::{Money, Period},
};

use super::{
    lifecycle::may_get_another_server,
    reasons::{KeepReason, Why},
    scene::Scene,
};
use crate::snapshot::{Absence, Call, Node, Power, Server};

/// How long a node that is shutting down counts as capacity that is coming back.
const REBOOT: Period = Period::minutes(5);

pub type AssetId = usize;

pub struct Inventory<'a> {
    /// In the order of their names.
    pub assets: Vec<Asset<'a>>,
    /// Servers with this cluster's label and no Machine.
    pub strays: Vec<&'a Server>,
    /// By pool: why so many nodes are down that none is repaired.
    pub outbreaks: BTreeMap<&'a str, String>,
    /// A node that lives although Hetzner shows no Machine's server, which is how another project's token looks.
    pub unseen_alive: Option<&'a str>,
    by_pool: BTreeMap<&'a str, Vec<AssetId>>,
    /// The strays whose nodes seem alive, and so are about to be taken back.
    returning: HashSet<i64>,
}

/// A Machine and all that belongs to it.
pub struct Asset<'a> {
    pub name: &'a str,
    pub machine: &'a Machine,
    pub pool: Option<&'a NodePool>,
    /// Only if the Node of that name is known to be this machine.
    pub node: Option<&'a Node>,
    pub holding: Holding<'a>,
    /// What the Machine's spec is to become.
    pub spec: MachineSpec,
    pub kept: Option<Why<KeepReason>>,
    /// The particulars of `spec.removal`.
    pub removal_detail: Option<String>,
}

/// How things stand with a Machine's server.
#[derive(Clone, Copy, Debug)]
pub enum Holding<'a> {
    /// Somebody joined the machine, so there is nothing to pay for or to delete.
    Joined,
    /// Planned from files, which say nothing of servers.
    Assumed,
    /// No server has been seen yet. The call, if any, is the order.
    Ordering(Option<Call>),
    /// No server was made, and none will be.
    Withdrawn,
    Held(&'a Server),
    /// The server exists, but its labels no longer tie it to this Machine.
    Disowned(&'a Server),
    Gone(Absence),
    /// It is missing from the listing, and Hetzner has not been asked for it by id yet, or may yet make another.
    Unconfirmed,
}

impl<'a> Inventory<'a> {
    pub fn take(scene: &Scene<'a>) -> Self {
        let servers = scene.project.into_iter().flat_map(|p| p.servers.values().filter(|server| p.owner.has(server)));
        let by_uid: HashMap<_, _> =
            servers.clone().filter_map(|server| Some((server.labels.get(keys::MACHINE_UID)?, server))).collect();
        let assets: Vec<_> = (scene.cluster.machines.iter())
            .map(|(name, machine)| {
                let labelled = machine.metadata.uid.as_ref().and_then(|uid| by_uid.get(uid)).copied();
                Asset::new(scene, name, machine, holding(scene, machine, labelled))
            })
            .collect();
        let mut by_pool = BTreeMap::<_, Vec<_>>::new();
        let mut claimed = HashSet::default();
        for (id, asset) in assets.iter().enumerate() {
            by_pool.entry(asset.machine.spec.pool.as_str()).or_default().push(id);
            if let Holding::Held(server) | Holding::Disowned(server) = asset.holding {
                claimed.insert(server.id);
            }
        }
        let strays: Vec<_> = servers.filter(|server| !claimed.contains(&server.id)).collect();
        Self {
            returning: strays.iter().filter(|server| scene.is_alive(&server.name)).map(|server| server.id).collect(),
            unseen_alive: unseen_alive(scene, &assets),
            strays,
            assets,
            by_pool,
            outbreaks: BTreeMap::new(),
        }
    }

    pub fn ids_in(&self, pool: &str) -> &[AssetId] {
        self.by_pool.get(pool).map_or(&[], Vec::as_slice)
    }

    pub fn in_pool(&self, pool: &str) -> impl Iterator<Item = &Asset<'a>> + Clone {
        self.ids_in(pool).iter().map(|&id| &self.assets[id])
    }

    pub fn strays_in(&self, pool: &str) -> impl Iterator<Item = &'a Server> {
        self.strays.iter().copied().filter(move |server| server.labels.get(keys::POOL).is_some_and(|own| own == pool))
    }

    pub fn named(&self, name: &str) -> Option<AssetId> {
        self.assets.binary_search_by_key(&name, |asset| asset.name).ok()
    }

    /// How many machines count against the pool's `max`, and what they cost.
    pub fn usage(&self, scene: &Scene, pool: &str) -> (usize, Money) {
        let machines = self.in_pool(pool).filter(|asset| asset.counts()).map(Asset::monthly_cost);
        let costs = machines.chain(self.strays_in(pool).map(|server| scene.catalog.price_of(server)));
        costs.fold((0, Money::ZERO), |(count, total), cost| (count + 1, total + cost))
    }

    /// How many of the pool's strays are likely to count towards its `min` again.
    pub fn returning(&self, pool: &str) -> usize {
        self.strays_in(pool).filter(|server| self.returning.contains(&server.id)).count()
    }

    /// How many machines count towards the pool's `min`.
    pub fn staying(&self, pool: &str) -> usize {
        self.in_pool(pool).filter(|asset| asset.is_staying()).count()
    }
}

fn unseen_alive<'a>(scene: &Scene, assets: &[Asset<'a>]) -> Option<&'a str> {
    if assets.iter().any(|asset| matches!(asset.holding, Holding::Held(_) | Holding::Disowned(_))) {
        return None;
    }
    // A drained one may have been deleted just before the scaler restarted.
    let is_unseen = |asset: &&Asset| matches!(asset.holding, Holding::Gone(Absence::NotFound)) && !asset.is_drained();
    let mut unseen = assets.iter().filter(is_unseen);
    unseen.find(|asset| asset.node.is_some() && scene.is_alive(asset.name)).map(|asset| asset.name)
}

fn holding<'a>(scene: &Scene<'a>, machine: &Machine, labelled: Option<&'a Server>) -> Holding<'a> {
    let Some(purchase) = &machine.spec.server else { return Holding::Joined };
    let Some(project) = scene.project else { return Holding::Assumed };
    // A copy made from a snapshot can carry the same labels, but not the same name.
    let ordered = labelled.filter(|server| server.name == machine.name());
    let Some(id) = purchase.id else {
        return ordered.map_or(Holding::Ordering(project.calls.get(machine.name()).copied()), Holding::Held);
    };
    match (project.servers.get(&id), project.absent.get(&id)) {
        (Some(server), _) if project.owner.bought(server, machine) => Holding::Held(server),
        (Some(server), _) => Holding::Disowned(server),
        (None, Some(absence)) => match ordered.filter(|_| machine.spec.joined_at.is_none()) {
            Some(second) => Holding::Held(second),
            None if may_get_another_server(scene, machine) => Holding::Unconfirmed,
            None => Holding::Gone(*absence),
        },
        (None, None) => Holding::Unconfirmed,
    }
}

impl<'a> Asset<'a> {
    fn new(scene: &Scene<'a>, name: &'a str, machine: &'a Machine, holding: Holding<'a>) -> Self {
        let mut spec = machine.spec.clone();
        if let (Holding::Held(server), Some(purchase)) = (holding, &mut spec.server) {
            (purchase.id, purchase.reclaimed_from) = (Some(server.id), None);
        }
        let is_own = |node: &&Node| {
            let node_server = keys::cloud_server(&node.provider_id);
            match holding {
                // Only the node's own identity can report these stages.
                Holding::Joined => spec.joined_at.is_some() || machine.stage() >= Some(Stage::Registered),
                Holding::Assumed => true,
                Holding::Ordering(_) | Holding::Withdrawn => false,
                _ => node_server.is_none() || node_server == spec.server.as_ref().and_then(|purchase| purchase.id),
            }
        };
        let (pool, node) = (scene.cluster.pools.get(&spec.pool), scene.cluster.nodes.get(name).filter(is_own));
        Self { name, machine, pool, node, holding, spec, kept: None, removal_detail: None }
    }

    pub fn is_bought(&self) -> bool {
        self.spec.server.is_some()
    }

    pub fn is_disowned(&self) -> bool {
        matches!(self.holding, Holding::Disowned(_))
    }

    pub fn server_id(&self) -> Option<i64> {
        self.spec.server.as_ref()?.id
    }

    pub fn has_joined(&self) -> bool {
        self.node.is_some() || self.spec.joined_at.is_some()
    }

    /// Whether it counts against `max` and `monthlyBudget`. An invitation that nobody has used does not.
    pub fn counts(&self) -> bool {
        match self.holding {
            Holding::Joined => self.has_joined(),
            Holding::Withdrawn | Holding::Gone(Absence::DeletedByUs) => false,
            Holding::Gone(Absence::NotFound) => self.spec.removal.is_none(),
            _ => true,
        }
    }

    pub fn is_staying(&self) -> bool {
        let is_held = self.kept.as_ref().is_some_and(|why| why.reason == KeepReason::HeldForDebugging);
        self.counts() && self.spec.removal.is_none() && !is_held && self.verify_until().is_none()
    }

    /// Set for a server that was bought for `muster verify`.
    pub fn verify_until(&self) -> Option<&Time> {
        self.spec.server.as_ref()?.verify_until.as_ref()
    }

    /// What the cloud controller has had time to do for its Node, and has not done.
    pub fn overdue(&self, scene: &Scene) -> Option<Pending> {
        let pending = self.node?.pending?;
        scene.has_lasted(scene.settings.placement_patience, self.spec.joined_at.as_ref()?).then_some(pending)
    }

    pub fn is_ready(&self) -> bool {
        self.node.is_some_and(|node| node.ready)
    }

    pub fn is_powered_off(&self) -> bool {
        matches!(self.holding, Holding::Held(server) if server.power == Power::Off)
    }

    pub fn monthly_cost(&self) -> Money {
        self.spec.server.as_ref().map_or(Money::ZERO, |purchase| purchase.monthly_cost)
    }

    pub fn created(&self, scene: &Scene) -> Timestamp {
        self.machine.creation_timestamp().map_or(scene.now, |time| time.0)
    }

    /// A machine can be invited again long after its Machine was written.
    pub fn invited_at(&self, scene: &Scene) -> Timestamp {
        let renewed = self.machine.annotations().get(keys::INVITED_AT).and_then(|time| time.parse().ok());
        renewed.unwrap_or_else(|| self.created(scene))
    }

    /// When billing began.
    pub fn bought_at(&self, scene: &Scene) -> Timestamp {
        if let Holding::Held(server) = self.holding { server.created } else { self.created(scene) }
    }

    pub fn join_deadline(&self, scene: &Scene) -> Timestamp {
        scene.settings.join_deadline.after(self.created(scene))
    }

    /// A new server is given the benefit of the doubt until it has had time to take pods.
    pub fn is_warming(&self, scene: &Scene) -> bool {
        let patience = scene.settings.placement_patience;
        let until = self.spec.ready_at.as_ref().map_or(self.join_deadline(scene), |ready| patience.after(ready.0));
        self.is_bought() && !scene.has_passed(until)
    }

    pub fn is_rebooting(&self, scene: &Scene) -> bool {
        let cordoned_for_it =
            self.node.is_some_and(|node| node.cordon_cause.as_deref() == Some(CordonCause::Shutdown.as_str()));
        let since = self.machine.status.as_ref().and_then(|status| status.since.as_ref());
        // The time is the machine's own claim, so one far in the future counts for nothing.
        let recent = |since: &_| !scene.has_lasted(REBOOT, since) && since.0 <= REBOOT.after(scene.now);
        (self.machine.stage() == Some(Stage::ShuttingDown) || cordoned_for_it) && since.is_some_and(recent)
    }

    pub fn removal_reason(&self) -> Option<RemovalReason> {
        self.spec.removal.as_ref().map(|removal| removal.reason)
    }

    pub fn is_drained(&self) -> bool {
        self.spec.removal.as_ref().is_some_and(|removal| removal.drained_at.is_some())
    }

    /// Begins a removal, or gives a new reason to one that is under way.
    pub fn remove(&mut self, scene: &Scene, reason: RemovalReason, detail: String) {
        self.spec
            .removal
            .get_or_insert(Removal { reason, since: scene.stamp(), drained_at: None, power_off: false })
            .reason = reason;
        (self.kept, self.removal_detail) = (None, Some(detail));
    }

    pub fn reinstate(&mut self) {
        (self.spec.removal, self.spec.unneeded_since, self.spec.state) = (None, None, MachineState::Active);
    }

    /// Calls a removal off, and keeps the next from following at once.
    pub fn abandon_removal(&mut self, scene: &Scene, detail: String) {
        self.reinstate();
        self.spec.abandoned = Some(Setback { at: scene.stamp(), detail });
    }
}
