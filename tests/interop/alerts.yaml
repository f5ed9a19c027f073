# Cases for `promtool test rules`, in its notation, with one sample a minute for 40 minutes.
# test_monitoring.py adds the prefix pulsegate_ and the release's labels to each series.
#   fires: the alert fires at the end, with these labels and this summary
#   calm:  near misses, in which it never fires

PulsegateDown:
  fires:
    ready{pod="a"}: 1x30 0x9
    ready{pod="b"}: 1x30 stale
  summary: No replica of pulsegate is both ready and scraped.
  calm: # A slow start, and then an upgrade.
    ready{pod="a"}: _ 0 1x18 0 stale
    ready{pod="b"}: _x19 0 1x20

PulsegateReplicaDown:
  fires:
    up{pod="a"}: 1x40
    up{pod="b"}: 1x20 0x19
    ready{pod="a"}: 1x40
    ready{pod="b"}: 1x10 0x9 stale
  labels: {pod: b}
  summary: b is not ready, or cannot be scraped.
  calm:
    up{pod="a"}: 0x4 1x35
    ready{pod="a"}: _x5 0x2 1x32

PulsegateNobodyJudges:
  fires:
    ready{pod="a"}: 1x40
    sweeps_total{pod="a"}: 0+600x30 18000x9
  summary: No replica of pulsegate leads and sweeps, so dead instances stay listed.
  calm: # A takeover, and later no replica is ready.
    ready{pod="a"}: 1x10 stale
    ready{pod="b"}: 1x30 0x9
    sweeps_total{pod="a"}: 0+600x10 stale
    sweeps_total{pod="b"}: 0x11 600+600x18 11400x9

PulsegateDegraded:
  fires:
    replica_state{pod="a", state="Degraded"}: 0x30 1x9
    replica_state{pod="b", state="Healthy"}: 1x40
  labels: {pod: a}
  summary: a serves from memory, as it lacks the API server, a CRD, a right or the Lease.
  calm: # The API server restarts.
    replica_state{pod="a", state="Degraded"}: 0x19 1 1 0x18
    replica_state{pod="a", state="Healthy"}: 1x19 0 0 1x18

PulsegateNamespaceDegraded:
  fires:
    namespace_degraded{pod="a", instance_namespace="shop", state="Forbidden"}: _x30 1x9
    namespace_degraded{pod="b", instance_namespace="shop", state="Forbidden"}: _x30 1x9
  labels: {instance_namespace: shop, state: Forbidden}
  summary: The namespace shop is Forbidden.
  calm: # A namespace is deleted, and nobody asks for it again.
    namespace_degraded{pod="a", instance_namespace="preview", state="Gone"}: _x20 1 1 1 stale

PulsegateTwoLeaders:
  fires:
    leader{pod="a"}: 1x40
    leader{pod="b"}: 0x30 1x9
  summary: 2 replicas of pulsegate lead at once.
  calm: # The old leader's series just ends, as when Prometheus restarts.
    leader{pod="a"}: 1x20
    leader{pod="b"}: 0x19 1x20

PulsegateSelfPreservation:
  fires:
    namespace_preserved_instances{pod="a", instance_namespace="shop"}: 0x37 20x2
    namespace_preserved_instances{pod="a", instance_namespace="pay"}: 0x40
  labels: {instance_namespace: shop}
  summary: 20 silent instances in shop are kept by self-preservation.
  calm:
    namespace_preserved_instances{pod="a", instance_namespace="shop"}: 0x20 20 0x18

PulsegateSelfPreservationLasts:
  fires: # Through a takeover.
    namespace_preserved_instances{pod="a", instance_namespace="shop"}: 0x15 20x14 stale
    namespace_preserved_instances{pod="b", instance_namespace="shop"}: _x32 20x8
  labels: {instance_namespace: shop}
  summary: shop has been in self-preservation for over 20 minutes.
  calm: # It ends by itself, after maxDurationSeconds and a timeout.
    namespace_preserved_instances{pod="a", instance_namespace="shop"}: 0x5 20x16 0x17

