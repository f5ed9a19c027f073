{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "pulsegate.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pulsegate.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "pulsegate.selector" . | nindent 6 }}
{{- end }}
