//! `muster`: the flags and the operator's commands. The scaler itself is in the crates beside this folder.
//!
//! The command line is the interface.

mod commands;
mod connection;
mod files;
mod flags;
mod import;
mod table;

pub use commands::Cli;
