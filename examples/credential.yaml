# A login for clients outside the cluster, good for the namespace that it is in. That namespace must
# be pulsegate's own, or one of the chart's credentialNamespaces.
apiVersion: v1
kind: Secret
metadata:
  name: orders-login
  labels:
    pulsegate.dev/credential: "true"
type: kubernetes.io/basic-auth
stringData:
  username: orders
  password: "" # Fill this in. A Secret without a password is ignored.
