cloudProvider: hetzner
autoscalingGroups:
- {name: burst, minSize: 0, maxSize: 5, instanceType: cx33, region: nbg1}
