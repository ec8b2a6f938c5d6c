// Ctc learns to read dialled numbers from the sound of a telephone's keys. The recordings vary in length, and the
// labels do not say when each key is pressed: the CTC loss finds the alignment.
package main

import (
	"flag"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/fft"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

const (
	rate       = 4000 // samples a second
	frame, hop = 128, 64
	blank      = 12 // the class after the twelve keys
)

func main() {
	device := flag.String("device", "auto", "where to compute: auto, cpu or cuda")
	steps := flag.Int("steps", 300, "batches to train on")
	flag.Parse()
	score, err := run(*device, *steps)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.1f%% of new numbers are read without a mistake\n", 100*score)
}

// dial returns from 2 to 7 random keys and their sound: two tones for each, of any duration, between pauses and in noise.
func dial(r *rand.Rand) (keys []int, sound []float32) {
	play := func(samples int, tones ...float64) {
		for i := range samples {
			x := r.NormFloat64()
			for _, hertz := range tones {
				x += math.Sin(2 * math.Pi * hertz * float64(i) / rate)
			}
			sound = append(sound, float32(x))
		}
	}
	for range 2 + r.IntN(6) {
		key := r.IntN(blank)
		keys = append(keys, key)
		play(150 + r.IntN(150))
		play(150+r.IntN(250), []float64{697, 770, 852, 941}[key/3], []float64{1209, 1336, 1477}[key%3])
	}
	return keys, sound
}

// A batch holds recordings and their keys, each padded to the longest.
type batch struct {
	sounds, keys   *ops.Tensor
	frames, counts []int // of each recording
	dialled        [][]int
}

func newBatch(dev *ops.Device, r *rand.Rand, size int) (b batch) {
	var sounds [][]float32
	for range size {
		keys, sound := dial(r)
		sounds, b.dialled = append(sounds, sound), append(b.dialled, keys)
		b.frames, b.counts = append(b.frames, len(sound)/hop+1), append(b.counts, len(keys))
	}
	b.sounds, b.keys = padded(dev, sounds, slices.Max(b.frames)*hop-1), padded(dev, b.dialled, slices.Max(b.counts))
	return b
}

func padded[T ops.Element](dev *ops.Device, rows [][]T, width int) *ops.Tensor {
	data := make([]T, len(rows)*width)
	for i, row := range rows {
		copy(data[i*width:], row)
	}
	return ops.FromSlice(dev, data, len(rows), width)
}

type recognizer struct {
	Recurrent *nn.GRU
	Head      *nn.Linear
}

// listen returns log-probabilities [batch, frames, classes].
func (m *recognizer) listen(b batch) *ops.Tensor {
	window := fft.HannWindow(b.sounds.Device(), ops.F32, frame)
	power := fft.STFT(b.sounds, frame, fft.HopLength(hop), fft.Window(window), fft.WithNorm(fft.Ortho)).Square().Sum(-1)
	heard, _ := m.Recurrent.Run(power.Log1p().Transpose(1, 2), nil, nn.Lengths(b.frames...))
	return m.Head.Forward(heard).LogSoftmax(-1)
}

// run trains, and returns the share of 500 new numbers that are read right.
func run(device string, steps int) (float64, error) {
	dev, err := weft.Open(device)
	if err != nil {
		return 0, err
	}
	defer dev.Close()
	r, rng := rand.New(rand.NewPCG(1, 2)), ops.NewRNG(dev, 1)
	model := &recognizer{nn.NewGRU(rng, frame/2+1, 32, nn.Bidirectional()), nn.NewLinear(rng, 64, blank+1)}
	opt := optim.NewAdam(model, 0.02, optim.ClipNorm(1), optim.WithSchedule(optim.Cosine(1, 0.05, steps)))
	for range steps {
		b := newBatch(dev, r, 32)
		loss := nn.CTC(model.listen(b), b.keys, ops.FromSlice(dev, b.frames), ops.FromSlice(dev, b.counts), nn.Blank(blank))
		if err := opt.Minimize(loss); err != nil {
			return 0, err
		}
	}

	test, right := newBatch(dev, r, 500), 0
	best, err := ops.ToSlice[int](model.listen(test).ArgMax(-1))
	if err != nil {
		return 0, err
	}
	for i, keys := range test.dialled { // Greedy decoding merges repeats, and then drops the blanks.
		path := best[i*slices.Max(test.frames):][:test.frames[i]]
		if slices.Equal(slices.DeleteFunc(slices.Compact(path), func(class int) bool { return class == blank }), keys) {
			right++
		}
	}
	return float64(right) / float64(len(test.dialled)), nil
}
