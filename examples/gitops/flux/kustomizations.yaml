# The classes wait for the operator, whose CRDs they need.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: nodeclass-keeper
  namespace: flux-system
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./infrastructure/nodeclass-keeper
  interval: 10m
  # Pruning the CRDs would delete every DesiredNodeClass and NodeClassRollout.
  prune: false
  healthChecks:
    - {apiVersion: apps/v1, kind: Deployment, name: nodeclass-keeper, namespace: nodeclass-keeper}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: nodeclasses
  namespace: flux-system
spec:
  dependsOn:
    - name: nodeclass-keeper
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./infrastructure/nodeclasses
  interval: 10m
  timeout: 5m
  prune: true
  # Status follows kstatus, so no health expression is needed. The check fails while Stalled is True: when nodes do
  # not join, workloads fail on them, a rollout halts or waits too long, or a change is blocked for a person.
  # Flux still applies the next commit.
  healthChecks:
    - {apiVersion: nodeclass-keeper.dev/v1, kind: DesiredNodeClass, name: default}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: nodepools
  namespace: flux-system
spec:
  # No dependsOn: while a class fails its check, that would keep back the revert of a NodePool that broke it.
  # Karpenter itself waits for a NodePool's class.
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./infrastructure/nodepools
  interval: 10m
  prune: true
