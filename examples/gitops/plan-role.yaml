# The rights that `nodeclass-keeper plan --dry-run client` needs. They write nothing, but they do read userData.
# A dry run on the server also takes create and patch on ec2nodeclasses and nodepools, which are the rights of a write.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeclass-plan
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [ec2nodeclasses.karpenter.k8s.aws, nodeclaims.karpenter.sh, nodepools.karpenter.sh]
    verbs: [get]
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses]
    verbs: [get, list]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims, nodepools]
    verbs: [list]
  - apiGroups: [nodeclass-keeper.dev]
    resources: [desirednodeclasses, nodeclassrollouts]
    verbs: [get, list]
  # To find what will stop a rollout. Pods can have secrets in their environment; plan works without these.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodeclass-plan
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeclass-plan
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeclass-plan}
subjects:
  - {kind: ServiceAccount, name: nodeclass-plan, namespace: default}
