"""Nacos's naming protocol, over HTTP and gRPC."""
