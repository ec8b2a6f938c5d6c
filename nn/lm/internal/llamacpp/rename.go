package llamacpp

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/gguf"
)

// rename returns weights as a GGUF file has them.
func (a *architecture) rename(weights []gguf.Entry, headDim int) ([]gguf.Entry, error) {
	patterns := map[string]string{"model.layers.#.mlp.gate": "blk.#.ffn_gate_inp"} // Transformers 5 calls Mixtral's so.
	for theirs, ours := range a.names {
		patterns[ours] = theirs
	}
	var all []gguf.Entry
	stacks := map[string][]gguf.Entry{}
	for _, e := range weights {
		p := parse(strings.TrimPrefix(e.Name, "language_model."))
		pattern, known := patterns[p.pattern]
		switch e.Name = p.as(pattern); {
		case strings.HasSuffix(p.pattern, ".experts.gate_up_proj"):
			all = append(all, half(e, p.as("blk.#.ffn_gate_exps.weight"), 0), half(e, p.as("blk.#.ffn_up_exps.weight"), 1))
			continue
		case strings.HasSuffix(p.pattern, ".experts.down_proj"):
			e.Name = p.as("blk.#.ffn_down_exps.weight")
		case !known:
			return nil, cannotHold("the weight %s", p.as(p.pattern))
		case p.expert != "":
			if stacks[e.Name] = append(stacks[e.Name], e); len(stacks[e.Name]) > 1 {
				continue
			}
		case a.isShifted(pattern):
			e = mapped(e, func(data []byte) []byte { return shift(data, 1) })
		case a.isRotated(pattern):
			e = interleave(e, headDim)
		}
		all = append(all, e)
	}
	for i, e := range all {
		if experts := stacks[e.Name]; experts != nil {
			all[i] = stack(experts)
		}
	}
	if named := func(name string) int { return slices.IndexFunc(all, func(e gguf.Entry) bool { return e.Name == name }) }; a.headed && named("output.weight") < 0 {
		head := all[named("token_embd.weight")]
		head.Name = "output.weight"
		all = append(all, head)
	}
	return all, nil
}

func mapped(e gguf.Entry, change func([]byte) []byte) gguf.Entry {
	return gguf.Entry{Tensor: e.Tensor, Data: func() ([]byte, error) {
		data, err := e.Data()
		if err != nil {
			return nil, err
		}
		return change(data), nil
	}}
}

func interleave(e gguf.Entry, headDim int) gguf.Entry {
	return mapped(e, func(data []byte) []byte {
		moved, size := make([]byte, len(data)), len(data)/e.Shape[0]
		for row := range e.Shape[0] {
			copy(moved[interleavedRow(row, headDim)*size:], data[row*size:][:size])
		}
		return moved
	})
}

// half returns the first or the second half of each expert's rows.
func half(e gguf.Entry, name string, which int) gguf.Entry {
	e.Name, e.Shape = name, []int{e.Shape[0], e.Shape[1] / 2, e.Shape[2]}
	return mapped(e, func(data []byte) (halves []byte) {
		for expert := range slices.Chunk(data, len(data)/e.Shape[0]) {
			halves = append(halves, expert[which*len(expert)/2:][:len(expert)/2]...)
		}
		return halves
	})
}

// stack joins the matrices of the experts, which are in order.
func stack(experts []gguf.Entry) gguf.Entry {
	t := experts[0].Tensor
	t.Shape = append([]int{len(experts)}, t.Shape...)
	return gguf.Entry{Tensor: t, Data: func() (all []byte, err error) {
		for i, e := range experts {
			data, err := e.Data()
			if err != nil {
				return nil, fmt.Errorf("expert %d: %w", i, err)
			}
			all = append(all, data...)
		}
		return all, nil
	}}
}
