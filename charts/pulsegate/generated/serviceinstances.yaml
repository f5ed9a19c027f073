# Generated from the models by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: serviceinstances.pulsegate.dev
spec:
  group: pulsegate.dev
  scope: Namespaced
  names:
    kind: ServiceInstance
    plural: serviceinstances
    singular: serviceinstance
    categories:
    - pulsegate
    shortNames:
    - si
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Service
      type: string
      jsonPath: .spec.service
    - name: Address
      type: string
      jsonPath: .status.address
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Last Heartbeat
      type: date
      jsonPath: .status.lease.lastRenewalTime
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Pod
      type: string
      jsonPath: .spec.podRef.name
      priority: 1
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      priority: 1
    - name: Peer
      type: string
      jsonPath: .spec.peer
      priority: 1
    selectableFields:
    - jsonPath: .spec.service
    - jsonPath: .status.phase
    schema:
      openAPIV3Schema:
        type: object
        description: One running copy of a service, which proves by heartbeats that it lives.
        required:
        - spec
        properties:
          spec:
            properties:
              service:
                description: The service that this is an instance of. Look-ups ignore letter case.
                maxLength: 512
                minLength: 1
                pattern: ^[^\x00-\x20\x7f-\x9f]([^\x00-\x1f\x7f-\x9f]*[^\x00-\x20\x7f-\x9f])?$
                type: string
              address:
                maxLength: 45
                type: string
                x-kubernetes-validations:
                - message: must be an IP address; a DNS name goes in hostName
                  rule: isIP(self)
                description: 'The IP address that callers use. Default: the pod''s.'
              hostName:
                maxLength: 253
                pattern: ^[^\x00-\x20\x7f-\x9f]([^\x00-\x1f\x7f-\x9f]*[^\x00-\x20\x7f-\x9f])?$
                type: string
                description: A DNS name that callers may use instead.
              ports:
                description: The first port is the main one. A worker has none.
                items:
                  properties:
                    name:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                      description: What callers know this port by, such as http.
                    port:
                      description: The port number.
                      maximum: 65535
                      minimum: 1
                      type: integer
                  required:
                  - port
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-validations:
                - message: two ports have the same name
                  rule: self.all(p, !has(p.name) || self.exists_one(q, has(q.name) && q.name == p.name))
              podRef:
                properties:
                  name:
                    description: The name of a pod in the same namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  uid:
                    maxLength: 64
                    pattern: ^[^\x00-\x20\x7f-\x9f]([^\x00-\x1f\x7f-\x9f]*[^\x00-\x20\x7f-\x9f])?$
                    type: string
                    description: Ties the instance to this very pod, and not to a later one of the same
                      name.
                required:
                - name
                type: object
                description: The pod that it runs in, which then gets the condition pulsegate.dev/heartbeat.
              metadata:
                additionalProperties:
                  maxLength: 131072
                  type: string
                description: Free-form text for callers, such as a zone or a version.
                maxProperties: 256
                type: object
              weight:
                description: 'Its share of the traffic, relative to the service''s other instances. Default:
                  1.'
                maximum: 10000
                minimum: 0
                type: number
              lease:
                properties:
                  intervalSeconds:
                    description: 'How often the instance beats. Default: 5.'
                    maximum: 3600.0
                    minimum: 0.5
                    type: number
                  timeoutSeconds:
                    maximum: 86400.0
                    minimum: 1
                    type: number
                    description: 'The silence after which it is Unhealthy: at least two intervals. Default:
                      three.'
                  evictAfterSeconds:
                    maximum: 86400.0
                    minimum: 1
                    type: number
                    description: 'The silence after which it is Evicted: at least the timeout. Default:
                      twice that.'
                type: object
                x-kubernetes-validations:
                - message: timeoutSeconds must be at least twice intervalSeconds (which defaults to 5)
                  rule: '(has(self.timeoutSeconds) ? self.timeoutSeconds : 3.0 * (has(self.intervalSeconds)
                    ? self.intervalSeconds : 5.0)) >= 2.0 * (has(self.intervalSeconds) ? self.intervalSeconds
                    : 5.0)'
                - message: evictAfterSeconds must be at least timeoutSeconds (which defaults to 3 intervals)
                  rule: '!has(self.evictAfterSeconds) || self.evictAfterSeconds + 0.0005 >= (has(self.timeoutSeconds)
                    ? self.timeoutSeconds : 3.0 * (has(self.intervalSeconds) ? self.intervalSeconds :
                    5.0))'
                description: How often it beats, and how long it may be silent, counted from its last
                  beat.
              state:
                enum:
                - Up
                - Down
                - Starting
                - OutOfService
                - Unknown
                type: string
                description: What the instance says of itself. Only Up, the default, is handed to callers.
              instanceId:
                maxLength: 1024
                minLength: 1
                type: string
                description: The id that the client knows itself by, if that is not the object's name.
              revision:
                maximum: 9007199254740992
                minimum: 0
                type: integer
                description: When the client last changed this record, in milliseconds on its own clock.
                  A registration with a lower revision renews the lease, but replaces nothing.
              eureka:
                properties:
                  ipAddr:
                    maxLength: 4096
                    type: string
                    description: As it was sent, if that is not spec.address.
                  port:
                    maximum: 65535
                    minimum: -1
                    type: integer
                    description: 'The plain port, as it was sent. Leave it out in a manifest: the ports,
                      the lease and the VIPs then follow from the rest of the spec.'
                  portEnabled:
                    description: 'Whether the plain port is in use. Default: true.'
                    type: boolean
                  securePort:
                    description: 'The TLS port. Default: 7002.'
                    maximum: 65535
                    minimum: -1
                    type: integer
                  securePortEnabled:
                    description: 'Whether the TLS port is in use. Default: false.'
                    type: boolean
                  renewalIntervalInSecs:
                    description: 'As it was sent: spec.lease is what counts. Default: 30.'
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                  durationInSecs:
                    description: 'As it was sent: spec.lease is what counts. Default: 90.'
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                  dataCenter:
                    enum:
                    - MyOwn
                    - Netflix
                    - Amazon
                    type: string
                    description: 'The name in dataCenterInfo. Default: MyOwn.'
                  dataCenterMetadata:
                    additionalProperties:
                      maxLength: 131072
                      type: string
                    description: The metadata in an Amazon dataCenterInfo.
                    maxProperties: 256
                    type: object
                  vipAddress:
                    maxLength: 4096
                    type: string
                    description: The names that Spring's clients find it by, separated by commas.
                  secureVipAddress:
                    maxLength: 4096
                    type: string
                    description: The same, for the TLS port.
                  homePageUrl:
                    maxLength: 4096
                    type: string
                    description: Its home page.
                  statusPageUrl:
                    maxLength: 4096
                    type: string
                    description: Its status page.
                  healthCheckUrl:
                    maxLength: 4096
                    type: string
                    description: Its health check. pulsegate never calls it.
                  secureHealthCheckUrl:
                    maxLength: 4096
                    type: string
                    description: The same, over TLS.
                  appGroupName:
                    maxLength: 4096
                    type: string
                    description: Its group of applications.
                  asgName:
                    maxLength: 4096
                    type: string
                    description: Its AWS auto scaling group, which has no effect.
                  countryId:
                    description: 'Unused by Eureka, but kept. Default: 1.'
                    maximum: 2147483647
                    minimum: -2147483647
                    type: integer
                  sid:
                    maxLength: 4096
                    type: string
                    description: Unused by Eureka, but kept.
                type: object
                description: The rest of what an Eureka client sent, to be given back to other Eureka
                  clients.
              nacos:
                properties:
                  namespace:
                    description: 'A Nacos namespace id. Default: public.'
                    maxLength: 128
                    pattern: ^[-_:.A-Za-z0-9]+$
                    type: string
                  group:
                    description: Only Nacos's clients see an instance that is not in public and DEFAULT_GROUP,
                      the default.
                    maxLength: 128
                    pattern: ^[-_:.A-Za-z0-9]+$
                    type: string
                  cluster:
                    description: 'A label that callers can filter by. Default: DEFAULT.'
                    maxLength: 128
                    pattern: ^[-_:.A-Za-z0-9]+$
                    type: string
                  connection:
                    maxLength: 128
                    type: string
                    description: The gRPC connection that stands for its heartbeat.
                type: object
                description: Where Nacos's clients find it.
              peer:
                maxLength: 253
                pattern: ^[^\x00-\x20\x7f-\x9f]([^\x00-\x1f\x7f-\x9f]*[^\x00-\x20\x7f-\x9f])?$
                type: string
                description: During a migration, the Eureka server that it beats to. Only pulsegate sets
                  it.
              probe:
                properties:
                  type:
                    enum:
                    - TCP
                    - HTTP
                    - None
                    type: string
                    description: TCP, the default, passes if a connection opens. HTTP passes on the status
                      200.
                  port:
                    maximum: 65535
                    minimum: 1
                    type: integer
                    description: 'Default: the main port.'
                  path:
                    description: 'For HTTP. Default: /.'
                    maxLength: 1024
                    pattern: ^/[!-~]*$
                    type: string
                type: object
                description: Has pulsegate connect to it every interval. For a Declared instance, a pass
                  is a heartbeat. A Persistent one is Unhealthy after three failures in a row, unless
                  it has a pod to follow.
              override:
                properties:
                  outOfService:
                    description: Hides the instance from callers, whatever it reports.
                    type: boolean
                  shownAs:
                    enum:
                    - Down
                    - Starting
                    - Unknown
                    type: string
                    description: 'The status that Eureka clients see while it is out of service. Default:
                      OUT_OF_SERVICE.'
                  weight:
                    maximum: 10000
                    minimum: 0
                    type: number
                    description: Replaces the instance's own weight.
                  metadata:
                    additionalProperties:
                      maxLength: 131072
                      type: string
                    description: Is laid over the instance's own metadata.
                    maxProperties: 256
                    type: object
                type: object
                description: An administrator's word. No registration changes it.
              lifecycle:
                enum:
                - Declared
                - Ephemeral
                - Persistent
                type: string
                description: 'Declared: someone applied it, and pulsegate neither edits nor deletes it.
                  Ephemeral: a client registered it, and it is deleted once evicted. Persistent: a client
                  registered it, and it needs no heartbeat.'
                x-kubernetes-validations:
                - message: lifecycle is immutable
                  rule: self == oldSelf
                default: Declared
            required:
            - service
            type: object
            description: What the instance is, and how it beats.
          status:
            properties:
              phase:
                enum:
                - Pending
                - Healthy
                - Unhealthy
                - Preserved
                - Evicted
                type: string
                description: 'Pending: never heard from. Healthy: its lease is current. Unhealthy: silent
                  past its timeout. Preserved: as silent, but kept because many others are too. Evicted:
                  gone.'
              address:
                type: string
                description: 'The IP address that callers get: the spec''s, or else the pod''s.'
              podUid:
                type: string
                description: The pod that this status is about. A later one of the same name must beat
                  for itself.
              reportedState:
                enum:
                - Up
                - Down
                - Starting
                - OutOfService
                - Unknown
                type: string
                description: What the client of a Declared instance last said of itself.
              reportedPeer:
                type: string
                description: During a migration, the Eureka server that a Declared instance beats to.
              lease:
                properties:
                  lastRenewalTime:
                    format: date-time
                    type: string
                    description: A recent heartbeat. It is sampled within a write budget, so in a large
                      fleet it lags.
                  intervalSeconds:
                    description: The interval in force.
                    type: number
                  timeoutSeconds:
                    description: The timeout in force.
                    type: number
                  evictAfterSeconds:
                    description: The time to eviction in force.
                    type: number
                  registrationTime:
                    format: date-time
                    type: string
                    description: When it was first heard from, or heard from again after an eviction.
                  upTime:
                    format: date-time
                    type: string
                    description: When it first became Ready after that.
                  evictionTime:
                    format: date-time
                    type: string
                    description: When it was evicted.
                required:
                - intervalSeconds
                - timeoutSeconds
                - evictAfterSeconds
                type: object
                description: The lease's times.
              conditions:
                description: Ready says whether callers get this instance and, if not, why.
                items:
                  properties:
                    type:
                      description: 'Ready: the instance is handed to callers. Published: present only
                        as False, when a Service that asks for the instance cannot have it. Probed: the
                        same, when its probe cannot be made.'
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, in a sentence.
                      type: string
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                type: integer
                description: The generation of the spec that this status answers.
            type: object
            description: Whether it is healthy.
