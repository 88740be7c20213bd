# Every guard on. The operator needs the chart values preflight.enabled and rollouts.enabled.
apiVersion: nodeclass-keeper.dev/v1
kind: DesiredNodeClass
metadata:
  name: default                 # the EC2NodeClass has the same name
spec:
  protect: true                 # nobody else may edit or delete the class
  rollout:
    releases: {minAge: 168h}    # @latest means the newest AMI that is a week old and has not failed
    preflight: {check: Node}    # a test node must boot from each change first
    waves:                      # then real nodes go in steps, and are watched after each
      - {nodes: "1", bake: 15m}
      - {nodes: "25%", bake: 30m}
    onFailure: Abort            # a change that fails is rolled back
  template:
    spec:                       # any EC2NodeClass spec, stored as typed
      role: KarpenterNodeRole-prod
      amiSelectorTerms: [{alias: al2023@latest}]
      subnetSelectorTerms: [{tags: {karpenter.sh/discovery: prod}}]
      securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: prod}}]
      kubelet:
        clusterDNS: [169.254.20.10]   # only with NodeLocal DNSCache
