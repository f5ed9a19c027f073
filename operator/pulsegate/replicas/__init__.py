"""How replicas agree on one registry. Like the core, it has no I/O and is handed its clock.

One leader orders all changes, and followers copy them. Any message may be lost, late or repeated.
"""
