//! Reading the YAML of the agent's settings and of k3s's configuration.

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use serde_saphyr::{DuplicateKeyPolicy, Options};

pub fn parse_yaml<T: DeserializeOwned + Default>(text: &str) -> Result<T> {
    parse(text, Options::default())
}

/// k3s takes a key that is repeated, as after a line was appended to its file.
pub fn parse_as_k3s<T: DeserializeOwned + Default>(text: &str) -> Result<T> {
    parse(text, serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins })
}

/// An empty file means the defaults. Errors quote nothing from the file, which may hold a token.
fn parse<T: DeserializeOwned + Default>(text: &str, options: Options) -> Result<T> {
    let parsed = serde_saphyr::from_str_with_options::<Option<T>>(text, options);
    Ok(parsed.map_err(|error| anyhow!("{}", error.without_snippet()))?.unwrap_or_default())
}
