//! What a command prints.

use std::{fmt::Display, io::Write};

/// Unlike `println!`, carries on when the terminal or pipe has gone, so that a command is not left half done.
pub fn say(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
