// Package replay runs a recorded sequence of kernels.
//
// A kernel of a few microseconds, as in a step of a recurrent layer, is too short to share among threads. But where many follow
// one another and no row of the batch needs any other, each thread takes some rows through all of them, and waits for nobody.
package replay

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/host"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
)

// A Kernel is a compiled one.
type Kernel struct {
	backend.Kernel
	Plan  pool.Plan
	Sizes []int // the least bytes in each span
}

// A Step is a [backend.Step] of such a kernel.
type Step struct {
	*Kernel
	Args []backend.Ref
}

// A track is the calls of a kernel whose arguments move alike from each to the next, as in the turns of a loop.
type track struct {
	Step        // the first
	moves []int // in bytes; nil until there is a second
	calls int
}

// A call is one of a track's.
type call struct{ track, turn int32 }

type replay struct {
	pool      *pool.Pool
	sizes     []int // the least bytes in each binding
	tracks    []track
	calls     []call
	phases    []pool.Phase // one for each stretch
	stretches []stretch
	mostArgs  int
}

// Record returns the replay of steps. It declines unless threads can share a stretch of them.
func Record(p *pool.Pool, threads int, steps []Step) (backend.Replay, error) {
	r := &replay{pool: p, stretches: findStretches(threads, steps)}
	if len(r.stretches) == 0 {
		return nil, fmt.Errorf("cpu: recording steps that would gain nothing: %w", errors.ErrUnsupported)
	}
	latest := map[*Kernel]int{}
	for i, s := range steps {
		if err := r.admit(s); err != nil {
			return nil, fmt.Errorf("cpu: step %d: %w", i, err)
		}
		t, ok := latest[s.Kernel]
		if !ok || !r.tracks[t].extend(s.Args) {
			t, latest[s.Kernel] = len(r.tracks), len(r.tracks)
			r.tracks = append(r.tracks, track{Step: Step{s.Kernel, slices.Clone(s.Args)}, calls: 1})
		}
		r.calls = append(r.calls, call{int32(t), int32(r.tracks[t].calls - 1)})
	}
	for _, s := range r.stretches {
		r.phases = append(r.phases, r.shared(s))
	}
	return r, nil
}

// admit checks the arguments of a step, and notes what they need of the bindings.
func (r *replay) admit(s Step) error {
	if len(s.Args) != len(s.Sizes) {
		return fmt.Errorf("%d spans for a kernel that takes %d", len(s.Args), len(s.Sizes))
	}
	for i, a := range s.Args {
		if a.Binding < 0 || a.Offset < 0 || a.Offset%backend.Align != 0 || a.Size < s.Sizes[i] || a.Offset+a.Size < 0 {
			return fmt.Errorf("span %d is %+v, and its operand needs %d aligned bytes", i, a, s.Sizes[i])
		}
		r.sizes = append(r.sizes, make([]int, max(a.Binding+1-len(r.sizes), 0))...)
		r.sizes[a.Binding] = max(r.sizes[a.Binding], a.Offset+a.Size)
	}
	r.mostArgs = max(r.mostArgs, len(s.Args))
	return nil
}

// extend adds a call to t, if its arguments are the next.
func (t *track) extend(args []backend.Ref) bool {
	moves := t.moves
	for i, a := range args {
		if t.moves == nil {
			moves = append(moves, a.Offset-t.Args[i].Offset)
		}
		if a.Binding != t.Args[i].Binding || a.Offset != t.Args[i].Offset+t.calls*moves[i] {
			return false
		}
	}
	t.moves, t.calls = moves, t.calls+1
	return true
}

// locate returns the arguments of a call, in the given room.
func (r *replay) locate(room, bindings pool.Args, c call) pool.Args {
	t := &r.tracks[c.track]
	for i, a := range t.Args {
		if c.turn > 0 {
			a.Offset += int(c.turn) * t.moves[i]
		}
		room[i] = unsafe.Add(bindings[a.Binding], a.Offset)
	}
	return room[:len(t.Args)]
}

// shared returns the phase that runs a stretch on the bindings, with a task for each part of its rows.
func (r *replay) shared(s stretch) pool.Phase {
	calls, byKernel, local := r.calls[s.first:s.end], map[*Kernel][]pool.Phase{}, 0
	parts := make([][]pool.Phase, len(r.tracks))
	for _, c := range calls {
		k := r.tracks[c.track].Kernel
		for each := rowsOf(k) / s.rows; len(byKernel[k]) < s.parts; {
			first, end := pool.Share(s.rows, s.parts, len(byKernel[k]))
			part := k.Plan.Rows(each*first, each*end)
			byKernel[k], local = append(byKernel[k], part), max(local, part.Local)
		}
		parts[c.track] = byKernel[k]
	}
	return pool.Phase{Tasks: s.parts, Local: local, Run: func(w *pool.Worker, bindings pool.Args, part int) {
		room := make(pool.Args, r.mostArgs)
		for _, c := range calls {
			w.Run(&parts[c.track][part], r.locate(room, bindings, c))
		}
	}}
}

func (r *replay) Run(spans []backend.Span) error {
	if len(spans) < len(r.sizes) {
		return fmt.Errorf("cpu: %d bindings for a replay that takes %d", len(spans), len(r.sizes))
	}
	caller := r.pool.Enter(len(r.sizes) + r.mostArgs)
	defer r.pool.Leave(caller)
	bindings, room := caller.Args[:len(r.sizes)], caller.Args[len(r.sizes):]
	if err := host.Resolve(bindings, spans[:len(r.sizes)], r.sizes); err != nil {
		return err
	}
	for i, next := 0, 0; i < len(r.calls); {
		if next < len(r.stretches) && r.stretches[next].first == i {
			r.pool.Run(caller, r.phases[next:next+1], bindings)
			i, next = r.stretches[next].end, next+1
			continue
		}
		r.pool.Run(caller, r.tracks[r.calls[i].track].Plan.Phases, r.locate(room, bindings, r.calls[i]))
		i++
	}
	runtime.KeepAlive(spans)
	return nil
}

func (*replay) Free() {}
