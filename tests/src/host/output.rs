//! What a stand-in command prints.

use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub(super) fn text(line: &str) -> Self {
        Self { stdout: format!("{line}\n"), ..Self::default() }
    }
}
