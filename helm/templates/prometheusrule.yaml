{{- with .Values.prometheusRule }}
{{- if .enabled }}
{{- /* A ServiceMonitor's job is named after the Service. */}}
{{- $ours := printf "namespace=%q, job=\"%s-admin\"" $.Release.Namespace (include "interlock.name" $) }}
{{- $group := first ($.Files.Get "files/alerts.yaml" | replace "job=\"interlock\"" $ours | fromYaml).groups }}
{{- $rules := list }}
{{- $unknown := deepCopy .overrides }}
{{- range $rule := $group.rules }}
{{- $override := get $unknown $rule.alert | default dict }}
{{- $_ := unset $unknown $rule.alert }}
{{- if dig "enabled" true $override }}
{{- $rules = append $rules (mergeOverwrite $rule (omit $override "enabled")) }}
{{- end }}
{{- end }}
{{- with $unknown }}{{ fail (printf "prometheusRule.overrides: there is no alert %s" (keys . | join ", ")) }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "interlock.metadata" (list $ "" .labels) | nindent 2 }}
spec:
  groups:
    {{- list (set $group "rules" $rules) | toYaml | nindent 4 }}
{{- end }}
{{- end }}
