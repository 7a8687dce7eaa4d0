//! From the bytes of a file to its YAML or JSON values.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use serde_saphyr::{NonFiniteFloatPolicy, UserMessageFormatter};

use super::{json_text::JsonText, large_yaml};

/// For Kubernetes objects, which are read one at a time.
const MOST_MEBIBYTES_OF_OBJECTS: u64 = 256;
/// For any other file, which is held as a tree of many times its size.
const MOST_MEBIBYTES: u64 = 16;
const MOST_DOCUMENTS: usize = 1_000_000;
/// Twice what the largest dump has.
const MOST_NODES: usize = 50_000_000;
/// The JSON parser's limit too. Kubernetes objects need about a fifth of it.
const DEEPEST: usize = 128;

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn name_of(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

/// One value a document.
pub fn read(path: &Path) -> Result<Vec<Value>> {
    parse(&read_text(path)?)
}

/// Its documents, as JSON values that follow each other.
pub fn read_objects(path: &Path) -> Result<String> {
    to_json(read_up_to(path, MOST_MEBIBYTES_OF_OBJECTS)?)
}

pub fn read_text(path: &Path) -> Result<String> {
    read_up_to(path, MOST_MEBIBYTES)
}

fn read_up_to(path: &Path, mebibytes: u64) -> Result<String> {
    ensure!(is_stdin(path) || !path.is_dir(), "it is a folder: give each of its files with -f");
    let source: Box<dyn Read> =
        if is_stdin(path) { Box::new(std::io::stdin()) } else { Box::new(File::open(path).context("cannot open it")?) };
    let mut bytes = Vec::new();
    source.take((mebibytes << 20) + 1).read_to_end(&mut bytes).context("cannot read it")?;
    ensure!(bytes.len() as u64 <= mebibytes << 20, "it is larger than {mebibytes} MiB: split it");
    // A byte order mark chooses UTF-16, which Windows PowerShell writes when kubectl's output is redirected.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Ok(text.into_owned())
}

pub fn parse(text: &str) -> Result<Vec<Value>> {
    let json = to_json(text.into())?;
    serde_json::Deserializer::from_str(&json).into_iter().collect::<Result<_, _>>().context("it is not valid JSON")
}

fn to_json(text: String) -> Result<String> {
    // JSON is read several times faster as such, and may be several values with nothing between them.
    let not_json = serde_json::Deserializer::from_str(&text).into_iter::<IgnoredAny>().find_map(Result::err);
    let Some(not_json) = not_json else { return Ok(text) };
    match parse_yaml_with(&text, NonFiniteFloatPolicy::Reject) {
        Ok(documents) => Ok(documents.into_iter().map(|JsonText(json)| json + "\n").collect()),
        Err(not_yaml) => {
            let opening: String = text.chars().filter(|c| !c.is_whitespace()).take(2).collect();
            Err(if opening == "{\"" { anyhow!("it is not valid JSON: {not_json}") } else { not_yaml })
        }
    }
}

/// `too_large` says what becomes of a number such as `1e999`, which JSON cannot hold.
pub fn parse_yaml_with<T: DeserializeOwned>(text: &str, too_large: NonFiniteFloatPolicy) -> Result<Vec<T>> {
    large_yaml::check(text)?;
    // The parser's own limits suit a configuration file, not the dump of a cluster. Those on aliases stay.
    let room = text.len().saturating_mul(4).max(1 << 20);
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST,
            max_documents: MOST_DOCUMENTS,
            max_events: room,
            max_nodes: room.min(MOST_NODES),
            max_total_scalar_bytes: room.saturating_mul(4),
            max_total_comment_bytes: room,
            enforce_alias_anchor_ratio: false,
        },
        // kubectl reads a file mode such as 0644 as octal.
        legacy_octal_numbers: true,
        non_finite_float_policy: too_large,
        // A Secret's key need not be text, and no plan reads it.
        ignore_binary_tag_for_string: true,
        // The file may hold Secrets.
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        anyhow!("it is not valid YAML: {}", error.without_snippet().render_with_formatter(&UserMessageFormatter))
    })
}
