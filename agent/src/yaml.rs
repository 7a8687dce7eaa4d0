//! Reading the YAML of the agent's settings and of k3s's configuration.

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;

/// An empty file means the defaults. Errors quote nothing from the file, which may hold a token.
pub fn parse_yaml<T: DeserializeOwned + Default>(text: &str) -> Result<T> {
    let parsed = serde_saphyr::from_str::<Option<T>>(text).map_err(|error| anyhow!("{}", error.without_snippet()))?;
    Ok(parsed.unwrap_or_default())
}
