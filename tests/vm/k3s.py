#!/usr/bin/python3
"""Stands in for k3s inside a VM: joins as k3s does, then runs a real containerd, kubelet, kube-proxy and flannel."""

import hashlib
import json
import os
import secrets
import socket
import ssl
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import yaml

VERSION = "@version@"
FOLDER = Path("/var/lib/rancher/k3s/agent")
CA = FOLDER / "server-ca.crt"
SOCKET = "/run/k3s/containerd/containerd.sock"
POD_RANGE, CLUSTER_DNS = "10.42.0.0/16", "10.43.0.10"
KNOWN = """server token-file node-name node-label node-taint kubelet-arg node-ip node-external-ip flannel-iface
    pause-image private-registry""".split()

Config = dict[str, list[str]]
T = TypeVar("T")

children: list[subprocess.Popen[bytes]] = []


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


def node_ip(config: Config) -> str:
    """Unless it is given, the address of flannel's interface, or else of the default route's."""

    def ip(*arguments: str) -> Any:
        return json.loads(subprocess.check_output(["ip", "-json", "-4", *arguments]))

    for interface in config.get("flannel-iface", []):
        if interface not in [name for _, name in socket.if_nameindex()]:
            sys.exit(f'level=fatal msg="unable to find interface {interface}"')
    if "node-ip" in config:
        return ",".join(config["node-ip"])
    interfaces = config.get("flannel-iface") or [route["dev"] for route in ip("route", "show", "default")[:1]]
    if not interfaces:
        sys.exit('level=fatal msg="no default routes found"')
    return str(ip("address", "show", interfaces[-1])[0]["addr_info"][0]["local"])


def wait_for(what: str, attempt: Callable[[], T | None]) -> T:
    """As in k3s, the reason for waiting is logged as mere information, and the end of any part ends the whole."""
    while True:
        if any(child.poll() is not None for child in children):
            sys.exit('level=fatal msg="a part of k3s has exited"')
        try:
            if result := attempt():
                return result
        except OSError as error:
            print(f'level=info msg="Waiting {what}: {error}"', flush=True)
        time.sleep(2)


def call(
    url: str, context: ssl.SSLContext, headers: dict[str, str], body: bytes | None = None, method: str | None = None
) -> str:
    request = urllib.request.Request(url, body, headers, method=method)
    with urllib.request.urlopen(request, context=context, timeout=20) as reply:
        return str(reply.read().decode())


def as_node() -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=CA)
    if (FOLDER / "client-kubelet.crt").exists():
        context.load_cert_chain(FOLDER / "client-kubelet.crt", FOLDER / "client-kubelet.key")
    return context


def join(server: str, token: str, node: str) -> Any:
    """Returns the server's configuration. An earlier start's certificate wins over the token, which may be dead."""
    pinned, bearer = token.removeprefix("K10").split("::")
    bundle = call(f"{server}/cacerts", ssl._create_unverified_context(), {})
    if hashlib.sha256(bundle.encode()).hexdigest() != pinned:
        raise OSError("token CA hash does not match the Cluster CA certificate hash")
    write(CA, bundle)
    context = as_node()
    password = Path("/etc/rancher/node/password")
    if not password.exists():
        write(password, secrets.token_hex(16))
    headers = {"Authorization": f"Bearer {bearer}", "k3s-Node-Name": node, "k3s-Node-Password": password.read_text()}
    settings = json.loads(call(f"{server}/v1-k3s/config", context, headers))
    # The kubelet's comes last: until there is a Node, a second attempt with that certificate would be refused.
    for part in ["kube-proxy", "k3s-controller", "kubelet"]:
        certificate, key = FOLDER / f"client-{part}.crt", FOLDER / f"client-{part}.key"
        if not key.exists():
            subprocess.check_call(["openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", key])
        request = subprocess.check_output(["openssl", "req", "-new", "-key", key, "-subj", "/", "-outform", "DER"])
        try:
            write(certificate, call(f"{server}/v1-k3s/{certificate.name}", context, headers, request))
        except urllib.error.HTTPError as refusal:
            if refusal.code == 401 and certificate.exists():
                print('level=info msg="Node authorization rejected"', flush=True)
            raise
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "k3s", "cluster": {"server": server, "certificate-authority": str(CA)}}],
            "users": [{"name": "k3s", "user": {"client-certificate": str(certificate), "client-key": str(key)}}],
            "contexts": [{"name": "k3s", "context": {"cluster": "k3s", "user": "k3s"}}],
            "current-context": "k3s",
        }
        write(FOLDER / f"{part.replace('-', '')}.kubeconfig", json.dumps(kubeconfig))
    return settings


