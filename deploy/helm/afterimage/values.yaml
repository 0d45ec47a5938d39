# Build it from deploy/Dockerfile, and push it where the cluster can pull it. Required.
image: ""
imagePullSecrets: []

# The store, as s3://bucket/prefix. Required.
store: ""
# The pipeline's SQL, as with --set-file pipeline=shop.sql. Required. Keep secrets out of it: write ${NAME}.
pipeline: ""
# How many shards the store has; it must divide each topic's partitions.
# More than one needs 'kafka.bootstrap.servers' in the pipeline.
shards: 1

# The names of Secrets that you make.
secrets:
  # AFTERIMAGE_TOKEN for HTTP, and AFTERIMAGE_PASSWORD for the Postgres protocol. Required.
  access: ""
  # The AWS_* variables, unless the service account has a role.
  store: ""
  # The variables that the pipelines name. Only ingest, join and sink get them.
  pipeline: ""
  # Of type kubernetes.io/tls. Without it, the token crosses the pod network unencrypted.
  tls: ""

# Further variables for every container, such as AWS_REGION.
env: {}
serviceAccountAnnotations: {}

# Each service below also takes nodeSelector, tolerations and affinity. afterimage keeps to half of its memory limit.

# Reads databases and feeds topics, so that the join workers can share them out. It runs if it has a pipeline.
ingest:
  pipeline: ""
  # A store of its own.
  store: ""
  state: { size: 100Gi, storageClassName: "" }
  resources: { requests: { cpu: "2", memory: 8Gi }, limits: { memory: 8Gi } }

# Reads the sources, joins and commits. At most one replica for each shard.
join:
  replicas: 1
  # The local cache. An empty size keeps it with the pod, which then rebuilds it from the store at each start.
  state: { size: 100Gi, storageClassName: "" }
  resources: { requests: { cpu: "2", memory: 8Gi }, limits: { memory: 8Gi } }
  # KEDA sets the replicas, from `replicas` up to `shards`, by the lag of these tables' topics.
  autoscaling:
    enabled: false
    bootstrapServers: ""
    # table: topic
    topics: {}
    # Unread messages for each replica.
    lagThreshold: 1000000
    # The name of a TriggerAuthentication, for a broker that needs a login.
    authentication: ""

# Sends to the sinks' targets. Give 0 replicas if the pipeline has no sink, and at most one for each shard.
sink:
  replicas: 1
  state: { size: "", storageClassName: "" }
  resources: { requests: { cpu: "1", memory: 4Gi }, limits: { memory: 4Gi } }

# HTTP, the web page and the Postgres protocol.
query:
  replicas: 2
  serviceType: ClusterIP
  resources: { requests: { cpu: "1", memory: 4Gi }, limits: { memory: 4Gi } }

# Distributed SQL, if there are executors. It has no passwords: only the chart's NetworkPolicy keeps other pods out.
executor:
  replicas: 0
  # Set it once you know that your network plugin enforces NetworkPolicy, or that every pod may read the store.
  trustNetwork: false
  resources: { requests: { cpu: "4", memory: 8Gi }, limits: { cpu: "4", memory: 8Gi } }
scheduler:
  resources: { requests: { cpu: 500m, memory: 1Gi }, limits: { memory: 1Gi } }

# For the Prometheus operator.
serviceMonitor:
  enabled: false
  labels: {}
  # How Prometheus checks the certificate of secrets.tls.
  tlsConfig: {}
