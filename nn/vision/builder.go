package vision

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weft-ml/weft/internal/files/tensorfile"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/stored"
	"github.com/weft-ml/weft/ops"
)

// A builder makes layers of the arrays in a file, so a config alone never allocates anything. It notes what
// does not fit, and leaves those weights nil. Names lack the prefix of the backbone, which a file may have.
type builder struct {
	*folder
	file   tensorfile.File
	rng    *ops.RNG
	unused map[string]string // names in the file, by ours

	problems nn.StateError
	err      error
}

func newBuilder(file tensorfile.File, f *folder, rng *ops.RNG) *builder {
	b := &builder{folder: f, file: file, rng: rng, unused: map[string]string{}}
	for _, name := range file.Names() {
		short := f.family.renames.Replace("." + strings.TrimPrefix(name, f.modelType+"."))[1:]
		if b.has(short) {
			b.problems.Unexpected = append(b.problems.Unexpected, b.unused[short])
		}
		b.unused[short] = name
	}
	return b
}

func (b *builder) has(name string) bool {
	_, ok := b.unused[name]
	return ok
}

// rows returns the first size of a matrix, or 0 if it is empty or none.
func (b *builder) rows(name string) int {
	if _, shape, _ := b.file.Describe(b.unused[name]); len(shape) == 2 && shape[1] > 0 {
		return shape[0]
	}
	return 0
}

// checkLayers returns an error unless the file has arrays enough for a config's number of layers.
func (b *builder) checkLayers(key string, n int) error {
	if n < 1 || n > len(b.unused) {
		return fmt.Errorf("%s has %d, and the weights have %d arrays left for those layers", key, n, len(b.unused))
	}
	return nil
}

// read returns an array as a Var of the given type.
func (b *builder) read(name string, dtype ops.DType, shape []int, options ...ops.VarOption) *ops.Var {
	inFile, found := b.unused[name]
	delete(b.unused, name)
	switch have, haveShape, err := b.file.Describe(inFile); {
	case !found:
		b.problems.Missing = append(b.problems.Missing, name)
	case err != nil:
		b.problems.Mismatched = append(b.problems.Mismatched, err.Error())
	case !slices.Equal(haveShape, shape) || have.IsFloat() != dtype.IsFloat() || have.Size() == 1:
		b.problems.Mismatched = append(b.problems.Mismatched, fmt.Sprintf("%s is %v%v instead of %v%v", inFile, have, haveShape, dtype, shape))
	case b.err == nil:
		var t *ops.Tensor
		if t, b.err = stored.Tensor(b.dev, b.file, inFile); b.err != nil {
			return nil
		}
		defer t.Free()
		v := ops.NewVar(t.Cast(dtype), options...)
		v.SetName(inFile)
		b.err = v.Err()
		return v
	}
	return nil
}

func (b *builder) weight(name string, shape ...int) *ops.Var { return b.read(name, b.dtype, shape) }

func (b *builder) linear(name string, in, out int, bias bool) *nn.Linear {
	l := &nn.Linear{Weight: b.weight(name+".weight", out, in)}
	if bias {
		l.Bias = b.weight(name+".bias", out)
	}
	return l
}

func (b *builder) layerNorm(name string, width int, epsilon float64) *nn.LayerNorm {
	return &nn.LayerNorm{Weight: b.weight(name+".weight", width), Bias: b.weight(name+".bias", width), Epsilon: epsilon}
}

// conv returns a convolution with no bias, whose weight has the given shape.
func (b *builder) conv(name string, shape []int, options ...nn.Option) *nn.Conv {
	c := nn.NewConv2d(ops.NewRNG(b.dev, 0), 1, 1, 1, append(options, nn.WithoutBias())...)
	c.Weight.Free()
	c.Weight = b.weight(name+".weight", shape...)
	return c
}

func (b *builder) batchNorm(name string, channels int) *nn.BatchNorm {
	n := nn.NewBatchNorm2d(b.dev, 1, nn.WithoutAffine())
	n.Weight, n.Bias = b.weight(name+".weight", channels), b.weight(name+".bias", channels)
	n.RunningMean = b.read(name+".running_mean", b.dtype, []int{channels}, ops.WithoutPrevious())
	n.RunningVar = b.read(name+".running_var", b.dtype, []int{channels}, ops.WithoutPrevious())
	if count := name + ".num_batches_tracked"; b.has(count) { // PyTorch does without it too.
		n.NumBatchesTracked = b.read(count, ops.I64, nil, ops.WithoutPrevious())
	}
	return n
}

// finish returns what went wrong, which includes any array that no layer took.
func (b *builder) finish() error {
	p := &b.problems
	if p.Unexpected = slices.AppendSeq(p.Unexpected, maps.Values(b.unused)); len(p.Missing)+len(p.Unexpected)+len(p.Mismatched) == 0 {
		return b.err
	}
	slices.Sort(p.Unexpected)
	return cmp.Or(b.err, fmt.Errorf("with its %s, %w", configName, p))
}
