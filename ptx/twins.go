package ptx

import (
	"slices"
	"sync"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// maxTwins is how many programs are remembered for twins, which come together, in one plan.
const maxTwins = 256

// twins shares the work on kernels that differ only in where their scalars lie, as those of a model's layers do.
type twins struct {
	mu    sync.Mutex
	byKey map[string]func() (Program, error)
}

// program returns what generate would for a kernel.
func (t *twins) program(kernel backend.Kernel, generate func(backend.Kernel) (Program, error)) (Program, error) {
	plain, offsets := withScalarsFirst(kernel)
	if offsets == nil {
		return generate(kernel)
	}
	key := spec.AppendKey(make([]byte, 0, 1024), plain)
	t.mu.Lock()
	shared := t.byKey[string(key)]
	if shared == nil {
		if t.byKey == nil || len(t.byKey) == maxTwins {
			t.byKey = map[string]func() (Program, error){}
		}
		shared = sync.OnceValues(func() (Program, error) { return generate(plain) })
		t.byKey[string(key)] = shared
	}
	t.mu.Unlock()

	p, err := shared()
	p.Launches = slices.Clone(p.Launches)
	for i := range p.Launches {
		params := slices.Clone(p.Launches[i].Params)
		for j, param := range params {
			if param.Address && param.Span < len(offsets) {
				params[j].Value += uint64(offsets[param.Span])
			}
		}
		p.Launches[i].Params = params
	}
	return p, err
}

// withScalarsFirst returns a kernel whose loop finds each scalar at the start of its span, and for each span, the bytes by
// which that has moved. Those are nil if there is no scalar.
func withScalarsFirst(kernel backend.Kernel) (backend.Kernel, []int) {
	switch k := kernel.(type) {
	case *backend.Fused:
		tail, offsets := withScalarsFirst(k.Tail)
		if offsets != nil {
			return &backend.Fused{Head: k.Head, Tail: tail.(*backend.Loop), Keep: k.Keep}, append(make([]int, len(k.Head.Operands())), offsets...)
		}
	case *backend.ColumnSums:
		if inner, offsets := withScalarsFirst(k.Kernel); offsets != nil {
			return &backend.ColumnSums{Kernel: inner}, offsets
		}
	case *backend.Loop:
		isScalar := func(o backend.Operand) bool {
			return o.Extent == 0 && !slices.ContainsFunc(o.Strides, func(stride int) bool { return stride != 0 })
		}
		if !slices.ContainsFunc(k.Args, isScalar) {
			break
		}
		l, offsets := &backend.Loop{Axes: k.Axes, Args: slices.Clone(k.Args), Body: k.Body}, make([]int, len(k.Args))
		for i, o := range l.Args {
			if isScalar(o) {
				l.Args[i].Offset, offsets[i] = 0, o.Offset*o.DType.Size()
			}
		}
		return l, offsets
	}
	return kernel, nil
}
