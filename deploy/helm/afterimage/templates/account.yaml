apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "afterimage.release" . }}
  labels:
    {{- include "afterimage.releaseLabels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccountAnnotations }}
