package nnue

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/ops"
)

var boards = []string{
	line,
	"rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w | 20 | 0.5",
	"r1bq1rk1/pp3ppp/2n1p3/8/3P4/5N2/PP3PPP/2KR1B1R b | -310 | 0",
	"8/8/8/2k5/8/8/5K2/8 w | 0 | 0.5",
}

type list []Position

func (l list) Len() int                   { return len(l) }
func (l list) At(i int) (Position, error) { return l[i], nil }

func network(t *testing.T, c Config) *Network {
	dev := ops.NewDevice(cpu.Reference())
	t.Cleanup(func() { dev.Close() })
	n, err := New(ops.NewRNG(dev, 1), c)
	testenv.Must(t, err)
	return n
}

func batchOf(t *testing.T, n *Network) (list, data.Batch) {
	var positions list
	for _, board := range boards {
		positions = append(positions, position(t, board))
	}
	set, err := Dataset(positions, n.config, 0.75)
	testenv.Must(t, err)
	for batch, err := range data.NewLoader(n.Input.Bias.Device(), set, len(boards)).Epoch(t.Context()) {
		testenv.Must(t, err)
		return positions, batch
	}
	panic("no batch")
}

func fill(t *testing.T, v *ops.Var, value func(i int) float64) {
	values := make([]float32, v.Tensor().Numel())
	for i := range values {
		values[i] = float32(value(i))
	}
	testenv.Must(t, v.Assign(ops.FromSlice(v.Device(), values, v.Shape()...)))
}

func halves(n int) []int {
	return slices.Concat(slices.Repeat([]int{0, 1}, n/8), slices.Repeat([]int{2}, 3*n/4))
}

// With weights that quantise exactly, only the two integer divisions set the two apart.
func TestIntegersAgreeWithFloats(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, c := range []Config{
		{Hidden: 8},
		{Hidden: 8, Pairwise: true, OutputBuckets: 8},
		{Hidden: 6, KingBuckets: halves(64), OutputBuckets: 3},
		{Hidden: 6, KingBuckets: halves(32), Pairwise: true},
	} {
		n := network(t, c)
		for v, scale := range map[*ops.Var]float64{n.Input.Weight: QA, n.Input.Factor: QA, n.Input.Bias: QA, n.Output.Weight: QB, n.Output.Bias: QB} {
			if v != nil {
				fill(t, v, func(int) float64 { return float64(random.IntN(101)-45) / scale })
			}
		}
		q, err := n.Quantize()
		testenv.Must(t, err)
		file, err := q.MarshalBinary()
		testenv.Must(t, err)
		q, err = ParseQuantized(file, c)
		testenv.Must(t, err)

		positions, batch := batchOf(t, n)
		scores, err := ops.ToSlice[float64](n.Forward(batch.X))
		testenv.Must(t, err)
		for i, p := range positions {
			if got, want := q.Evaluate(p), Scale*scores[i]; math.Abs(float64(got)-want) > 1+float64(Scale)/(QA*QB) {
				t.Errorf("%+v, position %d: %d in integers and %v in floats", c, i, got, want)
			}
		}
	}
}

func TestExport(t *testing.T) {
	c := Config{Hidden: 2}
	n := network(t, c)
	fill(t, n.Input.Weight, func(i int) float64 { return map[int]float64{1: 1, 2: -MaxWeight}[i] })
	fill(t, n.Input.Bias, func(i int) float64 { return 0.2 * float64(i+1) })
	fill(t, n.Output.Weight, func(i int) float64 { return 0.5 * float64(i) })
	fill(t, n.Output.Bias, func(int) float64 { return -1 })
	values := make([]int16, 768*2+32)
	copy(values, []int16{0, 255, -505})
	copy(values[768*2:], []int16{51, 102, 0, 32, 64, 96, -16320})
	want, err := binary.Append(nil, binary.LittleEndian, values)
	testenv.Must(t, err)

	q, err := n.Quantize()
	testenv.Must(t, err)
	if got, _ := q.MarshalBinary(); !bytes.Equal(got, want) {
		t.Errorf("got %d bytes that end % x", len(got), got[len(got)-64:])
	}
	_, err = ParseQuantized(want[:100], c)
	testenv.WantError(t, err, "truncated")

	for _, bad := range []float64{2.01, math.NaN()} {
		fill(t, n.Output.Bias, func(int) float64 { return bad })
		_, err = n.Quantize()
		testenv.WantError(t, err, "output bias 0", "overflows")
	}
}

func TestTrainingClampsAndSharesAcrossBuckets(t *testing.T) {
	n := network(t, Config{Hidden: 4, KingBuckets: halves(32), OutputBuckets: 2})
	_, batch := batchOf(t, n)
	testenv.Must(t, n.Optimizer(10).Minimize(Loss(n.Forward(batch.X), batch.Y)))
	for _, p := range nn.Parameters(n) {
		want := MaxWeight
		if p.Var == n.Input.Weight || p.Var == n.Input.Factor {
			want /= 2
		}
		if got, err := p.Var.Tensor().Abs().Max().Item(); float32(got) != float32(want) {
			t.Errorf("after a huge step, %s reaches %v, %v", p.Name, got, err)
		}
	}
}

func TestBadConfigs(t *testing.T) {
	for want, c := range map[string]Config{
		"even":          {Hidden: 3, Pairwise: true},
		"OutputBuckets": {OutputBuckets: 33},
		"32 or 64":      {KingBuckets: []int{0}},
	} {
		_, err := New(nil, c)
		testenv.WantError(t, err, want)
	}
}

func FuzzParseQuantized(f *testing.F) {
	f.Add(make([]byte, 1600))
	p := position(f, line)
	f.Fuzz(func(t *testing.T, file []byte) {
		q, err := ParseQuantized(file, Config{Hidden: 1})
		if err != nil {
			return
		}
		q.Evaluate(p)
		if again, _ := q.MarshalBinary(); !bytes.HasPrefix(again, file[:2*(768+4)]) {
			t.Error("the weights are not written back as they were read")
		}
	})
}
