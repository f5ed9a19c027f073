{{- $monitor := .Values.monitoring.serviceMonitor }}
{{- if $monitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "pulsegate.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "pulsegate.labels" . | fromYaml) $monitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "pulsegate.selector" . | nindent 6 }}
  # Prometheus also finds the Service's unready pods, and names the job after the Service.
  endpoints:
    - port: http
      scheme: {{ include "pulsegate.scheme" . }}
      interval: {{ $monitor.intervalSeconds }}s
      {{- if .Values.tls.secretName }}
      tlsConfig: {{ $monitor.tlsConfig | default (dict "insecureSkipVerify" true) | toJson }}
      {{- end }}
{{- end }}
