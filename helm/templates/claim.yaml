{{- if not (or .Values.state.dsnSecret .Values.state.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "interlock.metadata" (list . "" dict) | nindent 2 }}
  annotations:
    # It holds the record, which must outlive an uninstall.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.state.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.state.size | quote }}
{{- end }}
