//! Puts every node, every server on its way and every placed pod into the scheduler model.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use foldhash::HashMap;
use muster_shared::{
    drain::{CordonCause, OVERDUE},
    keys,
    resources::{Taint, TaintEffect},
    values::Period,
};

use super::{
    fit::{Access, Host, HostId, Site, TenantId, World},
    inventory::{Asset, Inventory},
    lessons::Memory,
    lifecycle::{self, TO_BE_DELETED},
    scene::Scene,
    template::{GIB, Template},
};
use crate::snapshot::{Binding, Keeper, Node, Pod};

const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
/// How the keys begin that Kubernetes and well-known add-ons keep on a node until it is fit for pods.
const PASSING_TAINTS: [&str; 6] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "readiness.k8s.io/",
    "cni.istio.io/not-ready",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
];
/// A pod that stops within this time frees its room sooner than a server could be had.
const STOPS_SOON: Period = Period::seconds(60);

pub struct Layout<'a> {
    pub world: World<'a>,
    /// By asset.
    pub host_of: Vec<Option<HostId>>,
    /// Pods on machines that are leaving. They are in no host, and need room elsewhere.
    pub displaced: BTreeSet<TenantId>,
    /// Waiting pods for which the scheduler has chosen a node already.
    pub promised: BTreeMap<TenantId, HostId>,
}

impl<'a> Layout<'a> {
    pub fn new(scene: &Scene<'a>, inventory: &Inventory<'a>, memory: &Memory) -> Self {
        let mut world = World::new(scene.tenants);
        world.barred = Rc::new(memory.barred());
        let host_of = vec![None; inventory.assets.len()];
        let mut layout = Self { world, host_of, displaced: BTreeSet::new(), promised: BTreeMap::new() };
        let mut by_name = HashMap::default();
        for (name, node) in &scene.cluster.nodes {
            let owner = inventory.named(name).filter(|&id| inventory.assets[id].node.is_some());
            let asset = owner.map(|id| &inventory.assets[id]);
            let host = layout.add_node(scene, memory, name, node, asset);
            by_name.insert(name.as_str(), host);
            owner.into_iter().for_each(|id| layout.host_of[id] = Some(host));
        }
        for (id, asset) in inventory.assets.iter().enumerate() {
            let is_coming =
                !asset.has_joined() && asset.is_staying() && asset.kept.is_none() && asset.is_warming(scene);
            if let Some(site) = is_coming.then(|| expected_site(scene, memory, asset)).flatten() {
                let mut host = Host::new(site, Access::Soon, scene.tenants);
                host.expect_daemons(scene.tenants);
                layout.host_of[id] = Some(layout.world.push(host));
            }
        }
        layout.keep_promises(scene, &by_name);
        layout
    }

    fn add_node(
        &mut self,
        scene: &Scene<'a>,
        memory: &Memory,
        name: &str,
        node: &Node,
        asset: Option<&Asset>,
    ) -> HostId {
        let mut site = actual_site(scene, name, node);
        let mut access = if node.ready { Access::Open } else { Access::Closed };
        let rebooting = asset.is_some_and(|asset| asset.is_rebooting(scene));
        if let Some(asset) = asset {
            anticipate(scene, memory, asset, node, &mut site);
            if asset.spec.removal.is_some() || asset.verify_until().is_some() {
                access = Access::Closed;
            } else if rebooting || (asset.spec.ready_at.is_none() && asset.is_warming(scene)) {
                let by_a_person =
                    |taint: &Taint| taint.key == UNSCHEDULABLE && node.cordoned && node.cordon_cause.is_none();
                site.taints.retain(|taint| by_a_person(taint) || !is_passing(taint, asset));
                access = Access::Soon;
            }
        }
        let leaving = asset.is_some_and(|asset| asset.spec.removal.is_some());
        let mut host = Host::new(site, access, scene.tenants);
        for &tenant in scene.residents(name) {
            let pod = scene.tenants[tenant].pod;
            if leaving && needs_room_elsewhere(pod) && pod.keeper != Keeper::Nobody {
                self.displaced.insert(tenant);
            } else if !pod.stops_by.is_some_and(|deadline| rebooting || leaving || stops_soon(scene, deadline)) {
                host.take(tenant, scene.tenants);
            }
        }
        host.expect_daemons(scene.tenants);
        self.world.push(host)
    }

