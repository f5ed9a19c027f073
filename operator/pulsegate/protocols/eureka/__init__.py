"""Eureka's client protocol, under /eureka."""
