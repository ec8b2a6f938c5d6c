// Package data reads data sets and feeds them to a device in batches.
//
// A [Dataset] is a list of examples in host memory or on disk: [Arrays], [MNIST], [FashionMNIST],
// [CIFAR10], [ImageFolder], [Windows], the columns of a [Table], or a type of your own. A [Loader]
// shuffles it, makes batches ahead of time on other goroutines and yields them as tensors.
package data

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/weft-ml/weft/encoding/array"
)

// A Dataset is a list of examples.
type Dataset interface {
	Len() int
	// Example returns example i, for 0 <= i < Len. It is called from several goroutines at once.
	// Callers do not write to the arrays, which may therefore share the data set's memory.
	Example(i int) (Example, error)
}

// An Example is an input and what goes with it.
type Example struct {
	X     array.Array
	Y     array.Array   // the target, or the zero Array if there is none
	Extra []array.Array // anything more, such as a length or a weight

	// Pixels says that X is U8 and is wanted as F32 from 0 to 1. A loader converts it on the
	// device, so a quarter as much is uploaded.
	Pixels bool
}

type rows struct {
	x, y   array.Array
	extra  []array.Array
	pixels bool
}

// Arrays returns the data set whose examples lie along the first axis of the arrays, which are not
// copied. For inputs alone, y is the zero Array.
func Arrays(x, y array.Array, extra ...array.Array) (Dataset, error) {
	all := append([]array.Array{x}, extra...)
	if y.DType != 0 {
		all = append(all, y)
	}
	for _, a := range all {
		if err := a.Check(); err != nil {
			return nil, fmt.Errorf("data.Arrays: %w", err)
		}
		if len(a.Shape) == 0 {
			return nil, errors.New("data.Arrays: a scalar has no axis of examples")
		}
		if a.Shape[0] != x.Shape[0] {
			return nil, fmt.Errorf("data.Arrays: %v and %v have different numbers of examples", x, a)
		}
	}
	return &rows{x: x, y: y, extra: extra}, nil
}

func (r *rows) Len() int { return r.x.Shape[0] }

func (r *rows) Example(i int) (Example, error) {
	e := Example{X: row(r.x, i), Y: row(r.y, i), Pixels: r.pixels}
	for _, a := range r.extra {
		e.Extra = append(e.Extra, row(a, i))
	}
	return e, nil
}

func row(a array.Array, i int) array.Array {
	if a.DType == 0 {
		return a
	}
	size := len(a.Data) / a.Shape[0]
	a.Shape, a.Data = a.Shape[1:], a.Data[i*size:(i+1)*size:(i+1)*size]
	return a
}

// A view is a data set made from others.
type view struct {
	length  int
	parents []Dataset
	find    func(i int) (Dataset, int)     // where example i comes from
	change  func(Example) (Example, error) // or nil
}

// selection returns the view whose example i is example index(i) of d.
func selection(d Dataset, length int, index func(i int) int) view {
	return view{length: length, parents: []Dataset{d}, find: func(i int) (Dataset, int) { return d, index(i) }}
}

func (v view) Len() int { return v.length }

func (v view) Example(i int) (Example, error) {
	d, i := v.find(i)
	e, err := d.Example(i)
	if err != nil || v.change == nil {
		return e, err
	}
	return v.change(e)
}

// Map returns d with f applied to each example as it is read, on a loader's goroutines.
func Map(d Dataset, f func(Example) (Example, error)) Dataset {
	v := selection(d, d.Len(), func(i int) int { return i })
	v.change = f
	return v
}

// Flatten returns d with each X made a vector.
func Flatten(d Dataset) Dataset {
	return Map(d, func(e Example) (Example, error) {
		e.X.Shape = []int{e.X.Len()}
		return e, nil
	})
}

// Slice returns the examples of d from index start up to end. It panics if those are out of range.
func Slice(d Dataset, start, end int) Dataset {
	if start < 0 || end < start || end > d.Len() {
		panic(fmt.Sprintf("data.Slice: [%d:%d] of %d examples", start, end, d.Len()))
	}
	return selection(d, end-start, func(i int) int { return start + i })
}

// Subset returns the examples of d at indices. It panics if one is out of range.
func Subset(d Dataset, indices []int) Dataset {
	indices = slices.Clone(indices)
	for _, i := range indices {
		if i < 0 || i >= d.Len() {
			panic(fmt.Sprintf("data.Subset: index %d of %d examples", i, d.Len()))
		}
	}
	return selection(d, len(indices), func(i int) int { return indices[i] })
}

// Concat returns the examples of the data sets, one after another. A loader refuses sets that number their classes differently.
func Concat(sets ...Dataset) Dataset {
	sets = slices.Clone(sets)
	total := 0
	for _, d := range sets {
		total += d.Len()
	}
	return view{length: total, parents: sets, find: func(i int) (Dataset, int) {
		k := 0
		for ; i >= sets[k].Len(); k++ {
			i -= sets[k].Len()
		}
		return sets[k], i
	}}
}

// RandomSplit holds out a fraction of d, chosen by seed. Where neighbours are alike, as in a time
// series or the positions of a game, use [Slice] instead. It panics unless 0 <= fraction <= 1.
func RandomSplit(d Dataset, fraction float64, seed uint64) (rest, heldOut Dataset) {
	if !(0 <= fraction && fraction <= 1) {
		panic(fmt.Sprintf("data.RandomSplit: fraction %v", fraction))
	}
	n := d.Len()
	order := newPermutation(n, seed, math.MaxUint64)
	shuffled := selection(d, n, order.at)
	cut := n - int(math.Round(fraction*float64(n)))
	return Slice(shuffled, 0, cut), Slice(shuffled, cut, n)
}
