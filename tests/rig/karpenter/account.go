package karpenter

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	ssmtypes "github.com/aws/aws-sdk-go-v2/service/ssm/types"
	"github.com/aws/karpenter-provider-aws/pkg/fake"
	"github.com/samber/lo"
)

// Account is what a test has put into AWS. Its owner is tests/harness/fleet/account.rs.
type Account struct {
	Images            []Resource // oldest first
	Subnets           []Resource
	SecurityGroups    []Resource
	Reservations      []Resource // each for ten m5.large
	PlacementGroups   []Resource
	RetiredTypes      []ec2types.InstanceType
	HoursPassed       int      // see hurriedClock
	Refused           []string // EC2 launches nothing with such an AMI id, or with such text in its user data
	ProfileUnknown    []string // the same, for want of the instance profile
	Forbidden         []string // a policy allows no dry run with such an instance type, or such text in the user data
	NoCapacity        bool
	KubernetesVersion string
}

// Resource is an image, a subnet, a security group, a capacity reservation or a placement group.
type Resource struct {
	ID, Name   string
	Tags       map[string]string
	Zone       string // of a subnet or a reservation
	Arch       string // of an image
	Alias      string // of an image, such as al2023@v20250915
	Kubernetes string // the version that such an image is built for
	Deprecated bool   // of an image
}

var zones = []string{"test-zone-1a", "test-zone-1b", "test-zone-1c"}

func zoneID(zone string) *string {
	return lo.ToPtr(strings.Replace(zone, "test-zone", "tstz1", 1))
}

func (r Resource) tags() []ec2types.Tag {
	return lo.MapToSlice(r.Tags, func(key, value string) ec2types.Tag { return ec2types.Tag{Key: &key, Value: &value} })
}

// matches adds wildcards in names to the fake's filters.
func (r Resource) matches(filters []ec2types.Filter) bool {
	return lo.EveryBy(filters, func(filter ec2types.Filter) bool {
		if name := *filter.Name; name != "name" && name != "group-name" {
			return fake.Filter([]ec2types.Filter{filter}, r.ID, r.Name, "", "available", r.tags())
		}
		return slices.ContainsFunc(filter.Values, func(pattern string) bool {
			matched, _ := path.Match(pattern, r.Name)
			return matched
		})
	})
}

func (a *AWS) DescribeImages(_ context.Context, in *ec2.DescribeImagesInput, _ ...func(*ec2.Options)) (*ec2.DescribeImagesOutput, error) {
	out := &ec2.DescribeImagesOutput{}
	for day, image := range a.account.Load().Images {
		if image.matches(in.Filters) {
			out.Images = append(out.Images, ec2types.Image{
				ImageId:         &image.ID,
				Name:            &image.Name,
				Architecture:    lo.Ternary(image.Arch == "arm64", ec2types.ArchitectureValuesArm64, ec2types.ArchitectureValuesX8664),
				CreationDate:    lo.ToPtr(time.Date(2025, 1, 1+day, 0, 0, 0, 0, time.UTC).Format(time.RFC3339)),
				DeprecationTime: lo.Ternary(image.Deprecated, lo.ToPtr("2025-01-01T00:00:00Z"), nil),
				State:           ec2types.ImageStateAvailable,
				Tags:            image.tags(),
			})
		}
	}
	return out, nil
}

func (a *AWS) DescribeSubnets(_ context.Context, in *ec2.DescribeSubnetsInput, _ ...func(*ec2.Options)) (*ec2.DescribeSubnetsOutput, error) {
	out := &ec2.DescribeSubnetsOutput{}
	for _, subnet := range a.account.Load().Subnets {
		if subnet.matches(in.Filters) && (len(in.SubnetIds) == 0 || slices.Contains(in.SubnetIds, subnet.ID)) {
			out.Subnets = append(out.Subnets, ec2types.Subnet{
				SubnetId:                &subnet.ID,
				AvailabilityZone:        &subnet.Zone,
				AvailabilityZoneId:      zoneID(subnet.Zone),
				AvailableIpAddressCount: lo.ToPtr[int32](4000),
				VpcId:                   lo.ToPtr("vpc-1"),
				Tags:                    subnet.tags(),
			})
		}
	}
	return out, nil
}

func (a *AWS) DescribeSecurityGroups(_ context.Context, in *ec2.DescribeSecurityGroupsInput, _ ...func(*ec2.Options)) (*ec2.DescribeSecurityGroupsOutput, error) {
	out := &ec2.DescribeSecurityGroupsOutput{}
	for _, group := range a.account.Load().SecurityGroups {
		if group.matches(in.Filters) && (len(in.GroupIds) == 0 || slices.Contains(in.GroupIds, group.ID)) {
			out.SecurityGroups = append(out.SecurityGroups,
				ec2types.SecurityGroup{GroupId: &group.ID, GroupName: &group.Name, Tags: group.tags()})
		}
	}
	return out, nil
}

