// Package operator says what each ONNX operator computes, in Weft's operations. Each family of operators is a
// table in a file of its own. A row reads a node's attributes once, when the model is loaded, and returns the
// [Kernel] that builds its outputs from its inputs.
//
// Small values that the host knows, such as shapes, stay there: see [Value]. A kernel reports a mistake in the
// model by a panic with an error. The package knows nothing of graphs, which it reaches through an [Env].
package operator

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weft-ml/weft/ops"
)

// MaxOpset is the last version of the standard's operators that is known.
const MaxOpset = 27

// An Operator is a row of the table.
type Operator struct {
	// inputs has a [Role] for each input. Those after a "|" are optional, and a "*" repeats the one before it.
	inputs  string
	Outputs int // the most, or -1 for any number
	Prepare func(*Attributes) Kernel
	Traits
}

// A Kernel computes the outputs of a node.
type Kernel func(*Call)

// A Role is what an input is to its operator.
type Role byte

// The roles.
const (
	Data    Role = 'x'
	Weight  Role = 'w' // is trained even if it has one element
	Fixed   Role = 'f' // is never trained, as a running mean or the scale of a quantisation
	Setting Role = 's' // is read on the host, as a shape is
	Opaque  Role = 'o' // may be a sequence or an empty optional
)

// Traits are what a graph's analysis has to know of an operator.
type Traits uint8

// The traits.
const (
	OnHost      Traits = 1 << iota // small inputs on the host give outputs there
	Measures                       // the outputs are on the host wherever the inputs are
	View                           // the outputs take no memory of their own
	Volatile                       // the same inputs may give other outputs
	Dequantizes                    // the output may remember its codes
	TakesCodes                     // of its second input, and keeps what it needs of that
)

// Role returns that of input i, or 0 if there is no such input.
func (o *Operator) Role(i int) Role {
	roles, repeats := strings.CutSuffix(strings.Replace(o.inputs, "|", "", 1), "*")
	switch {
	case i < len(roles):
		return Role(roles[i])
	case repeats:
		return Role(roles[len(roles)-1])
	}
	return 0
}

// Required returns how many inputs cannot be left out.
func (o *Operator) Required() int {
	required, _, _ := strings.Cut(o.inputs, "|")
	return len(strings.TrimSuffix(required, "*"))
}

// A table has operators by name, which outside the standard's domain starts with that of the domain and a dot.
type table map[string]Operator

var all = func() table {
	t := table{}
	for _, family := range []table{
		elementwise, activations, casts, shapes, indexing, reductions, products, convolutions, pools, norms, pictures,
		recurrent, attentions, quantized, signals, losses, random, counted, sequences, control,
		microsoft, microsoftAttentions, microsoftQuantized,
	} {
		maps.Copy(t, family)
	}
	return t
}()

// Find returns the operator of a name, such as "Conv" or "com.microsoft.BiasGelu", or nil.
func Find(name string) *Operator {
	if o, ok := all[name]; ok {
		return &o
	}
	return nil
}

// Names lists the operators in order.
func Names() []string { return slices.Sorted(maps.Keys(all)) }

// plain is for a kernel that takes no attributes.
func plain(k Kernel) func(*Attributes) Kernel { return func(*Attributes) Kernel { return k } }

// An Env is the run of a graph that a call is part of.
type Env interface {
	Device() *ops.Device
	RNG() *ops.RNG

	// Settle evaluates v, whose data is about to decide what is built next.
	Settle(v *Value)

	// Run returns the outputs of a subgraph. It panics if the run has been cancelled.
	Run(g Graph, inputs []*Value) []*Value

	// Derived returns what f computes from some of the present node's inputs, of which any may be nil, as it did for the same
	// name in the first run with the same weights. It returns nil if this run keeps nothing that depends on those.
	Derived(name string, f func() any, from ...*Value) any
}

// A Call is one run of a node.
type Call struct {
	Env
	In     []*Value // nil where one is left out
	Out    []*Value
	Wanted []bool // which outputs the node has
}

func fail(format string, args ...any) { panic(fmt.Errorf(format, args...)) }

func must[T any](x T, err error) T {
	if err != nil {
		panic(err)
	}
	return x
}

func (c *Call) has(i int) bool { return i < len(c.In) && c.In[i] != nil }

func (c *Call) wants(i int) bool { return i < len(c.Wanted) && c.Wanted[i] }

// value returns input i, or nil if it is left out.
func (c *Call) value(i int) *Value {
	if !c.has(i) {
		return nil
	}
	return c.In[i]
}

// x returns input i as a tensor, or nil if it is left out.
func (c *Call) x(i int) *ops.Tensor { return c.tensor(c.value(i)) }

// tensor returns v on the device, or nil for nil.
func (c *Call) tensor(v *Value) *ops.Tensor {
	if v == nil {
		return nil
	}
	return v.Tensor(c.Device())
}

// host returns input i on the host. If it was computed on the device, that is waited for.
func (c *Call) host(i int) *Value { return c.read(c.In[i]) }

func (c *Call) read(v *Value) *Value {
	if v.OnHost() {
		return v
	}
	c.Settle(v)
	return must(v.Download())
}

