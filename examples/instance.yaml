# A service outside the cluster, declared in Git. It is Pending until its first heartbeat.
apiVersion: pulsegate.dev/v1alpha1
kind: ServiceInstance
metadata:
  name: orders-1
spec:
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
