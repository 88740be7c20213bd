apiVersion: v2
name: nodeclass-keeper
description: Keeps Karpenter's EC2NodeClasses as declared, and a bad change away from their nodes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [karpenter, eks, gitops]
