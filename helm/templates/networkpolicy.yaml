{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $ingress := list }}
{{- /* A rule with an empty `from` would admit everyone, so a port with no peers gets no rule. */}}
{{- range $port, $peers := dict "postgres" .agents "admin" .admin }}
{{- if $peers }}
{{- $ingress = append $ingress (dict "from" $peers "ports" (list (dict "port" $port "protocol" "TCP"))) }}
{{- end }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "interlock.metadata" (list $ "" dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "interlock.selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    {{- toYaml $ingress | nindent 4 }}
  {{- with .egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
