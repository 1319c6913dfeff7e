# No images are published yet. `make images REGISTRY=... TAG=0.1.0` builds and pushes them; then set `registry`.
# A run keeps the images that it started with, across upgrades.
images:
  operator: registry.invalid/evalrun/operator:0.1.0
  runner: registry.invalid/evalrun/runner:0.1.0
  proxy: registry.invalid/evalrun/proxy:0.1.0
  sandbox: registry.invalid/evalrun/sandbox:0.1.0
  gateway: registry.invalid/evalrun/gateway:0.1.0
# Replaces all before the last slash in each of `images`.
registry: ""
# Names of Secrets for pulling `images`. Each must exist here and in every namespace that has runs.
imagePullSecrets: []
# Registries, as host:port, that the operator reads over plain HTTP to learn how an image starts.
insecureRegistries: []

# The namespaces in which runs may be created. With none listed, the operator serves the whole cluster.
namespaces: []
# Whether this release holds the CRDs and the roles that aggregate into `view` and `edit`. Only one release can.
crds: true

# The cluster's pod, service and node ranges and its API server, where they aren't private addresses.
# Sandboxes with internet access are kept from these as from private ones.
clusterCidrs: []

isolation:
  # Each sandbox pod shows that its NetworkPolicy is enforced before it runs anything.
  # Set this to false only to accept sandboxes that can reach the whole cluster.
  prove: true
  # Targets that the proof leaves out: apiServer or dns. For a network plugin that always lets a pod reach its own
  # node, where one of them is. Sandboxes can then reach it.
  waive: []

# The most that any sandbox may ask for. A sandbox that asks for more is refused.
ceiling:
  privileged: false
  # Those that the `baseline` Pod Security Standard allows. ALL allows any.
  capabilities:
    [AUDIT_WRITE, CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, MKNOD, NET_BIND_SERVICE, SETFCAP, SETGID, SETPCAP, SETUID,
     SYS_CHROOT]
  # Whether seccomp and AppArmor may be switched off.
  unconfined: false
  sysctls:
    - kernel.shm_rmid_forced
    - net.ipv4.ip_local_port_range
    - net.ipv4.ip_local_reserved_ports
    - net.ipv4.ping_group_range
    - net.ipv4.tcp_fin_timeout
    - net.ipv4.tcp_keepalive_intvl
    - net.ipv4.tcp_keepalive_probes
    - net.ipv4.tcp_keepalive_time
    - net.ipv4.tcp_syncookies
  # None, Domains (only those that a task lists) or Public.
  internet: Public
  # If set, every sandbox pod has this RuntimeClass.
  # runtimeClassName: gvisor
  # The largest limits of one service, such as {memory: 16Gi, nvidia.com/gpu: 0}.
  resources: {}

# `operator`, `runner` and `sandbox` also take nodeSelector, tolerations, priorityClassName, labels and annotations.
operator:
  resources:
    requests: {cpu: 50m, memory: 128Mi, ephemeral-storage: 16Mi}
    limits: {cpu: 2, memory: 768Mi, ephemeral-storage: 1Gi}

# Worker pods. A run's `spec.runner` comes first. The placement, labels and annotations apply to recorders too.
runner:
  resources:
    requests: {cpu: 100m, memory: 512Mi, ephemeral-storage: 256Mi}
    limits: {cpu: 2, memory: 4Gi, ephemeral-storage: 20Gi}

recorder:
  resources:
    requests: {cpu: 50m, memory: 128Mi, ephemeral-storage: 16Mi}
    limits: {cpu: 2, memory: 2Gi, ephemeral-storage: 2Gi}
  # Added to the ServiceAccount `evalrun-recorder` of each namespace, for workload identity towards `logs.url`.
  serviceAccountAnnotations: {}

# A sandbox's own container. A Compose file's limits come first, then a run's `spec.sandbox`.
# These limits stand in for the size of a Docker host, and aren't reserved. docs/running.md has the reasons.
sandbox:
  resources:
    requests: {cpu: 40m, memory: 128Mi, ephemeral-storage: 64Mi}
    limits: {cpu: 8, memory: 8Gi, ephemeral-storage: 10Gi}

# Our containers in a sandbox: the proxy, the gateway, and those that fill volumes and read how an image starts.
proxy:
  resources:
    requests: {cpu: 5m, memory: 24Mi, ephemeral-storage: 16Mi}
    limits: {cpu: 1, memory: 256Mi, ephemeral-storage: 2Gi}

# Each run's volume. A run's `spec.storage` comes first.
storage:
  # The cluster's default, if not set.
  # className: fast
  size: 10Gi
# The volume of a sandbox whose services share one. It has the class of the run's.
sharedVolumeSize: 1Gi
