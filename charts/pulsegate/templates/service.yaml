apiVersion: v1
kind: Service
metadata:
  name: {{ include "pulsegate.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pulsegate.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "pulsegate.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.service.port }}
      targetPort: http
      # Else a caller's mesh proxy speaks HTTP to us itself, and pools its connections.
      appProtocol: tcp
    {{- if .Values.nacos.enabled }}
    - {name: nacos, port: 8848, targetPort: nacos, appProtocol: tcp}
    - {name: nacos-grpc, port: 9848, targetPort: nacos-grpc, appProtocol: tcp}
    {{- end }}
