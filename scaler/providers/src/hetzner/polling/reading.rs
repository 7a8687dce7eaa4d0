//! Reads from Hetzner whatever is due.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use muster_model::{Absence, Cluster, Obstacle, Power, Settings};
use muster_shared::{
    keys,
    resources::{Machine, NodePool},
    values::Period,
};
use tokio::time::Instant;

use super::{discovery, poller::Poller};
use crate::hetzner::{
    api::{Catalog, Cause, Fault, Filter, Hetzner, Lookup},
    defaults::{Defaults, Discovered},
    order_limit,
    project::{Answer, Call, PauseCause, Project, is_about_groups},
    state::State,
};

/// Of the project's 3,600 requests an hour, this many are left to its other tools.
const RESERVE: u32 = 300;
const THRIFT: Period = Period::minutes(10);
/// Between two listings, while a server is changing.
const LONGEST_PAUSE: Period = Period::seconds(20);
/// How many listing intervals each kind of answer is good for.
const CATALOG_LASTS: u32 = 15;
const FOUND_LASTS: u32 = 30;
const MISSING_LASTS: u32 = 2;
/// Only its Node, or another listing, shows that one has missed a server without a Machine.
/// Such a server may be all that stands between the first orders and a budget.
const EXTRA_FIRST_LISTINGS: usize = 2;
/// A request that is still wanted has been sent again by then.
const REFUSAL_LASTS: Period = Period::minutes(15);

/// One round of reading.
pub(super) struct Reading<'r, H> {
    pub poller: &'r mut Poller,
    pub hetzner: &'r H,
    settings: &'r Settings,
    defaults: &'r mut Defaults,
    pub cluster: &'r Cluster,
    catalog: &'r mut Catalog,
    pub project: &'r mut Project,
    pub now: Timestamp,
}

impl Poller {
    /// Returns when there is more to read. A failure makes the view stale, until a later round has read all that is due.
    pub async fn refresh(
        &mut self,
        hetzner: &impl Hetzner,
        state: &mut State,
        cluster: &Cluster,
        settings: &Settings,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let State { defaults, catalog, project: Some(project) } = state else { return None };
        forget_the_departed(project, cluster, now);
        self.failing_calls.retain(|name, _| is_about_groups(name) || cluster.machines.contains_key(name));
        self.failing_orders.retain(|pool, _| cluster.pools.contains_key(pool));
        self.notice_new_token(hetzner, project);
        self.next_read = None;
        if self.retry.is_some_and(|retry| !self.is_due(retry.until, now)) {
            return self.next_read;
        }
        let began = Instant::now();
        let mut read =
            Reading { poller: self, hetzner, settings, defaults, cluster, catalog, project, now }.read().await;
        if self.notice_new_token(hetzner, project) {
            read = Err(Fault::unknown("the token changed meanwhile"));
        }
        if read.is_err() || began.elapsed() >= order_limit::SLOW.0 {
            project.order_limit.note_trouble(now);
        }
        match read {
            Ok(()) => {
                project.stale = None;
                self.retry = None;
            }
            Err(fault) => {
                project.stale = Some(format!("the cloud view is stale: {fault}"));
                self.listed_at = None;
                self.next_read =
                    Some(self.retry.get_or_insert_default().fail(Period::seconds(1), settings.list_interval, now));
            }
        }
        self.next_read
    }

    /// A new token may even be for another project, so all that the last one has shown is read again.
    fn notice_new_token(&mut self, hetzner: &impl Hetzner, project: &mut Project) -> bool {
        let token_changes = Some(hetzner.usage().token_changes);
        if token_changes == self.token_changes {
            return false;
        }
        project.pauses.retain(|_, pause| pause.cause != PauseCause::Token);
        project.calls.retain(|_, call| !matches!(call, Call::Resting { .. } | Call::Refused));
        project.taken_names.clear();
        project.refused_acts.clear();
        for call in project.calls.values_mut() {
            if let Call::Unknown { missing_at, .. } = call {
                *missing_at = None;
            }
        }
        project.absent.retain(|_, absence| *absence != Absence::NotFound);
        project.lookups.clear();
        self.token_changes = token_changes;
        self.failing_calls.clear();
        self.listed_at = None;
        self.has_listed = false;
        self.groups_at = None;
        self.discovered_at = None;
        self.retry = None;
        true
    }

