{{- with include "interlock.faults" .Values }}{{ fail . }}{{ end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "interlock.metadata" (list . "" dict) | nindent 2 }}
data:
  interlock.yaml: |
    {{- include "interlock.config" . | nindent 4 }}
  {{- range $name, $text := .Values.rules.files }}
  {{- dict (printf "rules-%s" $name) $text | toYaml | nindent 2 }}
  {{- end }}
