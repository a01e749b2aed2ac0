{{- $name := .Release.Name }}
{{- $seeds := list }}
{{- range until (min 3 .Values.replicas | int) }}
{{- $seeds = append $seeds (printf "%d@%s-%d.$(DOMAIN):9093" . $name .) }}
{{- end -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: {{ $name }} }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
spec:
  # More join by themselves. Before lowering it, run `alluvion cluster decommission` on each that goes.
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-brokers
  # The first broker cannot become ready alone.
  podManagementPolicy: Parallel
  # A rollout takes one broker at a time, and a broker is ready only once its replicas have caught up.
  updateStrategy: { type: RollingUpdate }
  selector:
    matchLabels: { app.kubernetes.io/name: {{ $name }} }
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ $name }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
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
                matchLabels: { app.kubernetes.io/name: {{ $name }} }
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: {{ $name }} }
      containers:
        - name: alluvion
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          envFrom:
            - secretRef: { name: {{ .Values.secretName | default $name }} }
          env:
            - { name: ALLUVION_STORE, value: {{ .Values.store | quote }} }
            - name: ALLUVION_NODE_ID
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" }
            {{- with .Values.rackLabel }}
            # Kubernetes gives a pod its node's zone from 1.35 on.
            - name: ALLUVION_RACK
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['{{ . }}']" }
            {{- end }}
            - name: NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: "metadata.namespace" }
            - { name: DOMAIN, value: "{{ $name }}-brokers.$(NAMESPACE).svc" }
            - { name: ALLUVION_SEEDS, value: {{ join "," $seeds | quote }} }
            {{- if .Values.tls.secretName }}
            - { name: ALLUVION_LISTEN, value: "SASL_SSL://0.0.0.0:9092" }
            - { name: ALLUVION_SSL_CERTIFICATE_LOCATION, value: "/etc/alluvion/tls/tls.crt" }
            - { name: ALLUVION_SSL_KEY_LOCATION, value: "/etc/alluvion/tls/tls.key" }
            {{- else }}
            - { name: ALLUVION_LISTEN, value: "SASL_PLAINTEXT://0.0.0.0:9092" }
            {{- end }}
            - { name: ALLUVION_ADVERTISE, value: "{{ $name }}-$(ALLUVION_NODE_ID).$(DOMAIN):9092" }
            - { name: ALLUVION_PEER_LISTEN, value: "0.0.0.0:9093" }
            - { name: ALLUVION_PEER_ADVERTISE, value: "{{ $name }}-$(ALLUVION_NODE_ID).$(DOMAIN):9093" }
            - { name: ALLUVION_ADMIN_LISTEN, value: "0.0.0.0:9644" }
            - { name: ALLUVION_BOOTSTRAP_USER, value: {{ .Values.bootstrapUser | quote }} }
            {{- include "alluvion.settings" (list "ALLUVION" .Values.settings) }}
            {{- range $key, $value := .Values.env }}
            - { name: {{ $key }}, value: {{ $value | quote }} }
            {{- end }}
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
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/alluvion }
      {{- with .Values.tls.secretName }}
            - { name: tls, mountPath: /etc/alluvion/tls, readOnly: true }
      volumes:
        - { name: tls, secret: { secretName: {{ . }} } }
      {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.storage.size }} }
