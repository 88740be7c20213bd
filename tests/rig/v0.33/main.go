// The API types of Karpenter v0.33.0, for the tests.
package main

import (
	"github.com/aws/karpenter/pkg/apis"
	"github.com/aws/karpenter/pkg/apis/v1beta1"

	"rig/stdio"
)

func main() {
	stdio.Serve(map[string]stdio.Method{
		"crds": stdio.Value(apis.CRDs),
		"hash": stdio.Func(func(class *v1beta1.EC2NodeClass) (map[string]string, error) {
			return map[string]string{"class": class.Hash()}, nil
		}),
	})
}
