package onnx

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"slices"

	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/nn/internal/trace"
	"github.com/weft-ml/weft/nn/onnx/internal/operator"
	"github.com/weft-ml/weft/nn/onnx/internal/program"
	"github.com/weft-ml/weft/nn/rewrite"
	"github.com/weft-ml/weft/ops"
)

// A Model is an ONNX model on a device. Any number of goroutines may run one, even while another trains it.
type Model struct {
	// Weights are the parameters, by the file's names: the initialisers of floats, less single numbers, running statistics,
	// scales of quantisation and the like.
	Weights map[string]*ops.Var `weft:",inline"`

	// Buffers are the other tensors of the file that the device holds. Those of a type that tensors lack are its bytes, as U8.
	// Move a weight here to freeze it.
	Buffers map[string]*ops.Var `weft:",buffer"`

	Device *ops.Device
	RNG    *ops.RNG // of the operators that draw random numbers

	shared *shared `weft:"-"`
}

// shared is what the copies of a model have in common.
type shared struct {
	source  *wire.Model // whose tensors have no data if Vars hold it
	program *program.Program
	pass    *rewrite.Pass
	caches  caches
}

// An Option configures [Load].
type Option func(*settings)

type settings struct {
	rules           []rewrite.Rule
	withoutStandard bool
	seed            uint64
}

// WithRules applies rewrite rules to the model's graph, ahead of the standard ones.
func WithRules(rules ...rewrite.Rule) Option {
	return func(s *settings) { s.rules = append(s.rules, rules...) }
}

// WithoutStandardRules leaves out [rewrite.Standard].
func WithoutStandardRules() Option { return func(s *settings) { s.withoutStandard = true } }

// Seed sets that of the model's random numbers, which is otherwise 0.
func Seed(seed uint64) Option { return func(s *settings) { s.seed = seed } }

// Load loads the model in the file at path. If anything is not supported, the error lists all of it.
func Load(dev *ops.Device, path string, options ...Option) (*Model, error) {
	f, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	m, err := f.load(dev, options)
	return m, input.Named(path, err)
}

// LoadFS is [Load] for a file of fsys, such as an embed.FS.
func LoadFS(dev *ops.Device, fsys fs.FS, name string, options ...Option) (*Model, error) {
	f, err := OpenFS(fsys, name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	m, err := f.load(dev, options)
	return m, input.Named(name, err)
}

func (f *File) load(dev *ops.Device, options []Option) (*Model, error) {
	var s settings
	for _, set := range options {
		set(&s)
	}
	if !s.withoutStandard {
		s.rules = slices.Concat(s.rules, rewrite.Standard())
	}
	p, err := program.Link(f.model)
	if err != nil {
		return nil, err
	}
	m := &Model{
		Weights: map[string]*ops.Var{}, Buffers: map[string]*ops.Var{}, Device: dev, RNG: ops.NewRNG(dev, s.seed),
		shared: &shared{source: f.model, program: p, pass: rewrite.NewPass(s.rules...)},
	}
	for _, c := range p.Constants {
		if c.OnHost != nil {
			continue
		}
		v, err := upload(dev, c)
		if err != nil {
			return nil, err
		}
		if v.SetName(c.Name); c.Trained {
			m.Weights[c.Name] = v
		} else {
			m.Buffers[c.Name] = v
		}
		c.Tensor.Data = nil
	}
	f.model.EachTensor(func(_ string, t *wire.Tensor, _ bool) { // The file is about to be closed.
		if t.Data != nil {
			raw, readErr := t.Bytes()
			t.Data, err = wire.Section(raw), errors.Join(err, readErr)
		}
	})
	return m, err
}

// upload returns a Var of a constant's elements or, if tensors lack their type, of its bytes.
func upload(dev *ops.Device, c *program.Constant) (v *ops.Var, err error) {
	t := c.Tensor
	dtype, data := operator.Carrier(t.Type), io.NewSectionReader(t.Data, 0, t.Data.Size())
	mistake := ops.Try(func() {
		switch {
		case operator.Carried(t.Type):
			v, err = trace.On(dev).ReadVar(dev, ops.U8, data, []int{int(data.Size())})
		case c.Filters && operator.TurnsFilters(dev, dtype, t.Shape):
			v, err = trace.On(dev).ReadFilters(dev, dtype, data, t.Shape)
		case dtype.IsFloat() || dtype == ops.U8:
			v, err = trace.On(dev).ReadVar(dev, dtype, data, t.Shape)
		default:
			var raw []byte
			if raw, err = t.Bytes(); err == nil {
				x := ops.FromBytes(dev, dtype, raw, t.Shape...)
				defer x.Free()
				v = ops.NewVar(x)
				err = v.Err()
			}
		}
	})
	return v, errors.Join(err, mistake)
}

// variable returns the Var of a constant that the device holds, or nil if the program has taken it away.
func (m *Model) variable(c *program.Constant) *ops.Var {
	if v := m.Weights[c.Name]; v != nil {
		return v
	}
	return m.Buffers[c.Name]
}

// constant returns the present value of one that the device holds. After nn.Clone its Var may have another type.
func (m *Model) constant(c *program.Constant) *operator.Value {
	v, t := m.variable(c), c.Tensor
	switch {
	case v == nil:
		panic(errors.New("the weight " + c.Name + " is in neither Weights nor Buffers"))
	case operator.Carried(t.Type):
		return operator.Expand(v.Tensor(), t.Type, t.Shape)
	}
	return operator.Of(t.Type, v.Tensor().Cast(operator.Carrier(t.Type)))
}

// Inputs lists the inputs that must be given. An initialiser that the file also lists as an input may be given too.
func (m *Model) Inputs() []Port { return inputsOf(m.shared.source.Graph) }

// Outputs lists the outputs.
func (m *Model) Outputs() []Port { return portsOf(m.shared.source.Graph.Outputs) }

// Metadata returns the file's metadata_props.
func (m *Model) Metadata() map[string]string { return maps.Clone(m.shared.source.Metadata) }
