{{- /* With no schema, objects.yaml is stored as it is written. */}}
{{- range $plural, $kind := dict "serviceinstances" "ServiceInstance" "serviceregistries" "ServiceRegistry" }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ $plural }}.pulsegate.dev
spec:
  group: pulsegate.dev
  scope: Namespaced
  names: {plural: {{ $plural }}, kind: {{ $kind }}}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
{{- end }}
