{{/* The others take a list: the root context, and a service's name. */}}
{{- define "afterimage.release" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "afterimage.name" -}}
{{ include "afterimage.release" (first .) }}-{{ last . }}
{{- end }}

{{- define "afterimage.releaseLabels" -}}
app.kubernetes.io/name: afterimage
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "afterimage.labels" -}}
{{ include "afterimage.releaseLabels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "afterimage.metadata" -}}
name: {{ include "afterimage.name" . }}
labels:
  {{- include "afterimage.labels" . | nindent 2 }}
{{- end }}

{{/* All that the pods share, up to the middle of their one container. */}}
{{- define "afterimage.pod" -}}
{{- $root := first . }}
{{- $own := get $root.Values (last .) -}}
serviceAccountName: {{ include "afterimage.release" $root }}
automountServiceAccountToken: false
enableServiceLinks: false
terminationGracePeriodSeconds: 120
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
{{- range $name, $value := pick $own "nodeSelector" "tolerations" "affinity" }}
{{ $name }}: {{ toJson $value }}
{{- end }}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "afterimage.labels" . | nindent 8 }}
containers:
  - name: afterimage
    image: {{ required "set image" $root.Values.image | quote }}
    resources: {{ toJson $own.resources }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: { drop: [ALL] }
{{- end }}

{{/* These take the root context. */}}
{{- define "afterimage.env" -}}
{{- range $name, $value := .Values.env }}
- { name: {{ quote $name }}, value: {{ quote $value }} }
{{- end }}
{{- end }}

{{- define "afterimage.secretEnv" -}}
{{- range compact . }}
- secretRef: { name: {{ quote . }} }
{{- end }}
{{- end }}

{{- define "afterimage.httpEnv" -}}
- name: AFTERIMAGE_TOKEN
  valueFrom:
    secretKeyRef: { name: {{ required "set secrets.access" .Values.secrets.access | quote }}, key: AFTERIMAGE_TOKEN }
{{- if .Values.secrets.tls }}
- { name: AFTERIMAGE_TLS_CERT, value: /etc/afterimage-tls/tls.crt }
- { name: AFTERIMAGE_TLS_KEY, value: /etc/afterimage-tls/tls.key }
{{- end }}
{{- include "afterimage.env" . }}
{{- end }}

{{- define "afterimage.httpProbes" -}}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.secrets.tls) -}}
startupProbe: { httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }, periodSeconds: 2, failureThreshold: 150 }
livenessProbe: { httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }, timeoutSeconds: 10, failureThreshold: 6 }
readinessProbe: { httpGet: { path: /readyz, port: http, scheme: {{ $scheme }} }, timeoutSeconds: 10 }
{{- end }}

{{- define "afterimage.httpMounts" -}}
- { name: tmp, mountPath: /tmp }
{{- if .Values.secrets.tls }}
- { name: tls, mountPath: /etc/afterimage-tls, readOnly: true }
{{- end }}
{{- end }}

{{- define "afterimage.httpVolumes" -}}
- { name: tmp, emptyDir: {} }
{{- with .Values.secrets.tls }}
- { name: tls, secret: { secretName: {{ quote . }} } }
{{- end }}
{{- end }}

{{/* It takes a list: the value's name, and the value. */}}
{{- define "afterimage.store" -}}
{{- if not (hasPrefix "s3://" (last .)) }}
{{- fail (printf "set %s to an s3:// URL, which every pod can reach" (first .)) }}
{{- end }}
{{- last . | quote }}
{{- end }}

{{- define "afterimage.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "afterimage.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "afterimage.labels" . | nindent 6 }}
{{- end }}
