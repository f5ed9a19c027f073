{{- /* Helm renders from z to a, so this speaks before another template trips on what is missing. */}}
{{- if not (hasKey .Values "monitoring") }}
{{- fail "the chart's defaults are missing: upgrade with --reset-then-reuse-values, not --reuse-values" }}
{{- end }}
