{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "pulsegate.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pulsegate.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "pulsegate.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}{{ if .Values.nacos.enabled }}, {port: nacos}, {port: nacos-grpc}{{ end }}]
      from:
        - podSelector:
            matchLabels: {{- include "pulsegate.selector" . | nindent 14 }}
        {{- with .Values.namespaces }}
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
        {{- else }}
        - namespaceSelector: {}
        {{- end }}
        {{- range .Values.networkPolicy.from }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