    pub(super) fn is_due(&mut self, moment: Timestamp, now: Timestamp) -> bool {
        if moment > now {
            self.next_read = Some(self.next_read.map_or(moment, |earlier| earlier.min(moment)));
        }
        moment <= now
    }
}

/// The server that a Machine names, or that a joined one claims to be.
fn server_of(machine: &Machine) -> Option<i64> {
    match &machine.spec.server {
        Some(purchase) => purchase.id.filter(|_| purchase.cluster_api.is_none()),
        None => machine.status.as_ref()?.hetzner_id.filter(|id| *id > 0 && machine.spec.in_project.is_none()),
    }
}

fn forget_the_departed(project: &mut Project, cluster: &Cluster, now: Timestamp) {
    let named: BTreeSet<_> = cluster.machines.values().filter_map(server_of).collect();
    project.absent.retain(|id, _| named.contains(id));
    project.refused_acts.retain(|id, (_, at)| named.contains(id) && now < REFUSAL_LASTS.after(*at));
    project.last_changing.retain(|id, _| named.contains(id));
    project.failed.retain(|id, _| project.servers.contains_key(id));
    project
        .calls
        .retain(|name, call| *call == Call::InFlight || is_about_groups(name) || cluster.machines.contains_key(name));
    project.taken_group_names.retain(|name| project.groups.iter().all(|group| group.name != *name));
    project.resets.retain(|id, _| named.contains(id));
    project.pauses.retain(|(pool, _), _| cluster.pools.contains_key(pool));
    project.sold_out.retain(|_, until| *until > now);
}

