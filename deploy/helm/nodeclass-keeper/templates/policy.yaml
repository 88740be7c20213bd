{{- if and .Values.protectionPolicy.enabled (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- /* `helm upgrade --reuse-values` leaves a newer value unset. */}}
{{- $karpenterUser := .Values.protectionPolicy.karpenterUser | default "^system:serviceaccount:[^:]+:([^:]+-)?karpenter$" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "keeper.clusterMetadata" . }}
spec:
  # With Fail, removing the DesiredNodeClass CRD would lock every class against every writer, Karpenter included.
  failurePolicy: Ignore
  # The policy reads the DesiredNodeClass itself, so protection ends with it even while the operator is down.
  paramKind:
    apiVersion: nodeclass-keeper.dev/v1
    kind: DesiredNodeClass
  matchConstraints:
    resourceRules:
      - apiGroups: [karpenter.k8s.aws]
        apiVersions: [v1, v1beta1]
        resources: [ec2nodeclasses]
        operations: [UPDATE, DELETE]
  matchConditions:
    - name: protected
      expression: >-
        params.metadata.name == oldObject.metadata.name
        && params.spec.protect && params.spec.mode == 'Enforce'
        && !has(params.metadata.deletionTimestamp)
        && !(has(params.metadata.annotations) && 'nodeclass-keeper.dev/paused' in params.metadata.annotations)
        && has(params.status) && has(params.status.record)
        && request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:nodeclass-keeper'
  variables:
    # `nodeclass-keeper plan` makes dry runs in its user's name.
    - name: planning
      expression: >-
        request.dryRun && has(request.options.fieldManager) && request.options.fieldManager == 'nodeclass-keeper'
    - name: edited
      expression: >-
        request.operation != 'UPDATE' ? [] :
        (object.spec.filter(k, !(k in oldObject.spec) || object.spec[k] != oldObject.spec[k])
          + oldObject.spec.filter(k, !(k in object.spec)))
        .filter(k, !params.spec.ignore.exists(p, (p + '/').startsWith('/spec/' + k + '/')))
    # Karpenter never means to edit a spec, and yet its writes can: a typed update drops `rootVolume: false`, and a
    # mutating webhook adds to any write. Refused, it could not stamp the class, or let a deleted one go.
    - name: karpenter
      expression: >-
        request.userInfo.username.matches({{ toJson $karpenterUser }})
    # Under whatever name Karpenter runs, a class that is being deleted must be able to go.
    - name: finalizing
      expression: >-
        request.operation == 'UPDATE' && has(oldObject.metadata.deletionTimestamp) && has(oldObject.metadata.finalizers)
        && oldObject.metadata.finalizers.exists(f, !has(object.metadata.finalizers) || !(f in object.metadata.finalizers))
    - name: forged
      expression: >-
        request.operation != 'UPDATE' || !has(object.metadata.annotations) ? [] :
        ['nodeclass-keeper.dev/mark', 'nodeclass-keeper.dev/record'].filter(k, k in object.metadata.annotations
          && !(has(oldObject.metadata.annotations) && k in oldObject.metadata.annotations
            && object.metadata.annotations[k] == oldObject.metadata.annotations[k]))
  validations:
    - expression: request.operation != 'DELETE'
      reason: Forbidden
      messageExpression: >-
        'this class is protected; to delete it, first delete DesiredNodeClass ' + params.metadata.name
    - expression: size(variables.edited) == 0 || variables.planning || variables.karpenter || variables.finalizing
      reason: Forbidden
      messageExpression: >-
        'spec.' + variables.edited[0] + ' is protected; edit spec.template of DesiredNodeClass '
        + params.metadata.name + ' instead'
    # The operator knows its class by these.
    - expression: size(variables.forged) == 0 || variables.planning
      reason: Forbidden
      messageExpression: >-
        'the annotation ' + variables.forged[0] + ' is protected; edit DesiredNodeClass ' + params.metadata.name + ' instead'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "keeper.clusterMetadata" . }}
spec:
  policyName: nodeclass-keeper
  validationActions: [Deny]
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
{{- end }}
