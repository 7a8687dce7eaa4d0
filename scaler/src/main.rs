use std::process::ExitCode;

use clap::Parser;
use muster_shared::errors::describe;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    muster_shared::install_crypto();
    match muster::Cli::parse().run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", describe(&error));
            ExitCode::FAILURE
        }
    }
}