// settled returns input i, evaluated.
func (c *Call) settled(i int) *ops.Tensor {
	c.Settle(c.In[i])
	return c.x(i)
}

// ints returns the elements of input i or, if it is left out, a copy of otherwise.
func (c *Call) ints(i int, otherwise ...int) []int {
	if !c.has(i) {
		return slices.Clone(otherwise)
	}
	v := c.host(i)
	ints := make([]int, len(v.data))
	for j := range ints {
		ints[j] = int(v.intAt(j))
	}
	return ints
}

// floats is ints for floats.
func (c *Call) floats(i int, otherwise ...float64) []float64 {
	if !c.has(i) {
		return slices.Clone(otherwise)
	}
	v := c.host(i)
	floats := make([]float64, len(v.data))
	for j := range floats {
		floats[j] = v.floatAt(j)
	}
	return floats
}

// int is ints for an input of one element.
func (c *Call) int(i int, otherwise ...int) int { return single(i, c.ints(i, otherwise...)) }

func (c *Call) float(i int, otherwise ...float64) float64 {
	return single(i, c.floats(i, otherwise...))
}

func single[T any](i int, values []T) T {
	if len(values) != 1 {
		fail("input %d has %d elements, and takes one", i, len(values))
	}
	return values[0]
}

// onHost reports whether all the inputs are there.
func (c *Call) onHost() bool {
	return !slices.ContainsFunc(c.In, func(v *Value) bool { return v != nil && !v.OnHost() })
}

// derived returns what f builds from the given inputs. If those do not depend on the graph's, it is computed once.
func (c *Call) derived(name string, f func() *ops.Tensor, from ...*Value) *ops.Tensor {
	if kept := c.kept(name, f, from...); kept != nil {
		return kept
	}
	return f()
}

// kept is derived for what is not worth computing in each run, and returns nil instead.
func (c *Call) kept(name string, f func() *ops.Tensor, from ...*Value) *ops.Tensor {
	t, _ := c.Derived(name, func() any { return Evaluated(f()) }, from...).(*ops.Tensor)
	return t
}

// Evaluated returns t with its value and no history.
func Evaluated(t *ops.Tensor) *ops.Tensor {
	if err := ops.Eval(t); err != nil {
		panic(err)
	}
	return t.Detach()
}

func (c *Call) put(values ...*Value) { c.Out = append(c.Out, values...) }

// give adds outputs. One in the tensor type of the first input has that input's element type, and wraps as it does.
func (c *Call) give(tensors ...*ops.Tensor) {
	for _, t := range tensors {
		if t != nil && c.has(0) && Carrier(c.In[0].Type) == t.DType() {
			c.put(Of(c.In[0].Type, wrap(t, c.In[0].Type)))
		} else {
			c.giveOwn(t)
		}
	}
}

// giveOwn adds outputs whose element type is that of the tensor. One that is not wanted may be nil.
func (c *Call) giveOwn(tensors ...*ops.Tensor) {
	for _, t := range tensors {
		if t == nil {
			c.put(nil)
		} else {
			c.put(Of(TypeOf(t.DType()), t))
		}
	}
}

// optional returns t as a Value of package ops, which is nil if t is.
func optional(t *ops.Tensor) ops.Value {
	if t == nil {
		return nil
	}
	return t
}

// axisOf returns an axis, which may be counted from the end, as a number from 0.
func axisOf(axis, rank int) int {
	if axis < -rank || axis >= rank {
		fail("there is no axis %d among %d", axis, rank)
	}
	return (axis + rank) % rank
}

// axesOf is axisOf for several that differ. None stands for all.
func axesOf(axes []int, rank int) []int {
	if len(axes) == 0 {
		return span(0, rank)
	}
	all := make([]int, len(axes))
	for i, axis := range axes {
		if all[i] = axisOf(axis, rank); slices.Contains(all[:i], all[i]) {
			fail("axis %d is given twice", axis)
		}
	}
	return all
}

// span returns the numbers from start up to end.
func span(start, end int) []int {
	s := make([]int, max(end-start, 0))
	for i := range s {
		s[i] = start + i
	}
	return s
}

func repeat[T any](x T, n int) []T { return slices.Repeat([]T{x}, n) }

// along returns the vector t with the given number of axes, of which all but one have size 1.
func along(t *ops.Tensor, axis, rank int) *ops.Tensor {
	shape := repeat(1, rank)
	shape[axis] = t.Numel()
	return t.Reshape(shape...)
}

// moveAxis takes an axis out and puts it back as another. Both count from 0.
func moveAxis(t *ops.Tensor, from, to int) *ops.Tensor {
	return t.Permute(slices.Insert(slices.Delete(span(0, t.Dim()), from, from+1), to, from)...)
}

// wide returns t in the type in which arithmetic on it is done, or nil for nil.
func wide(t *ops.Tensor) *ops.Tensor {
	if t == nil {
		return nil
	}
	return t.Cast(t.DType().Compute())
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// counts panics unless a list has n entries.
func counts[T any](what string, list []T, n int) []T {
	if len(list) != n {
		fail("%s has %d entries, and takes %d", what, len(list), n)
	}
	return list
}
