# The rights that `rollout.preflight.check: Node` needs. Apply it beside base/.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rbac.yaml]
