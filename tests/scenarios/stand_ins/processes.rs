use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};

/// How many processes have their output in `folder`, as all that a lab starts do.
fn writing_to(folder: &Path) -> usize {
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    processes
        .filter(|process| std::fs::read_link(process.path().join("fd/1")).is_ok_and(|log| log.starts_with(folder)))
        .count()
}

#[tokio::test]
async fn a_lab_leaves_nothing_behind_after_ctrl_c_or_kill() {
    for signal in [Signal::INT, Signal::KILL] {
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_muster-lab"));
        command.args(["up", "--no-scaler"]).env_remove("MUSTER_LAB_KEEP").stdout(Stdio::piped()).stderr(Stdio::null());
        let mut lab = command.kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(lab.stdout.take().unwrap()).lines();
        let kubeconfig = loop {
            let line = lines.next_line().await.unwrap().expect("the lab prints its environment");
            if let Some(path) = line.strip_prefix("export KUBECONFIG=") {
                break PathBuf::from(path.trim_matches('\''));
            }
        };
        let folder = kubeconfig.ancestors().nth(2).unwrap();
        assert_eq!(writing_to(folder), 4);

        kill_process(Pid::from_raw(lab.id().unwrap() as i32).unwrap(), signal).unwrap();
        lab.wait().await.unwrap();
        let deadline = Instant::now() + muster_lab::patience();
        while writing_to(folder) > 0 || folder.exists() {
            assert!(Instant::now() < deadline, "{signal:?} left processes or files in {}", folder.display());
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}
