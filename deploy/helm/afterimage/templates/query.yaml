{{- $it := list . "query" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "afterimage.metadata" $it | nindent 2 }}
spec:
  replicas: {{ .Values.query.replicas }}
  strategy: { type: RollingUpdate, rollingUpdate: { maxUnavailable: 0, maxSurge: 1 } }
  selector:
    matchLabels:
      {{- include "afterimage.labels" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "afterimage.labels" $it | nindent 8 }}
    spec:
      {{- include "afterimage.pod" $it | nindent 6 }}
          args:
            - serve
            - --http=0.0.0.0:7480
            - --pg=0.0.0.0:7432
            {{- if .Values.executor.replicas }}
            - --cluster={{ include "afterimage.name" (list . "scheduler") }}:7450
            {{- end }}
          env:
            - { name: AFTERIMAGE_DATA, value: {{ include "afterimage.store" (list "store" .Values.store) }} }
            - name: AFTERIMAGE_PASSWORD
              valueFrom: { secretKeyRef: { name: {{ quote .Values.secrets.access }}, key: AFTERIMAGE_PASSWORD } }
            {{- include "afterimage.httpEnv" . | nindent 12 }}
          envFrom:
            {{- include "afterimage.secretEnv" (list .Values.secrets.store) | nindent 12 }}
          ports: [{ name: http, containerPort: 7480 }, { name: postgres, containerPort: 7432 }]
          {{- include "afterimage.httpProbes" . | nindent 10 }}
          # New connections still come while the Service learns that the pod is leaving.
          lifecycle: { preStop: { exec: { command: [sleep, "10"] } } }
          volumeMounts:
            {{- include "afterimage.httpMounts" . | nindent 12 }}
      volumes:
        {{- include "afterimage.httpVolumes" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "afterimage.metadata" $it | nindent 2 }}
spec:
  type: {{ .Values.query.serviceType }}
  selector:
    {{- include "afterimage.labels" $it | nindent 4 }}
  ports: [{ name: http, port: 7480, targetPort: http }, { name: postgres, port: 7432, targetPort: postgres }]
---
{{ include "afterimage.budget" $it }}
