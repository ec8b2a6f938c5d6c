package conformance

import (
	"slices"

	"github.com/weft-ml/weft/conformance/internal/program"
	"github.com/weft-ml/weft/ops"
)

// A row is one operation. Every property draws its cases from the rows.
type row struct {
	fn     any         // the function, or the method expression
	types  []ops.DType // that it takes, as g.dtype
	traits traits
	args   func(g *gen) []any // draws valid arguments, a method's receiver first
}

type traits uint8

const (
	exact   traits = 1 << iota // its results leave no room for rounding, nor for a zero's sign
	anyBits                    // it sums nothing, so that the order of its steps cannot cause an overflow
	tuned                      // backends have paths for it that only large sizes reach
	central                    // it has so many paths that it gets four times the cases
	random                     // PyTorch would draw other numbers
	opaque                     // its gradient is, on purpose, not its derivative

	moves = exact | anyBits
)

var (
	floatTypes   = []ops.DType{ops.F32, ops.BF16, ops.F64, ops.F16}
	integerTypes = []ops.DType{ops.I32, ops.I64, ops.U8, ops.U32}
	indexTypes   = []ops.DType{ops.I32, ops.I64}
	bitTypes     = slices.Concat([]ops.DType{ops.Bool}, integerTypes)
	numberTypes  = slices.Concat(floatTypes, integerTypes)
	allTypes     = slices.Concat(floatTypes, bitTypes)
)

var table = slices.Concat(
	creationRows, randomRows, arithmeticRows, pointwiseRows, logicRows, activationRows, reductionRows, orderRows,
	pictureRows, soundRows, smallLayerRows,
	linalgRows, jacobianRows,
	specialRows, statisticsRows, subscriptRows, countedRows,
	basicViewRows, viewRows, joinRows, indexRows, productRows, layerRows, convolutionRows, poolingRows,
	sparseRows, autogradRows, []row{scanRow},
)

func (r row) name() string { return program.Name(r.fn) }

func (r row) is(t traits) bool { return r.traits&t != 0 }

// draw appends a call of the operation, and returns its results.
func (r row) draw(g *gen) []tensor { return g.emit(apply(r.fn, flatten(r.args(g))...)) }

func args(list ...any) []any { return list }

// maybe returns arg or, half of the time, no argument at all.
func (g *gen) maybe(arg any) []any {
	if g.oneIn(2) {
		return args(arg)
	}
	return nil
}

// The constants of package ops that rows pass.
var (
	dev        = program.Device{}
	keep       = program.Named{Name: "Keep", Value: ops.Keep}
	biased     = program.Named{Name: "Biased", Value: ops.Biased}
	ascending  = program.Named{Name: "Ascending", Value: ops.Ascending}
	descending = program.Named{Name: "Descending", Value: ops.Descending}

	interpolations = []program.Named{
		{Name: "Nearest", Value: ops.Nearest}, {Name: "Bilinear", Value: ops.Bilinear}, {Name: "BilinearAligned", Value: ops.BilinearAligned},
		{Name: "Bicubic", Value: ops.Bicubic}, {Name: "BicubicAligned", Value: ops.BicubicAligned},
		{Name: "BilinearAntialiased", Value: ops.BilinearAntialiased}, {Name: "BicubicAntialiased", Value: ops.BicubicAntialiased},
		{Name: "Area", Value: ops.Area}, {Name: "NearestExact", Value: ops.NearestExact},
	}
)
