apiVersion: v2
name: pulsegate
description: Turns heartbeats into ServiceInstance status and pod readiness
type: application
version: 0.1.0
appVersion: 0.1.0
# The CRDs use CEL's IP functions and selectable fields.
kubeVersion: ">=1.31.0-0"
keywords: [service-discovery, heartbeat, operator]
