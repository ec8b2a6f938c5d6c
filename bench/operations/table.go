package main

import (
	"slices"

	"github.com/weft-ml/weft/ops"
)

// table lists the families of operations, each of which has a file.
func table() []row {
	return slices.Concat(
		pictures(), sound(), layers(),
		elementwise(),
		indexing(),
		reductions(),
	)
}

// A row is one operation at one size, in both libraries.
type row struct {
	name     string
	inputs   []input
	torch    string // a Python expression of the inputs x[0], x[1]…, with torch, F and torchvision in scope
	weft     func(x []*ops.Tensor) (*ops.Tensor, error)
	backward bool // whether it is timed a second time, with its gradients
}

// op returns the row of an operation that has a gradient.
func op(name, torch string, weft func(x []*ops.Tensor) *ops.Tensor, inputs ...input) row {
	return row{name, inputs, torch, func(x []*ops.Tensor) (*ops.Tensor, error) { return weft(x), nil }, true}
}

// forward returns r without its gradients.
func (r row) forward() row {
	r.backward = false
	return r
}

// An input says how an operand is drawn.
type input struct {
	Kind  string  `json:"kind"` // "filters" are normal, and PyTorch keeps them channels-last
	Lo    float64 `json:"lo"`
	Hi    float64 `json:"hi"`
	Shape []int   `json:"shape"`
	BF16  bool    `json:"bf16"` // whether a normal one is rounded to that
}

// normal is standard normal F32.
func normal(shape ...int) input { return input{Kind: "normal", Shape: shape} }

// uniform is F32 in [lo, hi).
func uniform(lo, hi float64, shape ...int) input { return input{"uniform", lo, hi, shape, false} }

// ascending is standard normal F32, sorted along the last axis.
func ascending(shape ...int) input { return input{Kind: "ascending", Shape: shape} }

// integers is I64 in [lo, hi).
func integers(lo, hi int, shape ...int) input {
	return input{"integers", float64(lo), float64(hi), shape, false}
}

// mask is Bool, and true with probability p.
func mask(p float64, shape ...int) input { return input{Kind: "mask", Hi: p, Shape: shape} }

func (in input) draw(rng *ops.RNG) *ops.Tensor {
	switch in.Kind {
	case "uniform":
		return rng.Rand(ops.F32, in.Shape...).Mul(in.Hi - in.Lo).Add(in.Lo)
	case "ascending":
		sorted, _ := rng.RandN(ops.F32, in.Shape...).Sort(-1, ops.Ascending)
		return sorted
	case "integers":
		return rng.RandInt(int(in.Lo), int(in.Hi), in.Shape...)
	case "mask":
		return rng.Bernoulli(in.Hi, in.Shape...)
	}
	if in.BF16 {
		return rng.RandN(ops.BF16, in.Shape...)
	}
	return rng.RandN(ops.F32, in.Shape...)
}
