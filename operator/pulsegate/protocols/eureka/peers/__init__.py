"""Replication with real Eureka servers, for as long as a migration lasts."""
