//! What a person has after pasting what `muster-lab up` prints.

use std::process::Stdio;

use muster_lab::Lab;

const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

pub struct Shell(String);

impl Shell {
    pub fn of(lab: &Lab) -> Self {
        let guard: String =
            lab.offline_guard().iter().map(|(name, value)| format!("export {name}='{value}'\n")).collect();
        Self(format!("set -eu\n{}{guard}export HOME='{}'\n", lab.exports(), lab.folder().display()))
    }

    pub async fn try_run(&self, script: &str) -> Result<String, String> {
        let mut shell = tokio::process::Command::new("bash");
        shell.args(["-c", &format!("{}{script}", self.0)]).current_dir(PROJECT).stdin(Stdio::null()).kill_on_drop(true);
        let output = shell.output().await.unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        if output.status.success() { Ok(stdout) } else { Err(stdout + &stderr) }
    }

    pub async fn run(&self, script: &str) -> String {
        self.try_run(script).await.unwrap_or_else(|output| panic!("{script}\nfailed:\n{output}"))
    }
}
