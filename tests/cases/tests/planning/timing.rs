//! Schedules and disruption windows. A case begins on a Friday at 10:00 UTC.

use muster_cases::{Case, bought, bought_in, kept};
use muster_model::{Binding, KeepReason::*};

const NIGHT: &str = "disruptionWindows: [{start: '0 2 * * *', duration: 3h, timeZone: Europe/Berlin}]";

fn at(case: &mut Case, time: &str) {
    case.now = format!("2027-01-{time}:00Z").parse().unwrap();
}

#[test]
fn a_schedule_buys_ahead_keeps_its_servers_and_lets_them_go() {
    let office =
        "{name: office, start: '0 12 * * 1-5', duration: 2h, timeZone: Europe/Berlin, min: 2, spare: {cpu: 5}}";
    let mut case = Case::with_pool(&format!("hetzner: {{serverTypes: [cx23]}}, schedules: [{office}]"));
    let plan = case.plan();
    assert_eq!((plan.create.len(), plan.deadline), (0, "2027-01-01T10:45:00Z".parse().ok()));
    at(&mut case, "01T10:45");
    let plan = case.plan();
    assert!(plan.create.len() == 3 && plan.create.iter().all(|it| it.schedule.as_deref() == Some("office")));
    case.settle();
    let plan = case.after_idling();
    assert!(
        plan.keep.len() == 3 && plan.keep.iter().all(|it| it.why.detail.contains("office, until 2027-01-01 13:00"))
    );
    assert_eq!(plan.statuses["workers"].active_schedules, ["office"]);
    at(&mut case, "01T13:00");
    assert_eq!(case.after_idling().remove.len(), 3);
}

#[test]
fn a_schedule_that_cannot_be_read_keeps_its_pools_servers_and_stops_no_purchase() {
    let mut case = Case::with_pool("min: 1");
    case.settle();
    case.pool("workers", "schedules: [{name: office, start: '0 7 * * *', duration: 11h, timeZone: Berlin, min: 1}]");
    case.pool("other", "min: 1");
    case.pods("web", 1, "3", "spec: {nodeSelector: {muster.k3s/pool: workers}}");
    let plan = case.plan();
    assert_eq!((kept(&plan), bought_in(&plan)), (vec![BadSchedule], vec!["other", "workers"]));
    let healthy = &plan.statuses["workers"].conditions[1];
    assert!(
        healthy.reason == "BadSchedule"
            && healthy.message.contains("schedule office: there is no time zone \"Berlin\"")
    );
}

#[test]
fn it_keeps_a_dead_server_above_max_too() {
    let mut case = Case::with_pool("min: 2");
    case.settle();
    case.cluster.nodes.values_mut().next().unwrap().ready = false;
    case.pool("workers", "max: 1");
    assert_eq!(case.plan().remove.len(), 1);
    case.pool(
        "workers",
        "max: 1, schedules: [{name: office, start: '0 7 * * *', duration: 11h, timeZone: Berlin, min: 1}]",
    );
    assert!(case.plan().remove.is_empty());
}

#[test]
fn outside_a_window_only_empty_servers_go() {
    let mut case = Case::with_pool("hetzner: {serverTypes: [cx23]}, min: 3");
    case.settle();
    case.pool("workers", &format!("hetzner: {{serverTypes: [cx23]}}, {NIGHT}"));
    case.pods("web", 2, "100m", "");
    let names = case.machine_names();
    case.cluster
        .pods
        .values_mut()
        .zip(&names)
        .for_each(|(pod, node)| pod.binding = Binding::Bound(node.clone().into()));
    let plan = case.after_idling();
    assert_eq!((&plan.remove[0].machine, plan.remove.len()), (&names[2], 1));
    assert_eq!(kept(&plan), [OutsideDisruptionWindow, PodsDoNotFit]);
    case.carry_out(&plan);
    at(&mut case, "02T00:59");
    assert_eq!(case.plan().remove, []);
    at(&mut case, "02T01:00");
    assert_eq!(case.plan().moves.len(), 1);
}

#[test]
fn a_successor_is_bought_only_while_the_window_leaves_it_time() {
    for cause in ["hetzner: {serverTypes: [cx23, cx53]}", "hetzner: {serverTypes: [cx53]}, maxAge: 1m"] {
        let mut case = Case::with_pool("hetzner: {serverTypes: [cx53]}");
        case.pods("web", 1, "1", "");
        case.settle();
        case.pool("workers", &format!("{cause}, {NIGHT}"));
        assert_eq!(kept(&case.after_idling()), [OutsideDisruptionWindow], "{cause}");
        for (time, servers) in [("02T01:00", 1), ("02T03:45", 1), ("02T03:46", 0), ("02T04:00", 0)] {
            at(&mut case, time);
            assert_eq!(case.plan().create.len(), servers, "{cause} at {time}");
        }
    }
}

#[test]
fn one_pools_closed_window_holds_up_no_saving_in_another() {
    let mut case = Case::default();
    for (pool, dear) in [("guarded", "ccx53"), ("free", "cx53")] {
        case.pool(pool, &format!("hetzner: {{serverTypes: [{dear}]}}"));
        case.pods(pool, 1, "1", &format!("spec: {{nodeSelector: {{muster.k3s/pool: {pool}}}}}"));
    }
    case.settle();
    case.pool("guarded", &format!("hetzner: {{serverTypes: [ccx53, cx23]}}, {NIGHT}"));
    case.pool("free", "");
    let plan = case.after_idling();
    assert_eq!((bought_in(&plan), bought(&plan)), (vec!["free"], vec!["cx23"]));
}
