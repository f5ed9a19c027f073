# Sends orders.NAMESPACE.svc to the Ready instances of `orders`. For VMs, set the chart's allowCidrs.
apiVersion: v1
kind: Service
metadata:
  name: orders
  annotations:
    pulsegate.dev/service: orders
spec:
  ports:
    - {name: http, port: 80}
