apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "pulsegate.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pulsegate.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  # For every node to learn of a new pod before the next old one goes.
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "pulsegate.selector" . | nindent 6 }}
  template:
    metadata:
      {{- /* A mesh's proxy in front of us would hide each caller's address. */}}
      {{- $labels := dict "sidecar.istio.io/inject" "false" "istio.io/dataplane-mode" "none" "kuma.io/sidecar-injection" "disabled" }}
      {{- $annotations := dict "linkerd.io/inject" "disabled" "consul.hashicorp.com/connect-inject" "false" }}
      labels: {{- merge (include "pulsegate.labels" . | fromYaml) .Values.podLabels $labels | toYaml | nindent 8 }}
      annotations: {{- merge (dict) .Values.podAnnotations $annotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "pulsegate.serviceAccount" . }}
      automountServiceAccountToken: true
      # A Service named pulsegate would set PULSEGATE_PORT to a URL.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ addf .Values.drainSeconds 15 | ceil | int }}
      topologySpreadConstraints:
        {{- range .Values.topologySpreadConstraints }}
        - {{ merge (deepCopy .) (dict "labelSelector" (dict "matchLabels" (include "pulsegate.selector" $ | fromYaml))) | toJson }}
        {{- end }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: pulsegate
          {{- $tag := .Values.image.tag | default .Chart.AppVersion }}
          image: "{{ .Values.image.repository }}:{{ kindIs "string" $tag | ternary $tag (int64 $tag) }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --advertise=$(POD_IP)
            - --drain-seconds={{ .Values.drainSeconds }}
            - --refresh-rate={{ .Values.refreshRate }}
            - --write-rate={{ .Values.writeRate }}
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- range .Values.credentialNamespaces }}
            - --credential-namespace={{ . }}
            {{- end }}
            {{- range .Values.share }}
            - {{ printf "--share=%s" (join "," .) | quote }}
            {{- end }}
            {{- range .Values.allowCidrs }}
            - {{ printf "--allow-cidr=%s" . | quote }}
            {{- end }}
            {{- range .Values.eureka.peers }}
            {{- if or (contains "@" .) $.Values.eureka.peersSecret }}
            {{- fail "eureka.peers are visible in the pod's command line: if one has a password, put them all in eureka.peersSecret" }}
            {{- end }}
            - {{ printf "--eureka-peer=%s" . | quote }}
            {{- end }}
            {{- if .Values.nacos.enabled }}
            - --nacos-port=8848
            {{- end }}
            - --max-instances={{ int64 .Values.limits.instances }}
            - --max-watches={{ int64 .Values.limits.watches }}
            {{- if .Values.tls.secretName }}
            - --tls-dir=/etc/pulsegate/tls
            {{- end }}
            {{- if .Values.anonymous }}
            - --anonymous
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- with .Values.peerSecret }}
            - name: PULSEGATE_PEER_SECRET
              valueFrom: {secretKeyRef: {name: {{ . | quote }}, key: secret}}
            {{- end }}
            {{- with .Values.eureka.peersSecret }}
            - name: PULSEGATE_EUREKA_PEER
              valueFrom: {secretKeyRef: {name: {{ . | quote }}, key: peers}}
            {{- end }}
          ports:
            - {name: http, containerPort: 8761}
            {{- if .Values.nacos.enabled }}
            - {name: nacos, containerPort: 8848}
            - {name: nacos-grpc, containerPort: 9848}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ include "pulsegate.scheme" . | upper }}}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ include "pulsegate.scheme" . | upper }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ include "pulsegate.scheme" . | upper }}}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 3
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          {{- with .Values.tls.secretName }}
          volumeMounts:
            - {name: tls, mountPath: /etc/pulsegate/tls, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: {{ . | quote }}}}
          {{- end }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
