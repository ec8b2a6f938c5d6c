package lm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// A Builder gives a [Family] the keys of config.json, and layers with their weights in them. It keeps the first error,
// and goes on with zeros and nil Vars, so a family checks none.
type Builder struct {
	Config      // the sizes, checked
	HeadDim int // the width of one head

	path string // in front of the names of weights
	run  *build
}

// A build is one call of a family's Build.
type build struct {
	*spec
	keys
	err error

	weights    *weights                     // nil if there is no file
	newVar     func(slot) (*ops.Var, error) // nil if the layers are only described
	fresh      func(name string) bool       // whether a weight is new in a model that is loaded; or nil
	dev        *ops.Device                  // likewise
	vars       []*ops.Var                   // one for each slot
	layerTypes []string
}

// In returns a Builder that puts a formatted name and a dot before the names of weights.
func (b *Builder) In(format string, args ...any) *Builder {
	inner := *b
	inner.path += fmt.Sprintf(format, args...) + "."
	return &inner
}

// Require makes it an error of config.json unless ok.
func (b *Builder) Require(ok bool, format string, args ...any) {
	if !ok {
		b.fail(fmt.Errorf(format, args...))
	}
}

// Refuse makes it an [errors.ErrUnsupported] that config.json asks for what the formatted text names.
func (b *Builder) Refuse(format string, args ...any) { b.fail(unsupported(format, args...)) }

func (b *Builder) fail(err error) { b.run.err = cmp.Or(b.run.err, err) }

// RequirePlainHeads is for a family whose heads share the width equally, and each have their own keys and values.
func (b *Builder) RequirePlainHeads() {
	b.Require(b.KVHeads == b.Heads, "%d heads cannot have %d heads of keys and values", b.Heads, b.KVHeads)
	if b.Heads*b.HeadDim != b.Width {
		b.fail(undivided(b.Width, b.Heads))
	}
}

// SetContext says how many tokens the model sees at once, if that is not its max_position_embeddings.
func (b *Builder) SetContext(n int) {
	b.Require(1 <= n && n <= maxSize, "the context is %d tokens, and must be from 1 to %d", n, maxSize)
	b.run.Context = n
}

// declare adds a slot, and returns its Var.
func (b *Builder) declare(s slot) (v *ops.Var) {
	r := b.run
	for i, p := range s.parts {
		s.parts[i].name = b.path + p.name
		b.Require(len(p.shape) == 0 || slices.Min(p.shape) > 0, "%s would have the shape %v", s.parts[i].name, p.shape)
	}
	s.fresh = r.fresh != nil && r.fresh(s.parts[0].name)
	if r.newVar != nil && r.err == nil {
		var err error
		if v, err = r.newVar(s); err == nil {
			if v.SetName(s.parts[0].name); v.Parts()[0].Storage() == 0 { // A plain Var that got no memory says so when it is read.
				err = ops.Eval(v.Tensor().Reshape(-1).Narrow(0, 0, 1))
			}
		}
		if err != nil {
			b.fail(fmt.Errorf("%s: %w", s.parts[0].name, err))
		}
	}
	r.slots, r.vars = append(r.slots, s), append(r.vars, v)
	return v
}

// Var returns the weight of that name and shape. In a new model, a vector is zeros and any other is random.
func (b *Builder) Var(name string, shape ...int) *ops.Var { return b.declare(single(name, shape...)) }

// Gain is [Builder.Var] for a vector that starts as ones.
func (b *Builder) Gain(name string, width int) *ops.Var {
	s := single(name, width)
	s.gain = true
	return b.declare(s)
}

// Has reports whether the name of any weight in the file starts so. A new model has none.
func (b *Builder) Has(start string) bool {
	return b.run.weights != nil && len(b.run.weights.under(b.path+start)) > 0
}

// Tie reports whether the file has only one of two weights, or two equal ones. They are then one, of the name to.
func (b *Builder) Tie(name, to string) bool {
	return b.run.weights == nil || b.run.weights.tie(b.path+name, b.path+to)
}

// Keep is for weights that the model does not compute with. Those whose names start so wait on the host to be saved again,
// unless the model is a [Classifier].
func (b *Builder) Keep(start string) {
	if w := b.run.weights; w != nil {
		for _, rest := range w.under(b.path + start) {
			b.run.keptNames = append(b.run.keptNames, b.path+start+rest)
		}
	}
}

// Class returns the one of the family's Classes that config.json names, or "" if it names none.
func (b *Builder) Class() string { return b.run.class }

// SaveClass has a saved folder name this class of transformers. If it is bare, as BertModel is, the weights are saved without the family's Prefix.
func (b *Builder) SaveClass(class string, bare bool) {
	b.SaveAs("architectures", []string{class})
	b.run.bare = bare
}

// SaveAs sets a key in the config.json of a saved folder.
func (b *Builder) SaveAs(key string, value any) { b.run.saved.Set(key, value) }

// finish notes where the slots' Vars lie in t, which is how Save finds them in any view or clone.
func (r *build) finish(t *Transformer) {
	for _, a := range nn.Find[*Attention](t.Blocks) {
		a.layer = len(r.caches)
		r.caches = append(r.caches, CacheShape{Heads: a.KVHeads, Dim: a.HeadDim, Window: a.Window})
	}
	if len(r.caches) == 0 && !r.family.Encoder {
		r.err = fmt.Errorf("the Blocks of the family %s have no lm.Attention in an exported field", r.Architecture)
	}
	crosses := 0
	for _, a := range nn.Find[*CrossAttention](t.Blocks) {
		a.layer, crosses = crosses, crosses+1
	}
	if r.newVar == nil {
		return
	}
	paths := map[*ops.Var]string{}
	for path, v := range nn.Find[*ops.Var](t) {
		if paths[v] = path; strings.HasPrefix(path, "blocks.") {
			r.blockWeights += v.Numel() / len(t.Blocks)
		}
	}
	for i, v := range r.vars {
		if r.slots[i].path = paths[v]; paths[v] == "" {
			r.err = cmp.Or(r.err, fmt.Errorf("the family %s asks for %s, and leaves it out of the model", r.Architecture, r.slots[i].parts[0].name))
		}
	}
}
