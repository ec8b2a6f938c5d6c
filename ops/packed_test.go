package ops_test

import (
	"bytes"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/encoding/quant"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

// storedWeight returns random blocks and their weights. If tame, those are below 4 and not all tiny.
func storedWeight(storage quant.Type, tame bool, shape ...int) (blocks []byte, weights []float32) {
	r, weights := rand.NewChaCha8([32]byte{}), make([]float32, graph.Size(shape))
	n, size := storage.Block()
	for part := range slices.Chunk(weights, n) {
		block := make([]byte, size)
		for most := math.NaN(); !(most > 1e-3 && most < 4); {
			_, _ = r.Read(block)
			if storage.Dequantize(part, block); !tame {
				break
			}
			most = float64(max(slices.Max(part), -slices.Min(part)))
		}
		blocks = append(blocks, block...)
	}
	return blocks, weights
}

// packedPair returns a packed Var and an ordinary one with its value.
func packedPair(h habit, storage quant.Type, shape ...int) (packed, plain *ops.Var) {
	blocks, weights := storedWeight(storage, true, shape...)
	packed, err := ops.NewPackedVar(h.dev, ops.F32, storage, bytes.NewReader(blocks), shape, ops.WithoutRounding())
	testenv.Must(h, err)
	return packed, ops.NewVar(ops.FromSlice(h.dev, weights, shape...))
}

// withAndWithoutLinear runs f on the CPU, and on one that has only the decompositions.
func withAndWithoutLinear(t *testing.T, f func(h habit)) {
	for name, declines := range map[string]func(backend.Kernel) bool{"native": func(backend.Kernel) bool { return false }, "decomposed": isHeavy} {
		t.Run(name, func(t *testing.T) {
			dev := ops.NewDevice(choosy{cpu.New(), declines})
			defer dev.Close()
			f(habit{t, dev})
		})
	}
}

func (h habit) alike(what string, got, want *ops.Tensor) {
	h.Helper()
	size, err := want.Abs().Max().Item()
	testenv.Must(h, err)
	off, err := got.Sub(want).Abs().Max().Item()
	if testenv.Must(h, err); !slices.Equal(got.Shape(), want.Shape()) || !(off <= 4e-6*size) || size == 0 {
		h.Errorf("%s: %v is off by %v from %v, which reaches %v", what, got.Shape(), off, want.Shape(), size)
	}
}

func TestPackedVarHasTheBitsOfItsBlocks(t *testing.T) {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	for _, storage := range quant.Types() {
		n, _ := storage.Block()
		shape := []int{37, max(n, 32) * 15}
		blocks, want := storedWeight(storage, false, shape...)
		v, err := ops.NewPackedVar(dev, ops.F32, storage, bytes.NewReader(blocks), shape)
		testenv.Must(t, err)
		for name, x := range map[string]*ops.Tensor{"value": v.Tensor(), "lookup": ops.Arange(dev, ops.I32, 0, 37, 1).Embedding(v)} {
			got, err := ops.ToSlice[float32](x)
			testenv.Must(t, err)
			if !slices.EqualFunc(got, want, func(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) || a != a && b != b }) {
				t.Errorf("%v: its %s has other bits", storage, name)
			}
		}
		clone := v.Clone(dev, ops.F32)
		v.Free()
		var back bytes.Buffer
		if testenv.Must(t, clone.WriteStorage(&back)); !bytes.Equal(back.Bytes(), blocks) || clone.Storage() != storage {
			t.Errorf("%v: a clone has other blocks", storage)
		}
		if !errors.Is(v.Err(), ops.ErrFreed) {
			t.Errorf("%v: after Free the error is %v", storage, v.Err())
		}
		if _, err := ops.NewPackedVar(dev, ops.F32, storage, bytes.NewReader(blocks[1:]), shape); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%v: too few bytes give %v", storage, err)
		}
	}
}

func TestPackedVarGivesWhatItsValueDoes(t *testing.T) {
	withAndWithoutLinear(t, func(h habit) {
		rng := ops.NewRNG(h.dev, 1)
		for _, storage := range []quant.Type{quant.BF16, quant.Q4_0, quant.Q6_K} {
			packed, plain := packedPair(h, storage, 21, 256)
			x, bias, ids := rng.RandN(ops.F32, 2, 3, 256), rng.RandN(ops.F32, 21), h.ints(20, 3, 3)
			results := func(w *ops.Var) []*ops.Tensor {
				y := x.Add(ids.Embedding(w)).Linear(w, bias)
				first := autograd.Grad(y.Mul(y).Sum(), x, w, bias)
				return slices.Concat([]*ops.Tensor{y}, first, autograd.Grad(first[0].Mul(x).Sum(), x, w))
			}
			want := results(plain)
			for i, got := range results(packed) {
				h.alike(storage.String(), got, want[i])
			}
		}
	})
}

