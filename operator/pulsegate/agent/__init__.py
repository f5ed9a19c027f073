"""`pulsegate agent`: the client library, for programs that cannot use it."""
