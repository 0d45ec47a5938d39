{{- $it := list . "pods" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "afterimage.metadata" $it | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "afterimage.releaseLabels" . | nindent 4 }}
  ports: [{ name: http, port: 7480, targetPort: http }]
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "afterimage.metadata" $it | nindent 2 }}
    {{- range $name, $value := .Values.serviceMonitor.labels }}
    {{ quote $name }}: {{ quote $value }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/name
  podTargetLabels: [app.kubernetes.io/component]
  selector:
    matchLabels:
      {{- include "afterimage.labels" $it | nindent 6 }}
  endpoints:
    - port: http
      authorization: { credentials: { name: {{ quote .Values.secrets.access }}, key: AFTERIMAGE_TOKEN } }
      {{- if .Values.secrets.tls }}
      scheme: https
      tlsConfig: {{ toJson .Values.serviceMonitor.tlsConfig }}
      {{- end }}
      # Every pod reports the whole store, so only `up` is kept of the workers.
      metricRelabelings: [{ action: drop, sourceLabels: [app_kubernetes_io_component], regex: join|sink }]
{{- end }}
