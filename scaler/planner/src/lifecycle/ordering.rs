//! Ordering a Machine's server exactly once. Hetzner has no idempotency key, but refuses a second server of
//! one name, so an order whose outcome is unknown is looked up by name and then sent again under that name.

use jiff::Timestamp;
use kube::ResourceExt;
use muster_shared::{
    keys,
    resources::{Machine, Subnet},
    values::{NameOrId, Period},
};

use super::groups::Groups;
use crate::{
    inventory::{Asset, Holding, Inventory},
    market::{Market, Offer},
    plan::Order,
    scene::Scene,
    snapshot::{Call, Lookup, ORDER_SETTLES},
};

const MOST_IN_FLIGHT: usize = 10;
/// Each attempt has a ticket of its own, since any of them may be the one that made the server.
const MOST_ATTEMPTS: usize = 8;

/// After an outage, a server ordered later than this would miss its deadline, and be paid for in vain.
fn last_order_at(scene: &Scene, machine_created: Timestamp) -> Timestamp {
    Period(scene.settings.join_deadline.0 / 2).after(machine_created)
}

/// Only its name keeps a repeated order from making a second server, and deleting the first sets the name free.
pub fn may_get_another_server(scene: &Scene, machine: &Machine) -> bool {
    let created = machine.creation_timestamp().map_or(scene.now, |time| time.0);
    machine.spec.joined_at.is_none()
        && machine.spec.tickets.len() > 1
        && !scene.has_passed(ORDER_SETTLES.after(last_order_at(scene, created)))
}

/// The offer that a Machine was written for, while it can be bought.
fn offer_of<'m, 'a>(scene: &Scene, market: &'m Market<'a>, asset: &Asset) -> Option<&'m Offer<'a>> {
    let (stall, purchase) = (market.stalls.get(asset.spec.pool.as_str())?, asset.spec.server.as_ref()?);
    if scene.has_passed(last_order_at(scene, asset.created(scene))) {
        return None;
    }
    let mut offers = stall.offers.iter().chain(stall.member_offers.iter().flatten());
    let offer =
        offers.find(|offer| offer.server_type.name == purchase.server_type && offer.location == purchase.location)?;
    (offer.obstacle.is_none() && asset.spec.removal.is_none() && asset.spec.tickets.len() < MOST_ATTEMPTS)
        .then_some(offer)
}

/// Gives up Machines that have no server and will get none, so that the same pass can choose again.
pub fn withdraw_hopeless_orders(scene: &Scene, market: &Market, inventory: &mut Inventory) {
    for asset in inventory.assets.iter_mut().filter(|_| scene.staleness().is_none()) {
        let Holding::Ordering(call) = asset.holding else { continue };
        let has_no_server = match call {
            None => asset.spec.tickets.is_empty(),
            Some(Call::Unknown { since, missing_at }) => missing_at.is_some_and(|at| at >= ORDER_SETTLES.after(since)),
            Some(_) => false,
        };
        if call == Some(Call::Refused) || (has_no_server && offer_of(scene, market, asset).is_none()) {
            asset.holding = Holding::Withdrawn;
            asset.spec.removal = None;
        }
    }
}

/// Lets only so many orders be under way at once.
pub struct Desk<'s, 'a> {
    scene: &'s Scene<'a>,
    in_flight: usize,
    pub groups: Groups,
}

impl<'s, 'a> Desk<'s, 'a> {
    pub fn new(scene: &'s Scene<'a>, inventory: &Inventory) -> Self {
        let calls = scene.project.iter().flat_map(|project| project.calls.values());
        Self {
            scene,
            in_flight: calls.filter(|call| **call == Call::InFlight).count(),
            groups: Groups::new(scene, inventory),
        }
    }

    /// Notes on the Machine what its server is ordered with.
    pub fn order_for(&mut self, market: &Market, asset: &mut Asset) -> Option<Order> {
        let (scene, attempts) = (self.scene, asset.spec.tickets.len());
        let is_due = match asset.holding {
            Holding::Ordering(None) => attempts == 0,
            Holding::Ordering(Some(Call::Unknown { since, missing_at: Some(_) })) => {
                scene.has_passed(Period::seconds(1 << attempts.min(MOST_ATTEMPTS)).after(since))
            }
            _ => false,
        };
        let project = scene.project?;
        let most = if project.token_in_doubt || project.orders_in_doubt { 1 } else { MOST_IN_FLIGHT };
        let offer = (is_due && self.in_flight < most).then(|| offer_of(scene, market, asset))??;
        let mut order = order(scene, market, asset, offer)?;
        let (purchase, hetzner) = (asset.spec.server.as_mut()?, offer.pool.spec.hetzner.as_ref()?);
        if hetzner.spread && purchase.placement_group.is_none() {
            purchase.placement_group = Some(self.groups.take_place(offer.pool_name)?);
        }
        // A create request cannot name a subnet, so such a server is made stopped, and attached afterwards.
        if let Some(range) = hetzner.subnet.clone() {
            purchase.to_attach = order.network.take().map(|network| Subnet { network, range });
        }
        (order.start, order.placement_group) = (purchase.to_attach.is_none(), purchase.placement_group);
        purchase.image = Some(order.image);
        self.in_flight += 1;
        Some(order)
    }
}

fn order(scene: &Scene, market: &Market, asset: &Asset, offer: &Offer) -> Option<Order> {
    let (project, recipe, arch) =
        (scene.project?, market.stalls.get(offer.pool_name)?.recipe, offer.server_type.architecture);
    let ids = |names: &[NameOrId], kind: fn(NameOrId) -> Lookup| {
        names.iter().filter_map(|name| Some(project.found(&kind(name.clone()))?.id)).collect()
    };
    let network = recipe.network_in(project);
    let mut labels = recipe.hetzner.labels.clone();
    labels.extend(project.owner.labels());
    labels.insert(keys::POOL.into(), offer.pool_name.into());
    labels.extend(asset.spec.member.clone().map(|member| (keys::MEMBER.into(), member)));
    labels.insert(keys::MACHINE_UID.into(), asset.machine.metadata.uid.clone()?);
    Some(Order {
        server_url: scene.settings.server_url(scene.cluster)?,
        other_server_urls: scene.settings.other_server_urls(scene.cluster),
        name: asset.name.into(),
        server_type: offer.server_type.name.clone(),
        location: offer.location.clone(),
        arch,
        image: project.found(&Lookup::Image(recipe.image.clone(), arch))?.id,
        ssh_keys: ids(recipe.ssh_keys, Lookup::SshKey),
        firewalls: ids(recipe.firewalls, Lookup::Firewall),
        network: network.map(|network| network.id),
        gateway: network
            .filter(|network| !recipe.public_ipv4 && (network.routes_out || !recipe.public_ipv6))
            .and_then(|network| network.gateway),
        start: true,
        placement_group: None,
        public_ipv4: recipe.public_ipv4,
        public_ipv6: recipe.public_ipv6,
        labels,
    })
}
