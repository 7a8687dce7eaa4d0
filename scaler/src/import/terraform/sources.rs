//! Reads the files that Terraform would.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use hcl::{Attribute, Block, Body};
use serde_json::{Map, Value};

use crate::files::text;

const LONGEST_FILE: usize = 1 << 20;

pub struct Sources {
    /// The file with the module.
    pub(super) main: Body,
    /// The other `.tf` files of its folder, for their variables and locals.
    pub(super) beside: Vec<Body>,
    /// The variables' values. The later override the earlier.
    pub(super) values: Vec<Body>,
}

impl Sources {
    pub fn read(main: &Path, var_files: &[PathBuf]) -> Result<Self> {
        let mut sources = Self { main: read(main)?, beside: Vec::new(), values: Vec::new() };
        let siblings = siblings(main)?;
        let name_ends = |path: &Path, end: &str| path.to_string_lossy().trim_end_matches(".json").ends_with(end);
        for path in siblings.iter().filter(|path| path.extension().is_some_and(|it| it == "tf")) {
            // If one cannot be read, what it defines stays unknown, and is named where it is needed.
            sources.beside.extend(read(path).ok());
        }
        let standard = siblings.iter().filter(|path| {
            path.file_name().is_some_and(|name| name == "terraform.tfvars" || name == "terraform.tfvars.json")
        });
        let automatic = siblings.iter().filter(|path| name_ends(path, ".auto.tfvars"));
        for path in standard.chain(automatic).chain(var_files) {
            sources.values.push(read_values(path).with_context(|| text::name_of(path))?);
        }
        Ok(sources)
    }
}

pub fn blocks<'b>(body: &'b Body, kind: &'static str) -> impl Iterator<Item = &'b Block> {
    body.blocks().filter(move |block| block.identifier() == kind)
}

/// In the order of their names. Standard input and pipes have none.
fn siblings(main: &Path) -> Result<Vec<PathBuf>> {
    if !main.is_file() || main.extension().is_none_or(|extension| extension != "tf") {
        return Ok(Vec::new());
    }
    let folder = main.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut paths = Vec::new();
    for entry in folder.read_dir().context("cannot list its folder, to look for its variables")? {
        let path = entry?.path();
        if path.is_file() && path.file_name() != main.file_name() {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

fn read(path: &Path) -> Result<Body> {
    let text = text::read_text(path)?;
    ensure!(text.len() <= LONGEST_FILE, "it is larger than 1 MiB: give the file with the module alone");
    // The parser's own message quotes the line, which may hold a token.
    let body = hcl::edit::parser::parse_body(&text.replace("\r\n", "\n")).map_err(|error| {
        let place = error.location();
        anyhow!("it is not valid HCL, at line {}, column {}: {}", place.line(), place.column(), error.message())
    })?;
    Ok(body.into())
}

fn read_values(path: &Path) -> Result<Body> {
    if path.extension().is_none_or(|extension| extension != "json") {
        return read(path);
    }
    let values: Map<String, Value> = serde_json::from_str(&text::read_text(path)?)
        .map_err(|error| anyhow!("it is not a JSON object, at line {}", error.line()))?;
    values
        .into_iter()
        .map(|(name, value)| Ok(Attribute::new(hcl::Identifier::sanitized(name), hcl::to_expression(value)?)))
        .collect()
}
