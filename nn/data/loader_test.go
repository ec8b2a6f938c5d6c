package data_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/ops"
)

func ExampleLoader() {
	dev := ops.NewDevice(cpu.Reference())
	defer dev.Close()
	set, _ := data.Arrays(array.FromSlice([]float32{1, 2, 3, 4, 5, 6}, 3, 2), array.FromSlice([]int{0, 1, 0}))
	for batch, err := range data.NewLoader(dev, set, 2).Epoch(context.Background()) {
		if err != nil {
			panic(err)
		}
		fmt.Println(batch.X.Shape(), batch.Y.Shape())
	}
	// Output:
	// [2 2] [2]
	// [1 2] [1]
}

func device(t testing.TB) *ops.Device {
	dev := ops.NewDevice(cpu.Reference())
	t.Cleanup(func() { dev.Close() })
	return dev
}

// counting returns a data set in which example i has X = i.
func counting(t testing.TB, n int) data.Dataset {
	values := make([]int, n)
	for i := range values {
		values[i] = i
	}
	set, err := data.Arrays(array.FromSlice(values), array.Array{})
	testenv.Must(t, err)
	return set
}

// take returns the Xs of up to limit batches of an epoch.
func take(t *testing.T, l *data.Loader, limit int) (all []int) {
	t.Helper()
	for batch, err := range l.Epoch(t.Context()) {
		testenv.Must(t, err)
		x, err := ops.ToSlice[int](batch.X)
		testenv.Must(t, err)
		all = append(all, x...)
		if limit--; limit == 0 {
			break
		}
	}
	return all
}

func text(t *testing.T, x *ops.Tensor) string {
	t.Helper()
	a, err := data.ToArray(x)
	testenv.Must(t, err)
	return show(a)
}

func TestShuffle(t *testing.T) {
	dev := device(t)
	for _, n := range []int{23, 256, 1001} {
		set := counting(t, n)
		inOrder := take(t, data.NewLoader(dev, set, 5), -1)
		l := data.NewLoader(dev, set, 5, data.Shuffle(1), data.Workers(3))
		first, second := take(t, l, -1), take(t, l, -1)
		if len(inOrder) != n || !slices.IsSorted(inOrder) || !slices.Equal(slices.Sorted(slices.Values(first)), inOrder) {
			t.Errorf("an epoch is not each example once: %v and %v", inOrder, first)
		}
		if slices.Equal(first, second) || slices.Equal(first, take(t, data.NewLoader(dev, set, 5, data.Shuffle(2)), -1)) {
			t.Errorf("another epoch or seed repeats %v", first)
		}
		l = data.NewLoader(dev, set, 7, data.Shuffle(1), data.Workers(1), data.DropLast())
		if got := take(t, l, -1); !slices.Equal(got, first[:n/7*7]) || l.Len() != n/7 {
			t.Errorf("the order depends on the workers or the batch size: %v", got)
		}
	}
}

func TestShuffleIsUniform(t *testing.T) {
	const seeds = 12000
	set, counts := counting(t, 4), map[[4]float64]float64{}
	for seed := range uint64(seeds) {
		shuffled, _ := data.RandomSplit(set, 0, seed)
		var order [4]float64
		for i := range order {
			order[i] = example(t, shuffled, i).X.Float(0)
		}
		counts[order]++
	}
	var chiSquared float64
	for _, n := range counts {
		chiSquared += (n - seeds/24) * (n - seeds/24) / (seeds / 24)
	}
	if len(counts) != 24 || chiSquared > 49.7 { // the 99.9th percentile for 23 degrees of freedom
		t.Errorf("%d orders, χ² = %v", len(counts), chiSquared)
	}
}

