image:
  repository: registry.example.com/alluvion
  # If empty, the chart's appVersion.
  tag: ""
  pullSecrets: []

# More join by themselves. Before lowering it, run `alluvion cluster decommission` on each that goes.
replicas: 3

store: s3://my-bucket/alluvion

# A secret that exists, with ALLUVION_CLUSTER_SECRET, ALLUVION_BOOTSTRAP_PASSWORD and any credentials for
# the store. If empty, it has the release's name.
secretName: ""
# The first user, who may do everything.
bootstrapUser: admin

# The pod's label that is the broker's rack. From 1.35 on, Kubernetes copies this one from the node. On an
# earlier one, something else must put it on the pod before it starts, or the brokers have no racks.
rackLabel: topology.kubernetes.io/zone

tls:
  # A secret of the type kubernetes.io/tls, for *.RELEASE-brokers.NAMESPACE.svc and RELEASE. With one, clients
  # must use TLS. A renewed certificate needs no restart.
  secretName: ""

# Any of docs/settings.md, such as `num.partitions: 16`.
settings:
  logging.format: json
env:
  AWS_REGION: us-east-1

# The broker takes half of the limit as its memory.limit.bytes.
resources:
  requests: { cpu: "1", memory: 4Gi }
  limits: { memory: 4Gi }

storage:
  size: 20Gi
  # If empty, the cluster's default.
  className: ""

serviceAccount:
  # Such as the cloud role that may use the bucket.
  annotations: {}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
