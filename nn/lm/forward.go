package lm

import (
	"context"
	"errors"
	"slices"

	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/nn/internal/trace"
	"github.com/weft-ml/weft/nn/lm/internal/paged"
	"github.com/weft-ml/weft/ops"
)

// maxReplays is how many shapes of a step an engine remembers the evaluation of.
const maxReplays = 128

// The inputs of a step, after which come those of its cache.
const (
	idsInput = iota
	positionsInput
	lengthsInput
	rowsInput // the places whose logits are wanted
	cacheInputs
)

// What a step gives.
const (
	givesNothing byte = iota // It only reads a part of a prompt.
	givesLogits
	givesChoices
)

// forward evaluates a pass over the parts. Its result has a row for each text that it reads to the end, and then any padding: the logits,
// or if greedy, the choice or notFinite. A step with the shapes of an earlier one is replayed, and builds no graph.
func (e *engine) forward(batch []*text, parts []paged.Part, greedy bool) (*ops.Tensor, error) {
	m, row := batch[0].call.model, e.cache.NewRow(parts)
	indices, gives := e.indices(batch, parts, row), givesLogits
	if len(indices[rowsInput].Values) == 0 {
		gives = givesNothing
	} else if greedy {
		gives = givesChoices
	}
	key, in := []byte{gives}, make([]*ops.Tensor, len(indices))
	for i, index := range indices {
		key, in[i] = graph.AppendInts(key, index.Shape), ops.FromSlice(m.Device(), index.Values, index.Shape...)
	}
	var err error
	if in[idsInput], err = e.flight.fill(in[idsInput]); err != nil {
		return nil, err
	}

	results, err := e.replays[string(key)].Run(m.Device(), in)
	if results == nil && err == nil {
		for i, index := range indices {
			in[i] = trace.StandIn(in[i], index.Limit)
		}
		var replay *trace.Replay
		if results, replay, err = e.record(batch, row, in, gives); replay != nil && !e.foreign {
			if e.replays == nil || len(e.replays) == maxReplays {
				e.replays = map[string]*trace.Replay{}
			}
			e.replays[string(key)] = replay
		}
	}
	if err != nil {
		return nil, err
	}
	return results[0], nil
}

// indices returns the inputs of a step.
func (e *engine) indices(batch []*text, parts []paged.Part, row paged.Row) []paged.Index {
	var rows []int32
	for i, end := range row.Ends() {
		if parts[i].N == batch[i].missing() {
			rows = append(rows, int32(end-1))
		}
	}
	rows = append(rows, make([]int32, e.cache.Padded(len(rows))-len(rows))...)
	c, shape := batch[0].call.model.Config(), []int{1, row.Len()}
	return append([]paged.Index{
		idsInput:       {Values: row.Spread(0, func(i, at int) int { return batch[i].tokens[at] }), Shape: shape, Limit: c.Vocab},
		positionsInput: {Values: row.Spread(0, func(_, at int) int { return at }), Shape: shape, Limit: c.Context},
		lengthsInput:   {Values: row.Spread(1, func(i, at int) int { return max(at+1, batch[i].prompt) }), Shape: shape},
		rowsInput:      {Values: rows, Shape: []int{len(rows)}, Limit: row.Len()},
	}, e.cache.Route(row)...)
}

// record builds the graph of a step on stand-ins for its inputs, and evaluates it.
func (e *engine) record(batch []*text, row paged.Row, in []*ops.Tensor, gives byte) ([]*ops.Tensor, *trace.Replay, error) {
	m := batch[0].call.model
	p := m.NewPass(ops.Causal())
	p.Cache, p.Positions, p.Lengths = e.cache.NewStep(row, in[cacheInputs:]), in[positionsInput], in[lengthsInput]
	if row.IsPacked() {
		m.pace(company{context.Background(), batch}, p)
	}
	defer p.pacer.free()
	x := m.Run(p, in[idsInput]).Squeeze(0)
	switch {
	case p.pacer.err != nil:
		return nil, nil, p.pacer.err
	case gives == givesNothing:
		return trace.Record(in, []*ops.Tensor{x.Select(0, 0)})
	}
	if x = m.Logits(x.IndexSelect(0, in[rowsInput])).Cast(ops.F32); gives == givesChoices {
		x = ops.Where(x.Max(1).IsFinite(), x.ArgMax(1), notFinite)
	}
	return trace.Record(in, []*ops.Tensor{x})
}

var errNobodyWaits = errors.New("all the callers of a step have left")

// company is a context for a pacer, which ends once none of its texts is wanted.
type company struct {
	context.Context
	texts []*text
}

func (c company) Err() error {
	if slices.ContainsFunc(c.texts, func(t *text) bool { return !t.gone() }) {
		return nil
	}
	return errNobodyWaits
}
