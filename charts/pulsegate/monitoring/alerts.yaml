# The chart replaces $release with the labels that select one installation, and adds each runbook_url.
# A `for` that is longer than its window lets one burst, such as an upgrade's, pass in silence.

- alert: PulsegateDown
  expr: absent(pulsegate_ready{$release} == 1)
  for: 3m
  labels: {severity: critical}
  annotations:
    summary: No replica of pulsegate is both ready and scraped.

- alert: PulsegateReplicaDown
  expr: max by (pod) (up{$release}) unless on (pod) pulsegate_ready{$release} == 1
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.pod }} is not ready, or cannot be scraped."

# With no replica ready, PulsegateDown says more.
- alert: PulsegateNobodyJudges
  expr: sum(rate(pulsegate_sweeps_total{$release}[2m])) == 0 and max(pulsegate_ready{$release}) == 1
  for: 2m
  labels: {severity: critical}
  annotations:
    summary: No replica of pulsegate leads and sweeps, so dead instances stay listed.

- alert: PulsegateDegraded
  expr: max by (pod) (pulsegate_replica_state{$release, state="Degraded"}) == 1
  for: 2m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.pod }} serves from memory, as it lacks the API server, a CRD, a right or the Lease."

- alert: PulsegateNamespaceDegraded
  expr: max by (instance_namespace, state) (pulsegate_namespace_degraded{$release}) == 1
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: "The namespace {{ $labels.instance_namespace }} is {{ $labels.state }}."

# If Prometheus restarts, a pod that has gone would otherwise count for five more minutes.
- alert: PulsegateTwoLeaders
  expr: sum(last_over_time(pulsegate_leader{$release}[90s])) > 1
  for: 3m
  labels: {severity: critical}
  annotations:
    summary: "{{ $value }} replicas of pulsegate lead at once."

- alert: PulsegateSelfPreservation
  expr: max by (instance_namespace) (pulsegate_namespace_preserved_instances{$release}) > 0
  for: 1m
  labels: {severity: warning}
  annotations:
    summary: "{{ $value }} silent instances in {{ $labels.instance_namespace }} are kept by self-preservation."

# Only a leader has this series, so the window bridges a takeover.
- alert: PulsegateSelfPreservationLasts
  expr: max by (instance_namespace) (max_over_time(pulsegate_namespace_preserved_instances{$release}[2m])) > 0
  for: 20m
  labels: {severity: critical}
  annotations:
    summary: "{{ $labels.instance_namespace }} has been in self-preservation for over 20 minutes."

- alert: PulsegateManyExpiries
  expr: >-
    sum(increase(pulsegate_expiries_total{$release}[10m]))
    > clamp_min(0.1 * max(sum by (pod) (pulsegate_instances{$release})), 10)
  for: 2m
  labels: {severity: warning}
  annotations:
    summary: '{{ $value | printf "%.0f" }} leases have expired in 10 minutes.'

# A burst of 10,000 registrations rightly waits for 200 s.
- alert: PulsegateWritesStuck
  expr: max(pulsegate_write_queue_age_seconds{$release}) > 600
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: A write to Kubernetes has waited for {{ $value | humanizeDuration }}.

- alert: PulsegateWritesFailing
  expr: >-
    sum(rate(pulsegate_writes_total{$release, outcome="failed"}[5m]))
    / sum(rate(pulsegate_writes_total{$release}[5m])) > 0.1
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "{{ $value | humanizePercentage }} of pulsegate's writes to Kubernetes fail."

# Each watch is opened anew every few seconds.
- alert: PulsegateWatchStale
  expr: max by (pod, kind) (pulsegate_watch_age_seconds{$release}) > 180
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.pod }} has heard nothing on its watch of {{ $labels.kind }} for {{ $value | humanizeDuration }}."

- alert: PulsegateFollowerLags
  expr: max by (pod) (pulsegate_follower_lag_seconds{$release}) > 1
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.pod }} is {{ $value | humanizeDuration }} behind the leader."

- alert: PulsegateLoopStalls
  expr: sum by (pod) (increase(pulsegate_loop_stalls_total{$release}[5m])) > 10
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: '{{ $labels.pod }} has stood still {{ $value | printf "%.0f" }} times in 5 minutes.'

- alert: PulsegateServerErrors
  expr: >-
    sum by (protocol) (rate(pulsegate_requests_total{$release, code=~"5.."}[5m]))
    / sum by (protocol) (rate(pulsegate_requests_total{$release}[5m])) > 0.01
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "{{ $value | humanizePercentage }} of {{ $labels.protocol }} requests get a 5xx answer."

- alert: PulsegateNamespaceNearLimit
  expr: >-
    max by (instance_namespace) (pulsegate_namespace_instances{$release})
    / scalar(min(pulsegate_namespace_instance_limit{$release})) > 0.8
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.instance_namespace }} is at {{ $value | humanizePercentage }} of its limit of instances."

- alert: PulsegateEurekaPeerFailing
  expr: min by (peer) (pulsegate_eureka_peer_up{$release}) == 0
  for: 2m
  labels: {severity: warning}
  annotations:
    summary: "The Eureka server {{ $labels.peer }} takes no replication."
