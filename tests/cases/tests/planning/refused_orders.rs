//! What follows a refusal, from Hetzner's reply to the next plan.

use std::collections::BTreeSet;

use jiff::Timestamp;
use muster_cases::Case;
use muster_model::{Act, Step};
use muster_providers::hetzner::{
    self, Answer, Arch, Call, Fault, Found, GROUP_DELETION, GroupStep, Lookup, Order, OrderRequest, Outcome, Poller,
};
use muster_shared::values::Period;
use serde_json::json;

fn fault(status: u16, code: &str, message: &str) -> Fault {
    Fault::from_reply(status, json!({"error": {"code": code, "message": message}}).to_string().as_bytes())
}

struct Bench {
    case: Case,
    poller: Poller,
}

impl Bench {
    fn new(min: usize, server_types: &str) -> Self {
        let hetzner = format!("hetzner: {{serverTypes: [{server_types}], locations: [fsn1, nbg1]}}");
        let mut case = Case::with_pool(&format!("min: {min}, {hetzner}"));
        case.go_live();
        Self { case, poller: Poller::default() }
    }

    /// Plans until something is ordered. Lookups that a refusal has cleared are made again.
    fn next_orders(&mut self) -> Vec<Order> {
        for _ in 0..3 {
            let (state, now) = (&mut self.case.hetzner, self.case.now);
            for arch in [Arch::X86, Arch::Arm] {
                let image = Lookup::Image(state.defaults.image.clone(), arch);
                let answer = Answer { found: Some(Found::default()), at: now };
                state.project.as_mut().unwrap().lookups.insert(image, answer);
            }
            let plan = self.case.plan();
            self.case.write(&plan);
            let (machines, mut due) = (&mut self.case.cluster.machines, Vec::new());
            machines.values_mut().for_each(|machine| machine.metadata.uid = Some("1".into()));
            for (name, steps) in plan.steps {
                for step in steps {
                    match step {
                        Step::Order => due.push(machines[&name].clone()),
                        Step::DeleteMachine => drop(machines.remove(&name)),
                        _ => {}
                    }
                }
            }
            let (orders, _) = hetzner::prepare(&self.case.snapshot(), &self.case.hetzner, &Vec::from_iter(&due));
            if !orders.is_empty() {
                return orders.into_iter().map(|prepared| *prepared.request.order).collect();
            }
        }
        Vec::new()
    }

    fn refuse(&mut self, order: Order, fault: Fault) {
        let name = order.name.clone();
        let outcome = Outcome::Ordered(
            OrderRequest { order: Box::new(order), is_first: true, prepared_at: self.case.now },
            Err(fault),
        );
        self.poller.note(&mut self.case.hetzner, &self.case.cluster, &name, outcome, self.case.now);
    }

    /// Refuses every order, and says what they were for.
    fn refuse_all(&mut self, fault: &Fault) -> Vec<String> {
        let mut tried = Vec::new();
        while let Some(order) = self.next_orders().pop() {
            tried.push(format!("{} {}", order.server_type, order.location));
            self.refuse(order, fault.clone());
            assert!(tried.len() < 50, "{tried:?}");
        }
        tried
    }
}

#[test]
fn a_refusal_holds_back_only_the_offers_that_it_concerns() {
    let every_offer = "cx23 fsn1, cx23 nbg1, cax11 fsn1, cax11 nbg1, cx33 fsn1, cx33 nbg1, ccx13 fsn1, ccx13 nbg1";
    for (status, code, message, expected) in [
        (403, "resource_limit_exceeded", "server limit reached", "cx23 fsn1"),
        (403, "resource_limit_exceeded", "shared core limit exceeded", "cx23 fsn1, ccx13 fsn1"),
        (404, "not_found", "SSH key not found", "cx23 fsn1"),
        (422, "invalid_input", "invalid input in field 'user_data'", "cx23 fsn1"),
        (422, "invalid_input", "image not found", "cx23 fsn1, cax11 fsn1"),
        (422, "invalid_input", "image disk is bigger than server type disk", every_offer),
        (422, "service_error", "never seen before", every_offer),
    ] {
        let tried = Bench::new(1, "cx23, cx33, cax11, ccx13").refuse_all(&fault(status, code, message));
        assert_eq!(tried.join(", "), expected, "{message}");
    }
}

