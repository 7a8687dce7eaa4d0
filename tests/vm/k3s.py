#!/usr/bin/python3
"""Stands in for k3s inside a VM: joins as k3s does, then starts a real containerd and becomes a real kubelet."""

import hashlib
import json
import os
import secrets
import socket
import ssl
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import yaml

VERSION = "@version@"
FOLDER = Path("/var/lib/rancher/k3s/agent")
CA, CERTIFICATE, KEY = (FOLDER / name for name in ("server-ca.crt", "client-kubelet.crt", "client-kubelet.key"))
SOCKET = "/run/k3s/containerd/containerd.sock"
IMAGE = "example.invalid/app:1"
KNOWN = "server token-file node-name node-label node-taint kubelet-arg node-ip node-external-ip flannel-iface".split()

Config = dict[str, list[str]]


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def read_config() -> Config:
    """The last value wins, whole lists too, unless its key ends in `+`."""
    config: Config = {}
    folder = Path("/etc/rancher/k3s")
    for file in [*folder.glob("config.yaml"), *sorted(folder.glob("config.yaml.d/*.yaml"))]:
        for key, value in (yaml.safe_load(file.read_text()) or {}).items():
            name = key.rstrip("+")
            if name not in KNOWN:
                sys.exit(f'level=fatal msg="flag provided but not defined: -{name}"')
            earlier = config.get(name, []) if key != name else []
            config[name] = earlier + (value if isinstance(value, list) else [value])
    return config


def get(url: str, context: ssl.SSLContext, headers: dict[str, str]) -> str:
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), context=context, timeout=20) as reply:
        return str(reply.read().decode())


def join(server: str, token: str, node: str) -> None:
    """A certificate from an earlier start wins over the token, which may be dead by now."""
    pinned, bearer = token.removeprefix("K10").split("::")
    bundle = get(f"{server}/cacerts", ssl._create_unverified_context(), {})
    if hashlib.sha256(bundle.encode()).hexdigest() != pinned:
        raise OSError("token CA hash does not match the Cluster CA certificate hash")
    context = ssl.create_default_context(cadata=bundle)
    if CERTIFICATE.exists():
        context.load_cert_chain(CERTIFICATE, KEY)
    password = Path("/etc/rancher/node/password")
    if not password.exists():
        write(password, secrets.token_hex(16))
    headers = {"Authorization": f"Bearer {bearer}", "k3s-Node-Name": node, "k3s-Node-Password": password.read_text()}
    certificate, end, key = get(f"{server}/v1-k3s/client-kubelet.crt", context, headers).partition(
        "-----END CERTIFICATE-----\n"
    )
    for path, text in [(CA, bundle), (KEY, key), (CERTIFICATE, certificate + end)]:
        write(path, text)


def start_containerd() -> None:
    cri = 'plugins."io.containerd.grpc.v1.cri"'
    write(
        FOLDER / "etc/containerd/config.toml",
        f"""version = 2
        root = "{FOLDER}/containerd"
        state = "/run/k3s/containerd"
        grpc.address = "{SOCKET}"
        [{cri}]
        sandbox_image = "{IMAGE}"
        disable_apparmor = true
        cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{FOLDER}/etc/cni/net.d"}}
        containerd.runtimes.runc = {{runtime_type = "io.containerd.runc.v2", options.SystemdCgroup = true}}
        """,
    )
    addresses = {"type": "host-local", "subnet": "10.42.0.0/24"}
    bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "ipMasq": True, "ipam": addresses}
    network = {"cniVersion": "1.0.0", "name": "cbr0", "plugins": [bridge]}
    write(FOLDER / "etc/cni/net.d/10-bridge.conflist", json.dumps(network))
    # As under k3s, containerd ends with its parent, while shims and containers live on.
    environment = {name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"}
    command = ["setpriv", "--pdeathsig=KILL", "containerd", f"--config={FOLDER}/etc/containerd/config.toml"]
    subprocess.Popen(command, env=environment)
    load = ["ctr", f"--address={SOCKET}", "--namespace=k8s.io", "images", "import", "/opt/lab/image.tar"]
    while subprocess.run(load, check=False).returncode != 0:
        time.sleep(1)


def kubelet_flags(config: Config) -> list[str]:
    user = {"client-certificate": str(CERTIFICATE), "client-key": str(KEY)}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "k3s", "cluster": {"server": config["server"][-1], "certificate-authority": str(CA)}}],
        "users": [{"name": "k3s", "user": user}],
        "contexts": [{"name": "k3s", "context": {"cluster": "k3s", "user": "k3s"}}],
        "current-context": "k3s",
    }
    write(FOLDER / "kubelet.kubeconfig", json.dumps(kubeconfig))
    flags = [
        f"kubeconfig={FOLDER}/kubelet.kubeconfig",
        f"container-runtime-endpoint=unix://{SOCKET}",
        "cgroup-driver=systemd",
        "fail-swap-on=false",
        "eviction-hard=imagefs.available<5%,nodefs.available<5%",
    ]
    names = {
        "node-name": "hostname-override",
        "node-ip": "node-ip",
        "node-label": "node-labels",
        "node-taint": "register-with-taints",
    }
    flags += [f"{flag}={','.join(config[key])}" for key, flag in names.items() if key in config]
    return [f"--{flag}" for flag in flags + config.get("kubelet-arg", [])]


def agent() -> None:
    config = read_config()
    for interface in config.get("flannel-iface", []):
        socket.if_nametoindex(interface)
    token = Path(config["token-file"][-1]).read_text().strip()
    while True:
        try:
            join(config["server"][-1], token, config["node-name"][-1])
            break
        except OSError as error:
            print(f'level=error msg="Waiting to retrieve agent configuration: {error}"', flush=True)
            time.sleep(2)
    start_containerd()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.sendto(b"READY=1", os.environ["NOTIFY_SOCKET"])
    os.execv("/opt/lab/kubelet", ["kubelet", *kubelet_flags(config)])


if sys.argv[1:] == ["--version"]:
    print(f"k3s version {VERSION} (stand-in)")
elif sys.argv[1:] == ["agent"]:
    agent()
else:
    sys.exit("the stand-in for k3s knows only `agent` and `--version`")
