// The rig for Karpenter v1.14.1. Its methods are those of rig/karpenter.
package main

import (
	"context"

	"github.com/aws/karpenter-provider-aws/pkg/controllers/interruption"
	"github.com/aws/karpenter-provider-aws/pkg/controllers/nodeclass"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"github.com/awslabs/operatorpkg/controller"
	core "sigs.k8s.io/karpenter/pkg/controllers"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"rig/karpenter"
	"rig/stdio"
)

func main() {
	stdio.Serve(karpenter.Methods(karpenter.NewContext(), release{}))
}

type release struct{}

func (release) Resolvers(p *karpenter.Providers) (*amifamily.DefaultResolver, *instancetype.DefaultProvider) {
	types := instancetype.NewDefaultProvider(p.Cache(), p.Cache(), karpenter.Lasting(), p.AWS, p.Subnets, p.Prices,
		p.Reservations, p.Placements, p.Unavailable, instancetype.NewDefaultResolver(karpenter.Region), p.Shifts, p.Kube)
	return amifamily.NewDefaultResolver(karpenter.Region), types
}

func (release) Controllers(ctx context.Context, c *karpenter.Cluster) []controller.Controller {
	nodes := state.NewCluster(c.Clock, c.Kube, c.Cloud)
	return append(
		core.NewControllers(ctx, c.Manager, c.Clock, c.Kube, c.Recorder, c.Cloud, c.Cloud, nodes, c.Overlays),
		nodeclass.NewController(c.Clock, c.Kube, c.Cloud, c.Recorder, karpenter.Region, c.Subnets, c.SecurityGroups, c.AMIs,
			c.Profiles, c.Types, c.Templates, c.Reservations, c.Placements, c.AWS, c.Cache(), karpenter.Lasting(), c.Resolver, false),
		interruption.NewController(c.Kube, c.Clock, c.Cloud, c.Recorder, c.AWS.Queue, nil, c.Unavailable, c.Reservations),
	)
}
