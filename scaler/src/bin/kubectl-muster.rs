//! kubectl finds a plugin by the name of its file. This one hands over to the `muster` beside it.

use std::{
    env,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

fn main() -> ExitCode {
    let muster = env::current_exe().map_or_else(|_| "muster".into(), |own| own.with_file_name("muster"));
    let error = Command::new(&muster).args(env::args_os().skip(1)).exec();
    eprintln!("error: cannot run {}: {error}; install muster in the same folder", muster.display());
    ExitCode::FAILURE
}
