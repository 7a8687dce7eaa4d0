//! A virtual machine under QEMU, and a root shell on it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use muster_lab::Json;
use muster_lab::host::commands::Output;
use muster_lab::process::Process;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

use crate::network::{Interface, Network};

const KERNEL_ARGUMENTS: &str =
    "root=/dev/vda rw net.ifnames=0 console=ttyS0 quiet mitigations=off systemd.journald.forward_to_console=1";

pub struct Blueprint<'a> {
    pub name: &'a str,
    /// `stock.img` or `baked.img`. It is never written to.
    pub disk: &'a str,
    /// The vendor and the serial number in its firmware.
    pub firmware: (&'a str, &'a str),
    /// `eth0`, and perhaps `eth1`.
    pub interfaces: &'a [Interface],
    pub user_data: &'a str,
    pub vendor_data: &'a str,
}

pub struct Guest {
    pub name: String,
    folder: PathBuf,
    qemu: Process,
}

impl Guest {
    /// Uses KVM where there is one, and emulates the processor elsewhere.
    pub fn boot(images: &Path, scratch: &Path, network: &Network, blueprint: &Blueprint) -> Result<Self> {
        let Blueprint { name, disk, firmware: (vendor, serial), interfaces, user_data, vendor_data } = *blueprint;
        let folder = scratch.join(name);
        let (mut cards, mut ethernets) = (String::new(), json!({}));
        for (index, interface) in interfaces.iter().enumerate() {
            let (tap, mac) = (network.plug(*interface)?, interface.mac_address());
            cards += &format!(" -nic tap,model=virtio-net-pci,ifname={tap},mac={mac},script=no,downscript=no");
            ethernets[format!("eth{index}")] = json!({"dhcp4": true});
        }
        std::fs::create_dir_all(folder.join("seed"))?;
        for (file, contents) in [
            ("meta-data", json!({"instance-id": name, "local-hostname": name}).to_string().as_str()),
            ("network-config", &json!({"version": 2, "ethernets": ethernets}).to_string()),
            ("user-data", user_data),
            ("vendor-data", vendor_data),
        ] {
            std::fs::write(folder.join("seed").join(file), contents)?;
        }
        for file in ["vmlinuz", "initrd.img", disk] {
            std::os::unix::fs::symlink(images.join(file), folder.join(file))?;
        }
        // Some sandboxes offer a /dev/kvm without the processor's help, on which a stock kernel does not boot.
        let is_assisted =
            std::fs::read_to_string("/proc/cpuinfo")?.split(' ').any(|flag| ["vmx", "svm"].contains(&flag));
        let accelerator = if is_assisted { "-accel kvm -accel tcg" } else { "-accel tcg" };
        let flags = format!(
            "{accelerator} -m 2048 -nodefaults -display none -serial file:console.log
             -kernel vmlinuz -initrd initrd.img -smbios type=1,manufacturer={vendor},serial={serial}
             -drive file={disk},format=raw,if=virtio,snapshot=on
             -drive driver=vvfat,dir=seed,label=CIDATA,if=virtio,readonly=on
             {cards}
             -device virtio-rng-pci -qmp unix:monitor,server=on,wait=off
             -chardev socket,id=shell,path=shell,server=on,wait=off
             -device virtio-serial -device virtserialport,chardev=shell,name=org.qemu.guest_agent.0"
        );
        let mut command = Command::new("qemu-system-x86_64");
        command.current_dir(&folder).args(flags.split_whitespace());
        command.args(["-append", KERNEL_ARGUMENTS]);
        Ok(Self { name: name.to_owned(), qemu: Process::spawn(&mut command, &folder.join("qemu.log"))?, folder })
    }

    pub fn is_off(&self) -> bool {
        self.qemu.status().is_some()
    }

    /// Everything that its journal has held, over all boots.
    pub fn console(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.folder.join("console.log")).unwrap_or_default()).into_owned()
    }

    /// The ACPI signal that Hetzner's `shutdown` action sends.
    pub async fn press_power_button(&self) -> Result<()> {
        let mut monitor = Channel::open(&self.folder.join("monitor")).await?;
        monitor.call("qmp_capabilities", json!({})).await?;
        monitor.call("system_powerdown", json!({})).await.map(drop)
    }

    /// What a script prints. It must succeed.
    pub async fn shell(&self, script: &str) -> Result<String> {
        let Output { code, stdout, stderr } = self.try_shell(script).await?;
        ensure!(code == 0, "a script on {} ended with {code}:\n{stdout}{stderr}", self.name);
        Ok(stdout.trim().to_owned())
    }

    /// Waits for the machine to be up, if need be.
    pub async fn try_shell(&self, script: &str) -> Result<Output> {
        let mut channel = self.await_guest_agent().await?;
        let command = json!({"path": "/bin/sh", "arg": ["-ec", script], "capture-output": true});
        let (began, started) = (Instant::now(), channel.call("guest-exec", command).await?);
        loop {
            let status = channel.call("guest-exec-status", started.clone()).await?;
            if status["exited"] == true {
                let text = |field| anyhow::Ok(String::from_utf8(BASE64_STANDARD.decode(Json::text(&status[field]))?)?);
                let code = status["exitcode"].as_i64().unwrap_or(-1).try_into()?;
                return Ok(Output { code, stdout: text("out-data")?, stderr: text("err-data")? });
            }
            // The guest logs each question, which takes an emulated processor's time from the script.
            sleep((began.elapsed() / 10).max(Duration::from_millis(200))).await;
        }
    }

    async fn await_guest_agent(&self) -> Result<Channel> {
        let began = Instant::now();
        loop {
            let greet = async {
                let (mut channel, id) = (Channel::open(&self.folder.join("shell")).await?, fastrand::u32(..));
                let mut reply = channel.call("guest-sync", json!({"id": id})).await?;
                // Greetings that were sent while the machine booted are answered first.
                while reply != id {
                    reply = channel.reply().await?;
                }
                anyhow::Ok(channel)
            };
            if let Ok(Ok(channel)) = timeout(Duration::from_secs(5), greet).await {
                return Ok(channel);
            }
            let log = std::fs::read_to_string(self.folder.join("qemu.log"))?;
            ensure!(!self.is_off() && began.elapsed() < muster_lab::patience(), "{} is not up: {log}", self.name);
            sleep(Duration::from_millis(200)).await;
        }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let console = self.console();
            let is_ours =
                |line: &&str| ["muster", "cloud-init", "logind", "level=fatal"].iter().any(|word| line.contains(word));
            let lines: Vec<_> = console.lines().filter(is_ours).collect();
            eprintln!("--- {}\n{}", self.name, lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}

/// QEMU's monitor and its guest agent speak the same protocol.
struct Channel(BufReader<UnixStream>);

impl Channel {
    async fn open(socket: &Path) -> Result<Self> {
        Ok(Self(BufReader::new(UnixStream::connect(socket).await?)))
    }

    async fn call(&mut self, command: &str, arguments: Value) -> Result<Value> {
        self.0.write_all(format!("{}\n", json!({"execute": command, "arguments": arguments})).as_bytes()).await?;
        timeout(muster_lab::patience(), self.reply()).await?.with_context(|| format!("QEMU's {command}"))
    }

    async fn reply(&mut self) -> Result<Value> {
        loop {
            let mut line = String::new();
            self.0.read_line(&mut line).await?;
            let message: Value = serde_json::from_str(&line)?;
            match (message.get("return"), message.get("error")) {
                (Some(value), _) => return Ok(value.clone()),
                (_, Some(error)) => bail!("{error}"),
                _ => {}
            }
        }
    }
}
