{{/* Short enough for the suffixes that are added to it. */}}
{{- define "interlock.name" -}}
{{- $own := ternary .Release.Name (printf "%s-interlock" .Release.Name) (contains "interlock" .Release.Name) -}}
{{- .Values.fullnameOverride | default $own | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "interlock.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "interlock.labels" -}}
{{ include "interlock.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes the root context, a suffix for the name, and further labels. */}}
{{- define "interlock.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "interlock.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (include "interlock.labels" $root | fromYaml) (index . 2) | toYaml | nindent 2 }}
{{- end }}
