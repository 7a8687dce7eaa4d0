//! The error that ends a join for good.

/// A reason not to join that only a person can remove. Its text includes the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);
