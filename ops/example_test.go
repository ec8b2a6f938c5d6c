package ops_test

import (
	"errors"
	"fmt"
	"math"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/ops"
)

func Example() {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()

	x := ops.Arange(dev, ops.F32, 0, 6, 1).Reshape(2, 3)
	fmt.Println(x.Sub(x.Mean(-1, ops.Keep)).ReLU().Mul(0.5))
	fmt.Println(x.MatMul(x.Transpose(0, 1)))
	// Output:
	// [[0.  0.  0.5]
	//  [0.  0.  0.5]]
	// [[ 5. 14.]
	//  [14. 50.]]
}

func ExampleTensor_Softmax() {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()

	scores := ops.Zeros(dev, ops.F32, 2, 2)
	future := ops.Ones(dev, ops.Bool, 2, 2).Triu(1)
	fmt.Println(scores.MaskedFill(future, math.Inf(-1)).Softmax(-1))
	// Output:
	// [[1.  0. ]
	//  [0.5 0.5]]
}

func ExampleTensor_Var() {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()

	x := ops.FromSlice(dev, []float32{1, 3, 10, 20}, 2, 2)
	fmt.Println(x.Var(1), x.Var(1, ops.Biased))
	// Output: [ 2. 50.] [ 1. 25.]
}

func ExampleTensor_TopK() {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()

	fmt.Println(ops.FromSlice(dev, []float32{3, 9, 1, 7}).TopK(0, 2))
	// Output: [9. 7.] [1 3]
}

func ExampleTensor_Gather() {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()

	x := ops.FromSlice(dev, []float32{1, 2, 3, 4, 5, 6}, 2, 3)
	fmt.Println(x.Gather(1, ops.FromSlice(dev, []int{2, 0}, 2, 1)).Squeeze())
	_, err := ops.ToSlice[float32](x.Gather(1, ops.FromSlice(dev, []int{2, 3}, 2, 1)))
	fmt.Println(errors.Is(err, ops.ErrIndex)) // main.go:12: Gather: index out of range: 3 is not in [0, 3)
	// Output:
	// [3. 4.]
	// true
}

func ExampleTensor_Conv2d() {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()

	image, filter := ops.Ones(dev, ops.F32, 1, 4, 4), ops.Ones(dev, ops.F32, 1, 1, 3, 3)
	fmt.Println(image.Conv2d(filter, nil, ops.Padding(1), ops.Stride(2)))
	// Output:
	// [[[4. 6.]
	//   [6. 9.]]]
}

// Decoding with a cache: the position is an argument of the plan, so every step runs the same one.
func ExampleTensor_Attention() {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()

	cache := ops.NewVar(ops.Zeros(dev, ops.F32, 16, 1), ops.WithoutPrevious())
	query := ops.Zeros(dev, ops.F32, 1, 1)
	for at, x := range []float64{2, 4} {
		seen := cache.WriteAt(0, at, ops.Full(dev, ops.F32, x, 1, 1))
		fmt.Println(query.Attention(seen, seen, ops.Causal(), ops.KeyLength(at+1)))
	}
	// Output:
	// [[2.]]
	// [[3.]]
}

func ExampleTensor_SparseAffine() {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()

	weight := ops.FromSlice(dev, []float32{1, 10, 100}, 3, 1)
	active := ops.FromSlice(dev, []int32{0, 2, 2, 1, -1, -1}, 2, 3)
	fmt.Println(active.SparseAffine(weight, nil, nil))
	// Output:
	// [[201.]
	//  [ 10.]]
}

func ExampleEinsum() {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()

	a, v := ops.FromSlice(dev, []float32{1, 2, 3, 4}, 2, 2), ops.FromSlice(dev, []float32{1, 10})
	fmt.Println(ops.Einsum("ii", a), ops.Einsum("ij,j->i", a, v), ops.Einsum("i,ij,j", v, a, v))
	// Output: 5.0 [21. 43.] 451.0
}

func ExampleRNG_SetState() {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()

	rng := ops.NewRNG(dev, 1)
	saved := rng.State()
	first, second := rng.RandN(ops.F32, 100), rng.RandN(ops.F32, 100)
	rng.SetState(saved)
	fmt.Println(first.Eq(second).Any(), first.Eq(rng.RandN(ops.F32, 100)).All())
	// Output: False True
}

func ExampleScan() {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()

	// The discounted return at each step is its reward and half of the return after it.
	rewards := ops.FromSlice(dev, []float32{1, 0, 0, 8})
	_, returns := ops.Scan(func(after, reward []*ops.Tensor) (next, y []*ops.Tensor) {
		next = []*ops.Tensor{reward[0].Add(after[0].Mul(0.5))}
		return next, next
	}, []*ops.Tensor{ops.Zeros(dev, ops.F32)}, []*ops.Tensor{rewards}, ops.ScanReverse())
	fmt.Println(ops.ToSlice[float32](returns[0]))
	// Output: [2 2 4 8] <nil>
}
