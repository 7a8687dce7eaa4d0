//! What Cluster Autoscaler's user data says of a node. The rest of it installs k3s with a token, and is never copied.

use anyhow::{Context, Result, ensure};
use muster_shared::{keys, values::NameOrId};

use super::{
    commands,
    draft::{Draft, SYSTEMS},
    fields::{self, Fields},
    k3s, kubelet,
    notes::Notes,
    registries,
    write_files::{content_of, from_base64, unpack},
    yaml,
};

const WANTED: [&str; 3] = ["node-label", "node-taint", "kubelet-arg"];
/// kube-hetzner has k3s's configuration in the first, until its script moves it.
const K3S_CONFIGS: [&str; 2] = ["/tmp/config.yaml", "/etc/rancher/k3s/config.yaml"];
pub const REGISTRIES: &str = "/etc/rancher/k3s/registries.yaml";
/// What hetzner-k3s writes for a cluster that has its own firewall, and for one without a private network.
const LOCAL_FIREWALL: &str = "/usr/local/bin/firewall.sh";
const WITHOUT_NETWORK: &str = r#"if [ "false" = "true" ]; then echo "Using Hetzner private network""#;
const PREPARES_MICROOS: [&str; 3] = ["/var/pre_install/", "btrfs filesystem resize", "transactional-update"];

pub const CILIUM_TAINT: &str = "node.cilium.io/agent-not-ready";
pub const NO_UPGRADE_PLAN: &str =
    "No upgrade Plan selects new nodes. Muster replaces a server that it bought when the cluster's version changes";

pub const NO_LOCAL_FIREWALL: &str = "New servers have none: give the pools one at Hetzner, or set it up in a NodeProfile. `hetzner-k3s create` copies it, \
     with the Hetzner token, to each node that it can log in to: give the pools another key in hetzner.sshKeys";

const THE_REST: &str = "It holds the join token, and the agent installs k3s. Only its labels, taints, kubelet \
                        arguments, packages and registries.yaml are looked for: put any other step in a NodeProfile";

/// What cannot be made sense of is named, and does not stop the import.
pub fn add(notes: &mut Notes, draft: &mut Draft, user_data: &str) {
    notes.left_out("the commands and files of cloud-init", THE_REST);
    if let Err(error) = read(notes, draft, user_data) {
        note_unread(notes, draft, &error);
    }
}

fn note_unread(notes: &mut Notes, draft: &Draft, error: &anyhow::Error) {
    notes.add(format!(
        "cannot read all of the cloud-init of pool {}: {error:#}. Compare the pool's labels, taints and \
         node.reserved with one of its nodes",
        draft.name
    ));
}

pub fn drop_snapshot(notes: &mut Notes, draft: &mut Draft) {
    if let Some(image) = draft.hetzner.image.take() {
        notes.left_out(
            format!("the image {image}"),
            &format!(
                "It is a MicroOS or Leap Micro snapshot, which needs the other tool's cloud-init to grow /var and to \
                 label k3s for SELinux. The pools take the scaler's default image, without the snapshot's iSCSI and \
                 NFS clients: {SYSTEMS}"
            ),
        );
    }
}

fn read(notes: &mut Notes, draft: &mut Draft, user_data: &str) -> Result<()> {
    let text = unpack(from_base64(user_data).unwrap_or_else(|| user_data.into()))?;
    let has_usual_system = draft.has_usual_system();
    if !has_usual_system && PREPARES_MICROOS.iter().any(|sign| text.contains(sign)) {
        drop_snapshot(notes, draft);
    }
    add_script(notes, draft, &text)?;

    // In a MIME message, that part ends at the next boundary.
    let Some((_, config)) = text.split_once("#cloud-config") else { return Ok(()) };
    let lines: Vec<_> = config.lines().skip(1).take_while(|line| !line.starts_with("--") || *line == "---").collect();
    let mut config = Fields::new("", yaml::document(&lines.join("\n"))?)?;
    let mut has_local_firewall = false;
    for mut file in config.sections("write_files")? {
        let path = file.text("path")?.unwrap_or_default();
        let is_encoded = file.has("encoding");
        let content = content_of(&mut file)?;
        if K3S_CONFIGS.iter().any(|config| path.starts_with(config)) {
            add_k3s_config(notes, draft, &content).context(path)?;
        } else if path == REGISTRIES {
            add_registries(notes, draft, &content)?;
        } else if path == LOCAL_FIREWALL {
            has_local_firewall = true;
        } else if is_encoded {
            add_script(notes, draft, &content)?;
        }
    }
    if has_local_firewall {
        draft.hetzner.firewalls = None;
        notes.left_out("the local firewall", NO_LOCAL_FIREWALL);
    }
    let packages = config.texts("packages")?.unwrap_or_default();
    commands::add_packages(notes, draft, &packages, has_usual_system)
}

