// Package karpenter runs Karpenter's controllers against a test's API server, with an AWS account in memory.
//
// It has no AWS client and opens no port. The tests drive it through tests/harness/rig.rs.
package karpenter

import (
	"bytes"
	"context"
	"encoding/base64"
	"flag"
	"log"
	"os"

	"github.com/aws/karpenter-provider-aws/pkg/apis"
	v1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"github.com/awslabs/operatorpkg/controller"
	"github.com/go-logr/zapr"
	"github.com/samber/lo"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"

	"rig/stdio"
)

const clusterName = "prod"

// As long as a real cluster's, since it counts towards the size of the user data.
var caBundle = base64.StdEncoding.EncodeToString(bytes.Repeat([]byte("c"), 1107))

// Release makes the parts whose constructors differ between releases of Karpenter.
type Release interface {
	// Resolvers is called once the other providers that it needs are there.
	Resolvers(*Providers) (*amifamily.DefaultResolver, *instancetype.DefaultProvider)
	// Controllers are all of the core's, and the provider's for the status of classes and for interruptions.
	Controllers(context.Context, *Cluster) []controller.Controller
}

// NewContext sets up logging, and has Karpenter's settings.
func NewContext() context.Context {
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	logger := zapr.NewLogger(zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), zap.InfoLevel)))
	ctrllog.SetLogger(logger)
	klog.SetLogger(logger)
	return withOptions(ctrllog.IntoContext(context.Background(), logger))
}

// Methods are what a test can call.
func Methods(ctx context.Context, release Release) map[string]stdio.Method {
	aws := NewAWS()
	renderer := newRenderer(ctx, release)
	reread := func(context.Context) {}

	return map[string]stdio.Method{
		"crds": stdio.Value(apis.CRDs),
		"hash": stdio.Func(func(class *v1.EC2NodeClass) (map[string]string, error) {
			return map[string]string{"class": class.Hash(lo.ToPtr(caBundle))}, nil
		}),
		"render": stdio.Func(renderer.render),
		"start": stdio.Func(func(kubeconfig string) (any, error) {
			providers, err := startControllers(ctx, release, kubeconfig, aws)
			reread = providers.reread
			return nil, err
		}),
		"setAccount": stdio.Func(func(account *Account) (any, error) {
			aws.account.Store(account)
			reread(ctx)
			return nil, nil
		}),
		"suffer":    stdio.Func(aws.suffer),
		"instances": stdio.Func(func(any) ([]Instance, error) { return aws.instances(), nil }),
	}
}

// withOptions adds Karpenter's default settings, but for shorter batches, no metrics, static NodePools and node repair.
func withOptions(ctx context.Context) context.Context {
	flags := &coreoptions.FlagSet{FlagSet: flag.NewFlagSet("karpenter", flag.ContinueOnError)}
	core, aws := &coreoptions.Options{}, &awsoptions.Options{}
	core.AddFlags(flags)
	aws.AddFlags(flags)
	err := core.Parse(flags, "--cluster-name="+clusterName, "--batch-idle-duration=200ms", "--batch-max-duration=1s",
		"--disable-cluster-state-observability=true", "--feature-gates=StaticCapacity=true,NodeRepair=true")
	if err != nil {
		log.Fatal(err)
	}
	v1.CapacityReservationsEnabled = core.FeatureGates.ReservedCapacity
	return aws.ToContext(core.ToContext(ctx))
}
