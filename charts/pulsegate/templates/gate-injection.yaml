{{- $version := "" }}
{{- range list "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
{{- $version = . }}
{{- end }}
{{- end }}
{{- if and .Values.gateInjection.enabled $version }}
{{- $name := include "pulsegate.globalName" . | replace ":" "." }}
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "pulsegate.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    {{- with .Values.namespaces }}
    # Anywhere else, nobody would ever open the gate.
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- end }}
    objectSelector:
      matchExpressions:
        # Our own pods would wait for themselves.
        - {key: app.kubernetes.io/name, operator: NotIn, values: [{{ .Chart.Name }}]}
        - {key: pulsegate.dev/inject-gate, operator: NotIn, values: ["false", "False", "FALSE"]}
  matchConditions:
    - name: lacks-the-gate
      expression: >-
        !has(object.spec.readinessGates) ||
        !object.spec.readinessGates.exists(gate, gate.conditionType == "pulsegate.dev/heartbeat")
  mutations:
    # The list is atomic, so an apply configuration would drop other gates.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          has(object.spec.readinessGates)
          ? [JSONPatch{op: "add", path: "/spec/readinessGates/-", value: {"conditionType": "pulsegate.dev/heartbeat"}}]
          : [JSONPatch{op: "add", path: "/spec/readinessGates", value: [{"conditionType": "pulsegate.dev/heartbeat"}]}]
{{- range $by, $selector := dict "namespace" "namespaceSelector" "pod" "objectSelector" }}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}.by-{{ $by }}
  labels: {{- include "pulsegate.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  matchResources:
    {{ $selector }}:
      matchExpressions:
        - {key: pulsegate.dev/inject-gate, operator: In, values: ["true", "True", "TRUE"]}
{{- end }}
{{- end }}
