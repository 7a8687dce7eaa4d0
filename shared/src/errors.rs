//! An error as people should read it.

use kube::runtime::watcher;

/// The chain of causes on one line, without the repetition and the debug output that libraries add.
pub fn describe(error: &anyhow::Error) -> String {
    let mut text = String::new();
    for cause in error.chain() {
        let (part, is_last) = match (cause.downcast_ref(), cause.downcast_ref()) {
            (Some(kube::Error::Api(status)), _) | (_, Some(watcher::Error::WatchError(status))) => {
                (format!("{} ({})", status.message.trim(), status.code), true)
            }
            // It only quotes its cause, debug output and all.
            (_, Some(_)) if cause.source().is_some() => continue,
            _ => (cause.to_string(), false),
        };
        if !text.contains(&part) {
            text += if text.is_empty() { "" } else { ": " };
            text += &part;
        }
        if is_last {
            break;
        }
    }
    text
}

/// The HTTP status with which the server refused, if that is what happened.
pub fn refused_with(error: &anyhow::Error) -> Option<u16> {
    error.chain().find_map(|cause| match cause.downcast_ref()? {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    })
}

/// For a change to an object that somebody else may have deleted.
pub fn ignore_not_found<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        other => other.map(drop),
    }
}

/// Whether a watch, or the next page of a list, asked for a version that the API server no longer keeps.
pub fn is_expiry(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| match (cause.downcast_ref(), cause.downcast_ref()) {
        (Some(kube::Error::Api(status)), _) | (_, Some(watcher::Error::WatchError(status))) => status.code == 410,
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn a_failed_watch_reads_as_the_api_servers_message() {
        let status = || Status::failure("nodes is forbidden", "Forbidden").with_code(403).boxed();
        let failures =
            [watcher::Error::InitialListFailed(kube::Error::Api(status())), watcher::Error::WatchError(status())];
        for failure in failures {
            let error = anyhow::Error::from(failure).context("watching Nodes");
            assert_eq!(describe(&error), "watching Nodes: nodes is forbidden (403)");
            assert!(!is_expiry(&error));
        }
    }

    #[test]
    fn a_list_can_expire_as_a_watch_can() {
        let status = || Status::failure("too old resource version", "Expired").with_code(410).boxed();
        assert!(is_expiry(&watcher::Error::InitialListFailed(kube::Error::Api(status())).into()));
        assert!(is_expiry(&watcher::Error::WatchError(status()).into()));
    }
}