func (a *AWS) DescribeCapacityReservations(_ context.Context, in *ec2.DescribeCapacityReservationsInput, _ ...func(*ec2.Options)) (*ec2.DescribeCapacityReservationsOutput, error) {
	all := lo.Map(a.account.Load().Reservations, func(reservation Resource, _ int) ec2types.CapacityReservation {
		return ec2types.CapacityReservation{
			CapacityReservationId:  &reservation.ID,
			AvailabilityZone:       &reservation.Zone,
			AvailableInstanceCount: lo.ToPtr[int32](10),
			InstanceType:           lo.ToPtr("m5.large"),
			InstanceMatchCriteria:  ec2types.InstanceMatchCriteriaTargeted,
			OwnerId:                lo.ToPtr("012345678901"), // the CRD wants twelve digits, and the fakes' account has nine
			State:                  ec2types.CapacityReservationStateActive,
			Tags:                   reservation.tags(),
		}
	})
	found := fake.FilterDescribeCapacityReservations(all, in.CapacityReservationIds, in.Filters)
	return &ec2.DescribeCapacityReservationsOutput{CapacityReservations: found}, nil
}

func (a *AWS) DescribePlacementGroups(_ context.Context, in *ec2.DescribePlacementGroupsInput, _ ...func(*ec2.Options)) (*ec2.DescribePlacementGroupsOutput, error) {
	all := lo.Map(a.account.Load().PlacementGroups, func(group Resource, _ int) ec2types.PlacementGroup {
		return ec2types.PlacementGroup{
			GroupId:   &group.ID,
			GroupName: &group.Name,
			State:     ec2types.PlacementGroupStateAvailable,
			Strategy:  ec2types.PlacementStrategySpread,
		}
	})
	found := fake.FilterDescribePlacementGroups(all, in.GroupIds, in.GroupNames, in.Filters)
	return &ec2.DescribePlacementGroupsOutput{PlacementGroups: found}, nil
}

// DescribeInstanceTypes lists those of the fake that are not retired.
func (a *AWS) DescribeInstanceTypes(ctx context.Context, in *ec2.DescribeInstanceTypesInput, _ ...func(*ec2.Options)) (*ec2.DescribeInstanceTypesOutput, error) {
	all, err := a.EC2API.DescribeInstanceTypes(ctx, in)
	if err != nil {
		return nil, err
	}
	offered := lo.Reject(all.InstanceTypes, func(info ec2types.InstanceTypeInfo, _ int) bool {
		return slices.Contains(a.account.Load().RetiredTypes, info.InstanceType)
	})
	return &ec2.DescribeInstanceTypesOutput{InstanceTypes: offered}, nil
}

// DescribeInstanceTypeOfferings offers each instance type in every zone.
func (a *AWS) DescribeInstanceTypeOfferings(ctx context.Context, _ *ec2.DescribeInstanceTypeOfferingsInput, _ ...func(*ec2.Options)) (*ec2.DescribeInstanceTypeOfferingsOutput, error) {
	types, err := a.DescribeInstanceTypes(ctx, nil)
	if err != nil {
		return nil, err
	}
	out := &ec2.DescribeInstanceTypeOfferingsOutput{}
	for _, info := range types.InstanceTypes {
		for _, zone := range zones {
			out.InstanceTypeOfferings = append(out.InstanceTypeOfferings,
				ec2types.InstanceTypeOffering{InstanceType: info.InstanceType, Location: &zone})
		}
	}
	return out, nil
}

// GetParameter finds the newest image that one of Amazon's public parameters can stand for.
func (a *AWS) GetParameter(_ context.Context, in *ssm.GetParameterInput, _ ...func(*ssm.Options)) (*ssm.GetParameterOutput, error) {
	for _, image := range slices.Backward(a.account.Load().Images) {
		if image.isPublishedAs(*in.Name) {
			return &ssm.GetParameterOutput{Parameter: &ssmtypes.Parameter{Name: in.Name, Value: &image.ID}}, nil
		}
	}
	return nil, &ssmtypes.ParameterNotFound{}
}

func (r Resource) isPublishedAs(parameter string) bool {
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(parameter, part) })
	}
	family, version, _ := strings.Cut(r.Alias, "@")
	folders := map[string][]string{
		"al2":          {"/amazon-linux-2/", "/amazon-linux-2-arm64/"},
		"al2023":       {"/amazon-linux-2023/"},
		"bottlerocket": {"/bottlerocket/"},
		"windows2019":  {"/Windows_Server-2019-"},
		"windows2022":  {"/Windows_Server-2022-"},
		"windows2025":  {"/Windows_Server-2025-"},
	}
	return has(folders[family]...) && !has("neuron") && has("nvidia") == strings.Contains(r.Name, "nvidia") &&
		has("arm64") == (r.Arch == "arm64") &&
		has("/"+r.Kubernetes+"/", "-"+r.Kubernetes+"/", "-"+r.Kubernetes+"-nvidia/") &&
		has("/recommended/", "/latest/", "-latest/", "-"+version+"/", "/"+strings.TrimPrefix(version, "v")+"/")
}

// kubernetesVersion tells Karpenter which release of EKS it runs on.
type kubernetesVersion struct{ aws *AWS }

func (v kubernetesVersion) Get(context.Context) string {
	return v.aws.account.Load().KubernetesVersion
}
