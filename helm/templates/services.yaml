apiVersion: v1
kind: Service
metadata:
  {{- include "interlock.metadata" (list . "" (dict "app.kubernetes.io/component" "proxy")) | nindent 2 }}
  annotations:
    {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "interlock.selector" . | nindent 4 }}
  ports:
    - {name: postgres, port: {{ .Values.service.port }}, targetPort: postgres}
---
# A Service of its own, so that opening the proxy to agents never opens the admin port.
apiVersion: v1
kind: Service
metadata:
  {{- include "interlock.metadata" (list . "-admin" (dict "app.kubernetes.io/component" "admin")) | nindent 2 }}
  annotations:
    {{- toYaml .Values.adminService.annotations | nindent 4 }}
spec:
  selector:
    {{- include "interlock.selector" . | nindent 4 }}
  ports:
    - name: admin
      port: {{ .Values.adminService.port }}
      targetPort: admin
      appProtocol: {{ ternary "http" "https" (empty .Values.tls.secretName) }}
