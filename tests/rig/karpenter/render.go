package karpenter

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	v1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/utils"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

// renderer makes the launch template of one m5.large from a class, with no cluster.
type renderer struct {
	ctx context.Context
	*Providers
}

func newRenderer(ctx context.Context, release Release) renderer {
	return renderer{ctx, NewProviders(ctx, release, NewAWS(), nil, nil)}
}

// render takes every selector to resolve to the same resources. The result has its user data decoded, and is in one
// order wherever order means nothing to EC2.
func (r renderer) render(class *v1.EC2NodeClass) (*ec2types.RequestLaunchTemplateData, error) {
	// A template's name shares blind spots with the hash, so a cached one would hide the very changes that matter.
	r.forget()
	class.Status = v1.EC2NodeClassStatus{
		AMIs:            []v1.AMI{{ID: "ami-1"}},
		Subnets:         []v1.Subnet{{ID: "subnet-1", Zone: zones[0], ZoneID: *zoneID(zones[0])}},
		SecurityGroups:  []v1.SecurityGroup{{ID: "sg-1"}},
		InstanceProfile: lo.FromPtrOr(class.Spec.InstanceProfile, class.Spec.Role),
	}
	claim := &karpv1.NodeClaim{}
	tags, err := utils.GetTags(class, claim, clusterName)
	if err != nil {
		return nil, err
	}
	machine, err := r.Types.Get(r.ctx, class, "m5.large")
	if err != nil {
		return nil, err
	}
	names, err := r.Templates.EnsureAll(r.ctx, class, claim, []*cloudprovider.InstanceType{machine},
		karpv1.CapacityTypeOnDemand, tags, string(ec2types.TenancyDefault))
	if err != nil {
		return nil, err
	}

	template := r.AWS.templates[names[0].Name]
	template.UserData = lo.ToPtr(userData(template))
	sortByJSON(template.BlockDeviceMappings)
	for i, card := range template.NetworkInterfaces {
		// A count of 0 and no count both assign no prefix.
		template.NetworkInterfaces[i].Ipv4PrefixCount = lo.EmptyableToPtr(lo.FromPtr(card.Ipv4PrefixCount))
	}
	sortByJSON(template.NetworkInterfaces)
	for _, specification := range template.TagSpecifications {
		sortByJSON(specification.Tags)
	}
	return template, checkDevices(template)
}

func sortByJSON[T any](items []T) {
	slices.SortFunc(items, func(a, b T) int { return bytes.Compare(lo.Must(json.Marshal(a)), lo.Must(json.Marshal(b))) })
}
