"""pulsegate turns heartbeats into cluster state."""
