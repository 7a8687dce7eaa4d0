apiVersion: muster.k3s/v1alpha1
kind: NodePool
metadata: {name: workers}
spec:
  min: 1
  max: 20
  monthlyBudget: 100
  spare: {cpu: 1, memory: 1Gi}
  hetzner: {serverTypes: [cx23, cx33], locations: [fsn1, hel1]}
  node: {reserved: {cpu: 100m, memory: 256Mi}, labels: {size: "4"}}
  scaleDown: {idleFor: 10m, maxAtOnce: 10%}
  schedules: [{name: office, start: 0 7 * * 1-5, duration: 11h, min: 2}]
---
apiVersion: muster.k3s/v1alpha1
kind: NodePool
metadata: {name: elsewhere}
spec: {max: 5, weight: 2, clusterAPI: {namespace: prod, machineDeployments: [{name: small, monthlyCost: 24}]}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: small
  namespace: prod
  annotations:
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size: "0"
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "10"
    capacity.cluster-autoscaler.kubernetes.io/cpu: "2"
    capacity.cluster-autoscaler.kubernetes.io/memory: 4G
    capacity.cluster-autoscaler.kubernetes.io/gpu-count: "1"
    capacity.cluster-autoscaler.kubernetes.io/labels: size=8,zone=a
    capacity.cluster-autoscaler.kubernetes.io/taints: gpu=yes:NoSchedule
    capacity.cluster-autoscaler.kubernetes.io/csi-driver: csi.example.com=8
spec: {clusterName: shop, replicas: 1}
---
apiVersion: muster.k3s/v1alpha1
kind: Machine
metadata: {name: old, creationTimestamp: "2027-01-01T00:00:00Z"}
spec: {pool: workers, server: {serverType: cx33, location: fsn1, monthlyCost: 8.99}, readyAt: "2027-01-01T00:01:00Z"}
---
{apiVersion: v1, kind: Node, metadata: {name: old}, status: {allocatable: {cpu: 4, memory: 7Gi, pods: 110}}}
---
apiVersion: v1
kind: Pod
metadata: {name: db, labels: {app: db}, annotations: {karpenter.sh/do-not-disrupt: 1h}}
spec: {nodeName: old, containers: [{name: main, resources: {requests: {cpu: 500m, memory: 1Gi}}}]}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: db}, spec: {minAvailable: 50%, selector: {matchLabels: {app: db}}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 4
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      priority: 5
      tolerations: [{key: gpu, operator: Exists}]
      containers: [{name: main, ports: [{containerPort: 80, hostPort: 80}], resources: {requests: {cpu: 1.5, memory: 2Gi}}}]
      topologySpreadConstraints:
        - {maxSkew: 1, minDomains: 2, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: size, operator: Gt, values: ["2"]}]}]
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 10, preference: {matchExpressions: [{key: zone, operator: In, values: [a]}]}}