impl<H: Hetzner> Reading<'_, H> {
    async fn read(mut self) -> Result<(), Fault> {
        if self.has_expired(self.poller.catalog_at, self.intervals(CATALOG_LASTS)) {
            *self.catalog = self.hetzner.catalog().await?;
            self.poller.catalog_at = Some(self.now);
        }
        if self.is_listing_due() {
            self.follow_actions().await;
            if !self.poller.has_listed {
                for _ in 0..EXTRA_FIRST_LISTINGS {
                    self.list().await?;
                }
                self.find_by_nodes().await?;
                self.find_by_unreadable_machines().await?;
            }
            self.list().await?;
            self.poller.has_listed = true;
        }
        self.confirm_by_id().await?;
        self.search_by_name().await?;
        self.discover_defaults().await?;
        self.look_up_what_pools_name().await?;
        self.list_groups().await?;
        self.is_listing_due();
        Ok(())
    }

    fn intervals(&self, count: u32) -> Period {
        Period(self.settings.list_interval.max(Period::seconds(1)).0.saturating_mul(count))
    }

    /// What was never read is due at once. Reading it again is optional, and waits while requests are scarce.
    fn has_expired(&mut self, read_at: Option<Timestamp>, lasts: Period) -> bool {
        let Some(read_at) = read_at else { return true };
        let expires = lasts.after(read_at);
        self.poller.is_due(self.poller.thrifty_until.map_or(expires, |until| until.max(expires)), self.now)
    }

    /// A server that is starting is paid for and has a deadline, so it is followed even while requests are scarce.
    fn is_listing_due(&mut self) -> bool {
        let starting_since = self.poller.listed_at.filter(|_| !self.project.actions.is_empty());
        self.has_expired(self.poller.listed_at, self.listing_interval())
            || starting_since.is_some_and(|listed| self.poller.is_due(LONGEST_PAUSE.after(listed), self.now))
    }

    /// While a server is changing, the pauses double from a second.
    fn listing_interval(&self) -> Period {
        let awaits_address = |machine: &Machine| {
            let has_none = machine.spec.private_network.as_ref().is_some_and(|network| network.address.is_none());
            has_none && machine.spec.removal.is_none() && server_of(machine).is_some()
        };
        let is_changing = !self.project.actions.is_empty() || self.cluster.machines.values().any(awaits_address);
        let changing_for =
            self.poller.changing_since.zip(self.poller.listed_at).map(|(since, listed)| Period::between(since, listed));
        // Nothing is ordered during a listing, so a burst is interrupted seldom.
        let is_busy = self.project.calls.values().any(|call| *call == Call::InFlight);
        let least = if self.poller.changing_since.is_none() || is_busy { 5 } else { 1 };
        let pause = changing_for.unwrap_or_default().max(Period::seconds(least));
        if is_changing { pause.min(LONGEST_PAUSE).min(self.intervals(1)) } else { self.intervals(1) }
    }

    /// If this fails, the join deadline still catches a server that never starts.
    async fn follow_actions(&mut self) {
        self.project.actions.retain(|_, server| self.project.servers.contains_key(server));
        let ids: Vec<_> = self.project.actions.keys().copied().collect();
        let Ok(actions) = self.hetzner.actions(&ids).await else { return };
        let mut running = BTreeMap::new();
        for action in actions {
            match (self.project.actions.get(&action.id), action.outcome) {
                (Some(&server), None) => {
                    running.insert(action.id, server);
                }
                (Some(&server), Some(Err(cause))) => {
                    self.project.failed.entry(server).or_insert(cause);
                }
                _ => {}
            }
        }
        self.project.actions = running;
    }

    async fn list(&mut self) -> Result<(), Fault> {
        let mut servers = self.hetzner.servers(Filter::Labelled(self.project.owner.labels())).await?;
        servers.retain(|server| self.project.absent.get(&server.id) != Some(&Absence::DeletedByUs));
        let listed: BTreeMap<_, _> = servers.into_iter().map(|server| (server.id, server)).collect();
        let known = self.project.own_servers().map(|server| server.id);
        self.poller.unlisted.extend(known.filter(|id| !listed.contains_key(id)));
        let changing = listed.values().filter(|server| server.power == Power::Changing);
        self.project.last_changing.extend(changing.map(|server| (server.id, self.now)));
        self.project.servers = listed;
        self.project.absent.retain(|id, _| !self.project.servers.contains_key(id));
        self.poller.listed_at = Some(self.now);
        let is_scarce = self.hetzner.usage().requests_left.is_some_and(|left| left <= RESERVE);
        self.poller.thrifty_until = is_scarce.then(|| THRIFT.after(self.now));
        Ok(())
    }

    async fn find_by_nodes(&mut self) -> Result<(), Fault> {
        for (name, node) in &self.cluster.nodes {
            let may_be_orphan = node.labels.contains_key(keys::POOL) && self.cluster.machine_of_node(name).is_none();
            if let Some(id) = keys::cloud_server(&node.provider_id)
                && may_be_orphan
                && !self.project.servers.contains_key(&id)
                && let Some(server) = self.hetzner.server(id).await?
                && self.project.owner.has(&server)
            {
                self.project.servers.insert(id, server);
            }
        }
        Ok(())
    }

    /// Such a Machine still has its server's name.
    async fn find_by_unreadable_machines(&mut self) -> Result<(), Fault> {
        for (_, name) in self.cluster.unreadable.keys().filter(|(kind, _)| kind == "Machine") {
            if self.project.servers.values().all(|server| server.name != *name) {
                let mut named = self.hetzner.servers(Filter::Named(name.clone())).await?;
                named.retain(|server| self.project.owner.has(server));
                self.project.servers.extend(named.into_iter().map(|server| (server.id, server)));
            }
        }
        Ok(())
    }

    /// Pages shift when a server is deleted meanwhile, so a missing row proves nothing.
    /// That holds for a server without a Machine too, which counts against the limits.
    async fn confirm_by_id(&mut self) -> Result<(), Fault> {
        for id in self.cluster.machines.values().filter_map(server_of).chain(self.poller.unlisted.clone()) {
            if !(self.project.servers.contains_key(&id) || self.project.absent.contains_key(&id)) {
                match self.hetzner.server(id).await? {
                    Some(server) => {
                        self.project.servers.insert(id, server);
                    }
                    None => {
                        self.project.absent.insert(id, Absence::NotFound);
                    }
                }
            }
            self.poller.unlisted.remove(&id);
        }
        Ok(())
    }

    /// A server may have been renamed, or deleted before its Node. If none is found, the last answer stands.
    async fn discover_defaults(&mut self) -> Result<(), Fault> {
        // A key or firewall that is made anew has another id.
        let is_missing = |lookup: Lookup| self.project.lookups.get(&lookup).is_some_and(|it| it.found.is_none());
        let lasts = if self.defaults.discovered.lookups().any(is_missing) { MISSING_LASTS } else { FOUND_LASTS };
        let is_due = self.has_expired(self.poller.discovered_at, self.intervals(lasts));
        if !is_due || !discovery::is_needed(self.cluster, self.defaults) {
            return Ok(());
        }
        let servers = discovery::model_servers(self.cluster);
        for server in &servers {
            if let Some(setup) = self.hetzner.server_setup(server).await? {
                let in_use = discovery::addresses_in_use(self.cluster, self.settings);
                self.note_discovered(discovery::defaults(&setup, &self.project.owner.cluster_name, &in_use));
                break;
            }
        }
        if !servers.is_empty() {
            self.poller.discovered_at = Some(self.now);
        }
        Ok(())
    }

    /// A key or firewall that has gone may be about to be made anew, and servers would meanwhile be bought without it.
    fn note_discovered(&mut self, found: Discovered) {
        if found.lookups().count() < self.defaults.discovered.lookups().count() {
            let since = *self.poller.fewer_discovered_since.get_or_insert(self.now);
            if self.now < self.intervals(FOUND_LASTS).after(since) {
                return;
            }
        }
        self.poller.fewer_discovered_since = None;
        self.defaults.discovered = found;
    }

    async fn list_groups(&mut self) -> Result<(), Fault> {
        let spreads =
            self.cluster.pools.values().any(|pool| pool.spec.hetzner.as_ref().is_some_and(|hetzner| hetzner.spread));
        // A group goes on listing a deleted server for a while, and cannot be cleaned up until it has stopped.
        let mut in_groups = self.project.groups.iter().flat_map(|group| &group.servers);
        let is_behind = in_groups.any(|id| !self.project.servers.contains_key(id));
        let lasts = self.intervals(if is_behind { MISSING_LASTS } else { FOUND_LASTS });
        if (spreads || !self.project.groups.is_empty()) && self.has_expired(self.poller.groups_at, lasts) {
            self.project.groups = self.hetzner.groups(&self.project.owner.labels()).await?;
            self.poller.groups_at = Some(self.now);
        }
        Ok(())
    }

    async fn look_up_what_pools_name(&mut self) -> Result<(), Fault> {
        let (mut wanted, mut being_mended) = (BTreeSet::new(), BTreeSet::new());
        for pool in self.cluster.pools.values() {
            let Some(hetzner) = &pool.spec.hetzner else { continue };
            let own_types = pool.spec.members.iter().filter_map(|member| member.server_type.clone());
            let types: Vec<_> = hetzner.server_types.iter().cloned().chain(own_types).collect();
            let arches: BTreeSet<_> =
                self.catalog.matching(&types).map(|server_type| server_type.architecture).collect();
            let settings = self.defaults.fill_in(hetzner);
            wanted.extend(arches.into_iter().flat_map(|arch| settings.lookups(arch)));
            if waits_for_its_network(pool) {
                being_mended.extend(settings.network.cloned().map(Lookup::Network));
            }
        }
        self.project.lookups.retain(|lookup, _| wanted.contains(lookup));
        for lookup in wanted {
            let known = self.project.lookups.get(&lookup);
            let was_found = known.is_some_and(|answer| answer.found.is_some());
            let lasts =
                self.intervals(if was_found && !being_mended.contains(&lookup) { FOUND_LASTS } else { MISSING_LASTS });
            if self.has_expired(known.map(|answer| answer.at), lasts) {
                let mut found = match self.hetzner.look_up(&lookup).await {
                    // A name that Hetzner cannot even parse is one pool's mistake, and must not stop the others.
                    Err(fault) if fault.cause == Cause::Rejected => None,
                    other => other?,
                };
                if let Some(network) = &mut found {
                    let is_ours =
                        |id: &i64| self.project.servers.get(id).is_some_and(|server| self.project.owner.has(server));
                    network.servers.retain(|id| !is_ours(id));
                }
                self.project.lookups.insert(lookup, Answer { found, at: self.now });
            }
        }
        Ok(())
    }
}

/// Whether it has been told to add a subnet, or to add or remove a route.
fn waits_for_its_network(pool: &NodePool) -> bool {
    use Obstacle::{NoPodNetwork, NoPodRoute, NoRouteToK3s, NotInProject, OutsideNetworkZone};
    let obstacles = [NoPodNetwork, NoPodRoute, NoRouteToK3s, NotInProject, OutsideNetworkZone].map(Obstacle::as_str);
    let mut conditions = pool.status.iter().flat_map(|status| &status.conditions);
    conditions.any(|condition| obstacles.contains(&condition.reason.as_str()))
}
