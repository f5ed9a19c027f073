"""The wires between replicas."""
