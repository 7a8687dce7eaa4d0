//! The files that earlier releases left on machines, from `tests/upgrade`.

use serde::Serialize;
use serde_json::Value;

use crate::{
    host::Host,
    report::{self, Report},
    settings::{self, Settings},
    state::{self, State},
};

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/upgrade/5d789f9/agent");

/// Reads the sample as the agent would at `path`, and expects every field back when that is written again.
fn assert_opens_whole<T: Serialize>(sample: &str, path: &str, load: fn(&Host) -> anyhow::Result<T>) {
    let root = tempfile::tempdir().unwrap();
    let host = Host::new(root.path().into());
    let bytes = std::fs::read(format!("{STORED}/{sample}")).unwrap();
    host.write(path, &bytes, 0o600).unwrap();
    let written = serde_json::to_value(load(&host).unwrap()).unwrap();
    assert_kept(sample, &serde_json::from_slice(&bytes).unwrap(), &written);
}

fn assert_kept(path: &str, stored: &Value, written: &Value) {
    let Value::Object(fields) = stored else { return assert_eq!(written, stored, "{path}") };
    for (name, field) in fields {
        assert_kept(&format!("{path}.{name}"), field, &written[name]);
    }
}

#[test]
fn the_files_of_an_earlier_release_open_whole() {
    assert_opens_whole("journal.json", &format!("{}/journal.json", state::FOLDER), State::load);
    assert_opens_whole("report.json", report::FILE, Report::load);
    assert_opens_whole("join.yaml", settings::JOINED, Settings::load);
}
