//! Decodes Kubernetes' types with the code that the watches use too. A decoder that tracks the path would be a second
//! copy of it, and 2 MiB of the scaler's memory.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

/// `json` is one line. An error names the field.
pub fn from_json<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
        let path = path_to(json, json.as_ptr().addr() + error.column());
        anyhow!("{}: {cause}", path.trim_start_matches('.'))
    })
}

/// Of the innermost value that begins or ends at this address, or lies around it.
fn path_to(json: &str, address: usize) -> String {
    let fields = serde_json::from_str::<BTreeMap<String, &RawValue>>(json).unwrap_or_default();
    let items = serde_json::from_str::<Vec<&RawValue>>(json).unwrap_or_default();
    let fields = fields.into_iter().map(|(name, value)| (format!(".{name}"), value.get()));
    let items = items.into_iter().enumerate().map(|(index, value)| (format!("[{index}]"), value.get()));
    let lies_around =
        |(_, value): &(String, &str)| (0..=value.len()).contains(&address.wrapping_sub(value.as_ptr().addr()));
    fields.chain(items).find(lies_around).map(|(step, value)| step + &path_to(value, address)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[test]
    fn an_error_names_its_field_whatever_stands_there() {
        for wrong in ["7", "777", "true", "[]", "[1]", "{}", r#"{"a":"é"}"#] {
            let json = format!(r#"{{"spec":{{"containers":[{{"name":"é"}},{{"image":{wrong}}}],"hostname":"a"}}}}"#);
            let error = from_json::<Pod>(&json).unwrap_err().to_string();
            assert!(
                error.starts_with("spec.containers[1].image: invalid type") && error.ends_with("a string"),
                "{error}"
            );
        }
    }
}
