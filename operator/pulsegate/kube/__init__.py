"""The Kubernetes edge: it loads the registry from the cluster, and writes it back."""