PulsegateManyExpiries:
  fires: # Each replica counts the same 200 instances.
    instances{pod="a", phase="Healthy"}: 200x40
    instances{pod="b", phase="Healthy"}: 200x40
    expiries_total{pod="a"}: 0+3x40
  summary: 30 leases have expired in 10 minutes.
  calm: # Few in number, and then few for the fleet's size.
    instances{pod="a", phase="Healthy"}: 5x20 5000x19
    expiries_total{pod="a"}: 0x5 5x15 5+20x18

PulsegateWritesStuck:
  fires:
    write_queue_age_seconds{pod="a"}: 0x20 60+60x19
    write_queue_age_seconds{pod="b"}: 0x40
  summary: A write to Kubernetes has waited for 20m 0s.
  calm: # 30,000 registrations at once.
    write_queue_age_seconds{pod="a"}: 0+60x10 0x29

PulsegateWritesFailing:
  fires:
    writes_total{pod="a", outcome="stored"}: 0+30x40
    writes_total{pod="a", outcome="failed"}: 0+10x40
  summary: 25% of pulsegate's writes to Kubernetes fail.
  calm: # Nothing to write, and then the API server restarts.
    writes_total{pod="a", outcome="stored"}: 0x20 300+300x19
    writes_total{pod="a", outcome="failed"}: 0x20 900x19

PulsegateWatchStale:
  fires:
    watch_age_seconds{pod="a", kind="Pod"}: 30x30 60+60x9
    watch_age_seconds{pod="b", kind="Pod"}: 30x40
  labels: {pod: a, kind: Pod}
  summary: a has heard nothing on its watch of Pod for 10m 0s.
  calm:
    watch_age_seconds{pod="a", kind="Pod"}: 70x20 130 190 250 70x16

PulsegateFollowerLags:
  fires:
    follower_lag_seconds{pod="a"}: 0x40
    follower_lag_seconds{pod="b"}: 0.1x30 2x9
  labels: {pod: b}
  summary: b is 2s behind the leader.
  calm:
    follower_lag_seconds{pod="b"}: 0.1x20 13 0.1x18

PulsegateLoopStalls:
  fires:
    loop_stalls_total{pod="a"}: 0+4x40
  labels: {pod: a}
  summary: a has stood still 20 times in 5 minutes.
  calm: # Loading a large registry, and then now and again.
    loop_stalls_total{pod="a"}: 0 30+1x39

PulsegateServerErrors:
  fires:
    requests_total{pod="a", protocol="eureka", code="200"}: 0+95x40
    requests_total{pod="a", protocol="eureka", code="503"}: 0+5x40
    requests_total{pod="a", protocol="native", code="200"}: 0+9000x40
  labels: {protocol: eureka}
  summary: 5% of eureka requests get a 5xx answer.
  calm: # A takeover, clients' own mistakes, and a protocol that nobody speaks.
    requests_total{pod="a", protocol="eureka", code="200"}: 0+100x40
    requests_total{pod="a", protocol="eureka", code="404"}: 0+100x40
    requests_total{pod="a", protocol="eureka", code="503"}: 0x20 200x19
    requests_total{pod="a", protocol="nacos", code="503"}: 0x40

PulsegateNamespaceNearLimit:
  fires:
    namespace_instance_limit{pod="a"}: 1000x40
    namespace_instance_limit{pod="b"}: 1000x40
    namespace_instances{pod="a", instance_namespace="shop"}: 900x40
  labels: {instance_namespace: shop}
  summary: shop is at 90% of its limit of instances.
  calm: # A rollout adds instances for a while.
    namespace_instance_limit{pod="a"}: 1000x40
    namespace_instances{pod="a", instance_namespace="shop"}: 750x20 950x4 750x14

PulsegateEurekaPeerFailing:
  fires:
    eureka_peer_up{pod="a", peer="http://e1"}: 1x30 0x9
    eureka_peer_up{pod="a", peer="http://e2"}: 1x40
  labels: {peer: "http://e1"}
  summary: The Eureka server http://e1 takes no replication.
  calm: # It restarts.
    eureka_peer_up{pod="a", peer="http://e1"}: 1x20 0 1x18
