apiVersion: v2
name: nodeclass-keeper
description: Keeps Karpenter's EC2NodeClasses as declared in Git, and rolls changes out to their nodes safely
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [karpenter, eks, gitops]
