//! One scaler that runs for weeks. It measures its whole process, so `make soak` runs it alone.

use fastrand::Rng;
use muster_simulation::{Json, Simulation, hours, manifest};

/// A week more than the history is kept, so that its pages are seen to go too.
const DAYS: usize = 42;
const FIRST_PAGES_GO_ON_DAY: usize = 36;

struct Day {
    memory_kib: usize,
    history_bytes: usize,
    objects: usize,
}

fn memory_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

/// Every four hours a new app takes the place of the last, so no name comes twice. The night is empty.
fn live_a_day(sim: &Simulation, day: usize, random: &mut Rng) {
    for turn in 0..4 {
        let app = format!("app-{day}-{turn}");
        let replicas = random.usize(1..12);
        sim.apply(manifest::replica_set(&app, replicas, random.choice(["400m", "900m", "1500m"]).unwrap(), ""));
        sim.running(&app, replicas);
        sim.advance(hours(1));
        sim.scale(&app, 1);
        sim.advance(hours(3));
        sim.scale(&app, 0);
        sim.until("its pods have gone", || sim.pods(&app).is_empty());
        sim.delete("replicasets", &app);
    }
    sim.advance(hours(8));
}

#[test]
#[ignore = "it takes minutes: make soak"]
fn memory_and_stored_history_stay_flat() {
    let (sim, mut random, mut days) = (Simulation::start(), Rng::with_seed(0), Vec::new());
    sim.apply(manifest::pool("workers", "hetzner: {serverTypes: [cx23, cx33], spread: true}"));
    let mut bought = 0;
    for day in 0..DAYS {
        live_a_day(&sim, day, &mut random);
        bought += sim.deleted().len();
        sim.forget_records();
        let history_bytes = sim.list("histories").iter().map(|page| page["spec"]["data"].text().len()).sum();
        let objects = ["machines", "nodes", "secrets", "histories"].iter().map(|it| sim.list(it).len()).sum();
        let memory_kib = memory_kib();
        println!("day {}: {bought} servers so far, {memory_kib} KiB, {history_bytes} bytes of history", day + 1);
        days.push(Day { memory_kib, history_bytes, objects });
    }
    let (second_week, full, last) = (&days[13], &days[FIRST_PAGES_GO_ON_DAY], &days[DAYS - 1]);
    assert!(bought > 4 * DAYS, "it is too quiet to prove anything");
    assert!(last.memory_kib <= second_week.memory_kib * 11 / 10, "memory grows");
    assert!(last.history_bytes <= full.history_bytes * 11 / 10 && last.objects <= full.objects, "the history grows");
}
