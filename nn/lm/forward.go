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

// The inputs of a step, after which come those of its cache and, if it draws, its settings for that.
const (
	idsInput = iota
	positionsInput
	lengthsInput
	rowsInput // the places whose logits are wanted
	cacheInputs
)

// forward evaluates a pass over the parts. Its result has a row for each text that is ready, having been read to its end, and then any
// padding: the chosen token, or for the host's choice, the logits. A step with the shapes of an earlier one is replayed, and builds no graph.
func (e *engine) forward(batch []*text, parts []paged.Part, ready []*text, kind choice) (*ops.Tensor, error) {
	m, row := batch[0].call.model, e.cache.NewRow(parts)
	indices := e.indices(batch, parts, row)
	key, in := []byte{byte(kind)}, make([]*ops.Tensor, len(indices), len(indices)+1)
	for i, index := range indices {
		key, in[i] = graph.AppendInts(key, index.Shape), ops.FromSlice(m.Device(), index.Values, index.Shape...)
	}
	if rows := len(indices[rowsInput].Values); kind.draws() {
		in, indices = append(in, ops.FromSlice(m.Device(), choiceSettings(ready, rows), rows, choiceColumns)), append(indices, paged.Index{})
	}
	var err error
	if in[idsInput], err = e.flight.fill(in[idsInput], m.Config().Vocab); err != nil {
		return nil, err
	}

	results, err := e.replays[string(key)].Run(m.Device(), in)
	if results == nil && err == nil {
		for i, index := range indices {
			in[i] = trace.StandIn(in[i], index.Limit)
		}
		var replay *trace.Replay
		if results, replay, err = e.record(batch, row, in, kind); replay != nil && !e.foreign {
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
func (e *engine) record(batch []*text, row paged.Row, in []*ops.Tensor, kind choice) ([]*ops.Tensor, *trace.Replay, error) {
	m := batch[0].call.model
	routes, settings := in[cacheInputs:], in[len(in)-1]
	if kind.draws() {
		routes = routes[:len(routes)-1]
	}
	p := m.NewPass(ops.Causal())
	p.Cache, p.Positions, p.Lengths = e.cache.NewStep(row, routes), in[positionsInput], in[lengthsInput]
	if row.IsPacked() {
		m.pace(company{context.Background(), batch}, p)
	}
	defer p.pacer.free()
	x := m.Run(p, in[idsInput]).Squeeze(0)
	switch {
	case p.pacer.err != nil:
		return nil, nil, p.pacer.err
	case kind == noChoice:
		return trace.Record(in, []*ops.Tensor{x.Select(0, 0)})
	}
	if x = m.Logits(x.IndexSelect(0, in[rowsInput])).Cast(ops.F32); kind != hostChoice {
		x = kind.choose(x, settings)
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
