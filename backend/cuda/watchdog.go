package cuda

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/weft-ml/weft/backend/cuda/internal/cu"
)

const watchInterval = 20 * time.Millisecond

// A watchdog ends a group's collectives if they do not end by themselves. A kernel of NCCL's waits
// for its peers for ever, and whoever waits for the device waits with it.
type watchdog struct {
	group  *group
	mark   cu.Event
	queued chan struct{} // has a value if a collective was queued since the last mark
	gone   context.Context

	cancel  context.CancelFunc
	running sync.WaitGroup
}

func (w *watchdog) start(g *group) {
	w.group, w.queued, w.gone = g, make(chan struct{}, 1), lingering(g.together)
	var ctx context.Context
	ctx, w.cancel = context.WithCancel(context.Background())
	w.running.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-w.queued:
				if err := w.watch(ctx); err != nil {
					w.abort(err)
					return
				}
			}
		}
	})
}

// expect says that a collective is about to be queued. The caller holds group.queuing.
func (w *watchdog) expect() {
	select {
	case w.queued <- struct{}{}:
	default:
	}
}

// watch waits for the collectives that have been queued. The alarm has a goroutine of its own, because
// any call of the driver's may block behind one that waits for the device.
func (w *watchdog) watch(ctx context.Context) error {
	g, d := w.group, w.group.device
	alarm, cancel := context.WithTimeoutCause(w.gone, g.member.Timeout, fmt.Errorf("the other ranks did not answer within %v", g.member.Timeout))
	defer cancel()
	defer context.AfterFunc(alarm, func() { w.abort(context.Cause(alarm)) })()

	g.queuing.Lock()
	err := d.bound(func() error { return d.driver.Record(w.mark, g.stream) })
	g.queuing.Unlock()
	for passed := false; err == nil && !passed; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(watchInterval):
		}
		err = d.bound(func() (err error) {
			passed, err = d.driver.Passed(w.mark)
			return err
		})
		if err == nil && !passed {
			err = g.comm.failure()
		}
	}
	return err
}

// abort kills the device before it frees the collectives, since what follows them computes on garbage.
func (w *watchdog) abort(reason error) {
	g := w.group
	g.device.driver.Condemn(fmt.Errorf("the group is lost, and the device with it: %w", reason))
	g.comm.abort(reason)
	go g.leave()
}

func (w *watchdog) stop() {
	w.cancel()
	w.running.Wait()
}
