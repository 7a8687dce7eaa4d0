//! A seeded run of a small cluster under every kind of fault, and the calm after it.

mod account;
mod faults;
mod hard_to_move;
mod operator;
mod pool_edits;
mod unusual_pods;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use fastrand::Rng;
use muster_cluster_api::{DEPLOYMENTS, MACHINES, PAUSED, SETS};
use muster_model::Settings;
use muster_shared::{keys, values::Period};
use serde_json::Value;

use crate::{
    api::Break,
    clock::{self, minutes, seconds},
    cloud::Server,
    cluster::STOP_SECONDS,
    history,
    host::Ailment,
    json::Json,
    liveness, manifest,
    simulation::Simulation,
    world::{CLUSTER_NAME, SCALER},
};

const STORM_LASTS: Duration = minutes(8);
/// Long enough for the pause after failed joins, and for the cap on purchases, to end.
const CALM_AT_MOST: Duration = minutes(150);
const POOL_A: &str =
    "max: 5, monthlyBudget: 32, hetzner: {serverTypes: [cx23, cx33], locations: [fsn1, nbg1], spread: true}";
const MEMBER: &str = "first";
const WATCHED: [&str; 6] = ["machines", "nodes", "pods", "leases", "nodepools", "poddisruptionbudgets"];

/// Those of pool `c`, with their cores.
const MACHINE_DEPLOYMENTS: [(&str, u32); 2] = [("small", 2), ("large", 8)];

pub struct Report {
    pub failure: Option<String>,
    /// How many servers the scaler deleted.
    pub deletions: usize,
    pub history: Vec<String>,
}

pub fn run(seed: u64, keeps_history: bool) -> Report {
    let (has_cluster_api, has_account_trouble) = (seed % 2 == 1, seed % 128 >= 64);
    let settings = Settings {
        join_deadline: Period::minutes(4),
        drain_timeout: Period::minutes(2),
        // People and rollouts add Cluster API's machines whatever the cap.
        max_servers: (has_account_trouble && !has_cluster_api).then(|| "5".parse().unwrap()),
        ..Settings::default()
    };
    let mut sim = Simulation::start_with(seed, settings);
    sim.shows_history = false;
    let mut storm = Storm {
        sim: &sim,
        random: Rng::with_seed(seed),
        restarts: 0,
        has_cluster_api,
        has_operator: seed % 4 >= 2,
        has_mixed_load: seed % 8 >= 4,
        is_hard_to_move: seed % 16 >= 8,
        has_pool_edits: seed % 32 >= 16,
        has_unusual_pods: seed % 64 >= 32,
        has_account_trouble,
        handed_back: Vec::new(),
        lost_machines: Vec::new(),
    };
    let failure =
        catch_unwind(AssertUnwindSafe(|| storm.play())).err().map(|_| history::last_panic().unwrap_or_default());
    let history = if keeps_history { sim.history() } else { Vec::new() };
    Report { failure, deletions: sim.deleted().len(), history }
}

struct Storm<'s> {
    sim: &'s Simulation,
    random: Rng,
    restarts: u32,
    has_cluster_api: bool,
    has_operator: bool,
    has_mixed_load: bool,
    is_hard_to_move: bool,
    has_pool_edits: bool,
    has_unusual_pods: bool,
    has_account_trouble: bool,
    handed_back: Vec<Server>,
    lost_machines: Vec<Value>,
}