func TestARowThatIsLookedUpSumsAsItDoesAlone(t *testing.T) {
	withAndWithoutLinear(t, func(h habit) {
		for _, storage := range []quant.Type{quant.F16, quant.BF16, quant.Q4_0, quant.Q6_K} {
			packed, _ := packedPair(h, storage, 21, 512)
			first := func(ids ...int32) []float32 {
				all, err := ops.ToSlice[float32](h.ints(ids...).Embedding(packed).Softmax(1))
				testenv.Must(t, err)
				return all[:512]
			}
			if !slices.Equal(first(7), first(7, 3, 20, 0, 7, 1, 2, 9, 17)) {
				t.Errorf("%v: a row has other bits beside others", storage)
			}
		}
	})
}

func TestExpertLinear(t *testing.T) {
	withAndWithoutLinear(t, func(h habit) {
		rng := ops.NewRNG(h.dev, 1)
		packed, plain := packedPair(h, quant.Q5_0, 5, 19, 96)
		for _, tokens := range []int{1, 2, 23} {
			x := rng.RandN(ops.F32, tokens, 1, 96)
			experts := rng.Rand(ops.F32, tokens, 2).Pow(2).Mul(5).Cast(ops.I64)
			results := func(y *ops.Tensor, w *ops.Var) []*ops.Tensor { return append(autograd.Grad(y.Mul(y).Sum(), x, w), y) }
			chosen := plain.Tensor().IndexSelect(0, experts.Reshape(-1)).Reshape(tokens, 2, 19, 96)
			want := results(chosen.Mul(x.Unsqueeze(2)).Sum(3), plain)
			for _, w := range []*ops.Var{packed, plain} {
				for i, got := range results(x.ExpertLinear(w, experts), w) {
					h.alike(w.Storage().String(), got, want[i])
				}
			}
		}
		if _, err := ops.ToBytes(rng.RandN(ops.F32, 2, 96).ExpertLinear(packed, h.ints(1, 5))); !errors.Is(err, ops.ErrIndex) {
			h.Errorf("an expert out of range gives %v", err)
		}
	})
}

func TestPackedVarTrainsAsAnOrdinaryOne(t *testing.T) {
	withAndWithoutLinear(t, func(h habit) {
		packed, plain := packedPair(h, quant.BF16, 21, 40)
		for _, w := range []*ops.Var{packed, plain} {
			table := &nn.Embedding{Weight: w}
			opt := optim.NewSGD(table, 1e-3)
			for range 3 {
				logits := table.Logits(table.Forward(h.ints(1, 2, 20)))
				testenv.Must(h, opt.Minimize(nn.CrossEntropy(logits, h.ints(2, 20, 0))))
			}
		}
		if h.alike("weights", packed.Tensor(), plain.Tensor()); packed.Storage() != 0 {
			h.Error("the Var still has the storage of its first value")
		}
	})
}

// A lookup goes through a view that is thousands of times the weight, which nothing may store or check.
func TestPackedVarUnderNaNCheck(t *testing.T) {
	dev := ops.NewDevice(cpu.New(), ops.NaNCheck(), ops.MemoryLimit(64<<20))
	defer dev.Close()
	h := habit{t, dev}
	for _, storage := range []quant.Type{quant.BF16, quant.Q8_0} {
		packed, plain := packedPair(h, storage, 64, 2048)
		results := func(w *ops.Var) *ops.Tensor { return gradOfSum(h.ints(63, 0).Embedding(w).Linear(w, nil), w) }
		h.alike(storage.String(), results(packed), results(plain))
	}
}

func TestPackedVarOutlivesWritesThatChangeNothing(t *testing.T) {
	dev := ops.NewDevice(cpu.New(), ops.MemoryLimit(16<<20))
	defer dev.Close()
	small, _ := packedPair(habit{t, dev}, quant.Q4_0, 8, 64)
	layer := &nn.Linear{Weight: small}
	state, err := nn.StateDict(layer)
	testenv.Must(t, err)
	if testenv.Must(t, nn.LoadStateDict(layer, state)); small.Storage() != quant.Q4_0 {
		t.Error("loading its own state unpacks it")
	}

	const out, in = 4096, 2048
	large, err := ops.NewPackedVar(dev, ops.F32, quant.Q4_0, bytes.NewReader(make([]byte, quant.Q4_0.Bytes(out*in))), []int{out, in})
	testenv.Must(t, err)
	if err := large.Assign(ops.OnesLike(large)); !errors.Is(err, ops.ErrOutOfMemory) || large.Storage() != quant.Q4_0 {
		t.Errorf("a write with no room gives %v, and leaves %v", err, large.Storage())
	}
	habit{t, dev}.near(ops.Ones(dev, ops.F32, in).Linear(large, nil).Sum(), 0, 0)
}
