// The rig for Karpenter v1.15.3. It has the methods of rig/karpenter, and two for the free-form kubelet.
package main

import (
	"context"

	"github.com/aws/karpenter-provider-aws/pkg/cel"
	"github.com/aws/karpenter-provider-aws/pkg/controllers/interruption"
	"github.com/aws/karpenter-provider-aws/pkg/controllers/nodeclass"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"github.com/awslabs/operatorpkg/controller"
	"github.com/samber/lo"
	kubelet "k8s.io/kubelet/config/v1beta1"
	core "sigs.k8s.io/karpenter/pkg/controllers"
	"sigs.k8s.io/karpenter/pkg/controllers/node/health"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/state/prediction"

	"rig/karpenter"
	"rig/stdio"
)

func main() {
	ctx, linked := karpenter.NewContext(), release{lo.Must(cel.NewEnvironment())}
	methods := karpenter.Methods(ctx, linked)
	methods["kubeletFields"] = stdio.Value(jsonFields[kubelet.KubeletConfiguration]())
	methods["validate"] = stdio.Func(newValidator(ctx, linked).validate)
	stdio.Serve(methods)
}

type release struct{ expressions *cel.CELEnvironment }

func (r release) Resolvers(p *karpenter.Providers) (*amifamily.DefaultResolver, *instancetype.DefaultProvider) {
	types := instancetype.NewDefaultProvider(p.Cache(), p.Cache(), karpenter.Lasting(), p.AWS, p.Subnets, p.Prices,
		p.Reservations, p.Placements, p.Unavailable, instancetype.NewDefaultResolver(karpenter.Region, r.expressions),
		p.Shifts, p.Kube, r.expressions)
	return amifamily.NewDefaultResolver(karpenter.Region, types.ENILimits, r.expressions), types
}

func (r release) Controllers(ctx context.Context, c *karpenter.Cluster) []controller.Controller {
	repairs := lo.Must(health.NewRepairPolicyMatcher(ctx, c.Cloud))
	nodes := state.NewCluster(c.Clock, c.Kube, c.Cloud, state.WithRepairPolicyMatcher(repairs))
	return append(
		core.NewControllers(ctx, c.Manager, c.Clock, c.Kube, c.Recorder, c.Cloud, c.Cloud, nodes, c.Overlays, prediction.NewStore()),
		nodeclass.NewController(c.Clock, c.Kube, c.Cloud, c.Recorder, karpenter.Region, c.Subnets, c.SecurityGroups, c.AMIs,
			c.Profiles, c.Types, c.Templates, c.Reservations, c.Placements, c.AWS, c.Cache(), karpenter.Lasting(), c.Resolver,
			r.expressions, false),
		interruption.NewController(c.Kube, c.Clock, c.Cloud, c.Recorder, c.AWS.Queue, nil, c.Unavailable),
	)
}