    fn keep_promises(&mut self, scene: &Scene, by_name: &HashMap<&str, HostId>) {
        for id in scene.tenants.pods() {
            let tenant = &scene.tenants[id];
            let chosen = match &tenant.pod.binding {
                Binding::Nominated(node) => Some(node.as_str()),
                Binding::Untried | Binding::Unschedulable { .. } => tenant.storage.selected_node,
                Binding::Bound(_) | Binding::Gated(_) => None,
            };
            let host = chosen.and_then(|node| by_name.get(node)).filter(|_| tenant.pod.keeper != Keeper::Node);
            if let Some(&host) = host {
                self.world.place(id, host);
                self.promised.insert(id, host);
            }
        }
    }
}

/// Whether a pod like it may want a node after it has been evicted.
pub fn needs_room_elsewhere(pod: &Pod) -> bool {
    matches!(pod.keeper, Keeper::Controller | Keeper::Job | Keeper::Nobody)
        && pod.stops_by.is_none()
        && !pod.is_expendable()
}

fn stops_soon(scene: &Scene, deadline: jiff::Timestamp) -> bool {
    deadline <= STOPS_SOON.after(scene.now) && !scene.has_passed(OVERDUE.after(deadline))
}

/// A taint that a starting node loses without Muster's doing.
pub fn is_passing(taint: &Taint, asset: &Asset) -> bool {
    PASSING_TAINTS.iter().any(|prefix| taint.key.starts_with(prefix))
        // Cilium and several CSI drivers.
        || taint.key.ends_with("/agent-not-ready")
        || asset.spec.node.startup_taints.iter().any(|startup| startup.same_slot(taint))
}

fn actual_site(scene: &Scene, name: &str, node: &Node) -> Site {
    let mut site = Site {
        name: name.into(),
        labels: node.labels.clone(),
        taints: node.taints.clone(),
        allocatable: node.allocatable.clone(),
        volume_limits: scene.cluster.volume_limits.get(name).cloned().unwrap_or_default(),
        ..Site::default()
    };
    site.labels.entry(keys::HOSTNAME.into()).or_insert_with(|| name.into());
    if node.cordoned && !node.has_taint(UNSCHEDULABLE) {
        site.taints.push(Taint { key: UNSCHEDULABLE.into(), value: String::new(), effect: TaintEffect::NoSchedule });
    }
    site
}

fn expected_site(scene: &Scene, memory: &Memory, asset: &Asset) -> Option<Site> {
    let purchase = asset.spec.server.as_ref()?;
    let server_type = scene.catalog.server_type(&purchase.server_type)?;
    let template = Template {
        name: asset.name,
        pool: &asset.spec.pool,
        node: &lifecycle::wanted_settings(asset),
        server_type,
        location: &purchase.location,
        measured: memory.measured(&asset.spec.pool, &server_type.name),
    };
    Some(template.site(scene))
}

/// Makes a machine's site what it is about to be, so that nothing is bought in the meantime.
fn anticipate(scene: &Scene, memory: &Memory, asset: &Asset, node: &Node, site: &mut Site) {
    lifecycle::settings_edit(asset, node).apply_to(&mut site.labels, &mut site.taints);
    // Whether a machine is leaving shows in its access. Its marks would outlast a removal that is called off.
    let cordoned_to_leave = node.cordon_cause.as_deref() == Some(CordonCause::Removal.as_str());
    site.taints.retain(|taint| taint.key != TO_BE_DELETED && !(cordoned_to_leave && taint.key == UNSCHEDULABLE));
    site.bought_as = asset.spec.server.as_ref().map(|purchase| (asset.spec.pool.clone(), purchase.server_type.clone()));
    // Room that a node only claims to have must not get another machine removed.
    if let Some(listed) =
        asset.spec.server.as_ref().and_then(|purchase| scene.catalog.server_type(&purchase.server_type))
    {
        site.allocatable.cpu = site.allocatable.cpu.min(i64::from(listed.cores) * 1000);
        site.allocatable.memory = site.allocatable.memory.min((listed.memory * GIB) as i64);
    }
    if let Some(expected) = asset.is_warming(scene).then(|| expected_site(scene, memory, asset)).flatten() {
        site.labels = expected.labels.into_iter().chain(std::mem::take(&mut site.labels)).collect();
        site.volume_limits =
            expected.volume_limits.into_iter().chain(std::mem::take(&mut site.volume_limits)).collect();
        if site.allocatable.cpu == 0 {
            site.allocatable = expected.allocatable;
        }
    }
}