#[test]
fn a_core_quota_leaves_the_smaller_types_on_sale() {
    let mut bench = Bench::new(0, "ccx13, ccx23, ccx33");
    bench.case.pods("large", 1, "3", "");
    let quota = fault(403, "resource_limit_exceeded", "dedicated core limit exceeded");
    assert_eq!(bench.refuse_all(&quota), ["ccx23 fsn1"]);
    bench.case.pods("small", 1, "1", "");
    bench.case.wait(1);
    assert_eq!(bench.next_orders()[0].server_type, "ccx13");
}

#[test]
fn after_a_rejection_orders_are_sent_one_at_a_time() {
    let mut bench = Bench::new(5, "cx23");
    let orders = bench.next_orders();
    assert_eq!(orders.len(), 5);
    for order in orders {
        bench.refuse(order, fault(422, "service_error", "never seen before"));
    }
    assert_eq!(bench.next_orders().len(), 1);
}

#[test]
fn the_second_family_is_ordered_when_the_first_is_sold_out_everywhere() {
    let tried = Bench::new(1, "'cx*', 'cax*', 'cpx*'").refuse_all(&fault(412, "resource_unavailable", ""));
    assert_eq!(tried.iter().collect::<BTreeSet<_>>().len(), tried.len(), "{tried:?}");
    assert!(tried.iter().any(|offer| offer == "cpx22 fsn1"), "{tried:?}");
}

/// Lets a request fail for an hour, each time as soon as it may be sent. `fail` returns when that is.
fn pauses_in_an_hour(mut fail: impl FnMut(&mut Bench) -> Timestamp) -> Vec<f64> {
    let mut bench = Bench::new(1, "cx23");
    let (end, mut pauses) = (Period::minutes(60).after(bench.case.now), Vec::new());
    while bench.case.now < end {
        let next = fail(&mut bench);
        pauses.push(next.duration_since(bench.case.now).as_secs_f64());
        assert!(pauses.len() < 30, "{pauses:?}");
        bench.case.now = next;
    }
    pauses
}

fn assert_backs_off(pauses: &[f64]) {
    assert!(pauses[0] <= 3.0 && pauses[..7].is_sorted(), "{pauses:?}");
    assert!(pauses[8..].iter().all(|pause| (200.0..=300.0).contains(pause)), "{pauses:?}");
    assert_ne!(pauses[9], pauses[10], "there is no jitter");
}

#[test]
fn every_kind_of_request_backs_off_while_hetzner_cannot_serve_it() {
    let outcomes: [fn(Fault) -> Outcome; 3] = [
        |fault| Outcome::Acted { id: 1, act: Act::Delete { even_if_off: false }, result: Err(fault) },
        Outcome::Unread,
        |fault| Outcome::Grouped(GroupStep::Delete(1), Err(fault)),
    ];
    for (status, code) in [(423, "locked"), (403, "maintenance"), (503, "unavailable")] {
        for outcome in outcomes {
            assert_backs_off(&pauses_in_an_hour(|Bench { case, poller }| {
                poller.note(
                    &mut case.hetzner,
                    &case.cluster,
                    GROUP_DELETION,
                    outcome(fault(status, code, "")),
                    case.now,
                );
                let call = case.hetzner.project.as_ref().unwrap().calls[GROUP_DELETION];
                let Call::Resting { until } = call else { panic!("{call:?}") };
                until
            }));
        }
        assert_backs_off(&pauses_in_an_hour(|bench| {
            // Each order is for a new Machine, so only the pool can remember the failures.
            loop {
                bench.case.cluster.machines.clear();
                let Some(order) = bench.next_orders().pop() else { return bench.case.plan().deadline.unwrap() };
                bench.refuse(order, fault(status, code, ""));
            }
        }));
    }
}

#[test]
fn a_success_ends_the_backing_off() {
    let Bench { mut case, mut poller } = Bench::new(1, "cx23");
    for works in [false, false, false, false, true, false] {
        case.wait(10);
        let result = if works { Ok(None) } else { Err(fault(423, "locked", "")) };
        poller.note(
            &mut case.hetzner,
            &case.cluster,
            "one",
            Outcome::Acted { id: 1, act: Act::PowerOn, result },
            case.now,
        );
    }
    let call = case.hetzner.project.unwrap().calls["one"];
    assert!(matches!(call, Call::Resting { until } if until <= Period::seconds(3).after(case.now)), "{call:?}");
}
