# The agent beside a container that knows nothing of pulsegate. The pod is Ready, and listed as an
# instance of `web`, only while the agent's check passes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      readinessGates:
        - conditionType: pulsegate.dev/heartbeat
      initContainers:
        - name: pulsegate
          image: pulsegate:0.1.0 # Where you pushed it.
          restartPolicy: Always # This makes it a sidecar.
          # Its name, namespace and address are the pod's. The token is needed only where that
          # address is hidden, as on the host network.
          args:
            - agent
            - --server=http://pulsegate.pulsegate:8761
            - --service=web
            - --port=http=8080
            - --check-http=http://127.0.0.1:8080/
          resources:
            requests: {cpu: 5m, memory: 64Mi}
          volumeMounts:
            - {name: token, mountPath: /var/run/secrets/pulsegate, readOnly: true}
      containers:
        - name: web
          image: nginxinc/nginx-unprivileged
      volumes:
        - name: token
          projected:
            sources:
              - serviceAccountToken: {audience: pulsegate, path: token}
