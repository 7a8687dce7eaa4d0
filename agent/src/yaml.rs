//! Reading the YAML of the agent's settings and of k3s's configuration.

use anyhow::{Result, anyhow};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Options, UserMessageFormatter};
use serde_with::{As, Map, Same};

pub fn parse_yaml<T: DeserializeOwned + Default>(text: &str) -> Result<T> {
    parse(text, Options::default())
}

/// k3s takes the keys in their order, also one that is repeated, as after a line was appended to its file.
pub fn parse_as_k3s(text: &str) -> Result<Vec<(String, Value)>> {
    #[derive(Default, Deserialize)]
    #[serde(transparent)]
    struct File(#[serde(with = "As::<Map<Same, Same>>")] Vec<(String, Value)>);

    Ok(parse::<File>(text, serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::PassThrough })?.0)
}

/// An empty file means the defaults. Errors quote nothing from the file, which may hold a token.
fn parse<T: DeserializeOwned + Default>(text: &str, options: Options) -> Result<T> {
    let parsed = serde_saphyr::from_str_with_options::<Option<T>>(text, options);
    Ok(parsed
        .map_err(|error| anyhow!(error.without_snippet().render_with_formatter(&UserMessageFormatter)))?
        .unwrap_or_default())
}
