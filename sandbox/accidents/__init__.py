"""Ordinary accidents in a cluster, and a drill that plays them against two replicas."""
