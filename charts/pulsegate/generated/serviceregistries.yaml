# Generated from the models by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: serviceregistries.pulsegate.dev
spec:
  group: pulsegate.dev
  scope: Namespaced
  names:
    kind: ServiceRegistry
    plural: serviceregistries
    singular: serviceregistry
    categories:
    - pulsegate
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Mode
      type: string
      jsonPath: .status.mode
    - name: Instances
      type: integer
      jsonPath: .status.instances
    - name: Renewing
      type: integer
      jsonPath: .status.renewing
    - name: Preserved
      type: integer
      jsonPath: .status.preserved
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: The self-preservation policy of a namespace, and its present mode.
        properties:
          spec:
            properties:
              selfPreservation:
                properties:
                  enabled:
                    description: 'False evicts the silent however many they are. Default: true.'
                    type: boolean
                  thresholdPercent:
                    description: 'The silent are kept while a smaller share than this is renewing. Default:
                      85.'
                    exclusiveMinimum: true
                    maximum: 100
                    type: number
                    minimum: 0
                  minSilent:
                    description: 'The fewest instances that make a crowd. Default: 3.'
                    maximum: 1000000
                    minimum: 2
                    type: integer
                  maxDurationSeconds:
                    description: 'How long an instance is kept after its last beat, while others renew.
                      Default: 900.'
                    maximum: 86400.0
                    minimum: 1
                    type: number
                type: object
                description: 'When many instances fall silent at once, the network is the likelier fault:
                  keep them.'
              nacosServices:
                additionalProperties:
                  properties:
                    protectThreshold:
                      description: With this share healthy or less, Nacos's clients are told that all
                        instances are.
                      maximum: 1
                      minimum: 0
                      type: number
                    metadata:
                      additionalProperties:
                        maxLength: 131072
                        type: string
                      description: Free-form text about the service.
                      maxProperties: 256
                      type: object
                    probes:
                      additionalProperties:
                        properties:
                          type:
                            enum:
                            - TCP
                            - HTTP
                            - None
                            type: string
                            description: TCP, the default, passes if a connection opens. HTTP passes on
                              the status 200.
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
                      description: By cluster, how the persistent instances that register there are probed.
                      maxProperties: 64
                      type: object
                  type: object
                description: Settings of Nacos services, by `namespace/group/service` with the service
                  in lower case. Nacos's routes for services write them, and nothing else of this spec.
                maxProperties: 1000
                type: object
            type: object
            description: The policy. Whatever is left out has its default.
          status:
            properties:
              mode:
                enum:
                - Normal
                - SelfPreservation
                type: string
                description: SelfPreservation while any instance of the namespace is Preserved.
              instances:
                type: integer
                description: The instances of the namespace, in any phase.
              renewing:
                type: integer
                description: Those heard from within half of their timeout.
              preserved:
                type: integer
                description: Those that are silent, but kept.
              observedGeneration:
                type: integer
                description: The generation of the spec in force.
            type: object
            description: How the namespace stands.
        x-kubernetes-validations:
        - rule: self.metadata.name == 'default'
          message: a namespace has one ServiceRegistry, and its name is default
