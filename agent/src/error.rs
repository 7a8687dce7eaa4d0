//! Telling errors apart.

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
