package ops

// Detach returns t's value with no gradient, and with none of t's history once it is evaluated.
// If t has been evaluated, the two share their memory, and [Tensor.Free] on either frees both.
//
// It is also the way to keep a temporary of up to 64 MiB, whatever becomes of the Vars that it came
// from. The result is evaluated now if t follows from a temporary of an earlier evaluation, and
// otherwise by the update that has t as a temporary, unless that uses the result itself.
func (t *Tensor) Detach() *Tensor {
	out := t.as("Detach", roleDetached, nil)
	if v := t.value.Load(); v != nil {
		out.value.Store(v)
		out.forget(cutNeedless)
	} else if t.cheapToKeep() && !t.promise(out) {
		t.dev.keep(out)
	}
	return out
}

// stopGradient is Detach within the formula of an operation.
func (t *Tensor) stopGradient() *Tensor { return t.as(t.name, roleConstant, nil) }

// A detachment is one in the list of the results of a tensor's Detach.
type detachment struct {
	result  *Tensor
	earlier *detachment
	count   int // with the earlier ones
}

// maxDetachments bounds such a list, for a tensor that is never evaluated and detached at every step.
const maxDetachments = 16

// promise leaves out, a Detach of t, to the update that computes t. It reports false if that may be
// too late, since an evaluation has had a part of t that read a Var, and did not keep it.
func (t *Tensor) promise(out *Tensor) bool {
	t.dev.graph.Lock()
	defer t.dev.graph.Unlock()
	if t.tracked && t.follows(func(x *Tensor) bool { return x.computed && x.tracked && x.value.Load() == nil }) {
		return false
	}
	latest := &detachment{result: out, count: 1}
	if d := t.detached; d != nil && d.count < maxDetachments {
		latest.earlier, latest.count = d, d.count+1
	}
	t.detached = latest
	return true
}

// keepDetached adds to the walk's results those of Detach on its temporaries, if it changes what they
// came from. One that the walk has passed through has served its purpose, as in x + (round(x) - x).Detach().
func (w *walk) keepDetached() {
	for i := 0; i < len(w.detached); i++ {
		for d := w.detached[i]; d != nil; d = d.earlier {
			if t := d.result; t.epoch != w.epoch && t.value.Load() == nil {
				w.visit(t)
				w.offer(t)
			}
		}
	}
}
