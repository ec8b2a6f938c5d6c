package data

import (
	"math/bits"
	"math/rand/v2"
)

// A permutation is a random order of 0 to n-1 that takes no memory, so that a billion examples
// are shuffled, and an epoch is entered in the middle, at once. It is a Feistel network on the
// fewest bits that hold n, applied again until the result is below n.
//
// A saved position is a place in this order, so the order must never change.
type permutation struct {
	n    uint64
	half int // bits in each half
	keys [8]uint64
}

func newPermutation(n int, seed, stream uint64) *permutation {
	// Halves of under 4 bits mix poorly.
	p := &permutation{n: uint64(n), half: max((bits.Len(uint(n))+1)/2, 4)}
	source := rand.NewPCG(mix(seed), mix(stream))
	for i := range p.keys {
		p.keys[i] = source.Uint64()
	}
	return p
}

func (p *permutation) at(i int) int {
	mask := uint64(1)<<p.half - 1
	for x := uint64(i); ; {
		left, right := x>>p.half, x&mask
		for _, key := range p.keys {
			left, right = right, (left+mix(right+key))&mask
		}
		if x = left<<p.half | right; x < p.n {
			return int(x)
		}
	}
}

// mix is the finaliser of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
