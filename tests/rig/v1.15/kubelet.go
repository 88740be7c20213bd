package main

import (
	"context"
	"reflect"
	"strings"

	v1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/controllers/nodeclass"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/samber/lo"
	"k8s.io/utils/clock"

	"rig/karpenter"
)

// jsonFields lists the keys that a struct decodes, with those of the structs that it embeds.
func jsonFields[T any]() []string {
	return lo.FilterMap(reflect.VisibleFields(reflect.TypeFor[T]()), func(field reflect.StructField, _ int) (string, bool) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		return name, name != ""
	})
}

// validator runs Karpenter's validation of a class as far as it goes with nothing resolved, which covers the kubelet.
type validator struct {
	ctx        context.Context
	validation *nodeclass.Validation
}

func newValidator(ctx context.Context, linked release) validator {
	// A class does not show whether expressions are turned on, so the checks must let them pass.
	options := *awsoptions.FromContext(ctx)
	options.FeatureGates.NodeClassCEL = true
	p := karpenter.NewProviders(ctx, linked, karpenter.NewAWS(), nil, nil)
	return validator{options.ToContext(ctx), nodeclass.NewValidationReconciler(clock.RealClock{}, nil, nil, p.AWS, p.Resolver,
		p.Types, p.Templates, p.Cache(), linked.expressions, true)}
}

// validate returns why Karpenter calls the class not ready, or nothing.
func (v validator) validate(class *v1.EC2NodeClass) (*string, error) {
	_, err := v.validation.Reconcile(v.ctx, class)
	if verdict := class.StatusConditions().Get(v1.ConditionTypeValidationSucceeded); verdict.IsFalse() {
		return &verdict.Message, nil
	}
	return nil, err
}