func TestPosition(t *testing.T) {
	dev, set := device(t), counting(t, 10)
	loader := func() *data.Loader { return data.NewLoader(dev, set, 3, data.Shuffle(7), data.Workers(2)) }
	undisturbed := loader()
	first, second := take(t, undisturbed, -1), take(t, undisturbed, -1)
	for batches := 1; batches <= 4; batches++ {
		before, after := loader(), loader()
		got := take(t, before, batches)
		testenv.Must(t, after.Seek(before.Position()))
		for after.Position().Epoch < 2 {
			got = append(got, take(t, after, -1)...)
		}
		if !slices.Equal(got, slices.Concat(first, second)) {
			t.Errorf("resumed after %d batches: %v", batches, got)
		}
		if got := take(t, before, -1); !slices.Equal(got, second) {
			t.Errorf("after a break at batch %d, the next epoch is %v", batches, got)
		}
	}
	testenv.WantError(t, loader().Seek(data.Position{Example: 10}), "10 examples")
}

// lastError ranges over an epoch and returns the number of batches before its error.
func lastError(ctx context.Context, l *data.Loader) (batches int, err error) {
	for _, err = range l.Epoch(ctx) {
		if err == nil {
			batches++
		}
	}
	return batches, err
}

// The bubble fails if a goroutine outlives its loop.
func TestTroubleEndsTheEpoch(t *testing.T) {
	dev := device(t)
	synctest.Test(t, func(t *testing.T) {
		for want, spoil := range map[string]func(*data.Example) error{
			"example 5: unreadable":  func(*data.Example) error { return errors.New("unreadable") },
			"example 5: panic: oops": func(*data.Example) error { panic("oops") },
			"ended its goroutine":    func(*data.Example) error { runtime.Goexit(); return nil },
			"example 5 is i64[2]":    func(e *data.Example) error { e.X = array.FromSlice([]int{1, 2}); return nil },
			"takes 8 bytes":          func(e *data.Example) error { e.X.Data = nil; return nil },
			"the same fields":        func(e *data.Example) error { e.Y = e.X; return nil },
		} {
			set := data.Map(counting(t, 100), func(e data.Example) (_ data.Example, err error) {
				if e.X.Float(0) == 5 {
					err = spoil(&e)
				}
				return e, err
			})
			batches, err := lastError(t.Context(), data.NewLoader(dev, set, 2, data.Workers(4)))
			if testenv.WantError(t, err, want); batches != 2 {
				t.Errorf("%s: came after %d batches", want, batches)
			}
		}

		l := data.NewLoader(dev, counting(t, 100), 2, data.Workers(4))
		take(t, l, 1)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if batches, err := lastError(ctx, l); batches != 0 || !errors.Is(err, context.Canceled) {
			t.Errorf("got %d batches and %v", batches, err)
		}
		_, err := lastError(t.Context(), data.NewLoader(dev, counting(t, 1), 2, data.DropLast()))
		testenv.WantError(t, err, "no batch")
	})
}

func TestPaddingPixelsAndExtras(t *testing.T) {
	set := data.Map(counting(t, 3), func(e data.Example) (data.Example, error) {
		return data.Example{
			X: array.FromSlice([]uint8{0, 51, 255}), Pixels: true,
			Y:     array.FromSlice([]int16{7, 8}[:int(e.X.Float(0))]),
			Extra: []array.Array{e.X},
		}, nil
	})
	for batch, err := range data.NewLoader(device(t), set, 3, data.Pad(-100)).Epoch(t.Context()) {
		testenv.Must(t, err)
		got := fmt.Sprint(text(t, batch.X.Narrow(0, 0, 1)), text(t, batch.Y), text(t, batch.Extra[0]), batch.Indices)
		if got != "f32[1 3][0 0.2 1]i32[3 2][-100 -100 7 -100 7 8]i64[3][0 1 2][0 1 2]" {
			t.Errorf("got %s", got)
		}
	}
}

