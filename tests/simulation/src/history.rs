//! All that happened in this thread's simulation, in order: changes, faults, the scaler's log and panics.

use std::{
    cell::RefCell,
    fmt::Display,
    io,
    sync::{LazyLock, Once},
};

use jiff::Timestamp;
use regex::Regex;

use crate::clock;

thread_local! {
    static ENTRIES: RefCell<Vec<(Timestamp, Box<dyn Display>)>> = const { RefCell::new(Vec::new()) };
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub fn start() {
    static HOOKS: Once = Once::new();
    HOOKS.call_once(|| {
        tracing_subscriber::fmt().without_time().with_target(false).with_ansi(false).with_writer(|| Log).init();
        // tokio would swallow the panic of a task that nobody waits for.
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANIC.set(Some(panic.to_string()));
            print(panic);
        }));
    });
    ENTRIES.take();
    PANIC.take();
}

/// The entry is put into words only if the history is read.
pub fn note(entry: impl Display + 'static) {
    let now = clock::now();
    ENTRIES.with_borrow_mut(|entries| entries.push((now, Box::new(entry))));
}

pub fn lines() -> Vec<String> {
    let line = |(at, entry): &(Timestamp, Box<dyn Display>)| format!("{} {entry}", at.strftime("%T%.3f"));
    ENTRIES.with_borrow(|entries| entries.iter().map(line).collect())
}

pub fn forget() {
    ENTRIES.take();
}

pub fn last_panic() -> Option<String> {
    PANIC.take()
}

struct Log;

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // Tickets are drawn from the system's randomness, and would make two runs of one seed read differently.
        static TICKET: LazyLock<Regex> = LazyLock::new(|| Regex::new("(ticket |token-)[a-z0-9]{6}\\b").unwrap());
        note(format!("log: {}", TICKET.replace_all(String::from_utf8_lossy(line).trim(), "${1}…")));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
