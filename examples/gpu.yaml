# Nodes that are dear to replace: a change waits for approval, and nobody else may edit or delete the class.
apiVersion: nodeclass-keeper.dev/v1
kind: DesiredNodeClass
metadata:
  name: gpu
spec:
  protect: true
  ignore:
    - /spec/tags/cost-center # set by a billing tool
  rollout:
    approval: Manual
  template:
    spec:
      role: KarpenterNodeRole-prod
      amiSelectorTerms:
        # Use one that exists for your Kubernetes version: see docs/tasks/follow-ami-releases.md.
        - alias: bottlerocket@v1.47.0
      subnetSelectorTerms:
        - tags:
            karpenter.sh/discovery: prod
      securityGroupSelectorTerms:
        - tags:
            karpenter.sh/discovery: prod
      kubelet:
        clusterDNS: [169.254.20.10]
      blockDeviceMappings:
        - deviceName: /dev/xvda
          ebs: {volumeSize: 4Gi, volumeType: gp3, encrypted: true}
        - deviceName: /dev/xvdb
          ebs: {volumeSize: 500Gi, volumeType: gp3, encrypted: true, throughput: 500}
      tags:
        team: ml
        cost-center: unassigned
      userData: |
        [settings.kubernetes]
        registry-qps = 20
