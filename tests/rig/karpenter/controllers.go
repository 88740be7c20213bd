package karpenter

import (
	"context"
	"errors"
	"log"
	"path"

	awscloud "github.com/aws/karpenter-provider-aws/pkg/cloudprovider"
	"github.com/aws/karpenter-provider-aws/pkg/controllers/interruption"
	"github.com/aws/karpenter-provider-aws/pkg/controllers/nodeclaim/tagging"
	"github.com/aws/karpenter-provider-aws/pkg/controllers/nodeclass/hash"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancestatus"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeoverlay"
	"sigs.k8s.io/karpenter/pkg/events"
)

// Cluster is what Karpenter's controllers are made from.
type Cluster struct {
	*Providers
	Manager  manager.Manager
	Clock    clock.Clock
	Recorder events.Recorder
	Cloud    *awscloud.CloudProvider
	Overlays *nodeoverlay.InstanceTypeStore
}

// startControllers runs all of Karpenter's core, and the provider's controllers for classes, tags and interruptions.
//
// Karpenter's own operator is not used: it listens on every address, and builds real AWS clients.
func startControllers(ctx context.Context, release Release, kubeconfig string, aws *AWS) (*Providers, error) {
	file, err := clientcmd.LoadFromFile(kubeconfig)
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	// The API server names a field manager after its user agent.
	config.UserAgent, config.QPS, config.Burst = "karpenter", 200, 300
	mgr, err := manager.New(config, manager.Options{
		Metrics:     metrics.Options{BindAddress: "0"},
		BaseContext: func() context.Context { return ctx },
	})
	if err != nil {
		return nil, err
	}
	if err := addIndexes(ctx, mgr.GetFieldIndexer()); err != nil {
		return nil, err
	}

	kube, ca := mgr.GetClient(), lo.ToPtr(caBundle)
	recorder := events.NewRecorder(mgr.GetEventRecorderFor("karpenter"))
	p, overlays := NewProviders(ctx, release, aws, kube, recorder), nodeoverlay.NewInstanceTypeStore()
	cloud := awscloud.New(p.Types, p.Instances, recorder, kube, p.AMIs, p.SecurityGroups, p.Reservations, p.Placements, overlays, ca)
	clk := hurriedClock{aws: aws}
	controllers := append(
		release.Controllers(ctx, &Cluster{p, mgr, clk, recorder, cloud, overlays}),
		hash.NewController(kube, ca),
		tagging.NewController(kube, cloud, p.Instances),
		interruption.NewInstanceStatusController(kube, clk, cloud, recorder, instancestatus.NewDefaultProvider(aws, clk)),
	)
	for _, controller := range controllers {
		if err := controller.Register(ctx, hurriedManager{mgr}); err != nil {
			return nil, err
		}
	}
	go func() { log.Fatal(mgr.Start(ctx)) }()
	return p, nil
}

// addIndexes adds the fields by which Karpenter's controllers list objects.
func addIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	errs := []error{
		index(ctx, indexer, "spec.nodeName", func(pod *corev1.Pod) string { return pod.Spec.NodeName }),
		index(ctx, indexer, "spec.nodeName", func(volume *storagev1.VolumeAttachment) string { return volume.Spec.NodeName }),
		index(ctx, indexer, "spec.providerID", func(node *corev1.Node) string { return node.Spec.ProviderID }),
		index(ctx, indexer, "status.providerID", func(claim *karpv1.NodeClaim) string { return claim.Status.ProviderID }),
		index(ctx, indexer, "spec.instanceID", func(node *corev1.Node) string { return path.Base(node.Spec.ProviderID) }),
		index(ctx, indexer, "status.instanceID", func(claim *karpv1.NodeClaim) string { return path.Base(claim.Status.ProviderID) }),
	}
	for field, of := range map[string]func(*karpv1.NodeClassReference) string{
		"group": func(class *karpv1.NodeClassReference) string { return class.Group },
		"kind":  func(class *karpv1.NodeClassReference) string { return class.Kind },
		"name":  func(class *karpv1.NodeClassReference) string { return class.Name },
	} {
		errs = append(errs,
			index(ctx, indexer, "spec.nodeClassRef."+field,
				func(claim *karpv1.NodeClaim) string { return of(claim.Spec.NodeClassRef) }),
			index(ctx, indexer, "spec.template.spec.nodeClassRef."+field,
				func(pool *karpv1.NodePool) string { return of(pool.Spec.Template.Spec.NodeClassRef) }))
	}
	return errors.Join(errs...)
}

func index[T any, Object interface {
	*T
	client.Object
}](ctx context.Context, indexer client.FieldIndexer, field string, value func(Object) string) error {
	return indexer.IndexField(ctx, Object(new(T)), field, func(o client.Object) []string { return []string{value(o.(Object))} })
}
