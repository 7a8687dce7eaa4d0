//! The planner against the real scheduler, on seeded random workloads.
//!
//! Each planned server becomes a Node with exactly the room that the planner assumes. Each pod is created in the
//! planned order, and held to its planned node by an extended resource that only that node has.
//!
//! A second test runs the scaler and real agents, and lets the scheduler place pods freely. It leaves out affinity
//! between pods, anti-affinity between apps and spread over zones, where an unlucky early placement can leave a later
//! pod no node that could be bought.
//!
//! `MUSTER_LAB_SEEDS=17..18` runs other seeds, or one that failed.

mod case;
mod trial;
mod workload;

use std::collections::BTreeMap;
use std::ops::Range;

use case::Case;
use muster_lab::{Json, Lab, csi};
use reqwest::Method;
use trial::Trial;
use workload::Feature;

/// In so many seeds, each feature leads three cases and a swarm one. `make differential` runs more.
const CYCLE: u64 = 3 * Feature::ALL.len() as u64;

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("MUSTER_LAB_SEEDS").ok()?;
    let (first, end) = text.split_once("..").expect("MUSTER_LAB_SEEDS is FIRST..END");
    Some(first.parse().unwrap()..end.parse().unwrap())
}

/// Whether the lab's Kubernetes knows of a pod's own resources, and of resizing in place.
async fn is_recent(lab: &Lab) -> bool {
    let version = lab.cluster.admin.call(Method::GET, "/version", None).await.unwrap();
    version["gitVersion"].text() >= "v1.34"
}

fn known_features(is_recent: bool) -> Vec<Feature> {
    Feature::ALL.into_iter().filter(|&feature| is_recent || feature != Feature::PodResources).collect()
}

#[tokio::test]
async fn the_scheduler_accepts_every_planned_placement_and_finds_none_that_the_plan_missed() {
    let lab = trial::empty_lab().await;
    let is_recent = is_recent(&lab).await;
    let features = known_features(is_recent);
    let mut placed = BTreeMap::<Feature, usize>::new();
    let seeds = chosen_seeds().unwrap_or(0..CYCLE);
    let cycles = seeds.clone().count() / CYCLE as usize;
    for seed in seeds {
        let mut case = Case::random(seed, &features);
        if !is_recent {
            case.forget_resizes();
        }
        for feature in Trial::run(&lab, &case).await {
            *placed.entry(feature).or_default() += 1;
        }
    }
    // A planner that placed nothing would agree with the scheduler too easily.
    for feature in features {
        assert!(placed.get(&feature).unwrap_or(&0) >= &cycles, "too few pods with {feature:?}: {placed:?}");
    }
}

#[tokio::test]
async fn left_to_place_pods_freely_the_loop_settles_with_none_waiting() {
    let lab = Lab::options().baked_image().start().await;
    let _csi = csi::start(&lab.cluster.admin).await.unwrap();
    trial::prepare(&lab).await;
    let mut features = known_features(is_recent(&lab).await);
    features.retain(|feature| feature.fits_in_any_order());
    for seed in chosen_seeds().unwrap_or(0..3) {
        let case = Case::roomy(seed, &features);
        trial::furnish(&lab, &case).await;
        // Pods for which no pool will ever do are left out.
        let plan =
            lab.plan_for(&trial::as_text(&[trial::dump(&lab).await, case.pools.clone(), case.pods()].concat())).await;
        let mut pods = case.pods();
        pods.retain(|pod| plan["unplaceable"].items().iter().all(|it| it["pod"] != pod.key()));
        assert!(!pods.is_empty(), "seed {seed} has nothing to place: {plan}");
        for object in case.pools.iter().chain(&pods) {
            lab.cluster.admin.create(object).await.unwrap();
        }

        lab.eventually(&format!("seed {seed} has settled"), async || {
            // A DaemonSet's pod without a priority can lose its room to pods that were waiting already.
            lab.list("pods?labelSelector=app").await.iter().filter(|pod| pod.is_ready()).count() == pods.len()
                && lab.plan(&[]).await["create"].items().is_empty()
        })
        .await;
        let (bought, planned) = (lab.servers().len(), plan["create"].items().len());
        assert!(bought <= 2 * planned + 1, "seed {seed} bought {bought} servers, where {planned} would do");

        trial::remove(&lab, &["daemonsets", "pods", "persistentvolumeclaims", "persistentvolumes", "nodepools"]).await;
        lab.nothing_left().await;
    }
}
