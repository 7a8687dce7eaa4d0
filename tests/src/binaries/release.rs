//! The makers' release archives, with pinned checksums.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, Result, bail, ensure};
use ring::digest::{Algorithm, Context, SHA256, SHA512};

pub const KUBERNETES_VERSION: &str = "1.34.3";
pub const HELM_VERSION: &str = "3.19.0";

pub const PROGRAMS: [&str; 5] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"];

const ETCD_VERSION: &str = "3.6.5";

pub struct Archive {
    url: String,
    algorithm: &'static Algorithm,
    checksum: String,
    /// The folder inside the archive that holds the programs.
    folder: String,
    programs: &'static [&'static str],
}

/// The Kubernetes sums are from its CHANGELOG-1.34.md, and etcd's from Kubespray's checksum list.
pub fn pinned() -> Result<[Archive; 2]> {
    let (arch, kubernetes, etcd) = match std::env::consts::ARCH {
        "x86_64" => (
            "amd64",
            "6dacc62cf3def4873c680bd308fa88eb0ee857e4ca4e19723921172f7e6d4f7f774ea7742d59fa051807856896affb4fe86e55fc2612e2c3f729e5e10cde3200",
            "66bad39ed920f6fc15fd74adcb8bfd38ba9a6412f8c7852d09eb11670e88cac3",
        ),
        "aarch64" => (
            "arm64",
            "788e89509219b22e08ec436bc4ba39ccf47237b78253bdb26b1d2287c22d2edabacb8f2102d657fd259e3c7d2d2b671ba33ca60383beabd480873bcc30773d7b",
            "7010161787077b07de29b15b76825ceacbbcedcb77fe2e6832f509be102cab6b",
        ),
        other => bail!("no checksums are pinned for {other}"),
    };
    let etcd_folder = format!("etcd-v{ETCD_VERSION}-linux-{arch}");
    Ok([
        Archive {
            url: format!("https://github.com/etcd-io/etcd/releases/download/v{ETCD_VERSION}/{etcd_folder}.tar.gz"),
            algorithm: &SHA256,
            checksum: etcd.to_owned(),
            folder: etcd_folder,
            programs: &PROGRAMS[..1],
        },
        Archive {
            url: format!("https://dl.k8s.io/v{KUBERNETES_VERSION}/kubernetes-server-linux-{arch}.tar.gz"),
            algorithm: &SHA512,
            checksum: kubernetes.to_owned(),
            folder: "kubernetes/server/bin".to_owned(),
            programs: &PROGRAMS[1..],
        },
    ])
}

/// The sums are from the release's notes.
pub fn helm() -> Result<Archive> {
    let (arch, checksum) = match std::env::consts::ARCH {
        "x86_64" => ("amd64", "a7f81ce08007091b86d8bd696eb4d86b8d0f2e1b9f6c714be62f82f96a594496"),
        "aarch64" => ("arm64", "440cf7add0aee27ebc93fada965523c1dc2e0ab340d4348da2215737fc0d76ad"),
        other => bail!("no checksums are pinned for {other}"),
    };
    Ok(Archive {
        url: format!("https://get.helm.sh/helm-v{HELM_VERSION}-linux-{arch}.tar.gz"),
        algorithm: &SHA256,
        checksum: checksum.to_owned(),
        folder: format!("linux-{arch}"),
        programs: &["helm"],
    })
}

impl Archive {
    /// Downloads and checks the archive, and only then puts its programs into `bin`.
    pub fn unpack(&self, bin: &Path) -> Result<()> {
        std::fs::create_dir_all(bin)?;
        let download = tempfile::NamedTempFile::new_in(bin)?;
        let mut curl = Command::new("curl");
        curl.args(["-fsSL", "--retry", "3", "--noproxy", "127.0.0.1", &self.url, "-o"]);
        run(curl.arg(download.path()))?;

        let found = checksum(download.path(), self.algorithm)?;
        ensure!(found == self.checksum, "{} has checksum {found}, not the pinned {}", self.url, self.checksum);

        let mut tar = Command::new("tar");
        tar.arg("-xzf").arg(download.path()).arg("-C").arg(bin);
        tar.arg(format!("--strip-components={}", self.folder.split('/').count()));
        run(tar.args(self.programs.iter().map(|program| format!("{}/{program}", self.folder))))
    }
}

fn checksum(path: &Path, algorithm: &'static Algorithm) -> Result<String> {
    let (mut file, mut context, mut buffer) = (File::open(path)?, Context::new(algorithm), vec![0; 1 << 20]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(context.finish())),
            length => context.update(&buffer[..length]),
        }
    }
}

pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::write;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn a_release_is_unpacked_only_if_its_checksum_matches() {
        let folder = tempfile::tempdir().unwrap();
        let (tarball, bin) = (folder.path().join("release.tar.gz"), folder.path().join("bin"));
        write(&folder.path().join("release/bin/etcd"), "the program").unwrap();
        run(Command::new("tar").arg("-czf").arg(&tarball).arg("-C").arg(folder.path()).arg("release")).unwrap();
        let bytes = std::fs::read(&tarball).unwrap();
        let (url, _server) = crate::net::serve(axum::Router::new().fallback(async || bytes)).await.unwrap();

        let folder = "release/bin".to_owned();
        let mut archive = Archive { url, algorithm: &SHA512, checksum: "00".repeat(64), folder, programs: &["etcd"] };
        assert!(archive.unpack(&bin).unwrap_err().to_string().contains("not the pinned"));
        assert_eq!(std::fs::read_dir(&bin).unwrap().count(), 0);

        archive.checksum = checksum(&tarball, &SHA512).unwrap();
        archive.unpack(&bin).unwrap();
        assert_eq!(std::fs::read_to_string(bin.join("etcd")).unwrap(), "the program");
    }
}
