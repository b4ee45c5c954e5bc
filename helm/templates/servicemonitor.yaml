{{- with .Values.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "interlock.metadata" (list $ "" .labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "interlock.selector" $ | nindent 6 }}
      app.kubernetes.io/component: admin
  endpoints:
    - port: admin
      path: /metrics
      interval: {{ .interval }}
      {{- if $.Values.tls.secretName }}
      scheme: https
      tlsConfig:
        {{- toYaml .tlsConfig | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
