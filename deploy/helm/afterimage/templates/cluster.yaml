{{- if .Values.executor.replicas }}
{{- if not .Values.executor.trustNetwork }}
{{- fail "executors have no passwords, and only a NetworkPolicy guards them; if yours is enforced, set executor.trustNetwork" }}
{{- end }}
{{- $scheduler := list . "scheduler" }}
{{- range $name := list "scheduler" "executor" }}
{{- $it := list $ $name }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "afterimage.metadata" $it | nindent 2 }}
spec:
  {{- if eq $name "scheduler" }}
  # Two would each know only their own executors and queries.
  replicas: 1
  strategy: { type: Recreate }
  {{- else }}
  replicas: {{ $.Values.executor.replicas }}
  {{- end }}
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
            - {{ $name }}
            - --listen=$(POD_IP):7450
            - --trust-network
            {{- if eq $name "executor" }}
            - --cluster={{ include "afterimage.name" $scheduler }}:7450
            - --data
            - {{ include "afterimage.store" (list "store" $.Values.store) }}
          envFrom:
            {{- include "afterimage.secretEnv" (list $.Values.secrets.store) | nindent 12 }}
            {{- end }}
          env:
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            {{- include "afterimage.env" $ | nindent 12 }}
          ports: [{ name: cluster, containerPort: 7450 }]
          # Not the scheduler's /readyz: that waits for an executor, which could not reach it until then.
          readinessProbe: { tcpSocket: { port: cluster } }
          volumeMounts: [{ name: tmp, mountPath: /tmp }]
      volumes: [{ name: tmp, emptyDir: {} }]
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "afterimage.metadata" $scheduler | nindent 2 }}
spec:
  selector:
    {{- include "afterimage.labels" $scheduler | nindent 4 }}
  ports: [{ name: cluster, port: 7450, targetPort: cluster }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "afterimage.metadata" (list . "cluster") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "afterimage.releaseLabels" . | nindent 6 }}
    matchExpressions: [{ key: app.kubernetes.io/component, operator: In, values: [scheduler, executor] }]
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "afterimage.releaseLabels" . | nindent 14 }}
---
{{ include "afterimage.budget" (list . "executor") }}
{{- end }}
