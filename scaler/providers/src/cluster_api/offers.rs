//! Each of a pool's MachineDeployments as one offer.

use std::{collections::BTreeMap, sync::Arc};

use kube::ResourceExt;
use muster_model::{Bounds, Catalog, Obstacle, Offer, PoolWarning, ProviderStatus, Why, printable};
use muster_shared::resources::{ClusterApiMachine, ClusterApiSettings, Purchase};

use super::{
    deployment::key,
    state::{Origin, State},
    view::View,
};

/// Nodes get their names from Cluster API, so this names only Muster's own Machines.
const NAME_TEMPLATE: &str = "{pool}-{suffix}";

pub fn catalog(
    state: &State,
    views: &BTreeMap<String, View>,
    provider: Arc<ProviderStatus>,
    pool: &str,
    settings: &ClusterApiSettings,
) -> Catalog {
    let namespace = &settings.namespace;
    let in_cluster_api = ClusterApiMachine { namespace: namespace.clone(), ..ClusterApiMachine::default() };
    let mut catalog = Catalog {
        provider,
        name_template: NAME_TEMPLATE.into(),
        purchase: Purchase { cluster_api: Some(in_cluster_api), ..Purchase::default() },
        ..Catalog::default()
    };
    for entry in &settings.machine_deployments {
        match views.get(&key(namespace, &entry.name)) {
            Some(view) => add(&mut catalog, state.origin, view, pool),
            None => catalog.unused_entries.push(not_found(state, namespace, &entry.name)),
        }
    }
    catalog.why_empty = catalog.unused_entries.join("; ");
    // If nothing else is left, the pool's Ready condition says so.
    if catalog.offers.iter().any(|offer| offer.obstacle.is_none()) {
        let obstacles = catalog.offers.iter().filter_map(|offer| offer.obstacle.as_ref());
        catalog.warnings = obstacles.map(|why| PoolWarning::OffersRuledOut.because(&why.detail)).collect();
    }
    catalog
}

fn not_found(state: &State, namespace: &str, name: &str) -> String {
    let known = state.namespaces.get(namespace).into_iter().flat_map(|objects| objects.deployments.keys());
    let advice = match known.min_by_key(|known| strsim::levenshtein(known, name)) {
        Some(known) if strsim::levenshtein(known, name) <= 2 => format!("correct it, perhaps to {known}"),
        _ if state.origin == Origin::Files => "add it to the files, with its namespace".into(),
        _ => "correct its name or namespace, and check that the scaler reads the right management cluster".into(),
    };
    format!("there is no MachineDeployment {}: {advice}", key(namespace, name))
}

fn add(catalog: &mut Catalog, origin: Origin, view: &View, pool: &str) {
    let deployment = &view.deployment;
    if let Some(other) = view.pool.map(ResourceExt::name_any).filter(|owner| owner != pool) {
        let entry = format!("{} is scaled by pool {other}: take it off one of the two lists", deployment.title());
        return catalog.unused_entries.push(entry);
    }
    catalog.has_surge |= deployment.is_rolling_out() || deployment.is_shrinking();
    catalog.measured_nodes.extend(view.measured.clone().map(|node| (deployment.name.into(), node)));
    if let Ok((min, max)) = deployment.object.bounds() {
        let count = deployment.object.replicas as usize + view.matching.unsent.len();
        let bounds = Bounds { owner: deployment.title(), min: min as usize, max: max.map(|max| max as usize), count };
        catalog.bounds.insert(deployment.name.into(), bounds);
    }
    match &view.template {
        Ok(template) => catalog.offers.push(Offer {
            template: template.clone(),
            monthly_price: view.price(),
            hourly_price: None,
            seems_in_stock: !view.history.is_doubted(view.snapshot.now),
            retires_at: None,
            obstacle: obstacle(origin, view),
        }),
        Err(fault) if fault.is_empty() => {}
        Err(fault) => catalog.unused_entries.push(fault.clone()),
    }
}

fn obstacle(origin: Origin, view: &View) -> Option<Why<Obstacle>> {
    let deployment = &view.deployment;
    if let Some(cause) = deployment.why_paused() {
        return Some(Obstacle::Paused.because(cause));
    }
    if let Some(cause) = deployment.why_its_count_is_fixed() {
        return Some(Obstacle::CountWrittenBack.because(cause));
    }
    if let Some(cause) = why_unusable(origin, view) {
        return Some(Obstacle::MachineDeploymentUnusable.because(cause));
    }
    // The next offer is tried in the very pass that gives a machine up.
    let just_failed = || view.new_failures().next().map(|(_, cause)| Obstacle::JoinsFailing.because(cause));
    view.history.obstacle(view.snapshot.now).or_else(just_failed)
}

fn why_unusable(origin: Origin, view: &View) -> Option<String> {
    let (deployment, title) = (&view.deployment, view.deployment.title());
    if let Err(fault) = deployment.object.bounds() {
        return Some(format!("{title} {fault}"));
    }
    if view.is_being_released {
        return Some(format!("another pool still has Machines of {title}: wait until it has let go of them"));
    }
    if let Some(node) = node_elsewhere(view).filter(|_| origin != Origin::Files) {
        let node = printable(node);
        return Some(format!("no Node of {title}, such as {node}, is in this cluster: list only this cluster's own"));
    }
    if view.is_stalled() && deployment.live_count() < deployment.object.replicas {
        // A MachineSet makes no successor for a machine until that has gone.
        let advice = match deployment.machines.iter().find(|machine| machine.is_deleting) {
            Some(machine) => format!("see what holds up the deletion of its Machine {}", machine.name),
            None => "see the conditions of its MachineSet".into(),
        };
        return Some(format!("{}: {advice}", deployment.why_not_steady()));
    }
    deployment.why_it_is_out_of_reach()
}

/// Set if Cluster API has found Nodes for it, and none has ever been seen here.
fn node_elsewhere<'v>(view: &'v View) -> Option<&'v String> {
    let has_joined = view.matching.matched.iter().any(|(own, _)| own.spec.joined_at.is_some())
        || view.deployment.live().any(|machine| view.nodes.of(machine).is_some());
    if has_joined { None } else { view.deployment.live().find_map(|machine| machine.node_ref.as_ref()) }
}
