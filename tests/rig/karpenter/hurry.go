package karpenter

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Karpenter's waits pass this many times faster. So it gives up on a launch after 30 s, and on a registration after 90 s.
const speed = 10

// shorten never makes a busy loop of a poll.
func shorten(wait time.Duration) time.Duration {
	return max(wait/speed, min(wait, 250*time.Millisecond))
}

// hurriedClock tells the true time, so that timestamps agree with the API server's, and exaggerates what has elapsed.
// A test can add hours to that, for what Karpenter only checks on older nodes.
type hurriedClock struct {
	clock.RealClock
	aws *AWS
}

func (c hurriedClock) Since(t time.Time) time.Duration {
	return speed*time.Since(t) + time.Duration(c.aws.account.Load().HoursPassed)*time.Hour
}

func (hurriedClock) Sleep(wait time.Duration)                  { time.Sleep(shorten(wait)) }
func (hurriedClock) After(wait time.Duration) <-chan time.Time { return time.After(shorten(wait)) }

// hurriedManager has each controller look again sooner than it asked to, which any reconciler must tolerate.
type hurriedManager struct{ manager.Manager }

func (m hurriedManager) Add(runnable manager.Runnable) error {
	// Work queues do not use Karpenter's clock, and the controller's type is internal to controller-runtime.
	field := reflect.Indirect(reflect.ValueOf(runnable)).FieldByName("Do")
	if !field.IsValid() {
		return fmt.Errorf("%T has no reconciler to hurry", runnable)
	}
	reconciler := field.Interface().(reconcile.Reconciler)
	field.Set(reflect.ValueOf(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		result, err := reconciler.Reconcile(ctx, request)
		result.RequeueAfter = shorten(result.RequeueAfter)
		return result, err
	})))
	return m.Manager.Add(runnable)
}
