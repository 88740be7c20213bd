// The API types of Karpenter v1.0.2, for the tests.
package main

import (
	"context"

	"github.com/aws/karpenter-provider-aws/pkg/apis"
	v1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/apis/v1beta1"
	"github.com/aws/karpenter-provider-aws/pkg/utils"

	"rig/stdio"
)

func main() {
	stdio.Serve(map[string]stdio.Method{
		"crds":      stdio.Value(apis.CRDs),
		"hash":      stdio.Func(hash),
		"toV1":      stdio.Func(toV1),
		"toV1beta1": stdio.Func(toV1beta1),
		// What a typed client sends back when it updates a class.
		"roundTrip": stdio.Func(func(class *v1.EC2NodeClass) (*v1.EC2NodeClass, error) { return class, nil }),
	})
}

// A node drifts when either hash changes.
func hash(class *v1.EC2NodeClass) (map[string]string, error) {
	kubelet, err := utils.GetHashKubelet(nil, class)
	return map[string]string{"class": class.Hash(), "kubelet": kubelet}, err
}

func toV1(old *v1beta1.EC2NodeClass) (*v1.EC2NodeClass, error) {
	class := &v1.EC2NodeClass{}
	class.APIVersion, class.Kind = apis.Group+"/v1", old.Kind
	return class, class.ConvertFrom(context.Background(), old)
}

func toV1beta1(class *v1.EC2NodeClass) (*v1beta1.EC2NodeClass, error) {
	old := &v1beta1.EC2NodeClass{}
	old.APIVersion, old.Kind = apis.Group+"/v1beta1", class.Kind
	return old, class.ConvertTo(context.Background(), old)
}
