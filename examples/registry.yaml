# A namespace's self-preservation policy, with each default written out.
apiVersion: pulsegate.dev/v1alpha1
kind: ServiceRegistry
metadata:
  name: default
spec:
  selfPreservation:
    enabled: true
    thresholdPercent: 85
    minSilent: 3
    maxDurationSeconds: 900
