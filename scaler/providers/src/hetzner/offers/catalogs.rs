//! Turns Hetzner's types and prices into each pool's offers.

use std::{collections::BTreeMap, slice, sync::Arc};

use muster_model::{Catalog, NetworkLimit, Offer, ProviderStatus, Snapshot};
use muster_shared::resources::Member;

use super::{addresses, names, obstacles, pool::Pool, templates::Templates, warnings};
use crate::hetzner::state::State;

/// Hetzner's limit on a network's servers and load balancers.
const NETWORK_HOLDS: usize = 100;

pub fn catalogs(
    snapshot: &Snapshot,
    state: &State,
    provider: &Arc<ProviderStatus>,
    templates: &mut Templates,
) -> BTreeMap<String, Catalog> {
    let mut catalogs = BTreeMap::new();
    for (name, object) in &snapshot.cluster.pools {
        if let Some(hetzner) = &object.spec.hetzner {
            let pool = Pool { snapshot, state, name, object, settings: state.defaults.fill_in(hetzner) };
            catalogs.insert(name.clone(), Catalog { provider: provider.clone(), ..catalog(&pool, templates) });
        }
    }
    let mut of_servers = Vec::from_iter(warnings::of_unknown_costs(snapshot));
    if let Some(project) = &state.project {
        of_servers.extend(warnings::of_servers_without_firewall(&state.defaults, snapshot.cluster, project));
        of_servers.extend(warnings::of_other_cluster_names(project));
    }
    for (pool, warning) in of_servers {
        if let Some(catalog) = catalogs.get_mut(pool) {
            catalog.warnings.push(warning);
        }
    }
    catalogs
}

fn catalog(pool: &Pool, templates: &mut Templates) -> Catalog {
    let hetzner = pool.settings.hetzner;
    let own_offers = offers(pool, None, templates);
    let members = pool.object.spec.members.iter();
    let member_offers: Vec<_> = members.map(|member| offers(pool, Some(member), templates)).collect();
    let addresses = addresses::choose(pool);
    let unused_entries = names::unused(pool, &own_offers);
    let cause = match &unused_entries[..] {
        [] => format!("Hetzner offers none of {} in {}", hetzner.server_types.join(", "), hetzner.locations.join(", ")),
        unknown => unknown.join(", and "),
    };
    Catalog {
        why_empty: format!("{cause}: check serverTypes and locations"),
        obstacle: obstacles::of_pool(pool, addresses.as_ref().err()),
        warnings: warnings::of_pool(pool, own_offers.iter().chain(member_offers.iter().flatten())),
        unused_entries,
        name_template: hetzner.name_template.as_ref().unwrap_or(&pool.snapshot.settings.name_template).clone(),
        has_private_network: pool.settings.network.is_some(),
        addresses: addresses.unwrap_or_default(),
        network_limit: pool.network().map(|network| NetworkLimit {
            network: network.id.to_string(),
            holds: NETWORK_HOLDS,
            taken_by_others: network.servers.len() + network.load_balancers,
        }),
        offers: own_offers,
        member_offers,
        ..Catalog::default()
    }
}

fn offers(pool: &Pool, member: Option<&Member>, templates: &mut Templates) -> Vec<Offer> {
    let (hetzner, catalog) = (pool.settings.hetzner, &pool.state.catalog);
    let own_type = member.and_then(|member| member.server_type.as_ref());
    let own_location = member.and_then(|member| member.location.as_ref());
    let types: Vec<_> = catalog.matching(own_type.map_or(&hetzner.server_types[..], slice::from_ref)).collect();
    let has_ipv4 = pool.settings.public_ipv4;

    let mut offers = Vec::new();
    for location in own_location.map_or(&hetzner.locations[..], slice::from_ref) {
        let location = location.trim().to_lowercase();
        for server_type in types.iter().filter(|listed| listed.is_offered(&location, pool.snapshot.now)) {
            let Some(monthly_price) = catalog.monthly_price(server_type, &location, has_ipv4) else { continue };
            let Some(template) = templates.get(&server_type.name, &location) else { continue };
            offers.push(Offer {
                template,
                monthly_price: Some(monthly_price),
                hourly_price: catalog.hourly_price(server_type, &location, has_ipv4),
                seems_in_stock: server_type.seems_in_stock(&location),
                retires_at: server_type.retires_at(&location),
                obstacle: obstacles::of_offer(pool, server_type, &location),
            });
        }
    }
    offers.sort_by_key(|offer| offer.monthly_price);
    offers
}
