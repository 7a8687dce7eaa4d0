//! A kind of object that the API server has.

use std::sync::Mutex;

#[derive(Clone)]
pub(super) struct Resource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

#[derive(Default)]
pub(super) struct Resources(pub Mutex<Vec<Resource>>);

impl Resource {
    pub fn path(&self, namespace: Option<&str>) -> String {
        let root = if self.api_version == "v1" { "api" } else { "apis" };
        let scope = namespace.filter(|_| self.namespaced).map(|name| format!("/namespaces/{name}"));
        format!("/{root}/{}{}/{}", self.api_version, scope.unwrap_or_default(), self.plural)
    }
}
