//! The entries of cloud-init's `write_files`, and their encodings.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::read::GzDecoder;
use muster_shared::resources::ProfileFile;

use super::{fields::Fields, notes::Notes, secrets};

/// Hetzner takes 32 KiB of user data, which no honest text grows to this from.
const MOST_BYTES: u64 = 4 << 20;

pub fn read(notes: &mut Notes, fields: &mut Fields, key: &str) -> Result<Vec<ProfileFile>> {
    let mut files = Vec::new();
    for mut entry in fields.sections(key)? {
        let (setting, path) = (entry.path_of("content"), entry.required("path")?);
        ensure!(path.starts_with('/'), "{} does not begin with /", entry.path_of("path"));
        let content = content_of(&mut entry)?;
        if secrets::may_be_in(&content) {
            notes.left_out(setting, secrets::INSTEAD);
            continue;
        }
        if entry.boolean("append")? == Some(true) {
            notes.left_out(setting, "A NodeProfile writes whole files, so nothing is appended: use beforeJoin");
            continue;
        }
        let mode = entry.text("permissions")?;
        let is_octal = |mode: &String| {
            u32::from_str_radix(mode, 8).is_ok_and(|bits| bits <= 0o777) && (3..=4).contains(&mode.len())
        };
        ensure!(mode.as_ref().is_none_or(is_octal), "{} is not a mode such as \"0644\"", entry.path_of("permissions"));
        if entry.text("owner")?.is_some_and(|owner| !["root", "root:root"].contains(&owner.as_str())) {
            notes.left_out(entry.path_of("owner"), "The file belongs to root");
        }
        notes.all_left_out(entry.unread(), &[]);
        files.push(ProfileFile { path, content: Some(content), content_from: None, mode });
    }
    Ok(files)
}

pub fn content_of(file: &mut Fields) -> Result<String> {
    let (path, content) = (file.path_of("content"), file.verbatim("content")?.unwrap_or_default());
    match file.text("encoding")?.unwrap_or_default().to_lowercase().as_str() {
        "" | "text/plain" => Ok(content),
        "b64" | "base64" | "gz+b64" | "gz+base64" | "gzip+b64" | "gzip+base64" => {
            unpack(from_base64(&content).with_context(|| format!("{path} is not base64"))?).context(path)
        }
        _ => bail!("{} is neither base64 nor gzip+base64", file.path_of("encoding")),
    }
}

pub fn from_base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok()
}

/// As text, whether it is compressed or not.
pub fn unpack(bytes: Vec<u8>) -> Result<String> {
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return String::from_utf8(bytes).ok().context("it is not text");
    }
    let mut text = String::new();
    GzDecoder::new(bytes.as_slice()).take(MOST_BYTES).read_to_string(&mut text).context("it is not compressed text")?;
    ensure!((text.len() as u64) < MOST_BYTES, "it unpacks to more than 4 MiB");
    Ok(text)
}
