package conformance

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/conformance/internal/judge"
	"github.com/weft-ml/weft/conformance/internal/oracle"
	"github.com/weft-ml/weft/conformance/internal/program"
	"github.com/weft-ml/weft/fft"
	"github.com/weft-ml/weft/ops"
)

// vocabulary returns all that the rows of the table call and name.
func vocabulary() oracle.Vocabulary {
	v := oracle.Vocabulary{}
	for _, r := range table {
		v[r.name()] = r.fn
	}
	for _, fn := range []any{
		ops.Eval, ops.ToBytes, autograd.Grad, ops.IgnoreIndex, ops.LabelSmoothing,
		ops.Stride, ops.Padding, ops.SamePadding, ops.OutputPadding, ops.Dilation, ops.Groups, ops.CeilMode, ops.ExcludePadding,
		ops.OutputSize, ops.BagOffsets, ops.BagWeights, ops.BagPadding,
		fft.Length, fft.Axis, fft.WithNorm, fft.HopLength, fft.Window, fft.WithoutCentering, fft.ZeroPadding, fft.TwoSided,
		ops.Causal, ops.Mask, ops.KeyLength, ops.Scale, ops.SlidingWindow, ops.SoftCap, ops.PackedSequences, ops.PageTable,
	} {
		v[program.Name(fn)] = fn
	}
	for _, fn := range linalgOptions {
		v[program.Name(fn)] = fn
	}
	for _, x := range slices.Concat(list(allTypes), list(interpolations), args(nil, true, false, dev, keep, biased, ascending, descending)) {
		v[program.Text(x)] = x
	}
	for _, x := range slices.Concat(gridPaddings, bagModes, norms, sides, reductions, quantileMethods) {
		v[program.Text(x)] = x
	}
	return v
}

var storedAnswers = sync.OnceValues(func() (map[string][]oracle.Case, error) {
	cases, err := vocabulary().Stored()
	byOp := map[string][]oracle.Case{}
	for _, c := range cases {
		byOp[c.Op] = append(byOp[c.Op], c)
	}
	return byOp, err
})

// oracleProperty compares an operation with PyTorch, which finds a formula that is wrong on every
// backend. That needs only the reference; a few cases suffice to show that the target concurs.
func (r row) oracleProperty() property {
	answers, err := storedAnswers()
	cases := answers[r.name()]
	return property{name: "oracle/" + r.name(), cases: 2, limit: max(len(cases), 1), try: func(b *bench, c trial) error {
		if err != nil || len(cases) == 0 {
			return cmp.Or(err, errors.New("no answers of PyTorch are stored for it"))
		}
		b.probe.Guard = true
		return b.matches(cases[(int(b.seed%1000)+c.index)%len(cases)])
	}}
}

// matches checks that the target gives PyTorch's outputs.
func (b *bench) matches(c oracle.Case) error {
	// PyTorch's formulas cancel in places, as that of GELU does for negative numbers.
	const slack = 64
	if err := b.compare(b.target, judge.Trial{Program: c.Program, Want: c.Want, Slack: slack}); err != nil {
		return fmt.Errorf("unlike PyTorch: %w\n\n%s", err, indented(c.Program))
	}
	return nil
}
