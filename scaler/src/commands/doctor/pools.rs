//! What is wrong with the pools. The planner knows most of it.

use muster_model::{Obstacle, PoolWarning, Why};
use muster_planner::Checkup;
use muster_providers::hetzner::Found;

use super::{
    finding::{Check, Finding},
    ranges::Ranges,
};
use crate::commands::live::Live;

pub fn check(live: &Live, checkup: &Checkup, ranges: &Ranges) -> Vec<Finding> {
    let mut findings = Vec::new();
    if live.cluster.pools.is_empty() {
        findings.push(Check::Pools.warning("there is no NodePool", "apply one, or make some with `muster import`"));
    }
    for examined in &checkup.pools {
        let name = &examined.name;
        let Some(pool) = live.cluster.pools.get(name) else { continue };
        let Some(settings) = pool.spec.hetzner.as_ref().map(|hetzner| live.state.defaults.fill_in(hetzner)) else {
            continue;
        };
        findings.extend(examined.obstacles.iter().map(|why| obstacle(name, why)));
        // Only the scaler knows what Hetzner has refused it.
        let conditions =
            pool.status.iter().flat_map(|status| &status.conditions).filter(|_| examined.obstacles.is_empty());
        findings.extend(conditions.filter(|it| it.type_ == "Ready" && it.status == "False").map(|it| {
            Check::Pools.warning(format!("the scaler says of pool {name}: {}", it.message), look_up(&it.reason))
        }));
        let correct = "correct serverTypes or locations; `hcloud server-type list` shows what there is";
        findings.extend(
            examined
                .unused_entries
                .iter()
                .map(|entry| Check::ServerTypes.warning(format!("pool {name}: {entry}"), correct)),
        );
        findings.extend(examined.offers.iter().filter_map(|offer| {
            let (server_type, location, day) = (&offer.server_type, &offer.location, offer.retires_at?.strftime("%F"));
            let detail = format!("pool {name}: Hetzner retires {server_type} in {location} on {day}");
            Some(Check::ServerTypes.warning(detail, "add its successor to serverTypes"))
        }));
        if !examined.offers.is_empty() && examined.offers.iter().all(|offer| !offer.seems_in_stock) {
            let detail = format!("pool {name}: Hetzner shows all of its types as unavailable");
            findings.push(Check::ServerTypes.warning(detail, "allow more serverTypes or locations"));
        }
        findings.extend(examined.faults.iter().map(|why| {
            let (cause, fix) = why.detail.rsplit_once(": ").unwrap_or((&why.detail, "correct it"));
            Check::Pools.problem(format!("pool {name}: {cause}"), fix)
        }));
        findings.extend(examined.warnings.iter().map(|why| pool_warning(name, why)));
        if let Some(network) = live.state.project.as_ref().and_then(|project| settings.network_in(project)) {
            let place = Place { pool: name, network, subnet: settings.hetzner.subnet.as_ref() };
            findings.extend(place.overlaps(ranges));
        }
    }
    let beyond = "remove servers from it, or carry pod traffic over WireGuard and give new pools `network: \"\"`";
    findings.extend(checkup.crowded_networks.iter().map(|detail| Check::NetworkRoom.warning(detail, beyond)));
    findings.extend(checkup.orphans.iter().map(|detail| Check::Pools.warning(detail, "muster teardown --orphans")));
    findings
}

fn obstacle(pool: &str, why: &Why<Obstacle>) -> Finding {
    let check = match why.reason {
        Obstacle::NothingOnOffer | Obstacle::ImageTooLarge => Check::ServerTypes,
        Obstacle::OutsideNetworkZone => Check::NetworkZone,
        _ => Check::Pools,
    };
    // The planner ends each of these with the next step.
    let ends_in_fix = matches!(
        why.reason,
        Obstacle::NothingOnOffer
            | Obstacle::NotInProject
            | Obstacle::ImageTooLarge
            | Obstacle::OutsideNetworkZone
            | Obstacle::ProfileMissing
            | Obstacle::BadProfile
            | Obstacle::VersionSkew
            | Obstacle::NoAddress
            | Obstacle::NoNetwork
            | Obstacle::NoRouteToK3s
            | Obstacle::AddressesUnclear
            | Obstacle::NoPodNetwork
            | Obstacle::NoPodRoute
            | Obstacle::CloudControllerUnclear
            | Obstacle::BadNameTemplate
            | Obstacle::BudgetTooLow
            | Obstacle::Paused
    );
    match why.detail.split_once(": ").filter(|_| ends_in_fix) {
        Some((cause, fix)) if why.reason == Obstacle::Paused => check.warning(cause, fix),
        Some((cause, fix)) => check.problem(format!("pool {pool}: {cause}"), fix),
        None => check.problem(format!("pool {pool}: {}", why.detail), look_up(why.reason.as_str())),
    }
}

fn pool_warning(pool: &str, why: &Why<PoolWarning>) -> Finding {
    let check = match why.reason {
        PoolWarning::NoFirewall => Check::Firewalls,
        PoolWarning::NoSshKey => Check::SshKeys,
        PoolWarning::ImageDeprecated
        | PoolWarning::OtherClusterName
        | PoolWarning::BadKubeletArg
        | PoolWarning::UnknownCost => Check::Pools,
        PoolWarning::OffersRuledOut | PoolWarning::UnknownName => Check::ServerTypes,
        PoolWarning::NoSteering => Check::Rbac,
    };
    let (cause, fix) = why.detail.rsplit_once(": ").unwrap_or((&why.detail, "see docs/troubleshooting.md"));
    check.warning(format!("pool {pool}: {cause}"), fix)
}

fn look_up(reason: &str) -> String {
    format!("see {reason} in docs/troubleshooting.md")
}

/// Where a pool's servers get their private addresses.
struct Place<'p> {
    pool: &'p str,
    network: &'p Found,
    subnet: Option<&'p String>,
}

impl Place<'_> {
    fn subnets(&self) -> impl Iterator<Item = &String> {
        self.network.subnets.iter().filter(|range| self.subnet.is_none_or(|chosen| chosen == *range))
    }

    fn overlaps(&self, ranges: &Ranges) -> Vec<Finding> {
        let findings = self.subnets().filter_map(|subnet| {
            let (what, range) = ranges.overlapping(subnet)?;
            Some(Check::AddressRanges.problem(
                format!("pool {}: the subnet {subnet} overlaps the {what} range {range}", self.pool),
                format!("set hetzner.subnet to a subnet outside {range}"),
            ))
        });
        findings.collect()
    }
}
