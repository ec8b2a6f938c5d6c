package ops_test

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/ops"
)

var spelledOut = regexp.MustCompile(`^[a-zA-Z]*(,[a-zA-Z]*)*->[a-zA-Z]*$`)

// Any equation gives a mistake or a result. Where it names every axis, that is the sum which it spells.
func FuzzEinsum(f *testing.F) {
	for _, spec := range []string{"bij,bjk->bik", "ii->i", "ij,j,k->ki", "...ij, ...j", "i...i->...", "aB,Ba", ",->", "i->ii"} {
		f.Add(spec, uint8(1))
	}
	dev := ops.NewDevice(cpu.New())
	f.Cleanup(func() { dev.Close() })
	f.Fuzz(func(t *testing.T, spec string, unnamed uint8) {
		left, right, _ := strings.Cut(spec, "->")
		lists := strings.Split(left, ",")
		if len(left) > 14 {
			t.Skip("too many terms to add up")
		}
		var operands []ops.Value
		for _, list := range lists {
			rank := len(strings.NewReplacer(" ", "", "...", "xx"[:unnamed%3]).Replace(list))
			operands = append(operands, ops.Arange(dev, ops.F64, 1, 1+1<<rank, 1).Reshape(slices.Repeat([]int{2}, rank)...))
		}
		var y *ops.Tensor
		if ops.Try(func() { y = ops.Einsum(spec, operands...) }) != nil {
			return
		}
		got := habit{t, dev}.floats(y)
		if spelledOut.MatchString(spec) && !slices.Equal(got, sumOfProducts(lists, right)) {
			t.Errorf("%q gives %v, want %v", spec, got, sumOfProducts(lists, right))
		}
	})
}

// sumOfProducts is Einsum of operands that count up from 1, along axes of two elements.
func sumOfProducts(lists []string, result string) []float64 {
	named := map[rune]bool{}
	for _, letter := range strings.Join(lists, "") {
		named[letter] = true
	}
	letters := slices.Sorted(maps.Keys(named))
	sums := make([]float64, 1<<len(result))
	for point := range 1 << len(letters) {
		position := func(list string) (at int) {
			for _, letter := range list {
				at = 2*at + point>>slices.Index(letters, letter)&1
			}
			return at
		}
		product := 1.0
		for _, list := range lists {
			product *= float64(1 + position(list))
		}
		sums[position(result)] += product
	}
	return sums
}
