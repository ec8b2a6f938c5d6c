package cuda

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
	"github.com/weft-ml/weft/ptx"
)

// Neighbouring small kernels that do not depend on each other become one. In a graph they would be branches, and
// each fork and join takes longer than such a kernel does.
const (
	maxMerged       = 4
	maxMergedSource = 12 << 10 // bytes of each, since the merged kernel has to be compiled too
)

// A task is a node of a replay's graphs: a stage of a step, or the launches of several as one.
type task struct {
	stage
	spans []backend.Ref // the stage's arguments
	used  []backend.Ref // those that it touches
}

// addresses appends those of the task's spans.
func (t task) addresses(to, bindings []cu.Address) []cu.Address {
	for _, ref := range t.spans {
		to = append(to, bindings[ref.Binding]+cu.Address(ref.Offset))
	}
	return to
}

// divide turns the steps, whose methods have been chosen, into tasks. It needs the device's lock.
func (r *replay) divide() error {
	var all []task
	for _, s := range r.steps {
		// Each stage waits only for the spans that it uses, so one that repacks weights can run early.
		for _, stage := range s.executable.chosen.stages {
			t := task{stage: stage, spans: s.refs}
			for span, ref := range s.refs {
				if stage.uses(span) {
					t.used = append(t.used, ref)
				}
			}
			all = append(all, t)
		}
	}
	var tasks []task
	users := make([][]int, len(r.sizes))
	for len(all) > 0 {
		t, n := all[0], 1
		for n < min(len(all), maxMerged) && !slices.ContainsFunc(all[:n], func(t task) bool { return !r.canMerge(t, all[n]) }) {
			n++
		}
		if n > 1 {
			t = r.merge(all[:n])
			if err := t.load(r.device); err != nil {
				return err
			}
		}
		for _, ref := range t.used {
			users[ref.Binding] = append(users[ref.Binding], len(tasks))
		}
		tasks, all = append(tasks, t), all[n:]
	}
	r.tasks, r.users = tasks, users
	return nil
}

// small returns the launch of a task, if it is one of our kernels and leaves most of the device idle.
func (r *replay) small(t task) (p ptx.Launch, ok bool) {
	l, ok := t.stage.(*launch)
	if !ok {
		return p, false
	}
	p = l.Launch
	p.Source = l.module.source
	return p, len(p.Source) <= maxMergedSource && p.Grid[0]*p.Block[0] <= 512*r.device.target.Multiprocessors
}

func (r *replay) canMerge(t, u task) bool {
	p, first := r.small(t)
	q, second := r.small(u)
	return first && second && !slices.ContainsFunc(t.used, func(a backend.Ref) bool {
		return slices.ContainsFunc(u.used, func(b backend.Ref) bool { return a.Binding == b.Binding && overlaps(a, b) && (a.Written || b.Written) })
	}) && ptx.CanMerge(p, q)
}

// merge returns one task for several. The replay owns its stage.
func (r *replay) merge(tasks []task) (merged task) {
	var launches []ptx.Launch
	for _, t := range tasks {
		p, _ := r.small(t)
		p.Params = slices.Clone(p.Params)
		for i := range p.Params {
			p.Params[i].Span += len(merged.spans) + t.stage.(*launch).first
		}
		launches = append(launches, p)
		merged.spans, merged.used = append(merged.spans, t.spans...), append(merged.used, t.used...)
	}
	merged.stage = r.device.newLaunch(ptx.Merge(launches...), 0)
	r.merged.stages = append(r.merged.stages, merged.stage)
	return merged
}
