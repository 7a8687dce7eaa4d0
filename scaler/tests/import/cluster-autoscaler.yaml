apiVersion: apps/v1
kind: Deployment
metadata:
  name: cluster-autoscaler
  namespace: kube-system
spec:
  replicas: 1
  selector:
    matchLabels: {app: cluster-autoscaler}
  template:
    metadata:
      labels: {app: cluster-autoscaler}
    spec:
      containers:
        - name: main
          image: registry.example.com/cluster-autoscaler:v1.35.0
          command:
            - ./cluster-autoscaler
            - --cloud-provider=hetzner
            - --nodes=1:10:CX33:FSN1:web
            - --nodes
            - 0:4:cax21:hel1:Batch_ARM
            - --scale-down-unneeded-time=5m
            - --expander=priority
          env:
            - {name: HCLOUD_TOKEN, value: hush-hetzner}
            - {name: HCLOUD_NETWORK, valueFrom: {secretKeyRef: {name: hcloud, key: network}}}
            - {name: HCLOUD_SSH_KEY, value: admin}
            - {name: HCLOUD_PUBLIC_IPV6, value: "false"}
            - {name: HCLOUD_CLUSTER_CONFIG_FILE, value: /config/pools.json}
          volumeMounts:
            - {name: config, mountPath: /config}
      volumes:
        - {name: config, configMap: {name: pools}}
---
apiVersion: v1
kind: Secret
metadata: {name: hcloud, namespace: kube-system}
stringData: {token: hush-hetzner, network: shop}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: pools, namespace: kube-system}
data:
  pools.json: |
    {"imagesForArch": {"amd64": "debian-12", "arm64": "4711"},
     "nodeConfigs": {
       "web": {"cloudInit": "K3S_TOKEN=hush-k3s", "labels": {"public": "yes", "tier": "010"}, "placementGroup": "web"},
       "Batch_ARM": {"CloudInit": "K3S_TOKEN=hush-k3s", "subnetIPRange": "10.0.2.0/24",
                     "Taints": [{"key": "batch", "value": "true", "effect": "NoExecute"}]}}}
