# To learn which nodes an apply would replace, and to stop there if it would replace any:
#
#   terraform plan -out=tfplan
#   terraform show -json tfplan | nodeclass-keeper plan -f - --fail-on replace && terraform apply tfplan

terraform {
  required_providers {
    kubernetes = {
      source  = "hashicorp/kubernetes"
      version = ">= 2.21.1"
    }
  }
}

# Configure it as you do today, or set KUBE_CONFIG_PATH.
provider "kubernetes" {}

variable "volume_size" {
  type    = string
  default = "50Gi"
}

locals {
  discovery = [{ tags = { "karpenter.sh/discovery" = "prod" } }]
}

# Providers before 3.0 may destroy and recreate this resource on an edit. Under the default deletionPolicy, Orphan,
# the class stays, and the new resource takes it over as it stands. Do not set Delete with them.
#
# Use an AMI version that exists for your Kubernetes version: see docs/tasks/follow-ami-releases.md.
resource "kubernetes_manifest" "default" {
  manifest = {
    apiVersion = "nodeclass-keeper.dev/v1"
    kind       = "DesiredNodeClass"
    metadata   = { name = "default" }
    spec = {
      template = {
        spec = {
          role                       = "KarpenterNodeRole-prod"
          amiSelectorTerms           = [{ alias = "al2023@v20260224" }]
          subnetSelectorTerms        = local.discovery
          securityGroupSelectorTerms = local.discovery
          kubelet                    = { clusterDNS = ["169.254.20.10"] }
          blockDeviceMappings = [{
            deviceName = "/dev/xvda"
            ebs        = { volumeSize = var.volume_size, volumeType = "gp3" }
          }]
        }
      }
    }
  }

  # A change at the gate is not Synced. With manual approval or a pre-flight, allow for that in the timeouts.
  wait {
    condition {
      type   = "Synced"
      status = "True"
    }
  }

  timeouts {
    create = "2m"
    update = "2m"
  }
}
