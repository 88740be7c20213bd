# General-purpose nodes that resolve names through NodeLocal DNSCache.
apiVersion: nodeclass-keeper.dev/v1
kind: DesiredNodeClass
metadata:
  name: default
spec:
  template:
    metadata:
      labels:
        team: platform
    spec:
      role: KarpenterNodeRole-prod
      amiSelectorTerms:
        # Use one that exists for your Kubernetes version: see docs/tasks/follow-ami-releases.md.
        - alias: al2023@v20260224
      subnetSelectorTerms:
        - tags:
            karpenter.sh/discovery: prod
      securityGroupSelectorTerms:
        - tags:
            karpenter.sh/discovery: prod
      kubelet:
        clusterDNS: [169.254.20.10]
        maxPods: 110
      blockDeviceMappings:
        - deviceName: /dev/xvda
          ebs:
            volumeSize: 50Gi
            volumeType: gp3
            encrypted: true
      tags:
        team: platform
