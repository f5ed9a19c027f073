{{- /* Templates, not the chart's crds/ folder: Helm never upgrades what is in that. */}}
{{- if .Values.crds.enabled }}
{{- range $path, $_ := .Files.Glob "generated/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "pulsegate.labels" $ | fromYaml) }}
{{- if $.Values.crds.keep }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
