{{- /* `helm upgrade --reuse-values` leaves a newer value unset. */}}
{{- if (.Values.preflight).enabled }}
{{- $metadata := include "keeper.clusterMetadata" . | replace "  name: nodeclass-keeper\n" "  name: nodeclass-keeper-preflight\n" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ $metadata }}
rules:
  # The scratch NodeClaim of a pre-flight, its Node, and the DaemonSet pods on that.
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeclass-keeper-preflight}
{{ include "keeper.subjects" . }}
{{- end }}
