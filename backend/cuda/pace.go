package cuda

import "github.com/weft-ml/weft/backend/cuda/internal/cu"

// The host queues at most paceMarks·paceStride units of work ahead of the device: 1,024 kernels
// or 16 graphs. That keeps the device fed, and the wait for Ctrl-C or a progress bar short.
const (
	paceMarks  = 4
	paceStride = 256
	kernelWork = 1
	graphWork  = 64
)

// pace holds the host back. Only whoever has the stream uses it, which may be the backlog.
type pace struct {
	marks [paceMarks]cu.Event
	next  int
	work  int // since the last mark
}

// admit waits until there is room for more work.
func (p *pace) admit(d *device, work int) (err error) {
	if p.work < paceStride {
		p.work += work
		return nil
	}
	mark := &p.marks[p.next]
	if *mark == 0 {
		if *mark, err = d.driver.NewEvent(false); err != nil {
			return err
		}
	}
	if err := d.driver.Wait(*mark); err != nil {
		return err
	}
	p.next, p.work = (p.next+1)%paceMarks, work
	return d.driver.Record(*mark, d.stream)
}
