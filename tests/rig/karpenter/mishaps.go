package karpenter

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/karpenter-provider-aws/pkg/providers/sqs"
	"github.com/samber/lo"
)

// Mishap is something that happens to a running instance. Its owner is tests/harness/fleet/account.rs.
type Mishap struct {
	Instance string
	Kind     string
}

// suffer has EC2 tell of a mishap the way it does: by an event on the interruption queue, or by a status check.
func (a *AWS) suffer(mishap Mishap) (any, error) {
	switch mishap.Kind {
	case "Terminated":
		a.Instances.Delete(mishap.Instance)
		a.Queue.announce("EC2 Instance State-change Notification", mishap.Instance, "state", "terminated")
	case "SpotInterrupted":
		a.Queue.announce("EC2 Spot Instance Interruption Warning", mishap.Instance, "instance-action", "terminate")
	case "Impaired":
		a.mu.Lock()
		defer a.mu.Unlock()
		a.impaired[mishap.Instance] = time.Now()
	default:
		return nil, fmt.Errorf("no mishap %q", mishap.Kind)
	}
	return nil, nil
}

// DescribeInstanceStatus lists the impaired instances, which are all that Karpenter asks for.
func (a *AWS) DescribeInstanceStatus(context.Context, *ec2.DescribeInstanceStatusInput, ...func(*ec2.Options)) (*ec2.DescribeInstanceStatusOutput, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	statuses := lo.MapToSlice(a.impaired, func(id string, since time.Time) ec2types.InstanceStatus {
		check := ec2types.InstanceStatusDetails{Name: ec2types.StatusNameReachability, Status: ec2types.StatusTypeFailed, ImpairedSince: &since}
		summary := ec2types.InstanceStatusSummary{Status: ec2types.SummaryStatusImpaired, Details: []ec2types.InstanceStatusDetails{check}}
		return ec2types.InstanceStatus{InstanceId: &id, InstanceStatus: &summary}
	})
	return &ec2.DescribeInstanceStatusOutput{InstanceStatuses: statuses}, nil
}

// Queue is the interruption queue. It delivers each message once.
type Queue struct {
	sqs.Provider // nil: Karpenter only reads
	bodies       chan string
}

func (q Queue) announce(detailType, instance, key, value string) {
	q.bodies <- string(lo.Must(json.Marshal(map[string]any{
		"version": "0", "source": "aws.ec2", "detail-type": detailType, "time": time.Now(),
		"detail": map[string]string{"instance-id": instance, key: value},
	})))
}

func (Queue) Name() string { return "interruptions" }

func (q Queue) GetSQSMessages(ctx context.Context) ([]*sqstypes.Message, error) {
	select {
	case body := <-q.bodies:
		return []*sqstypes.Message{{Body: &body}}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (Queue) DeleteSQSMessage(context.Context, *sqstypes.Message) error { return nil }
