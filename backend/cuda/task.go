package cuda

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// A task is a node of a replay's graphs: a stage of a step.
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

// within returns the part of a span in which an array lies, so that kernels which fill the parts of one vector need not wait for each other.
func within(span backend.Ref, a spec.Array) backend.Ref {
	first, end := a.Bounds()
	span.Offset, span.Size = span.Offset+first*a.DType.Size(), (end-first)*a.DType.Size()
	return span
}

// divide turns the steps, whose methods have been chosen, into tasks. It needs the device's lock.
func (r *replay) divide() {
	r.users = make([][]int, len(r.sizes))
	for _, s := range r.steps {
		arrays := spec.Arrays(s.executable.kernel)
		// Each stage waits only for the spans that it uses, so one that repacks weights can run early.
		for _, stage := range s.executable.chosen.stages {
			t := task{stage: stage, spans: s.refs}
			for span, ref := range s.refs {
				if span < len(arrays) {
					ref = within(ref, arrays[span])
				}
				if stage.uses(span) {
					t.used, r.users[ref.Binding] = append(t.used, ref), append(r.users[ref.Binding], len(r.tasks))
				}
			}
			r.tasks = append(r.tasks, t)
		}
	}
}
