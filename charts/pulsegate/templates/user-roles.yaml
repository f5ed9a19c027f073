{{- if and .Values.rbac.create .Values.rbac.aggregate }}
{{- $roles := dict "view" (list "get" "list" "watch") "edit" (list "create" "update" "patch" "delete" "deletecollection") }}
{{- range $role, $verbs := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "pulsegate.globalName" $ }}:{{ $role }}
  labels:
    {{- include "pulsegate.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [pulsegate.dev]
    resources: [serviceinstances, serviceregistries]
    verbs: {{ toJson $verbs }}
{{- end }}
{{- end }}
