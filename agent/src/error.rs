//! Telling errors apart, and putting them into words.

/// A reason not to join that only a person can remove. Its text includes the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// The HTTP status with which the server refused, if that is what happened.
pub fn refused_with(error: &anyhow::Error) -> Option<u16> {
    error.chain().find_map(|cause| match cause.downcast_ref()? {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    })
}

/// The chain of causes on one line. Libraries that quote their cause would otherwise say it several times.
pub fn describe(error: &anyhow::Error) -> String {
    let mut text = String::new();
    for cause in error.chain() {
        let (part, is_last) = match cause.downcast_ref() {
            Some(kube::Error::Api(status)) => (format!("{} ({})", status.message.trim(), status.code), true),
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
