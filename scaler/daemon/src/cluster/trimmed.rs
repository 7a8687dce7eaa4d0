//! A page of a list is decoded whole, and nearly half of a decoded pod is its managed fields.

use std::borrow::Cow;

use kube::{Resource, api::ObjectMeta};
use muster_shared::drain::sets_node_name;
use serde::{Deserialize, Deserializer};

/// An object that loses the managed fields which no plan reads, as soon as it is decoded.
#[derive(Clone, Debug)]
pub struct Trimmed<K>(pub K);

impl<'de, K: Resource + Deserialize<'de>> Deserialize<'de> for Trimmed<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut object = K::deserialize(deserializer)?;
        if let Some(entries) = &mut object.meta_mut().managed_fields {
            entries.retain(sets_node_name);
        }
        Ok(Self(object))
    }
}

impl<K: Resource> Resource for Trimmed<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(of: &K::DynamicType) -> Cow<'_, str> {
        K::kind(of)
    }

    fn group(of: &K::DynamicType) -> Cow<'_, str> {
        K::group(of)
    }

    fn version(of: &K::DynamicType) -> Cow<'_, str> {
        K::version(of)
    }

    fn plural(of: &K::DynamicType) -> Cow<'_, str> {
        K::plural(of)
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.meta_mut()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use kube::ResourceExt;
    use muster_shared::drain::IgnoresCordon;
    use serde_json::json;

    use super::Trimmed;

    #[test]
    fn a_pod_keeps_only_the_entry_that_shows_that_it_names_its_node() {
        let entries = json!([
            {"manager": "kubelet", "fieldsV1": {"f:status": {"f:phase": {}}}},
            {"manager": "kubectl", "fieldsV1": {"f:spec": {"f:nodeName": {}}}},
        ]);
        let Trimmed::<Pod>(pod) = serde_json::from_value(json!({"metadata": {"managedFields": entries}})).unwrap();

        assert_eq!(pod.managed_fields().len(), 1);
        assert_eq!(IgnoresCordon::of(&pod), Some(IgnoresCordon::NamesItsNode));
    }
}
