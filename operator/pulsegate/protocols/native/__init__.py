"""pulsegate's own API, under /v1."""
