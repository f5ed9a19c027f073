{{- $rule := .Values.monitoring.prometheusRule }}
{{- if $rule.enabled }}
{{- $name := include "pulsegate.fullname" . }}
{{- $release := printf "job=%q, namespace=%q" $name .Release.Namespace }}
{{- $alerts := .Files.Get "monitoring/alerts.yaml" | replace "$release" $release | fromYamlArray }}
{{- range $alerts }}
{{- $_ := merge .labels (dict "job" $name "namespace" $.Release.Namespace) }}
{{- $_ := set .annotations "runbook_url" (printf "%s#%s" $rule.runbookUrl (lower .alert)) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "pulsegate.labels" . | fromYaml) $rule.labels | toYaml | nindent 4 }}
spec:
  groups:
    - name: pulsegate
      rules: {{- toYaml $alerts | nindent 8 }}
{{- end }}
