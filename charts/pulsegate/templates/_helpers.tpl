{{- define "pulsegate.fullname" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{/* For objects outside the release's namespace, where two releases could otherwise collide. */}}
{{- define "pulsegate.globalName" -}}
{{- printf "%s:%s" (include "pulsegate.fullname" .) .Release.Namespace -}}
{{- end -}}

{{- define "pulsegate.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "pulsegate.fullname" .) -}}
{{- end -}}

{{- define "pulsegate.scheme" -}}
{{- empty .Values.tls.secretName | ternary "http" "https" -}}
{{- end -}}

{{- define "pulsegate.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "pulsegate.labels" -}}
{{ include "pulsegate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* Gives our account some rules: in a namespace or, with none, in the whole cluster. */}}
{{- define "pulsegate.grant" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" -}}
{{- $name := printf "%s:%s" (include "pulsegate.globalName" .root) .purpose }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "pulsegate.labels" .root | nindent 4 }}
rules: {{- include (printf "pulsegate.rules.%s" .purpose) .root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "pulsegate.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "pulsegate.serviceAccount" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end -}}
