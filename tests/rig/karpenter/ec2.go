package karpenter

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/karpenter-provider-aws/pkg/fake"
	"github.com/aws/smithy-go"
	"github.com/samber/lo"
)

const userDataLimit = 16384

// AWS is the provider's fake EC2, made to remember what it launches.
//
// The fake gives an instance the AMI of whichever template was created last, and no subnet or security group.
// Karpenter would call every such node drifted, so templates and launches are kept here.
type AWS struct {
	*fake.EC2API
	Queue   Queue
	account atomic.Pointer[Account]

	mu        sync.Mutex
	templates map[string]*ec2types.RequestLaunchTemplateData
	launched  []Instance
	impaired  map[string]time.Time
}

// Instance is what a machine was launched with.
type Instance struct {
	ID             string            `json:"id"`
	Image          string            `json:"image"`
	Subnet         string            `json:"subnet"`
	SecurityGroups []string          `json:"securityGroups"`
	Tags           map[string]string `json:"tags"`
	UserData       string            `json:"userData"`
	VolumesGiB     []int32           `json:"volumesGib"`
	IPPrefixCount  int32             `json:"ipPrefixCount"`
}

// NewAWS makes an empty account.
func NewAWS() *AWS {
	aws := &AWS{
		EC2API:    fake.NewEC2API(),
		Queue:     Queue{bodies: make(chan string, 1000)},
		templates: map[string]*ec2types.RequestLaunchTemplateData{},
		impaired:  map[string]time.Time{},
	}
	aws.account.Store(&Account{})
	return aws
}

// instances lists those that are running, oldest first.
func (a *AWS) instances() []Instance {
	a.mu.Lock()
	defer a.mu.Unlock()
	return lo.Filter(a.launched, func(instance Instance, _ int) bool {
		_, running := a.Instances.Load(instance.ID)
		return running
	})
}

func userData(template *ec2types.RequestLaunchTemplateData) string {
	return string(lo.Must(base64.StdEncoding.DecodeString(lo.FromPtr(template.UserData))))
}

func apiError(code, message string) error {
	return &smithy.GenericAPIError{Code: code, Message: message}
}

// checkDevices refuses a machine with two disks under one name.
func checkDevices(template *ec2types.RequestLaunchTemplateData) error {
	name := func(disk ec2types.LaunchTemplateBlockDeviceMappingRequest) string { return lo.FromPtr(disk.DeviceName) }
	if repeated := lo.FindDuplicatesBy(template.BlockDeviceMappings, name); len(repeated) > 0 {
		return apiError("InvalidBlockDeviceMapping", fmt.Sprintf("the device %q is mapped twice", name(repeated[0])))
	}
	return nil
}

