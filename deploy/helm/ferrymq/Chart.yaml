apiVersion: v2
name: ferrymq
description: A Raft-replicated message broker for Apache RocketMQ's clients
type: application
version: 0.1.0
appVersion: 0.1.0
# For a StatefulSet's minReadySeconds.
kubeVersion: ">=1.25.0-0"
