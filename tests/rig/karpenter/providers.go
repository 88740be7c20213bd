package karpenter

import (
	"context"
	"net"
	"time"

	awscache "github.com/aws/karpenter-provider-aws/pkg/cache"
	"github.com/aws/karpenter-provider-aws/pkg/fake"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/aws/karpenter-provider-aws/pkg/providers/arczonalshift"
	"github.com/aws/karpenter-provider-aws/pkg/providers/capacityreservation"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instanceprofile"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/aws/karpenter-provider-aws/pkg/providers/placementgroup"
	"github.com/aws/karpenter-provider-aws/pkg/providers/pricing"
	"github.com/aws/karpenter-provider-aws/pkg/providers/securitygroup"
	"github.com/aws/karpenter-provider-aws/pkg/providers/ssm"
	"github.com/aws/karpenter-provider-aws/pkg/providers/subnet"
	"github.com/patrickmn/go-cache"
	"github.com/samber/lo"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/events"
)

// Region is that of the fakes.
const Region = fake.DefaultRegion

// Providers are Karpenter's views of AWS, wired to the fakes.
type Providers struct {
	AWS  *AWS
	Kube client.Client

	Unavailable    *awscache.UnavailableOfferings
	Shifts         arczonalshift.Provider
	Prices         *pricing.DefaultProvider
	AMIs           *amifamily.DefaultProvider
	Subnets        *subnet.DefaultProvider
	SecurityGroups *securitygroup.DefaultProvider
	Profiles       *instanceprofile.DefaultProvider
	Reservations   *capacityreservation.DefaultProvider
	Placements     *placementgroup.DefaultProvider
	Resolver       *amifamily.DefaultResolver
	Types          *instancetype.DefaultProvider
	Templates      *launchtemplate.DefaultProvider
	Instances      *instance.DefaultProvider

	caches []interface{ Flush() }
}

// NewProviders needs no client or recorder for providers that launch nothing.
func NewProviders(ctx context.Context, release Release, aws *AWS, kube client.Client, recorder events.Recorder) *Providers {
	now := clock.RealClock{}
	p := &Providers{AWS: aws, Kube: kube, Unavailable: awscache.NewUnavailableOfferings()}
	p.caches = append(p.caches, p.Unavailable)
	p.Shifts = arczonalshift.NewProvider(fake.NewARCZonalShiftAPI(), now, "")
	p.Prices = pricing.NewDefaultProvider(&fake.PricingAPI{}, aws, Region, false)
	p.AMIs = amifamily.NewDefaultProvider(now, kubernetesVersion{aws}, ssm.NewDefaultProvider(aws, p.Cache()), aws, p.Cache())
	p.Subnets = subnet.NewDefaultProvider(aws, p.Cache(), Lasting())
	p.SecurityGroups = securitygroup.NewDefaultProvider(aws, p.Cache())
	p.Profiles = instanceprofile.NewDefaultProvider(fake.NewIAMAPI(), Lasting(), Lasting(), Lasting(), Region)
	p.Reservations = capacityreservation.NewProvider(aws, now, p.Cache(), p.Cache())
	p.Placements = placementgroup.NewProvider(aws, p.Cache(), p.Cache())
	p.Resolver, p.Types = release.Resolvers(p)
	p.Templates = launchtemplate.NewDefaultProvider(ctx, p.Cache(), aws, fake.NewEKSAPI(), p.Resolver, p.SecurityGroups,
		p.Subnets, p.Placements, lo.ToPtr(caBundle), nil, net.ParseIP("10.100.0.10"), "https://cluster.invalid")
	p.Instances = instance.NewDefaultProvider(ctx, Region, recorder, aws, p.Unavailable, p.Subnets, p.Templates,
		p.Reservations, p.Placements, p.Shifts, Lasting())

	lo.Must0(p.Types.UpdateInstanceTypes(ctx))
	lo.Must0(p.Types.UpdateInstanceTypeOfferings(ctx))
	lo.Must0(p.Templates.ResolveClusterCIDR(ctx))
	return p
}

// Lasting makes a cache that outlives a test.
func Lasting() *cache.Cache {
	return cache.New(time.Hour, time.Hour)
}

// Cache makes one that is emptied when a test changes the account.
func (p *Providers) Cache() *cache.Cache {
	c := Lasting()
	p.caches = append(p.caches, c)
	return c
}

// forget stands for the minutes or hours in which Karpenter's caches would expire.
func (p *Providers) forget() {
	for _, c := range p.caches {
		c.Flush()
	}
}

// reread also stands for the controller that reads the instance types twice a day.
func (p *Providers) reread(ctx context.Context) {
	lo.Must0(p.Types.UpdateInstanceTypes(ctx))
	p.forget()
}
