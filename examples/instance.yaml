# A service outside the cluster, declared in Git. It is Pending until its first heartbeat.
apiVersion: pulsegate.dev/v1alpha1
kind: ServiceInstance
metadata:
  name: orders-1
spec:
  # The default. Written out, it makes an apply fail if a client has registered this name first.
  lifecycle: Declared
  service: orders
  address: 203.0.113.10
  ports:
    - {name: http, port: 8080}
  metadata:
    zone: a
  lease:
    intervalSeconds: 5
    timeoutSeconds: 15
    evictAfterSeconds: 30
