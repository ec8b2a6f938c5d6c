package lm

import (
	"fmt"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

const headName = "lm_head.weight"

// A slot is the place of one parameter in a [Transformer], and in a file.
type slot struct {
	v          **ops.Var
	parts      []part      // joined along the first axis
	columns    int         // zero for a vector
	transposed bool        // in the file
	gain       bool        // whether it starts as ones
	projection *Projection // whose weight it is, or nil
}

// A part is one array of a file.
type part struct {
	name string // without the architecture's prefix
	rows int
}

func (s slot) shape(rows int) []int {
	if s.columns == 0 {
		return []int{rows}
	}
	return []int{rows, s.columns}
}

// stored returns the shape of a part in the file.
func (s slot) stored(p part) []int {
	if s.transposed {
		return []int{s.columns, p.rows}
	}
	return s.shape(p.rows)
}

// flip goes from the file's order of axes to the model's, and back.
func (s slot) flip(x *ops.Tensor) *ops.Tensor {
	if s.transposed {
		return x.Transpose(0, 1)
	}
	return x
}

func sum(sizes []int) (n int) {
	for _, size := range sizes {
		n += size
	}
	return n
}

func (s slot) rows() []int {
	rows := make([]int, len(s.parts))
	for i, p := range s.parts {
		rows[i] = p.rows
	}
	return rows
}

// A layout lists the slots of a transformer, and makes the layers that it lacks, without their Vars.
// So creating, loading and saving all follow one description.
type layout struct {
	*spec
	slots []slot
}

func (t *Transformer) slots() []slot {
	l := layout{spec: t.folder.spec}
	l.table(&t.Token, l.names.token, l.Vocab)
	if !l.tied {
		l.slots = append(l.slots, slot{v: &made(&t.Head).Weight, parts: []part{{headName, l.Vocab}}, columns: l.Width})
	}
	l.table(&t.Position, l.names.position, l.Context)
	l.table(&t.TokenType, l.names.types, l.file.TokenTypes)
	l.norm(&t.Norm, l.names.norm, l.Width)
	if t.Blocks == nil {
		t.Blocks = make([]*Block, l.Layers)
	}
	for i := range t.Blocks {
		l.block(made(&t.Blocks[i]), fmt.Sprintf("%s.%d.", l.names.block, i))
	}
	return l.slots
}

func made[T any](p **T) *T {
	if *p == nil {
		*p = new(T)
	}
	return *p
}

func (l *layout) block(b *Block, in string) {
	queries, keys := l.Heads*l.file.HeadDim, l.KVHeads*l.file.HeadDim
	qkv := []int{queries, keys, keys}
	if len(l.names.qkv) == 1 {
		qkv = []int{sum(qkv)}
	}
	l.norm(&b.Norm1, in+l.names.norm1, l.Width)
	l.projection(made(&b.QKV), in, l.names.qkv, qkv, l.Width, l.qkvBias)
	if l.qkNorm {
		l.norm(&b.QNorm, in+"self_attn.q_norm", l.file.HeadDim)
		l.norm(&b.KNorm, in+"self_attn.k_norm", l.file.HeadDim)
	}
	l.projection(made(&b.Out), in, []string{l.names.out}, []int{l.Width}, queries, l.outBias)
	l.norm(&b.Norm2, in+l.names.norm2, l.Width)
	l.projection(made(&b.Up), in, l.names.up, []int{l.Hidden, l.Hidden}, l.Width, l.feedBias)
	l.projection(made(&b.Down), in, []string{l.names.down}, []int{l.Width}, l.Hidden, l.feedBias)
}

func (l *layout) table(e **nn.Embedding, name string, rows int) {
	if name != "" {
		l.slots = append(l.slots, slot{v: &made(e).Weight, parts: []part{{name + ".weight", rows}}, columns: l.Width})
	}
}

func (l *layout) norm(layer *nn.Layer, name string, width int) {
	switch {
	case *layer != nil:
	case l.llama:
		*layer = &nn.RMSNorm{Epsilon: l.file.Epsilon}
	default:
		*layer = &nn.LayerNorm{Epsilon: l.file.Epsilon}
	}
	gain := []part{{name + ".weight", width}}
	switch n := (*layer).(type) {
	case *nn.RMSNorm:
		l.slots = append(l.slots, slot{v: &n.Weight, parts: gain, gain: true})
	case *nn.LayerNorm:
		l.slots = append(l.slots, slot{v: &n.Weight, parts: gain, gain: true}, slot{v: &n.Bias, parts: []part{{name + ".bias", width}}})
	default:
		panic(&ops.Error{Op: "Save", Reason: fmt.Sprintf("%s is a %T, which the architecture does not have", name, n)})
	}
}

func (l *layout) projection(p *Projection, in string, names []string, rows []int, columns int, bias bool) {
	parts := func(suffix string) (all []part) {
		for i, name := range names {
			all = append(all, part{in + name + suffix, rows[i]})
		}
		return all
	}
	l.slots = append(l.slots, slot{v: &p.Weight, parts: parts(".weight"), columns: columns, transposed: l.transposed, projection: p})
	if bias {
		l.slots = append(l.slots, slot{v: &p.Bias, parts: parts(".bias")})
	}
}
