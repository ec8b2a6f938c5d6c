package lm

import (
	"cmp"
	"math"

	"github.com/weft-ml/weft/ops"
)

// A choice says what a step does with its logits. Each kind can do what those before it do.
type choice byte

const (
	noChoice   choice = iota // The step only reads a part of a prompt.
	likeliest                // The device takes the highest.
	drawn                    // It draws among the tokens in their own order,
	ranked                   // or sorts them first, for top-k and top-p.
	hostChoice               // The host reads them all.
)

func (c choice) draws() bool { return c == drawn || c == ranked }

// choice returns the kind that s needs. Only a device that draws does so: for a batch, a GPU takes less time over that than over
// sending the logits, and the next step need not wait for the host.
func (s *sampler) choice(deviceDraws bool) choice {
	switch {
	case s.Penalty != 1 || s.NGram > 0 || s.counts != nil || len(s.bias)+len(s.Suppress)+len(s.SuppressFirst) > 0 || s.logProbs || s.guide != nil:
		return hostChoice
	case !s.Sample:
		return likeliest
	case !deviceDraws:
		return hostChoice
	case s.TopK > 0 || s.TopP < 1:
		return ranked
	}
	return drawn
}

// The columns of the settings by which a device chooses.
const (
	choiceColumn = iota
	coldnessColumn
	topKColumn
	topPColumn
	minPColumn
	uniformColumn
	choiceColumns
)

// choiceSettings returns a row for each text, and then rows of zeros.
func choiceSettings(texts []*text, rows int) []float32 {
	all := make([]float32, rows*choiceColumns)
	for i, t := range texts {
		s, row := t.sampler, all[i*choiceColumns:]
		if row[choiceColumn] = float32(s.choice(true)); !s.Sample {
			continue
		}
		row[coldnessColumn] = float32(min(max(1/s.Temperature, 0x1p-126), math.MaxFloat32))
		row[topKColumn], row[topPColumn], row[minPColumn] = float32(cmp.Or(s.TopK, math.MaxInt32)), float32(s.TopP), float32(s.MinP)
		if row[uniformColumn] = float32(s.uniform(0)); t.flying {
			row[uniformColumn] = float32(s.uniform(1))
		}
	}
	return all
}

// choose returns a token, or notFinite, for each row of logits. It draws as [settings.draw] does, by settings [rows, choiceColumns].
func (c choice) choose(logits, settings *ops.Tensor) *ops.Tensor {
	top, ids := logits.Max(1), logits.ArgMax(1)
	column := func(i int) *ops.Tensor { return settings.Narrow(1, i, 1) }
	weigh := func(x *ops.Tensor) *ops.Tensor { return x.Sub(top.Unsqueeze(1)).Mul(column(coldnessColumn)).Exp() }
	// draw puts the place at which the sum of the weights passes the uniform share of their total in the rows of a kind.
	draw := func(kind choice, weights *ops.Tensor, id func(place *ops.Tensor) *ops.Tensor) {
		weights = ops.Where(weights.Ge(column(minPColumn)), weights, 0)
		sums := weights.CumSum(1)
		passed := sums.Gt(sums.Narrow(1, -1, 1).Mul(column(uniformColumn))).And(weights.Gt(0))
		ids = ops.Where(settings.Select(1, choiceColumn).Eq(int(kind)).And(passed.Any(1)), id(passed.Cast(ops.F32).ArgMax(1)), ids)
	}
	if c.draws() {
		draw(drawn, weigh(logits), func(place *ops.Tensor) *ops.Tensor { return place })
	}
	if c == ranked {
		sorted, order := logits.Sort(1, ops.Descending)
		rank := ops.Arange(logits.Device(), ops.F32, 0, logits.Size(1), 1)
		weights := ops.Where(rank.Lt(column(topKColumn)), weigh(sorted), 0)
		sums, topP := weights.CumSum(1), column(topPColumn)
		inNucleus := sums.Sub(weights).Lt(sums.Narrow(1, -1, 1).Mul(topP)).Or(topP.Eq(1)) // An empty one leaves the likeliest.
		draw(ranked, ops.Where(inNucleus, weights, 0), func(place *ops.Tensor) *ops.Tensor { return order.Gather(1, place.Unsqueeze(1)).Squeeze(1) })
	}
	return ops.Where(top.IsFinite(), ids, notFinite)
}
