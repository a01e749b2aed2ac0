apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-brokers
spec:
  clusterIP: None
  # No broker is ready until it has found the others by these names.
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: {{ .Release.Name }} }
  ports:
    - { name: kafka, port: 9092 }
    - { name: peer, port: 9093 }
    - { name: admin, port: 9644 }
---
# Where clients begin. It leads only to brokers that are ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: { app.kubernetes.io/name: {{ .Release.Name }} }
  ports:
    - { name: kafka, port: 9092 }
