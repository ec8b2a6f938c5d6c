package conformance

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// A fault compiles kernels for a backend that is otherwise right.
type fault func(b backend.Backend, k backend.Kernel) (backend.Executable, error)

type faulty struct {
	backend.Backend
	fault fault
}

func (f faulty) Compile(k backend.Kernel) (backend.Executable, error) { return f.fault(f.Backend, k) }

func planted(f fault) Opener {
	return func() (backend.Backend, error) { return faulty{cpu.New(cpu.Threads(1)), f}, nil }
}

// altered runs a changed copy of each kernel of one kind.
func altered[K any, P interface {
	*K
	backend.Kernel
}](change func(k P)) Opener {
	return planted(func(b backend.Backend, k backend.Kernel) (backend.Executable, error) {
		original, ok := k.(P)
		if !ok {
			return b.Compile(k)
		}
		changed := P(new(*original))
		if l, ok := any(changed).(*backend.Loop); ok {
			l.Axes, l.Args, l.Body = slices.Clone(l.Axes), slices.Clone(l.Args), slices.Clone(l.Body)
		}
		change(changed)
		return b.Compile(changed)
	})
}

// An emitter appends an instruction to a loop's new body.
type emitter func(op backend.Op, t backend.DType, args ...int) int

// rewritten replaces each instruction of one operation and type with those that with emits.
func rewritten(op backend.Op, t backend.DType, with func(emit emitter, constant func(float64) int, args []int) int) Opener {
	return altered(func(l *backend.Loop) {
		var body []backend.Instr
		add := func(in backend.Instr) int {
			body = append(body, in)
			return len(body) - 1
		}
		emit := func(op backend.Op, t backend.DType, args ...int) int {
			in := backend.Instr{Op: op, Type: t}
			copy(in.Args[:], args)
			return add(in)
		}
		constant := func(v float64) int {
			return add(backend.Instr{Op: backend.Const, Type: t, Bits: scalar.FromFloat(t, v)})
		}
		moved := make([]int, len(l.Body))
		for i, in := range l.Body {
			for j, arg := range in.Inputs() {
				in.Args[j] = moved[arg]
			}
			if in.Op == op && in.Type == t {
				moved[i] = with(emit, constant, in.Inputs())
			} else {
				moved[i] = add(in)
			}
		}
		l.Body = body
	})
}

// A view is an operand of a kernel that is running.
type view struct {
	spec.Array
	span backend.Span
}

func (v view) bytes() []byte {
	data := make([]byte, v.Bytes())
	if err := v.span.Buffer.Read(v.span.Offset, data); err != nil {
		panic(err)
	}
	return data
}

func (v view) write(offset int, data []byte) {
	if err := v.span.Buffer.Write(v.span.Offset+offset, data); err != nil {
		panic(err)
	}
}

// floats returns the elements in row-major order.
func (v view) floats() []float64 {
	data, values := v.bytes(), make([]float64, v.Len())
	for i, at := range v.Elements() {
		values[i] = scalar.ToFloat(v.DType, scalar.Load(v.DType, data[at*v.DType.Size():]))
	}
	return values
}

// set gives each element the value that f has for its row-major position.
func (v view) set(f func(i int) float64) {
	data := v.bytes()
	for i, at := range v.Elements() {
		scalar.Store(v.DType, data[at*v.DType.Size():], scalar.FromFloat(v.DType, f(i)))
	}
	v.write(0, data)
}

type wrapped struct {
	backend.Executable
	run func(args []backend.Span) error
}

func (w wrapped) Run(args []backend.Span) error { return w.run(args) }

// around puts f in charge of each run of one kind of kernel. It is given the right run to call.
func around[P backend.Kernel](f func(k P, views []view, run func())) Opener {
	return planted(func(b backend.Backend, k backend.Kernel) (backend.Executable, error) {
		e, err := b.Compile(k)
		kernel, ok := k.(P)
		if err != nil || !ok {
			return e, err
		}
		return wrapped{e, func(args []backend.Span) (err error) {
			var views []view
			for i, a := range spec.Arrays(k) {
				views = append(views, view{a, args[i]})
			}
			f(kernel, views, func() { err = e.Run(args) })
			return err
		}}, nil
	})
}

// product replaces matrix products of one type by sums of what step makes of each pair of factors.
func product(t backend.DType, step func(sum, a, b float64) float64) Opener {
	return around(func(k *backend.MatMul, v []view, run func()) {
		if k.C.DType != t {
			run()
			return
		}
		a, b := v[0].floats(), v[1].floats()
		v[2].set(func(i int) (sum float64) {
			for j := range k.K {
				sum = step(sum, a[i/k.N*k.K+j], b[(i/(k.M*k.N)*k.K+j)*k.N+i%k.N])
			}
			return sum
		})
	})
}

func rounded(t backend.DType, v float64) float64 { return scalar.ToFloat(t, scalar.FromFloat(t, v)) }

// A recording backend replays steps one by one, after its hook has seen the bindings.
type recording struct {
	backend.Backend
	newHook func() func(bindings []backend.Span) []backend.Span
}

func recorded(newHook func() func([]backend.Span) []backend.Span) Opener {
	return func() (backend.Backend, error) { return recording{cpu.New(cpu.Threads(1)), newHook}, nil }
}

func (r recording) Record(steps []backend.Step) (backend.Replay, error) {
	return tape{steps, r.newHook()}, nil
}

// A forgetful backend records one list of arguments for each executable, though a scan moves them.
type forgetful struct{ backend.Backend }

func (forgetful) Record(steps []backend.Step) (backend.Replay, error) {
	steps = slices.Clone(steps)
	for i, step := range steps {
		steps[i] = steps[slices.IndexFunc(steps, func(s backend.Step) bool { return s.Executable == step.Executable })]
	}
	return tape{steps, func(bindings []backend.Span) []backend.Span { return bindings }}, nil
}

type tape struct {
	steps []backend.Step
	hook  func([]backend.Span) []backend.Span
}

func (tape) Free() {}

func (t tape) Run(bindings []backend.Span) error {
	bindings = t.hook(bindings)
	for _, step := range t.steps {
		var args []backend.Span
		for _, ref := range step.Args {
			b := bindings[ref.Binding]
			args = append(args, backend.Span{Buffer: b.Buffer, Offset: b.Offset + ref.Offset, Size: ref.Size})
		}
		if err := step.Executable.Run(args); err != nil {
			return err
		}
	}
	return nil
}