func TestPaddingOfEachField(t *testing.T) {
	set := data.Map(counting(t, 2), func(e data.Example) (data.Example, error) {
		a := array.FromSlice([]int{7, 8}[:1+int(e.X.Float(0))])
		return data.Example{X: a, Y: a, Extra: []array.Array{a, a}}, nil
	})
	for batch, err := range data.NewLoader(device(t), set, 2, data.Pad(0, -100, 1)).Epoch(t.Context()) {
		testenv.Must(t, err)
		got := fmt.Sprint(text(t, batch.X), text(t, batch.Y), text(t, batch.Extra[0]), text(t, batch.Extra[1]))
		if got != "i64[2 2][7 0 7 8]i64[2 2][7 -100 7 8]i64[2 2][7 1 7 8]i64[2 2][7 1 7 8]" {
			t.Errorf("got %s", got)
		}
	}
}

// Saved positions and held-out sets depend on these orders, so this test must never be eased.
func TestOrdersStay(t *testing.T) {
	dev, set := device(t), counting(t, 70_001)
	l := data.NewLoader(dev, set, 4, data.Shuffle(1<<63+5))
	testenv.Must(t, l.Seek(data.Position{Epoch: 3, Example: 1000}))
	_, heldOut := data.RandomSplit(set, 0.1, 7)
	if got := fmt.Sprint(take(t, l, 1), take(t, data.NewLoader(dev, heldOut, 4), 1)); got != "[25739 68590 69892 25067] [51667 48629 43827 65394]" {
		t.Errorf("got %s", got)
	}
}

func TestViews(t *testing.T) {
	dev, set := device(t), counting(t, 10)
	all := func(d data.Dataset) []int { return take(t, data.NewLoader(dev, data.Flatten(d), 4), -1) }
	if got := all(data.Concat(data.Slice(set, 7, 9), data.Slice(set, 0, 0), data.Subset(set, []int{3, 3, 0}))); !slices.Equal(got, []int{7, 8, 3, 3, 0}) {
		t.Errorf("got %v", got)
	}
	rest, heldOut := data.RandomSplit(set, 0.3, 1)
	if got := all(data.Concat(rest, heldOut)); heldOut.Len() != 3 || !slices.Equal(slices.Sorted(slices.Values(got)), all(set)) {
		t.Errorf("held out %d of %v", heldOut.Len(), got)
	}
	_, err := data.Arrays(array.FromSlice([]int{1, 2}), array.FromSlice([]int{1}))
	testenv.WantError(t, err, "different numbers")
}

func TestSavedPosition(t *testing.T) {
	dev := device(t)
	want := take(t, data.NewLoader(dev, counting(t, 10), 3, data.Shuffle(7)), -1)
	before := data.NewLoader(dev, counting(t, 10), 3, data.Shuffle(7))
	got := take(t, before, 2)
	state, err := nn.StateDict(map[string]any{"loader": before, "rng": ops.NewRNG(dev, 1)})
	testenv.Must(t, err)
	restored := func(n int) *data.Loader {
		l := data.NewLoader(dev, counting(t, n), 4, data.Shuffle(8))
		testenv.Must(t, nn.LoadStateDict(map[string]any{"loader": l}, state, nn.AllowUnexpected()))
		return l
	}
	if got = append(got, take(t, restored(10), -1)...); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	_, err = lastError(t.Context(), restored(11))
	testenv.WantError(t, err, "10 examples", "now there are 11")
}

// BenchmarkEpoch loads as many examples as MNIST has, of its size.
func BenchmarkEpoch(b *testing.B) {
	const n = 60000
	set, err := data.Arrays(array.FromSlice(make([]uint8, n*784), n, 784), array.FromSlice(make([]int, n)))
	testenv.Must(b, err)
	l := data.NewLoader(device(b), set, 256, data.Shuffle(1))
	for b.Loop() {
		_, err := lastError(b.Context(), l)
		testenv.Must(b, err)
	}
	b.ReportMetric(float64(n*b.N)/b.Elapsed().Seconds(), "examples/s")
}
