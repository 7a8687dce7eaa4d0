//! Which of a plan's reasons are shown on which object.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Resource,
    runtime::events::{Event, EventType},
};
use muster_model::{Blocked, Cluster, Keep, Obstacle, Plan, Remove, WaitReason, Waiting, printable};
use muster_shared::resources::{NodePool, RemovalReason};

/// The API server refuses a longer note.
const NOTE_BYTES: usize = 1024;
const KEEP: &str = "Keep";
const REMOVE: &str = "Remove";

pub struct Reason {
    pub regarding: ObjectReference,
    pub event: Event,
}

/// What has one reason at a time.
#[derive(PartialEq, Eq, Hash)]
pub struct Subject {
    uid: Option<String>,
    action: String,
    related: Option<String>,
}

impl Reason {
    fn new(regarding: ObjectReference, action: &str, reason: &str, note: &str, is_warning: bool) -> Self {
        let event = Event {
            type_: if is_warning { EventType::Warning } else { EventType::Normal },
            reason: reason.into(),
            note: Some(note[..note.floor_char_boundary(NOTE_BYTES)].into()),
            action: action.into(),
            secondary: None,
        };
        Self { regarding, event }
    }

    pub fn subject(&self) -> Subject {
        let related = self.event.secondary.as_ref().and_then(|related| related.name.clone());
        // Keeping a machine and removing it answer the same question.
        let action = if self.event.action == REMOVE { KEEP } else { &self.event.action };
        Subject { uid: self.regarding.uid.clone(), action: action.into(), related }
    }
}

pub fn of<'a>(plan: &'a Plan, cluster: &'a Cluster) -> impl Iterator<Item = Reason> + 'a {
    let pods = plan.unplaceable.iter().chain(&plan.provided_for).filter_map(|waiting| waiting_pod(waiting, cluster));
    let kept = plan.keep.iter().filter_map(|keep| kept_machine(keep, cluster));
    let removed = plan.remove.iter().flat_map(|remove| removed_machine(remove, cluster));
    let of_pools = cluster.pools.values().flat_map(|pool| failing_conditions(pool).chain(active_schedules(pool)));
    // A removal is soon over, so it must not find the queue full of pods.
    removed.chain(of_pools).chain(kept).chain(pods)
}

fn waiting_pod(Waiting { pod, why }: &Waiting, cluster: &Cluster) -> Option<Reason> {
    // A batch is over in seconds, and an event on each of its pods would only be noise.
    if why.reason == WaitReason::Batching {
        return None;
    }
    let (namespace, name) = pod.split_once('/')?;
    let regarding = core_object("Pod", Some(namespace), name, &cluster.pods.get(pod)?.uid);
    Some(Reason::new(regarding, "Place", why.reason.as_str(), &why.detail, why.reason.needs_a_person()))
}

fn kept_machine(Keep { machine, why }: &Keep, cluster: &Cluster) -> Option<Reason> {
    let regarding = node_or_machine(machine, cluster)?;
    let note = format!("kept: {}", why.detail);
    Some(Reason::new(regarding, KEEP, why.reason.as_str(), &note, why.reason.needs_a_person()))
}

fn removed_machine(Remove { machine: name, why, blocked }: &Remove, cluster: &Cluster) -> Vec<Reason> {
    let (Some(machine), Some(regarding)) = (cluster.machines.get(name), node_or_machine(name, cluster)) else {
        return Vec::new();
    };
    let reason = format!("{:?}", why.reason);
    let has_failed = matches!(why.reason, RemovalReason::NeverJoined | RemovalReason::Unhealthy);
    // Each event is repeated on its own schedule, so this one may be the last that a person sees.
    let is_warning = has_failed || blocked.is_some();
    let mut reasons =
        vec![Reason::new(regarding.clone(), REMOVE, &reason, &format!("removing: {}", why.detail), is_warning)];
    reasons.extend(blocked.as_ref().map(|blocked| match blocked {
        Blocked::Drain(cause) => Reason::new(regarding, "Drain", "DrainBlocked", cause, true),
        Blocked::Deletion(cause) => Reason::new(regarding, "Delete", "DeletionBlocked", cause, true),
    }));
    // The pool outlives the machine, so this is where people look afterwards.
    if let Some(pool) = cluster.pools.get(&machine.spec.pool) {
        let note = format!("removing {name}: {}", why.detail);
        let mut on_pool = Reason::new(pool.object_ref(&()), REMOVE, &reason, &note, has_failed);
        on_pool.event.secondary = Some(machine.object_ref(&()));
        reasons.push(on_pool);
    }
    reasons
}

fn failing_conditions(pool: &NodePool) -> impl Iterator<Item = Reason> {
    let conditions = pool.status.iter().flat_map(|status| &status.conditions);
    conditions.filter(|condition| condition.status == "False").map(|condition| {
        let action = format!("Check{}", condition.type_);
        let was_asked_for = [Obstacle::Deleting, Obstacle::Paused].iter().any(|it| it.as_str() == condition.reason);
        Reason::new(pool.object_ref(&()), &action, &condition.reason, &condition.message, !was_asked_for)
    })
}

fn active_schedules(pool: &NodePool) -> impl Iterator<Item = Reason> {
    pool.status.iter().flat_map(|status| &status.active_schedules).enumerate().map(|(index, name)| {
        let note = format!("the schedule {} is on, or about to be, and raises min or spare", printable(name));
        Reason::new(pool.object_ref(&()), &format!("Schedule{index}"), "ScheduleActive", &note, false)
    })
}

fn node_or_machine(name: &str, cluster: &Cluster) -> Option<ObjectReference> {
    let machine = cluster.machines.get(name)?;
    let name = machine.node_name();
    match cluster.nodes.get(name) {
        Some(node) if machine.spec.joined_at.is_some() => Some(core_object("Node", None, name, &node.uid)),
        _ => Some(machine.object_ref(&())),
    }
}

/// `kubectl describe` finds events by the UID.
fn core_object(kind: &str, namespace: Option<&str>, name: &str, uid: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some(kind.into()),
        name: Some(name.into()),
        namespace: namespace.map(String::from),
        uid: Some(uid.into()),
        ..ObjectReference::default()
    }
}
