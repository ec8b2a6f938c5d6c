package cuda

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
)

// A group is a device's rank in an NCCL communicator.
//
// Collectives have a stream of their own, so that they run beside the device's other work. They are
// never part of a graph: NCCL requires that all ranks capture a collective or none does, and each rank
// decides for itself when a plan has become worth a graph.
type group struct {
	device *device
	member backend.Member
	comm   *communicator

	together context.Context // ends once any rank has gone
	leave    func()

	stream      cu.Stream
	forth, back cu.Event   // carry the order of work to stream and from it; guarded by the device's lock
	queuing     sync.Mutex // held while NCCL queues, which may wait for other ranks
	watchdog    watchdog
}

// Join makes d a rank of an NCCL communicator.
func (d *device) Join(m backend.Member) (backend.Group, error) {
	g := &group{device: d, member: m}
	if err := g.join(); err != nil {
		return nil, wrap(err)
	}
	return g, nil
}

func (g *group) join() error {
	d, m := g.device, g.member
	lib, err := d.config.openNCCL()
	if err != nil {
		return fmt.Errorf("NCCL could not be loaded: install it, or add its folder to LD_LIBRARY_PATH: %w", err)
	}
	nccl, err := cu.NewNCCL(lib)
	var id cu.ID
	if err == nil && m.Rank == 0 {
		err = d.enter(func() (err error) {
			id, err = nccl.NewID()
			return err
		})
	}
	if err != nil {
		return err
	}
	together, leave, err := m.Meet(id[:])
	if err != nil {
		return err
	}
	g.together, g.leave = together, leave

	joining, cancel := context.WithTimeoutCause(lingering(together), m.Timeout, fmt.Errorf("NCCL did not connect the ranks within %v", m.Timeout))
	defer cancel()
	g.comm = newCommunicator(d, nccl.NewComm())
	defer context.AfterFunc(joining, func() { g.comm.abort(context.Cause(joining)) })()
	if err := g.comm.do(func(c *cu.Comm) error { return c.Join(id, m.Rank, m.Ranks) }); err != nil {
		g.comm.abort(err)
		leave()
		g.comm.close()
		return err
	}
	g.watchdog.start(g)
	if err := d.enter(g.prepare); err != nil {
		return errors.Join(err, g.close())
	}
	return nil
}

func (g *group) prepare() (err error) {
	driver := g.device.driver
	if g.stream, err = driver.NewUrgentStream(); err != nil {
		return err
	}
	for _, e := range []*cu.Event{&g.forth, &g.back, &g.watchdog.mark} {
		if *e, err = driver.NewEvent(false); err != nil {
			return err
		}
	}
	return nil
}

func (g *group) Rank() (rank, ranks int) { return g.member.Rank, g.member.Ranks }

// follow has one stream wait for the work that is now on another. It needs the device's lock.
func (g *group) follow(later, earlier cu.Stream, e cu.Event) error {
	if err := g.device.driver.Record(e, earlier); err != nil {
		return err
	}
	return g.device.driver.Await(later, e)
}

// rejoin has the device's later work wait for the collectives so far.
func (g *group) rejoin() error {
	return g.device.do(func() error { return g.follow(g.device.stream, g.stream, g.back) })
}

func (g *group) Close() error { return wrap(g.close()) }

func (g *group) close() error {
	d := g.device
	defer g.leave()
	var err error
	if g.stream != 0 {
		err = d.bound(func() error { return d.driver.Drain(g.stream) })
	}
	g.watchdog.stop()
	g.comm.close()
	err = errors.Join(err, d.bound(func() error {
		err := destroyEvents(d, g.forth, g.back, g.watchdog.mark)
		if g.stream != 0 {
			err = errors.Join(err, d.driver.DestroyStream(g.stream))
		}
		return err
	}))
	return cmp.Or(d.driver.Fault(), err)
}

// grace is how long what is under way may take to end, once a rank is known to have gone. Tests lower it.
var grace = 5 * time.Second

// lingering returns a context that ends, with the same cause, the time of grace after ctx.
func lingering(ctx context.Context) context.Context {
	later, cancel := context.WithCancelCause(context.Background())
	wait := grace
	context.AfterFunc(ctx, func() { time.AfterFunc(wait, func() { cancel(context.Cause(ctx)) }) })
	return later
}