def start(program: str, flags: list[str], **variables: str) -> None:
    """As under k3s, it ends with its parent, while shims and containers live on."""
    environment = {name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"} | variables
    command = ["setpriv", "--pdeathsig=KILL", program, *(f"--{flag}" for flag in flags)]
    children.append(subprocess.Popen(command, env=environment))


def start_containerd(config: Config) -> None:
    folder = FOLDER / "etc/containerd"
    registries = Path(config.get("private-registry", ["/etc/rancher/k3s/registries.yaml"])[-1])
    mirrors = yaml.safe_load(registries.read_text())["mirrors"] if registries.exists() else {}
    for registry, mirror in mirrors.items():
        write(folder / f"certs.d/{registry}/hosts.toml", "".join(f'[host."{url}"]\n' for url in mirror["endpoint"]))
    write(
        folder / "config.toml",
        f"""version = 2
        root = "{FOLDER}/containerd"
        state = "/run/k3s/containerd"
        grpc.address = "{SOCKET}"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{config["pause-image"][-1]}"
        disable_apparmor = true
        registry.config_path = "{folder}/certs.d"
        cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{FOLDER}/etc/cni/net.d"}}
        containerd.runtimes.runc = {{runtime_type = "io.containerd.runc.v2", options.SystemdCgroup = true}}
        """,
    )
    start("containerd", [f"config={folder}/config.toml"])

    def listens() -> bool:
        with socket.socket(socket.AF_UNIX) as client:
            return client.connect_ex(SOCKET) == 0

    wait_for("for containerd", listens)


def start_kubelet(config: Config, address: str, has_cloud_controller: bool) -> None:
    flags = [
        f"kubeconfig={FOLDER}/kubelet.kubeconfig",
        f"container-runtime-endpoint=unix://{SOCKET}",
        f"node-ip={address}",
        f"cluster-dns={CLUSTER_DNS}",
        "cluster-domain=cluster.local",
        "resolv-conf=/run/systemd/resolve/resolv.conf",
        "cgroup-driver=systemd",
        "fail-swap-on=false",
        "eviction-hard=imagefs.available<5%,nodefs.available<5%",
    ]
    if has_cloud_controller:
        flags.append("cloud-provider=external")
    names = {"node-name": "hostname-override", "node-label": "node-labels", "node-taint": "register-with-taints"}
    flags += [f"{flag}={','.join(config[key])}" for key, flag in names.items() if key in config]
    start("/opt/lab/kubelet", flags + config.get("kubelet-arg", []))


def start_kube_proxy(node: str) -> None:
    flags = [f"kubeconfig={FOLDER}/kubeproxy.kubeconfig", f"hostname-override={node}", f"cluster-cidr={POD_RANGE}"]
    start("/opt/lab/kube-proxy", [*flags, "proxy-mode=iptables", "conntrack-max-per-core=0"])


def annotate(config: Config, address: str, has_cloud_controller: bool) -> str | None:
    """Returns the Node's range for pods, once it has one."""
    node = config["node-name"][-1]
    arguments = ["agent"]
    for key, values in config.items():
        for value in values:
            arguments += [f"--{key}", str(value)]
    annotations = {"k3s.io/node-args": json.dumps(arguments, separators=(",", ":"))}
    if has_cloud_controller:
        annotations |= {"k3s.io/hostname": node, "k3s.io/internal-ip": address}
        if "node-external-ip" in config:
            annotations["k3s.io/external-ip"] = ",".join(config["node-external-ip"])
    url, patch = f"{config['server'][-1]}/api/v1/nodes/{node}", {"metadata": {"annotations": annotations}}
    reply = call(url, as_node(), {"Content-Type": "application/merge-patch+json"}, json.dumps(patch).encode(), "PATCH")
    pod_range: str | None = json.loads(reply)["spec"].get("podCIDR")
    return pod_range


def start_flannel(config: Config, pod_range: str) -> None:
    """Without `flannel-iface` it takes the default route's interface, whatever `node-ip` says."""
    settings, lease = FOLDER / "etc/flannel/net-conf.json", Path("/run/flannel/subnet.env")
    write(settings, json.dumps({"Network": POD_RANGE, "Backend": {"Type": "vxlan"}}))
    flags = [
        f"kubeconfig-file={FOLDER}/k3scontroller.kubeconfig",
        f"net-config-path={settings}",
        "kube-subnet-mgr",
        "ip-masq",
        "iptables-resync=60",
        "set-node-network-unavailable=false",
    ]
    flags += [f"iface={interface}" for interface in config.get("flannel-iface", [])[-1:]]
    start("/opt/lab/flanneld", flags, NODE_NAME=config["node-name"][-1])
    wait_for("for flannel", lease.exists)

    # What flannel's own CNI plugin would pass on to the bridge plugin.
    mtu = int(dict(line.split("=") for line in lease.read_text().split())["FLANNEL_MTU"])
    addresses = {"type": "host-local", "subnet": pod_range, "routes": [{"dst": POD_RANGE}]}
    bridge = {"type": "bridge", "isDefaultGateway": True, "hairpinMode": True, "mtu": mtu, "ipam": addresses}
    # A Node that registers anew gets another range.
    bridge["forceAddress"] = True
    ports = {"type": "portmap", "capabilities": {"portMappings": True}}
    network = {"cniVersion": "1.0.0", "name": "cbr0", "plugins": [bridge, ports]}
    write(FOLDER / "etc/cni/net.d/10-flannel.conflist", json.dumps(network))


def agent() -> None:
    config = read_config()
    server, node, address = config["server"][-1], config["node-name"][-1], node_ip(config)
    token = Path(config["token-file"][-1]).read_text().strip()
    settings = wait_for("to retrieve agent configuration; server is not ready", lambda: join(server, token, node))
    write(Path("/proc/sys/net/ipv4/ip_forward"), "1")
    start_containerd(config)
    has_cloud_controller = not settings["DisableCCM"]
    start_kubelet(config, address, has_cloud_controller)
    pod_range = wait_for("for the Node", lambda: annotate(config, address, has_cloud_controller))
    start_kube_proxy(node)
    start_flannel(config, pod_range)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.sendto(b"READY=1", os.environ["NOTIFY_SOCKET"])
    os.wait()
    sys.exit('level=fatal msg="a part of k3s has exited"')


if sys.argv[1:] == ["--version"]:
    print(f"k3s version {VERSION} (stand-in)")
elif sys.argv[1:] == ["agent"]:
    agent()
else:
    sys.exit("the stand-in for k3s knows only `agent` and `--version`")
