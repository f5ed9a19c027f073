{{- $dashboard := .Values.monitoring.grafanaDashboard }}
{{- if $dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "pulsegate.fullname" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "pulsegate.labels" . | fromYaml) $dashboard.labels | toYaml | nindent 4 }}
data:
  pulsegate.json: | {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
