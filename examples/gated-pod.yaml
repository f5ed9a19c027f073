# A pod that is Ready only while it sends heartbeats.
apiVersion: pulsegate.dev/v1alpha1
kind: ServiceInstance
metadata:
  name: worker
spec:
  # The default. Written out, it makes an apply fail if a client has registered this name first.
  lifecycle: Declared
  service: worker
  podRef: {name: worker}
---
apiVersion: v1
kind: Pod
metadata:
  name: worker
spec:
  serviceAccountName: default
  readinessGates:
    - conditionType: pulsegate.dev/heartbeat
  containers:
    - name: worker
      image: curlimages/curl
      command: [sh, -c]
      args:
        - |
          while true; do
            curl -sS -X PUT -H "Authorization: Bearer $(cat /var/run/secrets/pulsegate/token)" \
              "http://pulsegate.pulsegate:8761/v1/namespaces/$NAMESPACE/instances/worker/heartbeat"
            sleep 5
          done
      env:
        - name: NAMESPACE
          valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
      volumeMounts:
        - {name: token, mountPath: /var/run/secrets/pulsegate, readOnly: true}
  volumes:
    - name: token
      projected:
        sources:
          - serviceAccountToken: {audience: pulsegate, path: token}
