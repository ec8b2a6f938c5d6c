package pool

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A Pool has helpers for one caller at a time. Others that call meanwhile do their own work, as
// they are threads too.
//
// A helper is a goroutine that spins between phases, so that it joins the next in well under a
// microsecond, and ends when none comes. Starting one costs no more than waking one, and an idle
// pool then holds nothing that needs closing.
type Pool struct {
	inUse   atomic.Bool
	helpers []*helper
	queues  []queue

	// state is the number of the phase, whether helpers may join it, whether the caller sleeps
	// until they have left, and how many are in it.
	state atomic.Uint64
	left  chan struct{} // wakes the caller
	_     [64]byte

	// These are set while the phase is closed and empty.
	phase *Phase
	args  Args
	width int // queues in use

	mu    sync.Mutex
	spare []*Caller
}

const (
	open      = 1 << 31
	asleep    = 1 << 30
	joined    = asleep - 1
	nextPhase = 1 << 32

	// One that spins gives way to other goroutines after each turn. A caller that is kept
	// waiting sleeps, which frees its core for a helper that the system has held up. An idle helper ends.
	turn           = 50 * time.Microsecond
	callerPatience = 250 * time.Microsecond
	patience       = time.Millisecond
)

type helper struct {
	Worker
	alive atomic.Bool
	run   func()
}

// A queue is the tasks that fall to one worker, until others have run out of their own.
type queue struct {
	next atomic.Int64
	end  int64
	_    [112]byte // a pair of cache lines, which is fetched as one
}

// New returns a pool that runs a phase on up to the given threads, the caller's among them.
func New(threads int) *Pool {
	p := &Pool{queues: make([]queue, threads), left: make(chan struct{}, 1)}
	for id := 1; id < threads; id++ {
		h := new(helper)
		h.run = func() { p.help(h, id) }
		p.helpers = append(p.helpers, h)
	}
	return p
}

// A Caller is the memory of a goroutine for the length of one kernel.
type Caller struct {
	Args   Args
	worker Worker
}

// Enter returns a Caller with room for n arguments, to be given to Leave.
func (p *Pool) Enter(n int) *Caller {
	var c *Caller
	p.mu.Lock()
	if last := len(p.spare) - 1; last >= 0 {
		c, p.spare[last], p.spare = p.spare[last], nil, p.spare[:last]
	}
	p.mu.Unlock()
	if c == nil {
		c = new(Caller)
	}
	if cap(c.Args) < n {
		c.Args = make(Args, max(n, 16))
	}
	c.Args = c.Args[:n]
	return c
}

// Leave keeps c for another kernel, unless there are more such than could run at once.
func (p *Pool) Leave(c *Caller) {
	clear(c.Args)
	p.mu.Lock()
	if len(p.spare) < 2*max(len(p.queues), runtime.NumCPU()) {
		p.spare = append(p.spare, c)
	}
	p.mu.Unlock()
}

// Run runs the phases of a plan, and returns when they are done.
func (p *Pool) Run(c *Caller, phases []Phase, args Args) {
	for i := range phases {
		phase := &phases[i]
		width := min(phase.Tasks, len(p.queues))
		if width > 1 {
			width = min(width, runtime.GOMAXPROCS(0))
		}
		if width > 1 && p.inUse.CompareAndSwap(false, true) {
			p.share(c, phase, args, width)
			p.inUse.Store(false)
			continue
		}
		c.worker.begin(phase)
		c.worker.Run(phase, args)
		c.worker.end()
	}
}

// share runs a phase with helpers. It waits only for those that have joined, so one that is slow
// to start delays nothing.
func (p *Pool) share(c *Caller, phase *Phase, args Args, width int) {
	p.phase, p.args, p.width = phase, args, width
	for i := range width {
		first, end := Share(phase.Tasks, width, i)
		p.queues[i].next.Store(int64(first))
		p.queues[i].end = int64(end)
	}
	p.state.Add(nextPhase + open)
	for _, h := range p.helpers[:width-1] {
		if !h.alive.Load() && h.alive.CompareAndSwap(false, true) {
			go h.run()
		}
	}
	p.work(&c.worker, 0)
	p.state.And(^uint64(open))
	for s := newSpin(); p.state.Load()&joined != 0; {
		if s.wait() > callerPatience {
			if p.state.Or(asleep)&joined != 0 {
				<-p.left
			}
			p.state.And(^uint64(asleep))
		}
	}
	p.phase, p.args = nil, nil
}

// work empties queue id, and then the others.
func (p *Pool) work(w *Worker, id int) {
	w.begin(p.phase)
	for i := range p.width {
		q := &p.queues[(id+i)%p.width]
		for q.next.Load() < q.end {
			if task := q.next.Add(1) - 1; task < q.end {
				p.phase.Run(w, p.args, int(task))
			}
		}
	}
	w.end()
}

func (p *Pool) help(h *helper, id int) {
	var seen uint64
	for s := newSpin(); ; {
		state := p.state.Load()
		if state&open != 0 && state/nextPhase != seen {
			if p.state.CompareAndSwap(state, state+1) {
				if seen = state / nextPhase; id < p.width {
					p.work(&h.Worker, id)
					s = newSpin()
				}
				if p.state.Add(^uint64(0))&(asleep|joined) == asleep {
					p.left <- struct{}{}
				}
			}
			continue
		}
		if s.wait() > patience {
			// A phase that opened just now found this helper alive, and started no other.
			h.alive.Store(false)
			if p.state.Load()/nextPhase == state/nextPhase || !h.alive.CompareAndSwap(false, true) {
				return
			}
		}
	}
}

// A spin is a busy wait.
type spin struct {
	start   time.Time
	yielded time.Duration
}

func newSpin() spin { return spin{start: time.Now()} }

// wait returns how long the spin has lasted. Reading the clock is also its pause.
func (s *spin) wait() time.Duration {
	waited := time.Since(s.start)
	if waited > s.yielded+turn {
		s.yielded = waited
		runtime.Gosched()
	}
	return waited
}
