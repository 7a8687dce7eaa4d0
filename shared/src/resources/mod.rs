//! The three cluster-scoped resources of `muster.k3s/v1alpha1`.
//!
//! Doc comments on fields become what `kubectl explain` prints.

mod addresses;
mod machine;
mod node;
mod pool;
mod profile;
mod report;

pub use addresses::*;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
pub use machine::*;
pub use node::*;
pub use pool::*;
pub use profile::*;
pub use report::*;

pub const API_VERSION: &str = "muster.k3s/v1alpha1";

pub fn definitions() -> [CustomResourceDefinition; 3] {
    [NodePool::crd(), NodeProfile::crd(), Machine::crd()]
}
