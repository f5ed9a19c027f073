{{- define "pulsegate.rules.registry" -}}
- apiGroups: [pulsegate.dev]
  resources: [serviceinstances]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [pulsegate.dev]
  resources: [serviceregistries]
  verbs: [get, list, watch, create{{ if .Values.nacos.enabled }}, patch{{ end }}]
- apiGroups: [pulsegate.dev]
  resources: [serviceinstances/status, serviceregistries/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}

{{- define "pulsegate.rules.leader" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [pulsegate]
  verbs: [get, update]
{{- if not .Values.peerSecret }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [pulsegate-peers]
  verbs: [get]
{{- end }}
{{- end }}

{{- define "pulsegate.rules.tokens" -}}
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
{{- end }}

{{- define "pulsegate.rules.secrets" -}}
- apiGroups: [""]
  resources: [secrets]
  verbs: [list, watch]
{{- end }}

{{- /* A Role goes with its namespace, so it cannot show that the namespace is gone. */}}
{{- define "pulsegate.rules.namespaces" -}}
- apiGroups: [""]
  resources: [namespaces]
  resourceNames: {{ concat .Values.namespaces .Values.credentialNamespaces | uniq | toJson }}
  verbs: [get]
{{- end }}

{{- if .Values.rbac.create }}
{{- if .Values.namespaces }}
{{- include "pulsegate.grant" (dict "root" $ "purpose" "namespaces") }}
{{- end }}
{{- range .Values.namespaces | uniq | default (list "") }}
{{- include "pulsegate.grant" (dict "root" $ "purpose" "registry" "namespace" .) }}
{{- end }}
{{- include "pulsegate.grant" (dict "root" $ "purpose" "leader" "namespace" .Release.Namespace) }}
{{- if not .Values.anonymous }}
{{- include "pulsegate.grant" (dict "root" $ "purpose" "tokens") }}
{{- range append .Values.credentialNamespaces .Release.Namespace | uniq }}
{{- include "pulsegate.grant" (dict "root" $ "purpose" "secrets" "namespace" .) }}
{{- end }}
{{- end }}
{{- end }}
