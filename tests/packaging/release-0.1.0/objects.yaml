# What the operator of 0.1.0 stored, less the metadata that an API server assigns.
apiVersion: pulsegate.dev/v1alpha1
kind: ServiceInstance
metadata: {name: declared}
spec:
  address: 203.0.113.1
  lease: {intervalSeconds: 600}
  lifecycle: Declared
  metadata: {zone: a}
  ports:
  - {name: http, port: 8080}
  service: orders
  weight: 2
status:
  address: 203.0.113.1
  conditions:
  - {lastTransitionTime: '2027-01-02T15:17:53Z', message: Heartbeats arrive on time, reason: Renewing,
    status: 'True', type: Ready}
  lease: {evictAfterSeconds: 3600, intervalSeconds: 600, lastRenewalTime: '2027-01-02T15:17:53.224000Z',
    registrationTime: '2027-01-02T15:17:53.224000Z', timeoutSeconds: 1800, upTime: '2027-01-02T15:17:53.224000Z'}
  observedGeneration: 1
  phase: Healthy
---
apiVersion: pulsegate.dev/v1alpha1
kind: ServiceInstance
metadata: {name: ephemeral}
spec:
  address: 203.0.113.2
  lease: {intervalSeconds: 600}
  lifecycle: Ephemeral
  metadata: {zone: a}
  override:
    metadata: {zone: b}
    weight: 5
  service: orders
status:
  address: 203.0.113.2
  conditions:
  - {lastTransitionTime: '2027-01-02T15:17:53Z', message: Heartbeats arrive on time, reason: Renewing,
    status: 'True', type: Ready}
  lease: {evictAfterSeconds: 3600, intervalSeconds: 600, lastRenewalTime: '2027-01-02T15:17:53.226000Z',
    registrationTime: '2027-01-02T15:17:53.226000Z', timeoutSeconds: 1800, upTime: '2027-01-02T15:17:53.226000Z'}
  observedGeneration: 2
  phase: Healthy
---
apiVersion: pulsegate.dev/v1alpha1
kind: ServiceInstance
metadata: {name: host-orders-8080-df912b401097}
spec:
  address: 203.0.113.10
  eureka: {durationInSecs: 1800, healthCheckUrl: 'http://orders.example:8080/actuator/health',
    homePageUrl: 'http://orders.example:8080/', port: 8080, renewalIntervalInSecs: 600, securePort: 443,
    secureVipAddress: orders, statusPageUrl: 'http://orders.example:8080/actuator/info', vipAddress: orders}
  hostName: orders.example
  instanceId: host:orders:8080
  lease: {intervalSeconds: 600, timeoutSeconds: 1800}
  lifecycle: Ephemeral
  metadata: {canary: 'yes', management.port: '8080', zone: a}
  ports:
  - {name: http, port: 8080}
  revision: 1700000000000
  service: orders
status:
  address: 203.0.113.10
  conditions:
  - {lastTransitionTime: '2027-01-02T15:17:53Z', message: Heartbeats arrive on time, reason: Renewing,
    status: 'True', type: Ready}
  lease: {evictAfterSeconds: 3600, intervalSeconds: 600, lastRenewalTime: '2027-01-02T15:17:53.242000Z',
    registrationTime: '2027-01-02T15:17:53.242000Z', timeoutSeconds: 1800, upTime: '2027-01-02T15:17:53.242000Z'}
  observedGeneration: 2
  phase: Healthy
---
apiVersion: pulsegate.dev/v1alpha1
kind: ServiceInstance
metadata: {name: host-orders-8081-a4901d6e0c17}
spec:
  address: 203.0.113.10
  eureka: {durationInSecs: 1800, healthCheckUrl: 'http://orders.example:8080/actuator/health',
    homePageUrl: 'http://orders.example:8080/', port: 8080, renewalIntervalInSecs: 600, securePort: 443,
    secureVipAddress: orders, statusPageUrl: 'http://orders.example:8080/actuator/info', vipAddress: orders}
  hostName: orders.example
  instanceId: host:orders:8081
  lease: {intervalSeconds: 600, timeoutSeconds: 1800}
  lifecycle: Ephemeral
  metadata: {management.port: '8080', zone: a}
  override: {outOfService: true}
  ports:
  - {name: http, port: 8080}
  revision: 1700000000000
  service: orders
status:
  address: 203.0.113.10
  conditions:
  - {lastTransitionTime: '2027-01-02T15:17:53Z', message: An administrator set spec.override.outOfService,
    reason: Overridden, status: 'False', type: Ready}
  lease: {evictAfterSeconds: 3600, intervalSeconds: 600, lastRenewalTime: '2027-01-02T15:17:53.243000Z',
    registrationTime: '2027-01-02T15:17:53.243000Z', timeoutSeconds: 1800, upTime: '2027-01-02T15:17:53.243000Z'}
  observedGeneration: 2
  phase: Healthy
---
apiVersion: pulsegate.dev/v1alpha1
kind: ServiceInstance
metadata: {name: pending}
spec:
  address: 203.0.113.5
  lease: {intervalSeconds: 600}
  lifecycle: Declared
  service: orders
status:
  address: 203.0.113.5
  conditions:
  - {lastTransitionTime: '2027-01-02T15:17:52Z', message: No heartbeat has arrived yet, reason: AwaitingHeartbeat,
    status: 'False', type: Ready}
  lease: {evictAfterSeconds: 3600, intervalSeconds: 600, timeoutSeconds: 1800}
  observedGeneration: 1
  phase: Pending
---
apiVersion: pulsegate.dev/v1alpha1
kind: ServiceInstance
metadata: {name: persistent}
spec: {address: 203.0.113.3, lifecycle: Persistent, service: orders}
status:
  address: 203.0.113.3
  conditions:
  - {lastTransitionTime: '2027-01-02T15:17:53Z', message: A persistent instance needs no heartbeat,
    reason: Persistent, status: 'True', type: Ready}
  lease: {evictAfterSeconds: 30, intervalSeconds: 5, lastRenewalTime: '2027-01-02T15:17:53.227000Z',
    registrationTime: '2027-01-02T15:17:53.227000Z', timeoutSeconds: 15, upTime: '2027-01-02T15:17:53.227000Z'}
  observedGeneration: 1
  phase: Healthy
---
apiVersion: pulsegate.dev/v1alpha1
kind: ServiceInstance
metadata: {name: withdrawn}
spec:
  address: 203.0.113.4
  lease: {intervalSeconds: 600}
  lifecycle: Ephemeral
  override: {outOfService: true}
  service: orders
status:
  address: 203.0.113.4
  conditions:
  - {lastTransitionTime: '2027-01-02T15:17:54Z', message: An administrator set spec.override.outOfService,
    reason: Overridden, status: 'False', type: Ready}
  lease: {evictAfterSeconds: 3600, intervalSeconds: 600, lastRenewalTime: '2027-01-02T15:17:53.238000Z',
    registrationTime: '2027-01-02T15:17:53.238000Z', timeoutSeconds: 1800, upTime: '2027-01-02T15:17:53.239000Z'}
  observedGeneration: 2
  phase: Healthy
---
apiVersion: pulsegate.dev/v1alpha1
kind: ServiceRegistry
metadata: {name: default}
spec:
  selfPreservation: {enabled: true, maxDurationSeconds: 600, minSilent: 5, thresholdPercent: 70}
status: {instances: 7, mode: Normal, observedGeneration: 1, preserved: 0, renewing: 4}