func (a *AWS) CreateLaunchTemplate(_ context.Context, in *ec2.CreateLaunchTemplateInput, _ ...func(*ec2.Options)) (*ec2.CreateLaunchTemplateOutput, error) {
	if len(userData(in.LaunchTemplateData)) > userDataLimit {
		return nil, apiError("InvalidUserData.Malformed", fmt.Sprintf("User data is limited to %d bytes", userDataLimit))
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	name := in.LaunchTemplateName
	a.templates[*name] = in.LaunchTemplateData
	return &ec2.CreateLaunchTemplateOutput{LaunchTemplate: &ec2types.LaunchTemplate{LaunchTemplateName: name, LaunchTemplateId: name}}, nil
}

func (a *AWS) CreateFleet(_ context.Context, in *ec2.CreateFleetInput, _ ...func(*ec2.Options)) (*ec2.CreateFleetOutput, error) {
	if lo.FromPtr(in.DryRun) {
		return nil, apiError("DryRunOperation", "the request would have succeeded")
	}
	account := a.account.Load()
	if account.NoCapacity {
		return outOfCapacity(in), nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	// Karpenter lists these in no fixed order, and a test should always get the same kind of machine.
	config := lo.MinBy(in.LaunchTemplateConfigs, func(a, b ec2types.FleetLaunchTemplateConfigRequest) bool {
		return a.Overrides[0].InstanceType < b.Overrides[0].InstanceType
	})
	template := a.templates[*config.LaunchTemplateSpecification.LaunchTemplateName]
	applies := func(text string) bool { return *template.ImageId == text || strings.Contains(userData(template), text) }
	if slices.ContainsFunc(account.Refused, applies) {
		return nil, apiError("AuthFailure", fmt.Sprintf("Not authorized for images: [%s]", *template.ImageId))
	}
	if slices.ContainsFunc(account.ProfileUnknown, applies) {
		return nil, apiError("InvalidParameterValue", "Value (prod) for parameter iamInstanceProfile.name is invalid")
	}
	if err := checkDevices(template); err != nil {
		return nil, err
	}
	place := config.Overrides[0]
	fleet := ec2types.CreateFleetInstance{
		InstanceType:               place.InstanceType,
		Lifecycle:                  ec2types.InstanceLifecycle(in.TargetCapacitySpecification.DefaultTargetCapacityType),
		LaunchTemplateAndOverrides: placed(place),
	}
	for range *in.TargetCapacitySpecification.TotalTargetCapacity {
		fleet.InstanceIds = append(fleet.InstanceIds, a.launch(in, template, place))
	}
	return &ec2.CreateFleetOutput{Instances: []ec2types.CreateFleetInstance{fleet}}, nil
}

// RunInstances is only ever a dry run, by which Karpenter validates a class.
func (a *AWS) RunInstances(ctx context.Context, in *ec2.RunInstancesInput, _ ...func(*ec2.Options)) (*ec2.RunInstancesOutput, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	template := a.templates[*in.LaunchTemplate.LaunchTemplateName]
	applies := func(text string) bool {
		return string(in.InstanceType) == text || strings.Contains(userData(template), text)
	}
	if slices.ContainsFunc(a.account.Load().Forbidden, applies) {
		return nil, apiError("UnauthorizedOperation", "with an explicit deny in a service control policy")
	}
	return a.EC2API.RunInstances(ctx, in)
}

func (a *AWS) launch(in *ec2.CreateFleetInput, template *ec2types.RequestLaunchTemplateData, place ec2types.FleetLaunchTemplateOverridesRequest) string {
	tagged, _ := lo.Find(in.TagSpecifications, func(s ec2types.TagSpecification) bool {
		return s.ResourceType == ec2types.ResourceTypeInstance
	})
	instance := Instance{
		ID:             fmt.Sprintf("i-%017x", len(a.launched)+1),
		Image:          *template.ImageId,
		Subnet:         *place.SubnetId,
		SecurityGroups: template.SecurityGroupIds,
		Tags:           lo.SliceToMap(tagged.Tags, func(tag ec2types.Tag) (string, string) { return *tag.Key, *tag.Value }),
		UserData:       userData(template),
		VolumesGiB: lo.Map(template.BlockDeviceMappings, func(disk ec2types.LaunchTemplateBlockDeviceMappingRequest, _ int) int32 {
			return lo.FromPtr(lo.FromPtr(disk.Ebs).VolumeSize)
		}),
	}
	if len(template.NetworkInterfaces) > 0 {
		primary := template.NetworkInterfaces[0]
		instance.SecurityGroups, instance.IPPrefixCount = primary.Groups, lo.FromPtr(primary.Ipv4PrefixCount)
	}
	reservation := lo.FromPtr(template.CapacityReservationSpecification)
	a.launched = append(a.launched, instance)
	a.Instances.Store(instance.ID, ec2types.Instance{
		InstanceId:   &instance.ID,
		ImageId:      template.ImageId,
		InstanceType: place.InstanceType,
		LaunchTime:   lo.ToPtr(time.Now()),
		Placement:    &ec2types.Placement{AvailabilityZone: place.AvailabilityZone, AvailabilityZoneId: zoneID(*place.AvailabilityZone)},
		SubnetId:     place.SubnetId,
		SecurityGroups: lo.Map(instance.SecurityGroups, func(id string, _ int) ec2types.GroupIdentifier {
			return ec2types.GroupIdentifier{GroupId: &id}
		}),
		State: &ec2types.InstanceState{Name: ec2types.InstanceStateNameRunning},
		Tags:  tagged.Tags,

		CapacityReservationId: lo.FromPtr(reservation.CapacityReservationTarget).CapacityReservationId,
		CapacityReservationSpecification: &ec2types.CapacityReservationSpecificationResponse{
			CapacityReservationPreference: reservation.CapacityReservationPreference,
		},
	})
	return instance.ID
}

func outOfCapacity(in *ec2.CreateFleetInput) *ec2.CreateFleetOutput {
	out := &ec2.CreateFleetOutput{}
	for _, config := range in.LaunchTemplateConfigs {
		for _, place := range config.Overrides {
			out.Errors = append(out.Errors, ec2types.CreateFleetError{
				ErrorCode:                  lo.ToPtr("InsufficientInstanceCapacity"),
				ErrorMessage:               lo.ToPtr("there is no capacity"),
				LaunchTemplateAndOverrides: placed(place),
			})
		}
	}
	return out
}

func placed(place ec2types.FleetLaunchTemplateOverridesRequest) *ec2types.LaunchTemplateAndOverridesResponse {
	return &ec2types.LaunchTemplateAndOverridesResponse{Overrides: &ec2types.FleetLaunchTemplateOverrides{
		ImageId:          place.ImageId,
		InstanceType:     place.InstanceType,
		SubnetId:         place.SubnetId,
		AvailabilityZone: place.AvailabilityZone,
	}}
}
