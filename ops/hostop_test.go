package ops_test

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

func TestHostIsLazyAndCompilesOnce(t *testing.T) {
	dev, err := weft.Open("auto")
	testenv.Must(t, err)
	defer dev.Close()
	x := ops.FromSlice(dev, []int32{1, 2, 3, 4, 5, 6}, 2, 3)
	const rounds = 5
	for round := range rounds {
		calls := 0
		out := ops.Host(ops.HostOp{
			Name: "Shift",
			Results: func(in []*ops.Tensor) []*ops.Tensor {
				return []*ops.Tensor{in[1], in[0], ops.Zeros(dev, ops.Bool)}
			},
			Run: func(in []array.Array) ([]array.Array, error) {
				calls++
				values, err := array.ToSlice[int](in[0])
				for i := range values {
					values[i] += round
				}
				return []array.Array{in[1], array.FromSlice(values, in[0].Shape...), array.FromSlice([]bool{true}, []int{}...)}, err
			},
		}, x.Transpose(0, 1).Narrow(0, 1, 2), ops.Zeros(dev, ops.F32, 0))
		runtime.GC()
		early := calls
		got, err := ops.ToSlice[int](ops.Where(out[2], out[1], 0).Sub(round))
		if want := []int{2, 5, 3, 6}; err != nil || !slices.Equal(got, want) || early != 0 || calls != 1 {
			t.Errorf("round %d: got %v, %v after %d and %d calls, want %v after 0 and 1", round, got, err, early, calls, want)
		}
	}
	if s := dev.Stats(); s.PlanMisses != 1 || dev.Info().Synchronous != (s.Fallbacks == 0) {
		t.Errorf("%d plans and %d fallbacks on %v", s.PlanMisses, s.Fallbacks, dev)
	}
}

func TestHostReportsWhatItsFunctionGetsWrong(t *testing.T) {
	dev, err := weft.Open("auto")
	testenv.Must(t, err)
	defer dev.Close()
	x := ops.Ones(dev, ops.F32, 2)
	for says, run := range map[string]func([]array.Array) ([]array.Array, error){
		"Mine: no luck":        func([]array.Array) ([]array.Array, error) { return nil, errors.New("no luck") },
		"Mine: panic: ouch":    func([]array.Array) ([]array.Array, error) { panic("ouch") },
		"2 results instead":    func(in []array.Array) ([]array.Array, error) { return append(in, in...), nil },
		"and not of shape [2]": func([]array.Array) ([]array.Array, error) { return []array.Array{array.FromSlice([]int{1})}, nil },
	} {
		y := ops.Host(ops.HostOp{Name: "Mine", Run: run}, x)[0]
		if err := ops.Try(func() { ops.Pullback(y, x, x) }); err == nil || !strings.Contains(err.Error(), "no gradient") {
			t.Errorf("the gradient: got %v", err)
		}
		if _, err := ops.ToBytes(y); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}
