package nnue

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/weft-ml/weft/internal/files/atomicfile"
	"github.com/weft-ml/weft/internal/files/input"
)

// The factors by which weights are multiplied before they are rounded to 16 bits.
const (
	QA = 255 // the first layer's weights and bias
	QB = 64  // the output weights; the output bias has QA·QB
)

const fileAlignment = 64

// Quantized is a network as an engine holds it. Its file is these little-endian int16, and then
// zeros up to a multiple of 64 bytes:
//
//	feature weights  × QA     [king buckets × 768][Hidden]
//	feature bias     × QA     [Hidden]
//	output weights   × QB     [OutputBuckets][2·Hidden, or Hidden if Pairwise]
//	output bias      × QA·QB  [OutputBuckets]
type Quantized struct {
	config Config
	parts  [4][]int16
}

// The parts of a network, in the order of its file.
const (
	featureWeights = iota
	featureBias
	outputWeights
	outputBias
)

var (
	partNames  = [...]string{"feature weight", "feature bias", "output weight", "output bias"}
	partScales = [...]float64{QA, QA, QB, QA * QB}
)

func (c Config) partSizes() [4]int {
	return [...]int{c.kingBuckets() * BoardFeatures * c.Hidden, c.Hidden, c.OutputBuckets * c.activations(), c.OutputBuckets}
}

func quantise(c Config, parts [4][]float32) (*Quantized, error) {
	q := &Quantized{config: c}
	for part, values := range parts {
		q.parts[part] = make([]int16, len(values))
		for i, v := range values {
			scaled := math.Round(float64(v) * partScales[part])
			if !(math.MinInt16 <= scaled && scaled <= math.MaxInt16) {
				return nil, fmt.Errorf("nnue: %s %d is %v, which times %v overflows 16 bits; clamp the weights while training",
					partNames[part], i, v, partScales[part])
			}
			q.parts[part][i] = int16(scaled)
		}
	}
	return q, nil
}

// MarshalBinary returns the network's file.
func (q *Quantized) MarshalBinary() (b []byte, err error) {
	for _, part := range q.parts {
		b, _ = binary.Append(b, binary.LittleEndian, part) // It fails only for a type without a fixed size.
	}
	return append(b, make([]byte, -len(b)&(fileAlignment-1))...), nil
}

// WriteFile writes the network's file, atomically: a failure leaves what was at path.
func (q *Quantized) WriteFile(path string) error {
	b, _ := q.MarshalBinary() // It cannot fail.
	return atomicfile.WriteBytes(path, b)
}

// ParseQuantized reads the file of a network of shape c, which the file itself does not record.
func ParseQuantized(file []byte, c Config) (*Quantized, error) {
	c, err := c.complete()
	if err != nil {
		return nil, err
	}
	size := 0
	for _, n := range c.partSizes() {
		size += 2 * n
	}
	if padded := size + -size&(fileAlignment-1); len(file) != size && len(file) != padded {
		if kind := input.Sniff(file); kind != input.Unknown && kind != input.IDX { // small weights spell IDX
			return nil, input.Mistaken(file, "a quantised network")
		}
		return nil, fmt.Errorf("a network of this shape takes %d bytes, not %d: the file is truncated or of another shape", padded, len(file))
	}
	q := &Quantized{config: c}
	for part, n := range c.partSizes() {
		q.parts[part] = make([]int16, n)
		_, _ = binary.Decode(file, binary.LittleEndian, q.parts[part]) // The size has been checked.
		file = file[2*n:]
	}
	return q, nil
}

// Evaluate returns the score in centipawns for the side to move, in integers as an engine
// computes it. It is the reference to test an engine against, and makes no attempt at speed.
func (q *Quantized) Evaluate(p Position) int {
	c := q.config
	bucket, perView := c.outputBucket(p), c.activations()/2
	var sum int64
	for side, features := range c.features(p) {
		clipped := make([]int64, c.Hidden)
		for h := range clipped {
			accumulator := int64(q.parts[featureBias][h])
			for _, f := range features {
				if f >= 0 {
					accumulator += int64(q.parts[featureWeights][int(f)*c.Hidden+h])
				}
			}
			clipped[h] = min(max(accumulator, 0), QA)
		}
		// Each value's partner is itself, or if Pairwise the one half a view further on.
		for h, w := range q.parts[outputWeights][(2*bucket+side)*perView:][:perView] {
			sum += clipped[h] * clipped[h+c.Hidden-perView] * int64(w)
		}
	}
	return int((sum/QA + int64(q.parts[outputBias][bucket])) * Scale / (QA * QB))
}
