# An image built from deploy/Containerfile, such as registry.example.com/huvm:0.1.0. It is required.
image: ''
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# What pods ask for in their limits.
resource: huvm.io/gpu
# How many containers may share a card. Each can count on that share of it.
podsPerGpu: 4
# The cards that pods get, by index or UUID. Empty means all.
gpus: []
# The GPUs that lend their spare memory. Every pod can open these: see "Isolation" in docs/kubernetes.md.
donors: []
# Further fields of the daemon's config file, such as headroom or user.
config: {}

# Name GPUs to the runtime as CDI devices, for nodes whose default runtime is not NVIDIA's.
cdi: false
# The class that gives the daemon NVIDIA's runtime, where that is not the default.
runtimeClassName: ''
# An emulated machine in place of the node's GPUs: a name such as hgx-h200, or the fields of a machine file.
emulate:

kubeletFolder: /var/lib/kubelet
nodeSelector: {}
tolerations:
  - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
priorityClassName: system-node-critical
daemonResources:
  requests: { cpu: 100m, memory: 256Mi }
pluginResources:
  requests: { cpu: 10m, memory: 96Mi }
