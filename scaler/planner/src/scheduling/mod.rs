//! A model of kube-scheduler's filters: which pod may go on which node, given where the others are.

mod filter;
mod longhorn;
mod node;
mod node_index;
mod node_spec;
mod pod;
mod scheduler;
mod storage;
mod topology;

pub use filter::FailedFilter;
pub use node::{NodeInfo, Schedulable};
pub use node_index::NodeIndex;
pub use node_spec::{NodeId, NodeSpec, Score};
pub use pod::{PodInfo, PodInfos};
pub use scheduler::{Class, Refusals, RefusedBy, Scheduler, place_all};
pub use topology::TallyId;
