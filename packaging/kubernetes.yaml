# Three brokers, as the Helm chart in chart/ has them by default. `make manifest` writes this file.
# Set the image and the store below, and then:
#
#   kubectl create secret generic alluvion \
#       --from-literal=ALLUVION_CLUSTER_SECRET="$(openssl rand -hex 24)" \
#       --from-literal=ALLUVION_BOOTSTRAP_PASSWORD="$(openssl rand -hex 24)"
#   kubectl apply --filename kubernetes.yaml
#
# The store's credentials go in the same secret, or come with the service account. Clients log in by
# SCRAM at alluvion:9092, without TLS; the first user is admin. For the console, run
# `kubectl port-forward alluvion-0 9644`.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: alluvion
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: alluvion }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: alluvion
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata:
  name: alluvion-brokers
spec:
  clusterIP: None
  # No broker is ready until it has found the others by these names.
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: alluvion }
  ports:
    - { name: kafka, port: 9092 }
    - { name: peer, port: 9093 }
    - { name: admin, port: 9644 }
---
# Where clients begin. It leads only to brokers that are ready.
apiVersion: v1
kind: Service
metadata:
  name: alluvion
spec:
  selector: { app.kubernetes.io/name: alluvion }
  ports:
    - { name: kafka, port: 9092 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: alluvion
spec:
  # More join by themselves. Before lowering it, run `alluvion cluster decommission` on each that goes.
  replicas: 3
  serviceName: alluvion-brokers
  # The first broker cannot become ready alone.
  podManagementPolicy: Parallel
  # A rollout takes one broker at a time, and a broker is ready only once its replicas have caught up.
  updateStrategy: { type: RollingUpdate }
  selector:
    matchLabels: { app.kubernetes.io/name: alluvion }
  template:
    metadata:
      labels:
        app.kubernetes.io/name: alluvion
    spec:
      serviceAccountName: alluvion
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app.kubernetes.io/name: alluvion }
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: alluvion }
      containers:
        - name: alluvion
          image: registry.example.com/alluvion:0.2.0
          envFrom:
            - secretRef: { name: alluvion }
          env:
            - { name: ALLUVION_STORE, value: "s3://my-bucket/alluvion" }
            - name: ALLUVION_NODE_ID
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" }
            # Kubernetes gives a pod its node's zone from 1.35 on.
            - name: ALLUVION_RACK
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['topology.kubernetes.io/zone']" }
            - name: NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: "metadata.namespace" }
            - { name: DOMAIN, value: "alluvion-brokers.$(NAMESPACE).svc" }
            - { name: ALLUVION_SEEDS, value: "0@alluvion-0.$(DOMAIN):9093,1@alluvion-1.$(DOMAIN):9093,2@alluvion-2.$(DOMAIN):9093" }
            - { name: ALLUVION_LISTEN, value: "SASL_PLAINTEXT://0.0.0.0:9092" }
            - { name: ALLUVION_ADVERTISE, value: "alluvion-$(ALLUVION_NODE_ID).$(DOMAIN):9092" }
            - { name: ALLUVION_PEER_LISTEN, value: "0.0.0.0:9093" }
            - { name: ALLUVION_PEER_ADVERTISE, value: "alluvion-$(ALLUVION_NODE_ID).$(DOMAIN):9093" }
            - { name: ALLUVION_ADMIN_LISTEN, value: "0.0.0.0:9644" }
            - { name: ALLUVION_BOOTSTRAP_USER, value: "admin" }
            - { name: ALLUVION_LOGGING_FORMAT, value: "json" }
            - { name: AWS_REGION, value: "us-east-1" }
          ports:
            - { name: kafka, containerPort: 9092 }
            - { name: peer, containerPort: 9093 }
            - { name: admin, containerPort: 9644 }
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            timeoutSeconds: 5
            periodSeconds: 5
          # The broker takes half of the limit as its memory.limit.bytes.
          resources:
            limits:
              memory: 4Gi
            requests:
              cpu: "1"
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/alluvion }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
