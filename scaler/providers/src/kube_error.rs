//! An error of the Kubernetes client, as people should read it.

/// Without the repetition and the debug output that kube adds to an API server's message.
pub fn explain(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        match cause.downcast_ref() {
            Some(kube::Error::Api(status)) => return [parts, vec![status.message.clone()]].concat().join(": "),
            _ if cause.is::<kube::runtime::watcher::Error>() && cause.source().is_some() => {}
            _ => parts.push(cause.to_string()),
        }
    }
    parts.dedup_by(|later, earlier| earlier.ends_with(later.as_str()));
    parts.join(": ")
}
