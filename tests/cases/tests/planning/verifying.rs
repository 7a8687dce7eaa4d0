//! The server that `muster verify` asks for.

use muster_cases::{Case, bought, kept};
use muster_model::KeepReason;
use muster_planner::Quote;
use muster_shared::{keys, resources::RemovalReason, values::Period};

fn ask(case: &mut Case, minutes: u64) {
    let until = Period::minutes(minutes).after(case.now).to_string();
    case.cluster
        .pools
        .get_mut("workers")
        .unwrap()
        .metadata
        .annotations
        .get_or_insert_default()
        .insert(keys::VERIFY_UNTIL.into(), until);
}

fn quotes(case: &Case) -> Result<Vec<Quote>, String> {
    let snapshot = case.snapshot();
    muster_planner::quotes(&snapshot, &muster_lifecycle::observe(&snapshot), "workers")
}

#[test]
fn one_request_buys_one_server_that_is_nobodys_room_and_goes_within_the_hour_whatever_was_asked() {
    let mut case = Case::with_pool("scaleDown: {maxAtOnce: 0}");
    ask(&mut case, 600);
    assert_eq!(bought(&case.plan()), ["cx23"]);
    case.carry_out(&case.plan());
    case.go_live();
    case.write(&case.plan());
    assert_eq!((case.plan().create.len(), kept(&case.plan())), (0, vec![KeepReason::Verifying]));

    case.pods("web", 1, "100m", "spec: {tolerations: [{operator: Exists}]}");
    assert_eq!(case.plan().create.len(), 1);
    case.delete_pods("web");

    case.wait(45);
    assert_eq!(case.plan().remove[0].why.reason, RemovalReason::Requested);
    case.remove(&case.machine_names()[0]);
    case.hetzner.project.as_mut().unwrap().servers.clear();
    assert_eq!(case.plan().create, []);
}

#[test]
fn it_keeps_to_the_pools_limits_and_does_not_stand_in_for_its_min() {
    let mut case = Case::with_pool("min: 1, max: 1");
    ask(&mut case, 45);
    let plan = case.plan();
    assert!(plan.create.len() == 1 && plan.create[0].spec.server.as_ref().unwrap().verify_until.is_none());
    assert!(plan.warnings.iter().any(|warning| warning.contains("muster verify") && warning.contains("max")));

    let mut case = Case::with_pool("min: 1");
    ask(&mut case, 45);
    case.settle();
    case.wait(30);
    assert_eq!(kept(&case.plan()), [KeepReason::PoolAtMin, KeepReason::Verifying]);
}

#[test]
fn a_request_that_has_run_out_buys_nothing() {
    let mut case = Case::with_pool("");
    ask(&mut case, 45);
    case.wait(45);
    assert_eq!(case.plan().create, []);
}

#[test]
fn the_price_is_named_if_the_scaler_can_buy_although_the_shell_lacks_its_settings() {
    let mut case = Case::with_pool("");
    case.go_live();
    let mut shell = case.clone();
    shell.settings.server_url = Some("https://10.0.0.2:6443".into());
    assert!(quotes(&shell).unwrap_err().contains("hetzner.network"));
    shell.write(&case.plan());
    assert_eq!(quotes(&shell).unwrap()[0].server_type, "cx23");
}
