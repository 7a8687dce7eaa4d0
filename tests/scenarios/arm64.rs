//! The arm64 builds that are shipped. `make arm64-test` runs them under emulation.

use std::path::PathBuf;

use muster_lab::{Lab, manifest};

#[tokio::test]
#[ignore = "it needs the arm64 builds: make arm64-test"]
async fn the_scaler_buys_a_server_whose_agent_joins_it_and_returns_it() {
    let product = PathBuf::from(std::env::var_os("MUSTER_LAB_ARM64").expect("run make arm64-test"));
    let lab = Lab::options().product_from(&product).start().await;
    lab.apply(
        &(manifest::pool("workers", "hetzner: {serverTypes: [cax11]}") + &manifest::deployment("web", 1, "1", "")),
    )
    .await;
    lab.running("web", 1).await;
    lab.settled("workers", 1).await;
    // The agent asks for the k3s of the architecture that it was built for.
    assert!(lab.mirror.requests().iter().any(|path| path.ends_with("/k3s-arm64")));

    lab.scale("web", 0).await;
    lab.nothing_left().await;
    assert_eq!(lab.orders().len(), 1);
}
