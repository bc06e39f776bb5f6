apiVersion: v2
name: poolwright
description: Keeps a Kubernetes cluster's node pools the right size, healthy and up to date
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
