{{- with .Values.join.autoscaling }}
{{- if .enabled }}
{{- $scaling := . }}
{{- if or (lt (int $.Values.shards) 2) (empty .topics) }}
{{- fail "join.autoscaling needs more than one shard, and its topics" }}
{{- end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "afterimage.metadata" (list $ "join") | nindent 2 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: StatefulSet, name: {{ include "afterimage.name" (list $ "join") }} }
  minReplicaCount: {{ max 1 $.Values.join.replicas }}
  maxReplicaCount: {{ $.Values.shards }}
  advanced:
    horizontalPodAutoscalerConfig:
      # A shard that moves is loaded from history, and lags meanwhile. That must not call for yet more workers.
      behavior:
        scaleUp: { stabilizationWindowSeconds: 300 }
        scaleDown: { stabilizationWindowSeconds: 3600 }
  triggers:
    {{- range $table, $topic := .topics }}
    - type: kafka
      metadata:
        bootstrapServers: {{ required "set join.autoscaling.bootstrapServers" $scaling.bootstrapServers | quote }}
        consumerGroup: {{ printf "afterimage.%s" $table | quote }}
        topic: {{ quote $topic }}
        lagThreshold: {{ int $scaling.lagThreshold | quote }}
        offsetResetPolicy: earliest
      {{- with $scaling.authentication }}
      authenticationRef: { name: {{ quote . }} }
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