impl Storm<'_> {
    fn play(&mut self) {
        self.set_up();
        faults::start(self.sim, &mut self.random, STORM_LASTS);
        let began = clock::now();
        while clock::since(began) < STORM_LASTS {
            self.mishap();
            if self.has_cluster_api {
                self.mishap_in_cluster_api();
            }
            if self.has_mixed_load && self.random.u8(..4) == 0 {
                self.sim.scale("light", self.random.usize(0..9));
            }
            if self.is_hard_to_move {
                hard_to_move::mishap(self.sim, &mut self.random);
            }
            if self.has_account_trouble {
                account::mishap(self.sim, &mut self.random, &mut self.handed_back);
            }
            if self.has_unusual_pods {
                unusual_pods::mishap(self.sim, &mut self.random);
            }
            if self.has_pool_edits {
                self.bring_back_pool_a();
                pool_edits::act(self.sim, &mut self.random);
            }
            if self.has_operator {
                operator::act(self.sim, &mut self.random, &mut self.lost_machines);
                self.bring_back_pool_a();
            }
            for _ in 0..self.random.u8(1..6) {
                self.sim.advance(Duration::from_millis(self.random.u64(1..10_000)));
                self.restart_dead_scaler();
            }
        }
        self.sim.stop_faults();
        self.sim.cloud(|project| project.stock.clear());
        self.sim.before_boot(|_| {});
        if self.has_account_trouble {
            account::tidy_up(self.sim, &mut self.random, &self.handed_back);
        }
        if self.has_operator {
            self.bring_back_pool_a();
            operator::tidy_up(self.sim);
        }
        if self.has_pool_edits {
            pool_edits::tidy_up(self.sim);
        }
        if self.has_unusual_pods {
            unusual_pods::tidy_up(self.sim);
        }
        hard_to_move::tidy_up(self.sim);
        self.wait_for(liveness::unattended);
        self.undo_mishaps();
        operator::delete_remains(self.sim, &self.lost_machines);
        self.wait_for(|sim| {
            hard_to_move::unblock_drain(sim);
            liveness::at_peace(sim)
        });
    }

    fn set_up(&mut self) {
        let sim = self.sim;
        // A paid hour takes long to simulate.
        let rules = rules(self.random.u8(..16) == 0);
        let b = format!(
            "max: 3, members: [{{name: {MEMBER}}}], hetzner: {{serverTypes: [cx23, cx33], subnet: 10.0.1.0/24}}"
        );
        sim.apply(manifest::pool("a", &format!("{POOL_A}, {rules}")));
        sim.apply(manifest::pool("b", &format!("{b}, {rules}")));
        if self.random.bool() {
            // It begins during the storm, and ends after it.
            let wish = self.random.choice(["min: 2", "spare: {cpu: 2}"]).unwrap();
            let schedule = format!("{{name: rush, start: '7 0 * * *', duration: 3m, {wish}}}");
            sim.patch("nodepools", "a", &format!("spec: {{schedules: [{schedule}]}}"));
        }
        let mut apps = vec![("web", "900m", "a"), ("db", "1500m", "b")];
        if self.has_cluster_api {
            MACHINE_DEPLOYMENTS.into_iter().for_each(|(name, cores)| sim.add_machine_deployment(name, cores));
            let offers = "{name: small, monthlyCost: 24}, {name: large, monthlyCost: 72}";
            sim.apply(manifest::cluster_api_pool("c", offers, &format!("max: 5, {rules}")));
            apps.push(("api", "900m", "c"));
        }
        if self.has_mixed_load {
            apps.push(("light", "400m", "a"));
            sim.apply(manifest::daemon_set("logs", "50m"));
            sim.apply(manifest::budget("web", "maxUnavailable: 2"));
        }
        let stop_seconds = if self.has_mixed_load { 25 } else { 2 };
        for (app, cpu, pool) in apps {
            let patience = "tolerations: [{operator: Exists, effect: NoExecute, tolerationSeconds: 30}]";
            let spec = format!("spec: {{nodeSelector: {{{}: {pool}}}, {patience}}}", keys::POOL);
            let metadata = format!("metadata: {{annotations: {{{STOP_SECONDS}: '{stop_seconds}'}}}}");
            sim.apply(manifest::replica_set(app, 1, cpu, &format!("{metadata}, {spec}")));
        }
        sim.apply(manifest::budget("db", "maxUnavailable: 1"));
        if self.is_hard_to_move {
            hard_to_move::set_up(sim, &mut self.random);
        }
        if self.has_unusual_pods {
            unusual_pods::set_up(sim);
        }
        sim.world.lock().schedules_at_random = self.random.bool();

        // Another cluster of the same name, which may even have a server with our member's.
        let twin =
            [(keys::CLUSTER, CLUSTER_NAME), (keys::CLUSTER_UID, "theirs"), (keys::POOL, "a"), (keys::MACHINE_UID, "1")];
        let labels = || twin.map(|(key, value)| (key.into(), value.into())).into();
        let name = if self.random.bool() { MEMBER } else { "other" };
        sim.cloud(|project| project.add_server(name, labels()));
        sim.cloud(|project| project.create_group("theirs", labels())).unwrap();
    }

    fn mishap(&mut self) {
        let (sim, random) = (self.sim, &mut self.random);
        let victim = random.choice(sim.servers()).map(|server| server.name);
        let joined =
            victim.clone().filter(|name| sim.get("nodes", name).is_some() && sim.world.lock().host(name).is_some());
        let machines = sim.list("machines");
        let is_staying = |name: &str| machines.iter().any(|it| it.name() == name && it["spec"]["removal"].is_null());
        let lacks_node =
            machines.iter().any(|it| it["spec"]["joinedAt"].is_string() && sim.get("nodes", it.name()).is_none());
        match (random.u8(..22), victim, joined) {
            (0..4, ..) => sim.scale("web", random.usize(0..9)),
            (4, ..) => sim.scale("db", random.usize(0..3)),
            (5, ..) => {
                let location = random.choice(["fsn1", "nbg1"]).unwrap();
                history::note(format!("mishap: only {location} is sold out"));
                sim.cloud(|project| {
                    project.stock.clear();
                    ["cx23", "cx33"].into_iter().for_each(|name| project.set_stock(name, location, 0));
                });
            }
            (6, Some(name), _) => sim.delete_server(&name),
            (7, _, Some(name)) => sim.afflict(&name, Ailment::Hung),
            (8, _, Some(name)) if is_staying(&name) => sim.switch(&name, false),
            (9, Some(name), _) => sim.delete("machines", &name),
            // Several missing Nodes would rightly wait for a person.
            (10, _, Some(name)) if name.starts_with("a-") && !lacks_node => sim.delete("nodes", &name),
            (11, ..) => sim.kill_scaler(),
            (12, _, Some(name)) => sim.afflict(&name, Ailment::RuntimeDown),
            (13 | 14, _, Some(name)) => {
                history::note(format!("mishap: the agent of {name} dies"));
                sim.host(&name, |host| host.has_agent = false);
            }
            (15..18, ..) => {
                let lag = random.choice([0, 1, 3, 10, 30]).unwrap();
                sim.lag(random.choice(WATCHED).unwrap(), seconds(lag));
            }
            (18 | 19, ..) => {
                let how = random.choice([Break::Closed, Break::ConnectionReset, Break::Expired]).unwrap();
                sim.break_watches(random.choice(WATCHED).filter(|_| random.u8(..4) > 0), how);
            }
            (20, ..) => {
                // A rolling update, whose old replica may stay as a standby.
                if random.bool() {
                    sim.terminate_all_scalers();
                }
                self.restarts += 1;
                sim.start_scaler(&format!("{SCALER}-{}", self.restarts));
            }
            _ => {}
        }
    }

    fn mishap_in_cluster_api(&mut self) {
        let (sim, random) = (self.sim, &mut self.random);
        let (deployment, _) = random.choice(MACHINE_DEPLOYMENTS).unwrap();
        let victim = random.choice(sim.machines_of(deployment));
        let node = victim.as_ref().and_then(|machine| machine["status"]["nodeRef"]["name"].as_str());
        let node = node.filter(|name| sim.world.lock().host(name).is_some());
        match (random.u8(..24), &victim, node) {
            (0..7, ..) => sim.scale("api", random.usize(0..11) * random.usize(0..2)),
            (7, ..) => sim.roll_out(deployment),
            // As a health check would.
            (8, Some(machine), _) => sim.delete(MACHINES, &machine.key()),
            (9, ..) => sim.set_replicas(deployment, (sim.replicas(deployment) + random.u64(0..3)).saturating_sub(1)),
            (10, ..) => set_paused(sim, deployment, random.bool()),
            (11, _, Some(node)) => sim.afflict(node, Ailment::Hung),
            (12..15, ..) => {
                let lag = random.choice([0, 1, 3, 10, 30]).unwrap();
                sim.lag(random.choice([DEPLOYMENTS, SETS, MACHINES]).unwrap(), seconds(lag));
            }
            (15, ..) => sim.break_watches(random.choice([DEPLOYMENTS, SETS, MACHINES]), Break::Expired),
            _ => {}
        }
    }

    /// As a GitOps tool would, once its deletion has ended.
    fn bring_back_pool_a(&self) {
        if self.sim.get("nodepools", "a").is_none() {
            self.sim.apply(manifest::pool("a", &format!("{POOL_A}, {}", rules(false))));
        }
    }

    /// As a container that is restarted, or as a new pod, which has to wait for the Lease.
    fn restart_dead_scaler(&mut self) {
        if !self.sim.scaler_runs() {
            self.restarts += u32::from(self.random.bool());
            self.sim.start_scaler(&format!("{SCALER}-{}", self.restarts));
        }
    }

    /// People start what they stopped, and mend all but one server, which is left to repair.
    fn undo_mishaps(&mut self) {
        history::note("people undo what they did");
        hard_to_move::lift_protections(self.sim);
        for (deployment, _) in MACHINE_DEPLOYMENTS.into_iter().filter(|_| self.has_cluster_api) {
            set_paused(self.sim, deployment, false);
        }
        // Pool `a` has room for all of `web`, but not always for both.
        if self.has_mixed_load {
            self.sim.scale("light", 0);
        }
        if self.sim.world.lock().max_servers.is_some() {
            self.sim.scale("web", 2);
        }
        let world = &mut *self.sim.world.lock();
        // No rollout ends while one of its machines never boots.
        for host in world.hosts.iter_mut().filter(|host| host.lab_machine.is_some()) {
            host.boot_takes.get_or_insert(Duration::ZERO);
        }
        let mut ill = world.hosts.iter_mut().filter(|host| host.ailment.is_some());
        let spared = ill.next().filter(|host| !host.name.starts_with("a-") || host.ailment != Some(Ailment::Hung));
        spared.into_iter().chain(ill).for_each(|host| host.ailment = None);
        world
            .cloud
            .servers
            .values_mut()
            .filter(|server| !server.is_off_on_request)
            .for_each(|server| server.is_on = true);
    }

    fn wait_for(&mut self, amiss: fn(&Simulation) -> Option<String>) {
        let began = clock::now();
        loop {
            self.bring_back_pool_a();
            let Some(what) = amiss(self.sim) else { return };
            assert!(clock::since(began) < CALM_AT_MOST, "{CALM_AT_MOST:?} after the faults, {what}");
            self.restart_dead_scaler();
            self.sim.advance(seconds(20));
        }
    }
}

fn rules(uses_paid_hour: bool) -> String {
    let scale_down = format!("scaleDown: {{idleFor: 1m, maxAtOnce: 2, usePaidHour: {uses_paid_hour}}}");
    format!("{scale_down}, repair: {{notReadyFor: 1m, afterReset: 1m}}")
}

fn set_paused(sim: &Simulation, deployment: &str, is_paused: bool) {
    let value = if is_paused { "''" } else { "null" };
    sim.patch(DEPLOYMENTS, &format!("prod/{deployment}"), &format!("metadata: {{annotations: {{{PAUSED}: {value}}}}}"));
}
