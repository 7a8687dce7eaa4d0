# Generated from shared/src/resources by `make crds`.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepools.muster.k3s
spec:
  group: muster.k3s
  names:
    categories:
    - muster
    kind: NodePool
    plural: nodepools
    singular: nodepool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.min
      name: Min
      type: string
    - jsonPath: .spec.max
      name: Max
      type: string
    - jsonPath: .status.machines
      name: Machines
      type: integer
    - jsonPath: .status.ready
      name: Ready
      type: integer
    - jsonPath: .status.monthlyCost
      name: Monthly
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .spec.hetzner.serverTypes
      name: Types
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A group of machines with the same labels and taints, which Muster grows and
          shrinks.
        properties:
          spec:
            description: How many machines there may be, of which kinds, and what pods see of them.
            properties:
              clusterAPI:
                description: The MachineDeployments to scale, in place of `hetzner`.
                nullable: true
                properties:
                  machineDeployments:
                    description: >-
                      Each is one offer. The cheapest mix wins, or without prices the one that wastes
                      the least room.
                    items:
                      description: >-
                        One MachineDeployment. Its min-size and max-size annotations hold beside the
                        pool's limits.
                      properties:
                        monthlyCost:
                          description: >-
                            What one of its machines costs a month. Under a budget, one without a price
                            does not grow.
                          maximum: 1000000000.0
                          minimum: 0.0
                          pattern: ^[0-9]{1,9}(\.[0-9]{1,10})?$
                          x-kubernetes-preserve-unknown-fields: true
                        name:
                          description: Its name.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 64
                    minItems: 1
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  namespace:
                    description: Their namespace in the management cluster.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - machineDeployments
                - namespace
                type: object
              deletionProtection:
                description: While true, the API server refuses to delete the pool.
                type: boolean
              disruptionWindows:
                description: >-
                  If there are any, Muster evicts of its own accord only inside these. Empty
                  servers go at any time.
                items:
                  description: A time that comes again and again.
                  properties:
                    duration:
                      description: How long it lasts. A clock change meanwhile makes it neither longer nor shorter.
                      maxLength: 21
                      minLength: 2
                      pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$
                      type: string
                      x-kubernetes-validations:
                      - message: give a time above zero
                        rule: self.matches('[1-9]')
                    start:
                      description: When it begins, as a cron expression of five fields, such as "0 7 * * 1-5".
                      maxLength: 128
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          write minute (0-59), hour (0-23), day (1-31), month (1-12) and weekday (0-7),
                          as in "0 7 * * 1-5"
                        rule: >-
                          self.matches('(?i)^
                          *(@(hourly|daily|weekly|monthly|yearly|annually)|([*?]|[0-5]?[0-9])(/[0-9]+)?([-,]([0-5]?[0-9])(/[0-9]+)?)*
                          +([*?]|[01]?[0-9]|2[0-3])(/[0-9]+)?([-,]([01]?[0-9]|2[0-3])(/[0-9]+)?)*
                          +([*?]|(0?[1-9]|[12][0-9]|3[01]|L)W?)(/[0-9]+)?([-,]((0?[1-9]|[12][0-9]|3[01]|L)W?)(/[0-9]+)?)*
                          +([*?]|0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(/[0-9]+)?([-,](0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(/[0-9]+)?)* +([*?]|([0-7]|sun|mon|tue|wed|thu|fri|sat)(#[1-5L]|L)?)(/[0-9]+)?([-,](([0-7]|sun|mon|tue|wed|thu|fri|sat)(#[1-5L]|L)?)(/[0-9]+)?)*) *$')
                    timeZone:
                      description: The IANA time zone of `start`, such as Europe/Berlin. UTC unless set.
                      maxLength: 64
                      nullable: true
                      pattern: ^[A-Za-z][-+_/A-Za-z0-9]*$
                      type: string
                  required:
                  - duration
                  - start
                  type: object
                maxItems: 32
                type: array
              hetzner:
                description: >-
                  What to buy at Hetzner. Without this or `clusterAPI`, the pool holds joined
                  machines only. Changes apply to new servers.
                nullable: true
                properties:
                  addresses:
                    description: >-
                      Which addresses their nodes use. What is left out is as on the cluster's own
                      nodes. Changes apply to new machines.
                    nullable: true
                    properties:
                      externalIP:
                        description: Whether the public address is also k3s's node-external-ip.
                        nullable: true
                        type: boolean
                      flannelInterface:
                        description: Whether flannel runs on the Private or the Public interface.
                        enum:
                        - Private
                        - Public
                        - null
                        nullable: true
                        type: string
                      nodeIP:
                        description: Whether k3s's node-ip is the Private or the Public address.
                        enum:
                        - Private
                        - Public
                        - null
                        nullable: true
                        type: string
                    type: object
                  firewalls:
                    description: Names or ids of up to five firewalls for the public interface.
                    items:
                      maxLength: 255
                      x-kubernetes-int-or-string: true
                    maxItems: 5
                    nullable: true
                    type: array
                  image:
                    description: >-
                      An image's name or id, or a label selector (with `=`) for the newest matching
                      snapshot. It is looked up for each architecture.
                    maxLength: 255
                    nullable: true
                    x-kubernetes-int-or-string: true
                  labels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Hetzner labels for the servers, beside Muster's own.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        write each key as name or example.com/name, with up to 63 letters, digits, '-',
                        '_' or '.' in the name
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                  locations:
                    description: Locations, such as fsn1. Their order breaks ties between equal prices.
                    items:
                      maxLength: 63
                      minLength: 1
                      type: string
                    maxItems: 32
                    minItems: 1
                    type: array
                  nameTemplate:
                    description: >-
                      How servers are named, from {cluster}, {pool}, {type}, {location} and the
                      random {suffix}, which is required.
                    maxLength: 128
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        include {suffix}, and otherwise use only lower-case letters, digits, '-',
                        {cluster}, {pool}, {type} and {location}
                      rule: >-
                        self.contains('{suffix}') &&
                        self.matches('^([-a-z0-9]|[{](cluster|pool|type|location|suffix)[}])+$')
                  network:
                    description: Name or id of the private network to attach. An empty string attaches none.
                    maxLength: 255
                    nullable: true
                    x-kubernetes-int-or-string: true
                  publicIPv4:
                    description: Whether servers get a public IPv4 address, which costs extra. True unless set.
                    nullable: true
                    type: boolean
                  publicIPv6:
                    description: Whether servers get a public IPv6 range. True unless set.
                    nullable: true
                    type: boolean
                  serverTypes:
                    description: Names or globs, such as cax21 or "cx*". The cheapest mix wins.
                    items:
                      maxLength: 63
                      minLength: 1
                      type: string
                    maxItems: 64
                    minItems: 1
                    type: array
                  spread:
                    description: >-
                      Whether servers go into placement groups, each of which keeps up to ten on
                      different physical hosts.
                    type: boolean
                  sshKeys:
                    description: Names or ids of the SSH keys that may log in as root.
                    items:
                      maxLength: 255
                      x-kubernetes-int-or-string: true
                    nullable: true
                    type: array
                  subnet:
                    description: >-
                      The subnet of that network in which servers get their address, such as
                      10.0.1.0/24. By default Hetzner chooses.
                    nullable: true
                    pattern: ^([0-9]{1,3}\.){3}[0-9]{1,3}/[0-9]{1,2}$
                    type: string
                required:
                - locations
                - serverTypes
                type: object
              max:
                description: >-
                  The most machines, members and joined machines included. Required with
                  `hetzner` or `clusterAPI`.
                maximum: 99999.0
                minimum: 0.0
                nullable: true
                pattern: ^[0-9]{1,5}$
                x-kubernetes-int-or-string: true
              maxAge:
                description: "An older server is replaced as an outdated one is, even with `replaceOutdated: false`."
                maxLength: 21
                minLength: 2
                pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$
                type: string
                x-kubernetes-validations:
                - message: give a time above zero
                  rule: self.matches('[1-9]')
              members:
                description: Named servers that always exist. Taking one off the list drains and deletes it.
                items:
                  description: A named server.
                  properties:
                    labels:
                      additionalProperties:
                        maxLength: 63
                        pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                        type: string
                      description: Labels of its Node, beside the pool's.
                      maxProperties: 64
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          write each key as name or example.com/name, with up to 63 letters, digits, '-',
                          '_' or '.' in the name
                        rule: >-
                          self.all(key,
                          key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                    location:
                      description: Its location, if not one of the pool's. It applies when the server is bought.
                      nullable: true
                      type: string
                    name:
                      description: The name of its server and Node. If that is taken, a random suffix is added.
                      maxLength: 57
                      type: string
                      x-kubernetes-validations:
                      - message: "the name becomes a host name: use lower-case letters, digits and '-'"
                        rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                    serverType:
                      description: >-
                        Its server type, if not the pool's cheapest. It applies when the server is
                        bought.
                      nullable: true
                      type: string
                    taints:
                      description: Taints of its Node, beside the pool's.
                      items:
                        description: Keeps away pods that do not tolerate it.
                        properties:
                          effect:
                            description: NoSchedule, PreferNoSchedule or NoExecute.
                            enum:
                            - NoSchedule
                            - PreferNoSchedule
                            - NoExecute
                            type: string
                          key:
                            description: The key that a toleration names.
                            maxLength: 316
                            pattern: >-
                              ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                            type: string
                          value:
                            description: The value that a toleration may name.
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                        required:
                        - effect
                        - key
                        type: object
                      maxItems: 32
                      type: array
                  required:
                  - name
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              min:
                default: 0
                description: >-
                  The fewest machines, members and joined machines included. `max` and
                  `monthlyBudget` beat it.
                maximum: 99999.0
                minimum: 0.0
                nullable: true
                pattern: ^[0-9]{1,5}$
                x-kubernetes-int-or-string: true
              monthlyBudget:
                description: >-
                  Caps the summed monthly net prices of the pool's servers, in the account's
                  currency. It does not cap the invoice.
                maximum: 1000000000.0
                minimum: 0.0
                pattern: ^[0-9]{1,9}(\.[0-9]{1,10})?$
                x-kubernetes-preserve-unknown-fields: true
              node:
                default:
                  profile: default
                  reserved:
                    cpu: 100m
                    memory: 256Mi
                description: What pods see of the pool's machines.
                properties:
                  labels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: >-
                      Labels of the Node. Changes apply to running nodes, but for hostname, arch, os
                      and CSI location.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        write each key as name or example.com/name, with up to 63 letters, digits, '-',
                        '_' or '.' in the name
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                  profile:
                    default: default
                    description: >-
                      The NodeProfile that sets the machine up. The one named `default` need not
                      exist.
                    maxLength: 253
                    minLength: 1
                    type: string
                  reserved:
                    default:
                      cpu: 100m
                      memory: 256Mi
                    description: What the kubelet keeps from pods for the system. Changes apply to new machines.
                    properties:
                      cpu:
                        default: 100m
                        description: Cores, such as 100m.
                        minimum: 0.0
                        nullable: true
                        pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                        x-kubernetes-int-or-string: true
                      memory:
                        default: 256Mi
                        description: Bytes, such as 256Mi.
                        minimum: 0.0
                        nullable: true
                        pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                        x-kubernetes-int-or-string: true
                    type: object
                  resources:
                    additionalProperties:
                      minimum: 0.0
                      pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                      x-kubernetes-int-or-string: true
                    description: >-
                      Huge pages and extended resources that a new node will offer. Muster plans with
                      them, and does not provide them. What real nodes offer replaces this.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: "name huge pages, as in hugepages-2Mi, or an extended resource, as in example.com/dongle: the server type decides the rest"
                      rule: self.all(name, name.startsWith('hugepages-') || name.contains('/'))
                  startupTaints:
                    description: >-
                      Taints that a node registers with and that something else removes, such as a
                      CNI's. Pods need not tolerate them.
                    items:
                      description: Keeps away pods that do not tolerate it.
                      properties:
                        effect:
                          description: NoSchedule, PreferNoSchedule or NoExecute.
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                        key:
                          description: The key that a toleration names.
                          maxLength: 316
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        value:
                          description: The value that a toleration may name.
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                      required:
                      - effect
                      - key
                      type: object
                    maxItems: 32
                    type: array
                  taints:
                    description: Taints of the Node. Changes apply to running nodes.
                    items:
                      description: Keeps away pods that do not tolerate it.
                      properties:
                        effect:
                          description: NoSchedule, PreferNoSchedule or NoExecute.
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                        key:
                          description: The key that a toleration names.
                          maxLength: 316
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        value:
                          description: The value that a toleration may name.
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                      required:
                      - effect
                      - key
                      type: object
                    maxItems: 32
                    type: array
                type: object
              paused:
                description: >-
                  While true, nothing is bought, drained, reset or deleted. Drains under way are
                  undone.
                type: boolean
              purchasesPerHour:
                description: The most servers to buy in any hour. Twice `max`, plus 5, unless set.
                maximum: 99999.0
                minimum: 0.0
                nullable: true
                pattern: ^[0-9]{1,5}$
                x-kubernetes-int-or-string: true
              repair:
                default:
                  afterReset: 5m
                  enabled: true
                  holdFailedFor: 0s
                  notReadyFor: 10m
                description: What is done about servers that fail.
                properties:
                  afterReset:
                    default: 5m
                    description: How long it has to come back after that.
                    minLength: 2
                    pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$
                    type: string
                  enabled:
                    default: true
                    description: Whether a node that has gone silent is reset and then replaced.
                    type: boolean
                  holdFailedFor:
                    default: 0s
                    description: >-
                      How long one server that missed its join deadline is kept, so that it can be
                      examined. It is billed meanwhile.
                    minLength: 2
                    pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$
                    type: string
                  notReadyFor:
                    default: 10m
                    description: How long it must have been silent before it is reset.
                    minLength: 2
                    pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$
                    type: string
                type: object
              replaceOutdated:
                description: >-
                  Whether servers with an older image, profile or cluster version, or of a type
                  or location that is no longer listed, are replaced. True unless set.
                nullable: true
                type: boolean
              scaleDown:
                default:
                  idleFor: 10m
                  maxAtOnce: 10%
                  usePaidHour: true
                description: When servers that are no longer needed go back.
                properties:
                  idleFor:
                    default: 10m
                    description: How long a server must have been unneeded.
                    minLength: 2
                    pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$
                    type: string
                  maxAtOnce:
                    default: 10%
                    description: "How many of the pool's machines may be draining at once: a number or a percentage, rounded up. 0 turns scale-down and replacement off."
                    maximum: 99999.0
                    minimum: 0.0
                    nullable: true
                    pattern: ^([0-9]{1,5}|(100|[0-9]{1,2})%)$
                    x-kubernetes-int-or-string: true
                  usePaidHour:
                    default: true
                    description: >-
                      Keep an unneeded server until shortly before the hour that has been paid for
                      ends.
                    type: boolean
                type: object
              schedules:
                description: >-
                  While one is on, it raises `min` and `spare`. Its servers are bought early
                  enough to be Ready when it starts.
                items:
                  description: A time in which a pool keeps more ready.
                  properties:
                    duration:
                      description: How long it lasts. A clock change meanwhile makes it neither longer nor shorter.
                      maxLength: 21
                      minLength: 2
                      pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$
                      type: string
                      x-kubernetes-validations:
                      - message: give a time above zero
                        rule: self.matches('[1-9]')
                    min:
                      description: The pool's `min` meanwhile, unless that or another schedule's is higher.
                      maximum: 99999.0
                      minimum: 0.0
                      nullable: true
                      pattern: ^[0-9]{1,5}$
                      x-kubernetes-int-or-string: true
                    name:
                      description: What messages and metrics call it.
                      maxLength: 63
                      minLength: 1
                      type: string
                    spare:
                      description: The same for its `spare`.
                      nullable: true
                      properties:
                        cpu:
                          default: "0"
                          description: Cores, such as 2 or 500m.
                          minimum: 0.0
                          nullable: true
                          pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                          x-kubernetes-int-or-string: true
                        memory:
                          default: "0"
                          description: Bytes, such as 4Gi.
                          minimum: 0.0
                          nullable: true
                          pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                          x-kubernetes-int-or-string: true
                      type: object
                    start:
                      description: When it begins, as a cron expression of five fields, such as "0 7 * * 1-5".
                      maxLength: 128
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          write minute (0-59), hour (0-23), day (1-31), month (1-12) and weekday (0-7),
                          as in "0 7 * * 1-5"
                        rule: >-
                          self.matches('(?i)^
                          *(@(hourly|daily|weekly|monthly|yearly|annually)|([*?]|[0-5]?[0-9])(/[0-9]+)?([-,]([0-5]?[0-9])(/[0-9]+)?)*
                          +([*?]|[01]?[0-9]|2[0-3])(/[0-9]+)?([-,]([01]?[0-9]|2[0-3])(/[0-9]+)?)*
                          +([*?]|(0?[1-9]|[12][0-9]|3[01]|L)W?)(/[0-9]+)?([-,]((0?[1-9]|[12][0-9]|3[01]|L)W?)(/[0-9]+)?)*
                          +([*?]|0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(/[0-9]+)?([-,](0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(/[0-9]+)?)* +([*?]|([0-7]|sun|mon|tue|wed|thu|fri|sat)(#[1-5L]|L)?)(/[0-9]+)?([-,](([0-7]|sun|mon|tue|wed|thu|fri|sat)(#[1-5L]|L)?)(/[0-9]+)?)*) *$')
                    timeZone:
                      description: The IANA time zone of `start`, such as Europe/Berlin. UTC unless set.
                      maxLength: 64
                      nullable: true
                      pattern: ^[A-Za-z][-+_/A-Za-z0-9]*$
                      type: string
                  required:
                  - duration
                  - name
                  - start
                  type: object
                  x-kubernetes-validations:
                  - message: "a schedule raises min or spare: set one of them"
                    rule: has(self.min) || has(self.spare)
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              spare:
                description: >-
                  Free room to keep ready in the pool, so that new pods need not wait for a
                  server.
                nullable: true
                properties:
                  cpu:
                    default: "0"
                    description: Cores, such as 2 or 500m.
                    minimum: 0.0
                    nullable: true
                    pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                    x-kubernetes-int-or-string: true
                  memory:
                    default: "0"
                    description: Bytes, such as 4Gi.
                    minimum: 0.0
                    nullable: true
                    pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                    x-kubernetes-int-or-string: true
                type: object
              weight:
                description: >-
                  A server is bought in the heaviest pool that can take the pod, and price
                  decides among equals. 0 unless set.
                maximum: 99999.0
                minimum: 0.0
                nullable: true
                pattern: ^[0-9]{1,5}$
                x-kubernetes-int-or-string: true
            type: object
            x-kubernetes-validations:
            - message: "min is above max: lower min or raise max"
              rule: "!has(self.max) || int(self.min) <= int(self.max)"
            - message: "a pool has one provider: remove hetzner or clusterAPI"
              rule: "!has(self.hetzner) || !has(self.clusterAPI)"
            - message: "a pool that buys servers needs a limit: set max"
              rule: "!(has(self.hetzner) || has(self.clusterAPI)) || has(self.max)"
            - message: "members are servers that Muster buys: add a hetzner section or remove members"
              rule: "!has(self.members) || size(self.members) == 0 || has(self.hetzner)"
            - message: "there are more members than max allows: raise max or remove members"
              rule: "!has(self.members) || !has(self.max) || size(self.members) <= int(self.max)"
            - message: "a schedule's min is above max: lower it or raise max"
              rule: "!has(self.schedules) || !has(self.max) || self.schedules.all(it, !has(it.min) || int(it.min) <= int(self.max))"
          status:
            description: What the scaler sees of the pool.
            nullable: true
            properties:
              activeSchedules:
                description: The schedules that are on, or about to be.
                items:
                  type: string
                type: array
              conditions:
                description: "`Ready` says whether the pool can buy servers, and `Healthy` whether it needs no person's attention."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              joinFailures:
                description: Servers in a row that did not join.
                nullable: true
                properties:
                  at:
                    description: When the last was given up.
                    format: date-time
                    type: string
                  count:
                    description: How many.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  detail:
                    description: The last one's name, and what its agent had reported.
                    type: string
                  locations:
                    description: Where they were, the most recent last. Other locations are tried first.
                    items:
                      type: string
                    type: array
                  pauses:
                    description: How many pauses have not helped. Each is twice as long as the last.
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  unfinished:
                    description: >-
                      Those that the provider could not make, as `type/location`. Other types and
                      locations are tried first.
                    items:
                      type: string
                    type: array
                required:
                - at
                - count
                - detail
                type: object
              lastVerification:
                description: The `verifyUntil` of the last server that was bought for `muster verify`.
                format: date-time
                nullable: true
                type: string
              machines:
                default: 0
                description: Machines that count against `max`.
                format: uint32
                minimum: 0.0
                type: integer
              measured:
                additionalProperties:
                  description: What a machine has, as its kubelet measures it, or before that its agent.
                  properties:
                    cpu:
                      default: "0"
                      description: Cores.
                      minimum: 0.0
                      nullable: true
                      pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                      x-kubernetes-int-or-string: true
                    ephemeralStorage:
                      default: "0"
                      description: Bytes of disk for pods' temporary files.
                      minimum: 0.0
                      nullable: true
                      pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                      x-kubernetes-int-or-string: true
                    memory:
                      default: "0"
                      description: Bytes of memory.
                      minimum: 0.0
                      nullable: true
                      pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                      x-kubernetes-int-or-string: true
                    pods:
                      default: 0
                      description: The most pods. 0 until the kubelet has measured the machine.
                      format: uint32
                      minimum: 0.0
                      type: integer
                  type: object
                description: >-
                  Capacity that real nodes have reported, by server type. It replaces the
                  planner's estimate.
                type: object
              measuredNodes:
                additionalProperties:
                  description: What the nodes of one MachineDeployment had in common.
                  properties:
                    allocatable:
                      default:
                        cpu: "0"
                        ephemeralStorage: "0"
                        memory: "0"
                        pods: 0
                      description: What pods may have.
                      properties:
                        cpu:
                          default: "0"
                          description: Cores.
                          minimum: 0.0
                          nullable: true
                          pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                          x-kubernetes-int-or-string: true
                        ephemeralStorage:
                          default: "0"
                          description: Bytes of disk for pods' temporary files.
                          minimum: 0.0
                          nullable: true
                          pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                          x-kubernetes-int-or-string: true
                        memory:
                          default: "0"
                          description: Bytes of memory.
                          minimum: 0.0
                          nullable: true
                          pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                          x-kubernetes-int-or-string: true
                        pods:
                          default: 0
                          description: The most pods. 0 until the kubelet has measured the machine.
                          format: uint32
                          minimum: 0.0
                          type: integer
                      type: object
                    labels:
                      additionalProperties:
                        type: string
                      description: Labels that are not the pool's.
                      type: object
                    resources:
                      additionalProperties:
                        minimum: 0.0
                        pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                        x-kubernetes-int-or-string: true
                      description: Huge pages and extended resources.
                      type: object
                    revision:
                      default: ""
                      description: >-
                        A hash of its templates' names and its capacity annotations. If that changes,
                        this no longer holds.
                      type: string
                    taints:
                      description: Taints that are not the pool's.
                      items:
                        description: Keeps away pods that do not tolerate it.
                        properties:
                          effect:
                            description: NoSchedule, PreferNoSchedule or NoExecute.
                            enum:
                            - NoSchedule
                            - PreferNoSchedule
                            - NoExecute
                            type: string
                          key:
                            description: The key that a toleration names.
                            maxLength: 316
                            pattern: >-
                              ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                            type: string
                          value:
                            description: The value that a toleration may name.
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                        required:
                        - effect
                        - key
                        type: object
                      type: array
                  type: object
                description: "By MachineDeployment: what its nodes were like. It grows from zero by this."
                type: object
              measuredResources:
                additionalProperties:
                  additionalProperties:
                    minimum: 0.0
                    pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                    x-kubernetes-int-or-string: true
                  type: object
                description: >-
                  The same for huge pages and extended resources. Editing the pool forgets those
                  of types that it has no node of.
                type: object
              monthlyCost:
                default: 0.0
                description: The summed monthly net prices of the pool's servers.
                maximum: 1000000000.0
                minimum: 0.0
                pattern: ^[0-9]{1,9}(\.[0-9]{1,10})?$
                x-kubernetes-preserve-unknown-fields: true
              nextDisruptionWindow:
                description: When the next disruption window opens, while none is open.
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              outdated:
                description: Machines that are outdated, or older than `maxAge`.
                items:
                  type: string
                type: array
              ready:
                default: 0
                description: Machines whose Node is Ready.
                format: uint32
                minimum: 0.0
                type: integer
              recentPurchases:
                additionalProperties:
                  description: >-
                    Time is a wrapper around time.Time which supports correct marshaling to YAML
                    and JSON.  Wrappers are provided for many of the factory methods that the time
                    package offers.
                  format: date-time
                  type: string
                description: "By server id: when each server of the last hour was bought."
                type: object
              refusals:
                description: Workloads for which a server was bought in vain. Editing the pool forgets them.
                items:
                  description: A server that did not take the pod it was bought for.
                  properties:
                    at:
                      description: When it last happened.
                      format: date-time
                      type: string
                    detail:
                      description: What happened.
                      type: string
                    machines:
                      description: >-
                        The servers that did not take it, for as long as they exist. None of them
                        counts as room for the workload.
                      items:
                        type: string
                      type: array
                    pauses:
                      description: >-
                        How many pauses there have been in a row. Each is four times as long as the
                        last.
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    pod:
                      description: The pod, as namespace/name. If the pool takes it after all, this is forgotten.
                      type: string
                    serverType:
                      description: >-
                        The type that was too small. If absent, no type of this pool is bought for the
                        workload.
                      nullable: true
                      type: string
                    until:
                      description: When the pool buys for the workload again. If absent, a day after it happened.
                      format: date-time
                      nullable: true
                      type: string
                    workload:
                      description: The pod's controller, or the pod itself, as namespace/Kind/name.
                      type: string
                  required:
                  - at
                  - detail
                  - pod
                  - workload
                  type: object
                type: array
              unlistedAtUpgrade:
                description: >-
                  Machines whose type or location the pool did not list when Muster was upgraded
                  to a release that replaces such servers. Until the pool is next edited, these are
                  only listed as outdated.
                items:
                  type: string
                nullable: true
                type: array
              warnings:
                description: What deserves a look, but does not stop the pool from buying.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: NodePool
        type: object
        x-kubernetes-validations:
        - message: "the name becomes part of host names: use at most 57 lower-case letters, digits and '-', and no dots"
          rule: self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,55}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeprofiles.muster.k3s
spec:
  group: muster.k3s
  names:
    categories:
    - muster
    kind: NodeProfile
    plural: nodeprofiles
    singular: nodeprofile
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.k3sVersion
      name: K3s
      type: string
    - jsonPath: .spec.mirror
      name: Mirror
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: How the agent sets a machine up. None is needed for a default set-up.
        properties:
          spec:
            description: How a machine is set up. Every ticket can read this, so it must hold no secret.
            properties:
              afterJoin:
                description: Shell commands to run as root, in order, once the Node exists.
                items:
                  type: string
                type: array
              beforeJoin:
                description: >-
                  Shell commands to run as root, in order, after the files are written and before
                  k3s starts. One that fails is tried again.
                items:
                  type: string
                type: array
              files:
                description: Files to write before k3s starts.
                items:
                  description: A file on the machine.
                  properties:
                    content:
                      description: Its text.
                      nullable: true
                      type: string
                    contentFrom:
                      description: The key of a Secret that holds its bytes.
                      nullable: true
                      properties:
                        key:
                          description: The key in the Secret's data.
                          type: string
                        name:
                          description: The Secret's name.
                          pattern: ^[a-z0-9][-a-z0-9.]*$
                          type: string
                        namespace:
                          description: The Secret's namespace.
                          pattern: ^[a-z0-9][-a-z0-9]*$
                          type: string
                      required:
                      - key
                      - name
                      - namespace
                      type: object
                    mode:
                      description: >-
                        Octal permissions in quotes, such as "0755". By default 0644, or 0600 for a
                        Secret's bytes.
                      nullable: true
                      pattern: ^0?[0-7]{3}$
                      type: string
                    path:
                      description: An absolute path. Missing folders are made.
                      maxLength: 1024
                      pattern: ^(/[^/]+)+$
                      type: string
                  required:
                  - path
                  type: object
                  x-kubernetes-validations:
                  - message: give a file either content or contentFrom
                    rule: has(self.content) != has(self.contentFrom)
                maxItems: 64
                type: array
              k3sChecksums:
                description: The SHA-256 of that release's binary. By default it is read from the mirror.
                nullable: true
                properties:
                  amd64:
                    description: Of the file `k3s`.
                    nullable: true
                    pattern: ^[0-9a-fA-F]{64}$
                    type: string
                  arm64:
                    description: Of the file `k3s-arm64`.
                    nullable: true
                    pattern: ^[0-9a-fA-F]{64}$
                    type: string
                type: object
              k3sConfig:
                description: Extra keys for k3s's config.yaml, such as flannel-iface or kubelet-arg.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              k3sVersion:
                description: >-
                  The k3s release to install, such as v1.34.3+k3s1. By default that of the
                  cluster's oldest server.
                nullable: true
                pattern: ^v[0-9]+\.[0-9]+\.[0-9]+(-rc[0-9]+)?\+k3s[0-9]+$
                type: string
              mirror:
                description: Where k3s is downloaded from, laid out like its GitHub releases.
                nullable: true
                pattern: ^https?://[^@\s]+$
                type: string
              readyWhen:
                description: >-
                  Shell commands that must all succeed, as root and after `afterJoin`, before the
                  Node gets pods. A bought server on which one keeps failing is replaced.
                items:
                  minLength: 1
                  type: string
                maxItems: 32
                type: array
              registries:
                description: >-
                  Container registries, as in k3s's registries.yaml, but with logins kept in
                  Secrets.
                nullable: true
                properties:
                  configs:
                    additionalProperties:
                      description: How to talk to one registry.
                      properties:
                        authFrom:
                          description: A Secret with the keys username and password.
                          nullable: true
                          properties:
                            name:
                              description: The Secret's name.
                              pattern: ^[a-z0-9][-a-z0-9.]*$
                              type: string
                            namespace:
                              description: The Secret's namespace.
                              pattern: ^[a-z0-9][-a-z0-9]*$
                              type: string
                          required:
                          - name
                          - namespace
                          type: object
                        tls:
                          description: Certificates, under the names that k3s has for them.
                          nullable: true
                          properties:
                            ca_file:
                              description: The CA that signed the registry's certificate.
                              nullable: true
                              type: string
                            cert_file:
                              description: A client certificate.
                              nullable: true
                              type: string
                            insecure_skip_verify:
                              description: Accept any certificate.
                              nullable: true
                              type: boolean
                            key_file:
                              description: That certificate's key.
                              nullable: true
                              type: string
                          type: object
                      type: object
                    description: By the host of a registry or an endpoint.
                    type: object
                  mirrors:
                    additionalProperties:
                      description: Other places to pull a registry's images from.
                      properties:
                        endpoint:
                          description: URLs, tried in order.
                          items:
                            type: string
                          type: array
                        rewrite:
                          additionalProperties:
                            type: string
                          description: Regular expressions for image names, and what replaces them.
                          type: object
                      type: object
                    description: By registry host, or "*" for all.
                    type: object
                type: object
              shutdownTimeout:
                description: >-
                  How long a shutdown or reboot waits for pods to leave. 2m unless set; 0s turns
                  the drain off. Changes apply to running machines.
                minLength: 2
                nullable: true
                pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$
                type: string
            type: object
            x-kubernetes-validations:
            - message: "a checksum belongs to one release: set k3sVersion too"
              rule: "!has(self.k3sChecksums) || has(self.k3sVersion)"
        required:
        - spec
        title: NodeProfile
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machines.muster.k3s
spec:
  group: muster.k3s
  names:
    categories:
    - muster
    kind: Machine
    plural: machines
    shortNames:
    - mm
    singular: machine
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.pool
      name: Pool
      type: string
    - jsonPath: .spec.server.serverType
      name: Type
      type: string
    - jsonPath: .spec.server.location
      name: Location
      type: string
    - jsonPath: .spec.server.monthlyCost
      name: Monthly
      type: string
    - jsonPath: .spec.state
      name: State
      type: string
    - jsonPath: .status.stage
      name: Stage
      type: string
    - jsonPath: .status.error
      name: Error
      type: string
    - jsonPath: .status.providerID
      name: Provider-ID
      priority: 1
      type: string
    - jsonPath: .spec.server.clusterAPI.node
      name: Node
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          One machine of a pool. It has the name of its server and of its Node, unless
          Cluster API names those. Deleting it drains the node and returns the server.
        properties:
          spec:
            description: >-
              What the scaler has decided about the machine. The machine itself cannot write
              here.
            properties:
              abandoned:
                description: The last removal that was called off. No other is tried for a while.
                nullable: true
                properties:
                  at:
                    description: When it happened.
                    format: date-time
                    type: string
                  detail:
                    description: What happened.
                    type: string
                  repeats:
                    description: >-
                      How many have gone before it in a row. After each, a successor is bought four
                      times as late.
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                required:
                - at
                - detail
                type: object
              additions:
                description: Labels and taints that an operator gave this machine beside its pool's.
                nullable: true
                properties:
                  labels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels of its Node.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        write each key as name or example.com/name, with up to 63 letters, digits, '-',
                        '_' or '.' in the name
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                  taints:
                    description: Taints of its Node.
                    items:
                      description: Keeps away pods that do not tolerate it.
                      properties:
                        effect:
                          description: NoSchedule, PreferNoSchedule or NoExecute.
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                        key:
                          description: The key that a toleration names.
                          maxLength: 316
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        value:
                          description: The value that a toleration may name.
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                      required:
                      - effect
                      - key
                      type: object
                    maxItems: 32
                    type: array
                type: object
              addresses:
                description: >-
                  Which of a bought server's addresses its node uses. Absent where its profile or
                  its agent chooses.
                nullable: true
                properties:
                  externalIP:
                    description: Whether the public address is also k3s's node-external-ip.
                    nullable: true
                    type: boolean
                  flannelInterface:
                    description: Whether flannel runs on the Private or the Public interface.
                    enum:
                    - Private
                    - Public
                    - null
                    nullable: true
                    type: string
                  nodeIP:
                    description: Whether k3s's node-ip is the Private or the Public address.
                    enum:
                    - Private
                    - Public
                    - null
                    nullable: true
                    type: string
                type: object
              behindSince:
                description: Since when the cluster has run a newer Kubernetes than its Node.
                format: date-time
                nullable: true
                type: string
              cloudController:
                description: "What initialises Nodes in this cluster: k3s's Embedded cloud controller, Hetzner's, or None."
                enum:
                - Embedded
                - Hetzner
                - None
                - null
                nullable: true
                type: string
              clusterVersion:
                description: >-
                  The Kubernetes version of the cluster's oldest server when the machine was
                  added.
                nullable: true
                type: string
              cordonedSince:
                description: Since when somebody other than Muster has had its Node cordoned.
                format: date-time
                nullable: true
                type: string
              downSince:
                description: Since when its Node has been NotReady or missing.
                format: date-time
                nullable: true
                type: string
              inProject:
                description: "For a joined machine that reports a Hetzner server id: whether that server is in the scaler's project."
                nullable: true
                type: boolean
              joinedAt:
                description: When the scaler first saw its Node.
                format: date-time
                nullable: true
                type: string
              member:
                description: The entry of the pool's `members` that this machine is.
                nullable: true
                type: string
              moves:
                description: Where its pods are to go, while it is being drained or waits for its successors.
                items:
                  description: Where the successor of an evicted pod is to run.
                  properties:
                    node:
                      description: The node for its successor.
                      type: string
                    pod:
                      description: The pod that is evicted, as namespace/name.
                      type: string
                    workload:
                      description: Its controller, as namespace/Kind/name.
                      type: string
                  required:
                  - node
                  - pod
                  - workload
                  type: object
                type: array
              node:
                default:
                  profile: default
                  reserved:
                    cpu: 100m
                    memory: 256Mi
                description: What the Node registers with, and later what has been applied to it.
                properties:
                  labels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: >-
                      Labels of the Node. Changes apply to running nodes, but for hostname, arch, os
                      and CSI location.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        write each key as name or example.com/name, with up to 63 letters, digits, '-',
                        '_' or '.' in the name
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                  profile:
                    default: default
                    description: >-
                      The NodeProfile that sets the machine up. The one named `default` need not
                      exist.
                    maxLength: 253
                    minLength: 1
                    type: string
                  reserved:
                    default:
                      cpu: 100m
                      memory: 256Mi
                    description: What the kubelet keeps from pods for the system. Changes apply to new machines.
                    properties:
                      cpu:
                        default: 100m
                        description: Cores, such as 100m.
                        minimum: 0.0
                        nullable: true
                        pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                        x-kubernetes-int-or-string: true
                      memory:
                        default: 256Mi
                        description: Bytes, such as 256Mi.
                        minimum: 0.0
                        nullable: true
                        pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                        x-kubernetes-int-or-string: true
                    type: object
                  resources:
                    additionalProperties:
                      minimum: 0.0
                      pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                      x-kubernetes-int-or-string: true
                    description: >-
                      Huge pages and extended resources that a new node will offer. Muster plans with
                      them, and does not provide them. What real nodes offer replaces this.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: "name huge pages, as in hugepages-2Mi, or an extended resource, as in example.com/dongle: the server type decides the rest"
                      rule: self.all(name, name.startsWith('hugepages-') || name.contains('/'))
                  startupTaints:
                    description: >-
                      Taints that a node registers with and that something else removes, such as a
                      CNI's. Pods need not tolerate them.
                    items:
                      description: Keeps away pods that do not tolerate it.
                      properties:
                        effect:
                          description: NoSchedule, PreferNoSchedule or NoExecute.
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                        key:
                          description: The key that a toleration names.
                          maxLength: 316
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        value:
                          description: The value that a toleration may name.
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                      required:
                      - effect
                      - key
                      type: object
                    maxItems: 32
                    type: array
                  taints:
                    description: Taints of the Node. Changes apply to running nodes.
                    items:
                      description: Keeps away pods that do not tolerate it.
                      properties:
                        effect:
                          description: NoSchedule, PreferNoSchedule or NoExecute.
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                        key:
                          description: The key that a toleration names.
                          maxLength: 316
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        value:
                          description: The value that a toleration may name.
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                      required:
                      - effect
                      - key
                      type: object
                    maxItems: 32
                    type: array
                type: object
              pool:
                description: The NodePool that the machine belongs to.
                maxLength: 63
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: "a machine cannot change pools: delete it and let the other pool grow"
                  rule: self == oldSelf
              privateNetwork:
                description: >-
                  The machine's place in a private network. While this has no address, the
                  address is still to come.
                nullable: true
                properties:
                  address:
                    description: Its address, by which the agent knows the private interface.
                    nullable: true
                    type: string
                type: object
              readyAt:
                description: When its Node was first Ready and free of startup taints.
                format: date-time
                nullable: true
                type: string
              removal:
                description: >-
                  Why and since when it is on its way out. Its Node is tainted first, and drained
                  once that has taken hold.
                nullable: true
                properties:
                  detail:
                    description: The particulars.
                    nullable: true
                    type: string
                  drainedAt:
                    description: When the last pod had left.
                    format: date-time
                    nullable: true
                    type: string
                  expired:
                    description: "With the reason Outdated: that it is older than `maxAge`. Everywhere else that is called Expired."
                    type: boolean
                  powerOff:
                    description: Whether the scaler powers the server off, because its volumes did not detach.
                    type: boolean
                  reason:
                    description: Why it goes.
                    enum:
                    - Idle
                    - Underused
                    - Replaced
                    - Outdated
                    - OverLimit
                    - MemberRemoved
                    - PoolDeleted
                    - Requested
                    - NeverJoined
                    - Unhealthy
                    - ServerGone
                    - Left
                    type: string
                  since:
                    description: When that was decided.
                    format: date-time
                    type: string
                required:
                - reason
                - since
                type: object
              replaceableSince:
                description: Since when its pods have fitted on cheaper servers.
                format: date-time
                nullable: true
                type: string
              resetAt:
                description: When its server was reset for that.
                format: date-time
                nullable: true
                type: string
              resets:
                description: When its server has been reset, the last ten times.
                items:
                  description: >-
                    Time is a wrapper around time.Time which supports correct marshaling to YAML
                    and JSON.  Wrappers are provided for many of the factory methods that the time
                    package offers.
                  format: date-time
                  type: string
                type: array
              server:
                description: >-
                  The server that Muster bought. Absent for a machine that somebody joined, which
                  is never powered off or deleted.
                nullable: true
                properties:
                  billedSince:
                    description: When the server was made.
                    format: date-time
                    nullable: true
                    type: string
                  boughtFor:
                    description: Why it was bought.
                    nullable: true
                    properties:
                      detail:
                        description: The member, the schedule, or the machines that it replaced.
                        type: string
                      reason:
                        description: >-
                          The `reason` that `muster plan` gave. It is text, so that an older agent can
                          read one that is added later.
                        type: string
                      workloads:
                        description: Up to three workloads of its first pods, as namespace/Kind/name.
                        items:
                          type: string
                        type: array
                    required:
                    - reason
                    type: object
                  clusterAPI:
                    description: Set if Cluster API makes the server. It then has no agent.
                    nullable: true
                    properties:
                      machine:
                        description: The name of Cluster API's Machine, once there is one.
                        nullable: true
                        type: string
                      namespace:
                        description: The namespace in the management cluster.
                        type: string
                      node:
                        description: The name of its Node, once there is one.
                        nullable: true
                        type: string
                      nodeUID:
                        description: That Node's UID. A later Node of the same name is another machine's.
                        nullable: true
                        type: string
                      raisedTo:
                        description: The count that was to be written for it.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                    required:
                    - namespace
                    type: object
                  costIsAssumed:
                    description: "Set for a server that was adopted or taken back: whether its cost is today's list price, and so may be too high."
                    nullable: true
                    type: boolean
                  failedBefore:
                    description: >-
                      How many servers in a row had failed their profile's `readyWhen` when this one
                      was bought.
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  hourlyCost:
                    description: What each started hour costs, up to that price.
                    maximum: 1000000000.0
                    minimum: 0.0
                    pattern: ^[0-9]{1,9}(\.[0-9]{1,10})?$
                    x-kubernetes-preserve-unknown-fields: true
                  id:
                    description: >-
                      Hetzner's id, once the order has been accepted. For Cluster API, a hash of its
                      Machine's UID.
                    format: int64
                    nullable: true
                    type: integer
                  image:
                    description: The id of the image that it was ordered with.
                    format: int64
                    nullable: true
                    type: integer
                  location:
                    description: Hetzner's location, or the namespace of the MachineDeployment.
                    type: string
                  monthlyCost:
                    default: 0.0
                    description: >-
                      The monthly net price when it was ordered or rescaled, with its public IPv4
                      address.
                    maximum: 1000000000.0
                    minimum: 0.0
                    pattern: ^[0-9]{1,9}(\.[0-9]{1,10})?$
                    x-kubernetes-preserve-unknown-fields: true
                  placementGroup:
                    description: The id of its placement group.
                    format: int64
                    nullable: true
                    type: integer
                  pods:
                    description: >-
                      The waiting pods that it was bought for, as namespace/name, until they have
                      been placed.
                    items:
                      type: string
                    type: array
                  profileHash:
                    description: A hash of its NodeProfile as it then was.
                    nullable: true
                    type: string
                  reclaimedFrom:
                    description: "For a server that lost its Machine: the UID on its label, until that has been replaced by this one's."
                    nullable: true
                    type: string
                  replaces:
                    description: Machines that are drained once this one is Ready.
                    items:
                      type: string
                    type: array
                  rescaledFrom:
                    description: What it was before each time that somebody rescaled it, the first first.
                    items:
                      description: A server's type and prices before a rescale.
                      properties:
                        hourlyCost:
                          description: What each started hour cost.
                          maximum: 1000000000.0
                          minimum: 0.0
                          pattern: ^[0-9]{1,9}(\.[0-9]{1,10})?$
                          x-kubernetes-preserve-unknown-fields: true
                        monthlyCost:
                          description: The monthly net price.
                          maximum: 1000000000.0
                          minimum: 0.0
                          pattern: ^[0-9]{1,9}(\.[0-9]{1,10})?$
                          x-kubernetes-preserve-unknown-fields: true
                        serverType:
                          description: Hetzner's server type.
                          type: string
                        until:
                          description: When the scaler noticed the rescale.
                          format: date-time
                          type: string
                      required:
                      - monthlyCost
                      - serverType
                      - until
                      type: object
                    type: array
                  serverType:
                    description: Hetzner's server type, or the name of the MachineDeployment.
                    type: string
                  toAttach:
                    description: Set until the server has been attached to its subnet and started.
                    nullable: true
                    properties:
                      network:
                        description: The network's id.
                        format: int64
                        type: integer
                      range:
                        description: The subnet, such as 10.0.1.0/24.
                        type: string
                    required:
                    - network
                    - range
                    type: object
                  verifyUntil:
                    description: "For a server that `muster verify` asked for: when it goes back at the latest."
                    format: date-time
                    nullable: true
                    type: string
                required:
                - location
                - serverType
                type: object
              state:
                default: Active
                description: Active, or Draining on its way out.
                enum:
                - Active
                - Draining
                type: string
              tickets:
                description: >-
                  Ids of the tickets that may report for this machine. All but a reusable one are
                  deleted when it has joined.
                items:
                  pattern: ^[a-z0-9]{6}$
                  type: string
                maxItems: 16
                type: array
              unneededSince:
                description: Since when its pods have fitted elsewhere.
                format: date-time
                nullable: true
                type: string
            required:
            - pool
            type: object
          status:
            description: What the machine's agent reports. The scaler does not trust it.
            nullable: true
            properties:
              agentVersion:
                description: The agent's version.
                maxLength: 64
                nullable: true
                type: string
              capacity:
                description: What the machine really has, before reservations.
                nullable: true
                properties:
                  cpu:
                    default: "0"
                    description: Cores.
                    minimum: 0.0
                    nullable: true
                    pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                    x-kubernetes-int-or-string: true
                  ephemeralStorage:
                    default: "0"
                    description: Bytes of disk for pods' temporary files.
                    minimum: 0.0
                    nullable: true
                    pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                    x-kubernetes-int-or-string: true
                  memory:
                    default: "0"
                    description: Bytes of memory.
                    minimum: 0.0
                    nullable: true
                    pattern: ^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$
                    x-kubernetes-int-or-string: true
                  pods:
                    default: 0
                    description: The most pods. 0 until the kubelet has measured the machine.
                    format: uint32
                    minimum: 0.0
                    type: integer
                type: object
              drain:
                description: How a drain is going.
                nullable: true
                properties:
                  blockedBy:
                    description: The first pod whose eviction was refused, and why.
                    maxLength: 2048
                    nullable: true
                    type: string
                  remaining:
                    default: 0
                    description: Pods that have yet to leave.
                    format: uint32
                    minimum: 0.0
                    type: integer
                type: object
              error:
                description: What last went wrong at this stage.
                maxLength: 2048
                nullable: true
                type: string
              hetznerID:
                description: The Hetzner Cloud server id in the machine's firmware.
                format: int64
                nullable: true
                type: integer
              k3sVersion:
                description: The version of k3s that the machine runs.
                maxLength: 64
                nullable: true
                type: string
              labels:
                additionalProperties:
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                  type: string
                description: Labels that the machine declares for itself.
                maxProperties: 64
                type: object
                x-kubernetes-validations:
                - message: >-
                    write each key as name or example.com/name, with up to 63 letters, digits, '-',
                    '_' or '.' in the name
                  rule: >-
                    self.all(key,
                    key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
              providerID:
                description: The providerID that the Node registers with.
                maxLength: 512
                nullable: true
                type: string
              readyWhen:
                description: What came of the profile's `readyWhen`. Absent until that is known.
                enum:
                - Passed
                - Failed
                - null
                nullable: true
                type: string
              since:
                description: When it reached that stage.
                format: date-time
                nullable: true
                type: string
              stage:
                description: How far the agent has come. Absent if it has never been heard from.
                enum:
                - Connected
                - WaitingForNetwork
                - Downloading
                - Configuring
                - Starting
                - Registered
                - Ready
                - Draining
                - Drained
                - ShuttingDown
                - Left
                - null
                nullable: true
                type: string
              taints:
                description: Taints that the machine declares for itself.
                items:
                  description: Keeps away pods that do not tolerate it.
                  properties:
                    effect:
                      description: NoSchedule, PreferNoSchedule or NoExecute.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: The key that a toleration names.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                    value:
                      description: The value that a toleration may name.
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                maxItems: 32
                type: array
            type: object
        required:
        - spec
        title: Machine
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: scalerreports.muster.k3s
spec:
  group: muster.k3s
  names:
    kind: ScalerReport
    plural: scalerreports
    singular: scalerreport
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.version
      name: Version
      type: string
    - jsonPath: .spec.namespace
      name: Namespace
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Lets the operator's commands see what the scaler sees. The scaler writes the
          one named scaler, and in shadow mode the one named shadow.
        properties:
          spec:
            description: >-
              What a scaler was started with, and what it last saw of its provider. It holds
              no secret.
            properties:
              namespace:
                default: ""
                description: Where its replicas keep their Lease.
                type: string
              provider:
                description: >-
                  Prices, defaults, refusals, and the servers that are not as their Machines say.
                  The form may change with each release.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              savings:
                description: "In shadow mode: what `muster savings` shows of the time watched."
                type: object
                x-kubernetes-preserve-unknown-fields: true
              settings:
                description: Its flags.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              version:
                default: ""
                description: The scaler's version.
                type: string
            type: object
        required:
        - spec
        title: ScalerReport
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: histories.muster.k3s
spec:
  group: muster.k3s
  names:
    kind: History
    plural: histories
    singular: history
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.day
      name: Day
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          What `muster history` and `muster cost` read. The scaler writes these, and
          deletes each after 35 days.
        properties:
          spec:
            description: A part of one day's history.
            properties:
              data:
                description: "JSON in gzip: up to 100 servers that have gone, and what each namespace asked of the pools."
                type: string
              day:
                description: The day on which it was written, in UTC.
                type: string
            required:
            - data
            - day
            type: object
        required:
        - spec
        title: History
        type: object
    served: true
    storage: true
