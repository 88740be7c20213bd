# The rights to see workloads fail and to clear up after a rollback. Apply it beside base/. It needs Kubernetes 1.30.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rollouts.yaml]
