image:
  # Where you pushed the image that the Dockerfile builds.
  repository: pulsegate
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# With more than one, a disruption budget lets only one go at a time.
replicas: 2
# How long a pod that is told to stop goes on serving, while it asks its clients to reconnect.
drainSeconds: 5
# A Secret whose key `secret` replicas prove themselves with. Default: they make pulsegate-peers.
peerSecret: ""

# The namespaces to serve, each through a Role. With none, all are served through a ClusterRole.
namespaces: []
# The namespaces whose credential Secrets are read, besides the release's. pulsegate gets the right
# to read every Secret there, since RBAC cannot select by label.
credentialNamespaces: []
# Ask for no credentials: whoever can connect may read and change every instance.
anonymous: false

# Namespaces that see one another's instances, such as [[shop, pay]]. ["*"] is one flat registry.
share: []
# Addresses that may enter an EndpointSlice or be probed, though no pod's, such as [10.20.0.0/16].
allowCidrs: []

eureka:
  # Eureka servers to replicate with during a migration, such as [http://eureka-1:8761/eureka/].
  peers: []
  # If those URLs hold passwords: a Secret whose key `peers` has them instead, separated by commas.
  peersSecret: ""

nacos:
  # Serve Nacos's clients, on the ports 8848 and 9848.
  enabled: true

tls:
  # A Secret of the type kubernetes.io/tls. The port then speaks only TLS, and follows renewals.
  secretName: ""

# For each namespace.
limits:
  instances: 60000
  watches: 20000

networkPolicy:
  # Let in only the served namespaces, and these further peers: VMs, an ingress, Prometheus.
  enabled: false
  from: []

gateInjection:
  # Where the cluster has MutatingAdmissionPolicy: give the readiness gate to each new pod that has
  # the label pulsegate.dev/inject-gate=true, or whose namespace has.
  enabled: true

# Writes a second that may go to refreshing status.lease.lastRenewalTime.
refreshRate: 5
# Writes a second to the API server, of all kinds together.
writeRate: 100
logLevel: info
# text or json.
logFormat: text

# The first two need Prometheus Operator's CRDs, and the labels that your Prometheus selects by,
# such as {release: kube-prometheus-stack}.
monitoring:
  serviceMonitor:
    # With networkPolicy.enabled, add Prometheus to networkPolicy.from.
    enabled: false
    labels: {}
    # At most 60, for the alerts' windows.
    intervalSeconds: 30
    # For tls.secretName. By default the certificate is not checked, as none names a pod's address.
    # To check it: {serverName: NAME, ca: {secret: {name: SECRET, key: ca.crt}}}.
    tlsConfig: {}
  prometheusRule:
    # The alerts expect the labels that the ServiceMonitor gives: job, namespace and pod.
    enabled: false
    labels: {}
    # Where you publish docs/runbook.md. Each alert links to its own heading there.
    runbookUrl: docs/runbook.md
  grafanaDashboard:
    # A ConfigMap for Grafana's sidecar. One dashboard shows every installation.
    enabled: false
    labels: {grafana_dashboard: "1"}

crds:
  # Install the CRDs and upgrade them with the chart. Only one release in a cluster can own them.
  enabled: true
  # Leave them at uninstall. Deleting a CRD deletes every object of its kind.
  keep: true

rbac:
  create: true
  # Let the built-in view, edit and admin roles read and write pulsegate's kinds.
  aggregate: true

flowSchema:
  # Give the Lease's renewals the API server's leader-election priority.
  create: true

serviceAccount:
  create: true
  # Default: the release's full name.
  name: ""
  annotations: {}

service:
  type: ClusterIP
  port: 8761
  annotations: {}

# There is no CPU limit, as throttling would delay heartbeats.
resources:
  requests: {cpu: 100m, memory: 192Mi}
  limits: {memory: 1Gi}

podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

fullnameOverride: ""
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# Each gets the selector of pulsegate's pods.
topologySpreadConstraints:
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, matchLabelKeys: [pod-template-hash]}
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, matchLabelKeys: [pod-template-hash]}
