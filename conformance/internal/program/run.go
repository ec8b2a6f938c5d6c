package program

import (
	"fmt"
	"reflect"
	"runtime/debug"

	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/ops"
)

// An Output is what one read of a program gave.
type Output struct {
	Result
	Round int
	Exact bool
	Data  []byte
}

// Len returns the number of elements.
func (o Output) Len() int { return len(o.Data) / o.DType.Size() }

// Bits returns element i as it is stored.
func (o Output) Bits(i int) uint64 { return scalar.Load(o.DType, o.Data[i*o.DType.Size():]) }

// Float returns element i as a number.
func (o Output) Float(i int) float64 { return scalar.ToFloat(o.DType, o.Bits(i)) }

// A Machine runs programs on a device.
type Machine struct {
	Device *ops.Device

	// Eager evaluates each tensor as soon as it is made, so that no plan holds two statements.
	Eager bool
}

// Run returns the outputs of p in the order they are read. A panic becomes an error.
func (m Machine) Run(p Program) (outputs []Output, err error) {
	f := NewFrame(m.Device)
	var s Statement
	defer func() {
		switch r := recover().(type) {
		case nil:
		case *ops.Error:
			err = r
		default:
			err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", s.Call, err)
		}
	}()
	for f.round = range p.Rounds {
		for _, s = range p.Statements {
			switch {
			case s.Once && f.round > 0:
			case s.Read:
				var out Output
				out, err = f.read(s)
				outputs = append(outputs, out)
			default:
				err = f.execute(s, m.Eager)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return outputs, nil
}

// A Frame holds the results of statements.
type Frame struct {
	Values map[Ref]any
	device *ops.Device
	round  int
}

// NewFrame returns an empty frame in the first round.
func NewFrame(dev *ops.Device) *Frame { return &Frame{Values: map[Ref]any{}, device: dev} }

// Device returns the device that f's tensors are on.
func (f *Frame) Device() *ops.Device { return f.device }

func (f *Frame) read(s Statement) (Output, error) {
	ref := s.Args[0].(Ref)
	t := f.Values[ref].(ops.Value).Tensor()
	data, err := ops.ToBytes(t)
	return Output{Result{ref, t.DType(), t.Shape()}, f.round, s.Exact, data}, err
}

func (f *Frame) execute(s Statement, eager bool) error {
	if s.Input != nil {
		r := s.Results[0]
		f.Values[r.Ref] = ops.FromBytes(f.device, r.DType, s.Input.Data(f.round), r.Shape...)
		return nil
	}
	values, err := f.Call(s.Call)
	for i, r := range s.Results {
		f.Values[r.Ref] = values[i]
		if t, ok := values[i].(*ops.Tensor); ok && eager && err == nil {
			err = ops.Eval(t)
		}
	}
	return err
}

// Call makes a call and returns its results, as [Statement.Results] counts them.
func (f *Frame) Call(c Call) (values []any, err error) {
	for _, v := range f.apply(c) {
		switch v := v.Interface().(type) {
		case nil:
		case error:
			err = v
		case []*ops.Tensor:
			for _, t := range v {
				values = append(values, t)
			}
		default:
			values = append(values, v)
		}
	}
	return values, err
}

func (f *Frame) apply(c Call) []reflect.Value {
	fn := reflect.ValueOf(c.Func)
	signature := fn.Type()
	args := make([]reflect.Value, len(c.Args))
	for i, arg := range c.Args {
		last := signature.NumIn() - 1
		parameter := signature.In(min(i, last))
		if signature.IsVariadic() && i >= last {
			parameter = parameter.Elem()
		}
		args[i] = reflect.Zero(parameter)
		if arg != nil {
			args[i] = reflect.ValueOf(f.resolve(arg)).Convert(parameter)
		}
	}
	return fn.Call(args)
}

func (f *Frame) resolve(arg any) any {
	switch arg := arg.(type) {
	case Ref:
		return f.Values[arg]
	case Device:
		return f.device
	case Varying:
		return arg[f.round]
	case Named:
		return arg.Value
	case Call:
		return f.apply(arg)[0].Interface()
	case Assignments:
		list := make([]ops.Assignment, len(arg))
		for i, pair := range arg {
			list[i] = ops.Assignment{Var: f.Values[pair[0]].(*ops.Var), Value: f.Values[pair[1]].(*ops.Tensor)}
		}
		return list
	default:
		return arg
	}
}
