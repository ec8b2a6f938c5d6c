package conformance

import "github.com/weft-ml/weft/ops"

// Scan takes a function, which a program cannot hold. So its row is a recurrent layer that is made with one.
var scanRow = row{scan, floatTypes, tuned, func(g *gen) []any {
	sizes := g.box(2, 1, max(g.limit/4, 4))
	rows, width, steps := sizes[0], min(sizes[1], 96), g.between(0, 5)
	axis, shape := 0, []int{steps, rows, width}
	if g.oneIn(2) {
		axis, shape = 1, []int{rows, steps, width}
	}
	return args(g.like(reals, shape...), g.like(bounded, rows, width), g.like(bounded, width, width), axis, pick(g, 1, -1))
}}

// scan has a carry that is an output too, and so has a row for each step, and one that is overwritten in place.
func scan(x, first, weight *ops.Tensor, axis, direction int) []*ops.Tensor {
	options := []ops.ScanOption{ops.ScanAxis(axis)}
	if direction < 0 {
		options = append(options, ops.ScanReverse())
	}
	weight = weight.Div(weight.Size(0)) // Errors then shrink from step to step.
	last, ys := ops.Scan(func(carry, x []*ops.Tensor) (next, y []*ops.Tensor) {
		h := carry[0].Linear(weight, nil).Add(x[0]).Tanh()
		return []*ops.Tensor{h, carry[1].Add(h)}, []*ops.Tensor{h}
	}, []*ops.Tensor{first, first}, []*ops.Tensor{x}, options...)
	return append(last, ys...)
}

// layersRow is two such layers, over enough steps for the matmul between them to be cut into pieces.
var layersRow = row{layers, floatTypes, tuned, func(g *gen) []any {
	rows, width, steps := g.between(1, 8), pick(g, 3, 8, 13), g.between(32, 45)
	return args(g.like(reals, steps, rows, width), g.like(bounded, rows, width), g.like(bounded, width, width), pick(g, 1, -1))
}}

func layers(x, first, weight *ops.Tensor, direction int) []*ops.Tensor {
	below := scan(x, first, weight, 0, direction)
	return scan(below[len(below)-1].Linear(weight, nil), first, weight, 0, direction)
}

// drawScan writes a program that runs a scan, or one upon another, and the gradient.
func drawScan(g *gen) { pick(g, scanRow, layersRow).alone(ops.F32, true)(g) }
