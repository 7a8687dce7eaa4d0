//! The planner as a whole, on clusters made by hand and at random. The lab checks it against the real scheduler.

mod buying;
mod properties;
mod recovering;
mod returning;

use super::{
    KeepReason, WaitReason,
    reasons::{Alarm, Obstacle},
};

#[test]
fn the_manual_lists_every_reason() {
    let manual = include_str!("../../../../docs/decisions.md");
    let schema = serde_json::to_value(muster_shared::resources::definitions()).unwrap();
    let spec = &schema[2]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    let removals = spec["properties"]["removal"]["properties"]["reason"]["enum"].as_array().unwrap();
    let reasons = (WaitReason::ALL.iter().map(|reason| reason.as_str()))
        .chain(KeepReason::ALL.iter().map(|reason| reason.as_str()))
        .chain(Obstacle::ALL.iter().map(|reason| reason.as_str()))
        .chain(Alarm::ALL.iter().map(|reason| reason.as_str()))
        .chain(removals.iter().map(|reason| reason.as_str().unwrap()));
    let missing: Vec<_> = reasons.filter(|reason| !manual.contains(&format!("| `{reason}` |"))).collect();
    assert_eq!(missing, [""; 0]);
}
