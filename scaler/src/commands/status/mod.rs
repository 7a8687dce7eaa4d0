mod report;
mod view;

use std::{
    io::{ErrorKind, IsTerminal, Write},
    time::Duration,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use muster_providers::hetzner::Access;

use self::report::Report;
use super::{
    console::{self, Format, Palette},
    live::Live,
};
use crate::{connection::Connection, flags::SettingsFlags};

const REFRESH: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// Show it again whenever it changes. With -o json, that is one line each time
    #[arg(short, long)]
    watch: bool,
    /// How to print it
    #[arg(short, long, value_enum, default_value_t = Format::Table, ignore_case = true)]
    output: Format,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    hetzner: Access,
    #[command(flatten)]
    settings: SettingsFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let mut live = Live::open(&args.connection, &args.hetzner, &args.settings).await?;
    let render = |live: &Live| {
        let report = Report::of(live, Timestamp::now());
        match args.output {
            Format::Table => Ok(view::render(&report, Palette::of_stdout())),
            Format::Json if args.watch => serde_json::to_string(&report),
            Format::Json => serde_json::to_string_pretty(&report),
        }
    };
    if !args.watch {
        return console::print(&render(&live)?);
    }
    let (before, after) = match args.output {
        Format::Table if std::io::stdout().is_terminal() => (CLEAR_SCREEN, ""),
        Format::Table => ("", "\n"),
        Format::Json => ("", ""),
    };
    let mut shown = None;
    loop {
        // Half a list of pods would show busy nodes as empty.
        let view = match live.gap() {
            Some(gap) => Err(gap),
            None => Ok(render(&live)?),
        };
        match &view {
            _ if shown.as_ref() == Some(&view) => {}
            Err(gap) => console::warn(gap),
            Ok(text) => match writeln!(std::io::stdout(), "{before}{text}{after}") {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                other => other.context("cannot print")?,
            },
        }
        shown = Some(view);
        live.follow(REFRESH).await;
    }
}
