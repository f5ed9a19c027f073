# A pod that is Ready only while it sends heartbeats. It needs no credential and no ServiceInstance.
apiVersion: v1
kind: Pod
metadata:
  name: worker
spec:
  readinessGates:
    - conditionType: pulsegate.dev/heartbeat
  containers:
    - name: worker
      image: curlimages/curl
      command: [sh, -c]
      args:
        - |
          while true; do
            curl -sS -X PUT http://pulsegate.pulsegate:8761/v1/heartbeat
            sleep 5
          done
