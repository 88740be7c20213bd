{{- /* `helm upgrade --reuse-values` leaves a newer value unset. */}}
{{- if (.Values.rollouts).enabled }}
{{- $metadata := include "keeper.clusterMetadata" . | replace "  name: nodeclass-keeper\n" "  name: nodeclass-keeper-rollouts\n" }}
{{- /* No Node is patched where no policy can confine that. */}}
{{- $hasPolicies := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- if $hasPolicies }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  # It matches nobody but the operator, so an error in it locks nobody else out.
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [UPDATE]
  matchConditions:
    - name: operator
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:nodeclass-keeper'
  variables:
    # Each of these has the Node before the write, and after it.
    - name: annotations
      expression: "[oldObject, object].map(n, n.metadata.?annotations.orValue({}))"
    - name: taints
      expression: "[oldObject, object].map(n, n.spec.?taints.orValue([]))"
    - name: held
      expression: variables.annotations.map(a, a[?'karpenter.sh/do-not-disrupt'].orValue(''))
    - name: ourHold
      expression: variables.annotations.map(a, 'nodeclass-keeper.dev/hold' in a)
    - name: cordoned
      expression: "[oldObject, object].map(n, n.spec.?unschedulable.orValue(false))"
    - name: ourCordon
      expression: variables.annotations.map(a, 'nodeclass-keeper.dev/cordon' in a)
  validations:
    - expression: oldObject.metadata.?labels.orValue({}).exists(k, k in ['karpenter.sh/nodepool', 'karpenter.sh/registered'])
      reason: Forbidden
      message: the operator may write only to Karpenter's nodes
    - expression: >-
        [oldObject, object].all(n,
          dyn(n.metadata).all(k, k in ['annotations', 'managedFields', 'resourceVersion']
            || (k in dyn(oldObject.metadata) && k in dyn(object.metadata) && dyn(oldObject.metadata)[k] == dyn(object.metadata)[k]))
          && dyn(n.spec).all(k, k in ['taints', 'unschedulable']
            || (k in dyn(oldObject.spec) && k in dyn(object.spec) && dyn(oldObject.spec)[k] == dyn(object.spec)[k])))
        && variables.annotations.all(a, a.all(k,
          k in ['karpenter.sh/do-not-disrupt', 'nodeclass-keeper.dev/hold', 'nodeclass-keeper.dev/cordon']
          || variables.annotations[0][?k] == variables.annotations[1][?k]))
      reason: Forbidden
      message: the operator may change nothing of a Node but its own holds, taints and cordon
    # NoExecute would delete pods, whatever their PodDisruptionBudgets say.
    - expression: >-
        variables.taints.all(all, all.all(t, (t in variables.taints[0] && t in variables.taints[1])
          || (t.key.startsWith('nodeclass-keeper.dev/') && t.effect == 'NoSchedule')))
      reason: Forbidden
      message: the operator may set and remove only NoSchedule taints under nodeclass-keeper.dev/
    # A hold or a cordon is the operator's if it came together with the operator's annotation.
    - expression: >-
        variables.ourHold[0] ? variables.held[1] in ['', 'true', variables.held[0]]
        : variables.ourHold[1] ? variables.held[0] != 'true' && variables.held[1] == 'true'
        : variables.held[0] == variables.held[1]
      reason: Forbidden
      message: the operator may set and lift only a hold that has the annotation nodeclass-keeper.dev/hold
    - expression: >-
        variables.ourCordon[0]
        || (variables.ourCordon[1] ? variables.cordoned == [false, true] : variables.cordoned[0] == variables.cordoned[1])
      reason: Forbidden
      message: the operator may set and lift only a cordon that has the annotation nodeclass-keeper.dev/cordon
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: nodeclass-keeper-rollouts
  validationActions: [Deny]
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ $metadata }}
rules:
  # How pods do on new and old nodes. Only Events say why a pod fails, and which node was launched for it.
  - apiGroups: [""]
    resources: [pods, nodes, events]
    verbs: [list, watch]
  # Replacing a node for a second try, and clearing up after a rollback.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [delete]
  {{- if $hasPolicies }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeclass-keeper-rollouts}
{{ include "keeper.subjects" . }}
{{- end }}
