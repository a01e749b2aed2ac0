apiVersion: v2
name: alluvion
description: A Kafka-compatible broker that keeps its records in object storage
type: application
version: 0.2.0
appVersion: 0.2.0
# Pods have their ordinal as a label from 1.28 on.
kubeVersion: ">=1.28.0-0"
