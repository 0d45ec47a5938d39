{{- /* Ingest, join and sink. A StatefulSet never runs a pod beside its successor, which would fence it. */}}
{{- $shards := int .Values.shards }}
{{- $main := dict "pipeline" (required "set pipeline, as with --set-file" .Values.pipeline) "shards" $shards }}
{{- $_ := set $main "store" (include "afterimage.store" (list "store" .Values.store)) }}
{{- $workers := dict "join" (merge (dict "role" "pipeline") $main) "sink" (merge (dict "role" "sinks") $main) }}
{{- with .Values.ingest.pipeline }}
{{- if eq (trimSuffix "/" $.Values.ingest.store) (trimSuffix "/" $.Values.store) }}
{{- fail "ingest.store must be a store of its own" }}
{{- end }}
{{- $store := include "afterimage.store" (list "ingest.store" $.Values.ingest.store) }}
{{- $_ := set $workers "ingest" (dict "pipeline" . "shards" 1 "store" $store) }}
{{- end }}

{{- range $name, $worker := $workers }}
{{- $it := list $ $name }}
{{- $own := get $.Values $name }}
{{- $replicas := int (dig "replicas" 1 $own) }}
{{- if gt $replicas (int $worker.shards) }}
{{- fail (printf "%s.replicas is %d, but only one replica can work on each of %d shards" $name $replicas $worker.shards) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "afterimage.metadata" $it | nindent 2 }}
data:
  pipeline.sql: {{ toJson $worker.pipeline }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "afterimage.metadata" $it | nindent 2 }}
spec:
  {{- if not (dig "autoscaling" "enabled" false $own) }}
  replicas: {{ $replicas }}
  {{- end }}
  serviceName: {{ include "afterimage.name" (list $ "pods") }}
  podManagementPolicy: Parallel
  updateStrategy: { type: RollingUpdate }
  # Leaves the group time to settle before the next worker leaves it.
  minReadySeconds: 30
  # A cache holds rows, and one that no pod runs on would outlive an erasure.
  persistentVolumeClaimRetentionPolicy: { whenDeleted: Delete, whenScaled: Delete }
  selector:
    matchLabels:
      {{- include "afterimage.labels" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "afterimage.labels" $it | nindent 8 }}
      annotations:
        checksum/pipeline: {{ sha256sum $worker.pipeline | quote }}
    spec:
      {{- include "afterimage.pod" $it | nindent 6 }}
          args:
            - run
            - /etc/afterimage/pipeline.sql
            - --state=/var/lib/afterimage/state
            - --http=0.0.0.0:7480
            - --pg=off
            {{- with $worker.role }}
            - --role={{ . }}
            {{- end }}
            {{- if gt (int $worker.shards) 1 }}
            - --shards={{ $worker.shards }}
            {{- end }}
          env:
            - { name: AFTERIMAGE_DATA, value: {{ $worker.store }} }
            {{- include "afterimage.httpEnv" $ | nindent 12 }}
          envFrom:
            {{- include "afterimage.secretEnv" (list $.Values.secrets.store $.Values.secrets.pipeline) | nindent 12 }}
          ports: [{ name: http, containerPort: 7480 }]
          {{- include "afterimage.httpProbes" $ | nindent 10 }}
          volumeMounts:
            - { name: pipeline, mountPath: /etc/afterimage, readOnly: true }
            - { name: state, mountPath: /var/lib/afterimage }
            {{- include "afterimage.httpMounts" $ | nindent 12 }}
      volumes:
        - { name: pipeline, configMap: { name: {{ include "afterimage.name" $it }} } }
        {{- include "afterimage.httpVolumes" $ | nindent 8 }}
  {{- if not $own.state.size }}
        - { name: state, emptyDir: {} }
  {{- else }}
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: {{ quote $own.state.size }} } }
        {{- with $own.state.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
---
{{ include "afterimage.budget" $it }}
{{- end }}
