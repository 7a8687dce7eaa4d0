use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use muster_model::{Cluster, Plan, WaitReason, Waiting, Why};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{Events, QUEUE};
use crate::testing::{ApiServer, CLOCK, Mode};

struct Bench {
    server: ApiServer,
    events: Events,
    cluster: Cluster,
    plan: Plan,
}

impl Bench {
    fn with_waiting_pods(count: usize) -> Self {
        let server = ApiServer::default();
        let mut cluster = Cluster::default();
        for number in 0..count {
            let metadata = json!({"name": format!("web-{number}"), "namespace": "shop", "uid": number.to_string()});
            let pod = json!({"metadata": metadata, "spec": {"containers": [{"name": "main"}]}});
            cluster.apply(serde_json::from_value::<Pod>(pod).unwrap(), CLOCK.now());
        }
        let mut bench = Self { events: Events::start(server.client()), server, cluster, plan: Plan::default() };
        bench.explain(WaitReason::TooLarge, "first");
        bench
    }

    fn explain(&mut self, reason: WaitReason, detail: &str) {
        let waiting = |pod: &String| Waiting { pod: pod.clone(), why: Why::new(reason, detail) };
        self.plan.unplaceable = self.cluster.pods.keys().map(waiting).collect();
    }

    /// As a loop that has no other reason to wake up. Returns the number of its passes.
    async fn run(&mut self, seconds: u64) -> usize {
        let mut passes = 0;
        let passing = async {
            while let Some(due) = self.events.record(&self.plan, &self.cluster, CLOCK.now()) {
                passes += 1;
                sleep(due.duration_since(CLOCK.now()).try_into().unwrap()).await;
            }
        };
        let _ = timeout(Duration::from_secs(seconds), passing).await;
        passes
    }

    fn notes(&self) -> Vec<String> {
        self.server.all("events").iter().map(|event| event["note"].as_str().unwrap().into()).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_reason_that_holds_is_written_every_half_hour_with_its_present_detail() {
    let mut bench = Bench::with_waiting_pods(1);
    bench.run(10).await;
    bench.explain(WaitReason::TooLarge, "second");
    bench.run(29 * 60).await;
    assert_eq!(bench.notes(), ["first"]);
    let passes = bench.run(62 * 60).await;
    assert_eq!(bench.notes(), ["first", "second", "second", "second"]);
    assert!(passes <= 7, "{passes}");

    bench.plan = Plan::default();
    assert_eq!(bench.run(3600).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_reason_that_comes_back_is_the_newest_event() {
    let mut bench = Bench::with_waiting_pods(1);
    for (reason, detail) in [(WaitReason::TooLarge, "a"), (WaitReason::PoolAtMax, "b"), (WaitReason::TooLarge, "c")] {
        bench.explain(reason, detail);
        bench.run(1).await;
    }
    assert_eq!(bench.notes(), ["a", "b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_in_between_repeats_no_event() {
    let mut bench = Bench::with_waiting_pods(1);
    for reason in [WaitReason::TooLarge, WaitReason::Batching, WaitReason::TooLarge] {
        bench.explain(reason, "first");
        bench.run(1).await;
    }
    assert_eq!(bench.notes(), ["first"]);
}

#[tokio::test(start_paused = true)]
async fn an_event_that_could_not_be_written_is_tried_again() {
    let mut bench = Bench::with_waiting_pods(1);
    bench.server.set(Mode::Failing);
    assert_eq!(bench.run(590).await, 10);
    bench.server.set(Mode::Up);
    bench.run(600).await;
    assert_eq!(bench.notes(), ["first"]);
}

#[tokio::test(start_paused = true)]
async fn more_events_than_the_queue_holds_are_all_written_once() {
    let mut bench = Bench::with_waiting_pods(QUEUE + 10);
    bench.run(10).await;
    assert_eq!(bench.notes().len(), QUEUE + 10);
    bench.run(31 * 60).await;
    assert_eq!(bench.notes().len(), 2 * (QUEUE + 10));
}

#[tokio::test(start_paused = true)]
async fn a_long_note_is_cut_to_what_the_api_server_takes() {
    let mut bench = Bench::with_waiting_pods(1);
    bench.explain(WaitReason::TooLarge, &"€".repeat(1000));
    bench.run(1).await;
    assert_eq!(bench.notes(), ["€".repeat(341)]);
}