/// hetzner-k3s gives Cluster Autoscaler the cluster's name for the key, the network and the firewall, even where it has
/// made none. Cluster Autoscaler then goes without, whereas Muster would buy nothing.
fn drop_names_that_may_not_exist(notes: &mut Notes, draft: &mut Draft, script: &str) {
    let hetzner = &mut draft.hetzner;
    let cluster_name = hetzner.firewalls.iter().flatten().next();
    if hetzner.ssh_keys.take_if(|keys| keys.first() == cluster_name).is_some() {
        let instead = "hetzner-k3s sets it even if the key has another name, so the pools take the scaler's default";
        notes.left_out("HCLOUD_SSH_KEY", instead);
    }
    if Vec::from_iter(script.split_whitespace()).join(" ").contains(WITHOUT_NETWORK) {
        hetzner.network = Some(NameOrId(String::new()));
    }
}

/// The script is not run, so this goes by its words alone.
fn add_script(notes: &mut Notes, draft: &mut Draft, script: &str) -> Result<()> {
    if script.contains("/var/log/hetzner-k3s.log") {
        drop_names_that_may_not_exist(notes, draft, script);
    }
    let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    let words = lines.flat_map(str::split_whitespace).map(|word| word.replace(['"', '\'', '\\'], ""));
    let mut words = words.filter(|word| !word.is_empty());
    while let Some(word) = words.next() {
        for name in WANTED {
            let Some((_, rest)) = word.split_once(&format!("--{name}")) else { continue };
            let value = if rest.is_empty() { words.next() } else { rest.strip_prefix('=').map(str::to_owned) };
            if let Some(value) = value {
                add_setting(notes, draft, name, value.trim_end_matches([';', ',', ']']))?;
            }
        }
    }
    match here_documents(script, REGISTRIES).first() {
        Some(text) if text.contains(['$', '`']) => {
            notes.left_out("cloud-init's registries.yaml, which has variables", registries::PULLS_DIRECTLY);
        }
        Some(text) => add_registries(notes, draft, text)?,
        None => {}
    }
    for path in K3S_CONFIGS {
        for text in here_documents(script, path) {
            // It may be YAML only once the shell has filled in its variables.
            if let Err(error) = add_k3s_config(notes, draft, &text).context(path) {
                note_unread(notes, draft, &error);
            }
        }
    }
    Ok(())
}

/// What a script writes with `cat >path <<EOF`, to files whose path begins so.
fn here_documents(script: &str, path: &str) -> Vec<String> {
    let (mut lines, mut documents) = (script.lines(), Vec::new());
    let opens = |line: &&str| line.contains(path) && line.contains("<<") && !line.trim_start().starts_with('#');
    while let Some(opening) = lines.find(opens) {
        let Some(end) = opening.split_once("<<").and_then(|(_, rest)| rest.split_whitespace().next()) else { continue };
        let end = end.trim_matches(['-', '\\', '"', '\'']);
        documents.push(lines.by_ref().take_while(|line| line.trim() != end).collect::<Vec<_>>().join("\n"));
    }
    documents
}

fn add_k3s_config(notes: &mut Notes, draft: &mut Draft, text: &str) -> Result<()> {
    let mut config = Fields::new("", yaml::document(text)?)?;
    for name in WANTED {
        for value in [config.one_or_more(name)?, config.one_or_more(&format!("{name}+"))?].concat() {
            add_setting(notes, draft, name, &value)?;
        }
    }
    for key in config.unread().into_iter().filter(|key| !k3s::is_set_for_each_node(key)) {
        notes.left_out(format!("k3s's {key}"), "If new nodes need it, put it in a NodeProfile's k3sConfig");
    }
    Ok(())
}

fn add_registries(notes: &mut Notes, draft: &mut Draft, text: &str) -> Result<()> {
    draft.profile.registries = registries::unless_empty(registries::read(notes, "registries.yaml", text)?);
    Ok(())
}

fn add_setting(notes: &mut Notes, draft: &mut Draft, flag: &str, value: &str) -> Result<()> {
    let (name, own_value) = kubelet::name_and_value(value);
    // Files and variables of the other tool's will not be there.
    if (value.contains(['$', '`', '{']) && name != "provider-id") || own_value.starts_with('/') {
        let instead = "It depends on a file or a variable of that script, so new nodes go without";
        notes.left_out(format!("cloud-init's {flag} {name}"), instead);
    } else if flag == "kubelet-arg" {
        draft.kubelet.push(value.into());
    } else if flag == "node-taint" {
        for taint in fields::taints_in(flag, value)? {
            if taint.key == CILIUM_TAINT {
                draft.spec.node.startup_taints = vec![taint];
            } else {
                draft.add_to_node(&Default::default(), &[taint]);
            }
        }
    } else {
        for (key, value) in fields::labels_in(value) {
            ensure!(keys::is_label_key(&key) && keys::is_label_value(&value), "a node-label is not valid");
            match key.as_str() {
                "k3s_upgrade" => notes.left_out("the label k3s_upgrade", NO_UPGRADE_PLAN),
                "node.kubernetes.io/server-swap" => {
                    notes.left_out(format!("the label {key}"), "New servers have no swap")
                }
                _ => {
                    draft.spec.node.labels.insert(key, value);
                }
            }
        }
    }
    Ok(())
}
