package conformance

import (
	"math/rand/v2"
	"slices"

	"pgregory.net/rapid"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/conformance/internal/program"
	"github.com/weft-ml/weft/ops"
)

// A gen writes one random program. Whatever has a simplest form, such as a size, is drawn from
// rapid, so that it shrinks towards that form.
type gen struct {
	t *rapid.T
	style
	salt    uint64 // varies the data, and the choices that have no simplest form
	program program.Program

	// sketch makes each call on tensors of zeros, and never looks at them, to learn its shapes.
	sketch *program.Frame
	next   program.Ref

	dtype   ops.DType // of the operands of the operation being drawn
	pool    []tensor  // results that later statements may use; empty outside random graphs
	subject *tensor   // the one of them that the next operation starts from
}

// A style is what sets the programs of one property apart.
type style struct {
	sizes  []int // for an axis, simplest first
	limit  int   // on the elements of an input, roughly
	fill   bool  // whether to come close to that limit
	rank   int   // of a first operand, where the operation allows it; 0 for any
	data   texture
	views  bool // whether inputs come by way of views
	rounds int

	stretch int // what a model adds to the sizes of its batch

	forOracle bool // it draws no random numbers, of which PyTorch would draw others
}

// Sizes crowd around the widths of vectors, warps, tiles and the blocks of split reductions.
var (
	tinySizes  = []int{1, 2, 3, 4, 5, 2, 3, 4}
	graphSizes = []int{1, 2, 3, 4, 5, 6, 8, 4, 3, 2, 7, 9, 12, 16, 17, 32, 33}
	edgeSizes  = []int{1, 2, 3, 0, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 127, 128, 129, 255, 256, 257}
	resizings  = [][]int{{2, 3, 4, 2, 3, 1, 6}, {5, 2, 3, 5, 2, 1, 8}, {3, 7, 2, 3, 7, 1, 17}}
	largeSizes = []int{
		1, 2, 3, 8, 13, 32, 47, 64, 72, 96, 127, 128, 129, 200, 256, 257, 384, 511, 520, 768, 1023, 1024, 1025,
		2056, 4096, 4099, 8200, 16384, 20001, 32769, 65536, 70001, 131080,
	}
)

// A tensor is a result with its type and shape.
type tensor = program.Result

// A call is a function with its arguments.
type call = program.Call

func apply(fn any, args ...any) call { return call{Func: fn, Args: args} }

// generator returns the source of the programs that write makes in a style.
func generator(s style, salt uint64, write func(*gen)) *rapid.Generator[program.Program] {
	return rapid.Custom(func(t *rapid.T) program.Program {
		dev := ops.NewDevice(cpu.Reference(), ops.WithoutOptimization())
		defer dev.Close()
		g := &gen{t: t, style: s, salt: salt, sketch: program.NewFrame(dev), dtype: ops.F32}
		g.program.Rounds = max(s.rounds, 1)
		g.oneIn(2) // rapid insists on a draw
		// A call that is refused ends the program, which then fails there when it is run.
		_ = ops.Try(func() { write(g) })
		return g.program.Live()
	})
}

// between draws a number from lo to hi.
func (g *gen) between(lo, hi int) int { return lo + rapid.IntRange(0, hi-lo).Draw(g.t, "") }

// oneIn is true about once in n times, for n a power of two.
func (g *gen) oneIn(n int) bool {
	return n == 1 || rapid.Bool().Draw(g.t, "") && g.oneIn(n/2)
}

// pick draws one of the options. Rapid favours a few, and the salt decides which, so that one
// program often repeats a choice while all programs together choose evenly.
func pick[T any](g *gen, options ...T) T {
	n := len(options)
	return options[rand.New(rand.NewPCG(g.salt, uint64(n)<<32|uint64(g.between(0, 1<<12)))).IntN(n)]
}

// shuffled draws an order of 0 to n-1.
func (g *gen) shuffled(n int) []int {
	order := make([]int, n)
	for i := range order {
		j := i - g.between(0, i)
		order[i], order[j] = order[j], i
	}
	return order
}

// size draws the size of an axis, from least to most.
func (g *gen) size(least, most int) int {
	fit := slices.DeleteFunc(slices.Clone(g.sizes), func(n int) bool { return n < least || n > most })
	if len(fit) == 0 {
		return least
	}
	return fit[g.between(0, len(fit)-1)]
}

// box draws rank sizes of at least least, whose product is within limit.
func (g *gen) box(rank, least, limit int) []int {
	shape := make([]int, rank)
	for i, axis := range g.shuffled(rank) {
		from := least
		if g.fill && i == rank-1 {
			from = max(least, min(limit/6, slices.Max(g.sizes)))
		}
		// Unless the limit is to be filled, one axis seldom takes the room of all that follow.
		most := limit
		if !g.fill && !g.oneIn(4) {
			most = max(limit>>(2*(rank-1-i)), min(limit, 3))
		}
		shape[axis] = g.size(from, most)
		limit /= max(shape[axis], 1)
	}
	return shape
}

// axis draws an axis of x, and returns it also as it is to be written, maybe from the end.
func (g *gen) axis(x tensor) (axis, written int) {
	axis = len(x.Shape) - 1 - g.between(0, len(x.Shape)-1)
	if g.oneIn(2) {
		return axis, axis - len(x.Shape)
	}
	return axis, axis
}

// emit appends a statement, and returns its results.
func (g *gen) emit(c call) []tensor {
	g.program.Statements = append(g.program.Statements, program.Statement{Call: c, Effect: true})
	values, _ := g.sketch.Call(c) // Zeros may well be bad data.
	s := g.last()
	s.Effect = false
	for _, v := range values {
		s.Results = append(s.Results, g.define(v))
	}
	return s.Results
}

// define names a value of the sketch.
func (g *gen) define(v any) tensor {
	r := tensor{Ref: g.next}
	if t, ok := v.(*ops.Tensor); ok {
		r.DType, r.Shape = t.DType(), t.Shape()
	}
	g.sketch.Values[r.Ref] = v
	g.next++
	return r
}

func (g *gen) last() *program.Statement { return &g.program.Statements[len(g.program.Statements)-1] }

// do appends a call with one result. Among args, a tensor stands for itself and a list for its elements.
func (g *gen) do(fn any, args ...any) tensor { return g.emit(apply(fn, flatten(args)...))[0] }

// effect appends a call that evaluates something.
func (g *gen) effect(fn any, args ...any) {
	g.program.Statements = append(g.program.Statements, program.Statement{Call: apply(fn, flatten(args)...), Effect: true})
}

// read makes x an output.
func (g *gen) read(x tensor, exact bool) {
	g.program.Statements = append(g.program.Statements, program.NewRead(x.Ref, exact))
}

func flatten(args []any) (flat []any) {
	for _, arg := range args {
		switch arg := arg.(type) {
		case tensor:
			flat = append(flat, arg.Ref)
		case call:
			flat = append(flat, apply(arg.Func, flatten(arg.Args)...))
		case []any:
			flat = append(flat, flatten(arg)...)
		case []int:
			flat = append(flat, list(arg)...)
		case []tensor:
			flat = append(flat, flatten(list(arg))...)
		default:
			flat = append(flat, arg)
		}
	}
	return flat
}

func list[T any](items []T) []any {
	out := make([]any, len(items))
	for i, item := range items {
		out[i] = item
	}
	return out
}

// with returns a copy of shape with one axis set to size.
func with(shape []int, axis, size int) []int {
	return slices.Replace(slices.Clone(shape), axis, axis+1, size)
}
