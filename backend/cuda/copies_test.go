package cuda

import (
	"bytes"
	"testing"
)

// looping returns a model whose plan has become a graph.
func looping(t *testing.T, d *device) *model {
	m, free, err := newModel(d, 1, 5)
	check(t, err)
	t.Cleanup(free)
	for range 3 {
		check(t, m.run(0))
	}
	return m
}

func TestShortCopiesKeepTheirOrder(t *testing.T) {
	onBoth(t, 1<<20, func(t *testing.T, d *device) {
		m := looping(t, d)
		for step := range 60 {
			for range m.r.IntN(3 * maxShortCopies) { // Some overlap, and some are not of whole words.
				unit := []int{4, 4, 4, 1}[m.r.IntN(4)]
				n := m.r.IntN([]int{64, 3000}[step%2]) / unit * unit
				check(t, m.write(m.r.IntN(len(m.want)-n)/unit*unit, n))
			}
			if check(t, m.run(step%4)); step%3 == 0 {
				check(t, m.compare())
			}
		}
	})
}

func TestShortCopiesOutlastTheirPageButNotTheirBuffer(t *testing.T) {
	const pieces = (uploadPages + 1) * pageBytes / maxShortCopy
	onBoth(t, 1<<20, func(t *testing.T, d *device) {
		m := looping(t, d)
		kept, dropped := must(d.Alloc(4*maxShortCopy))(t), must(d.Alloc(maxShortCopy))(t)
		want, got := make([]byte, 4*maxShortCopy), make([]byte, 4*maxShortCopy)
		for i := range pieces {
			piece := want[i%4*maxShortCopy:][:maxShortCopy]
			piece[m.r.IntN(len(piece))]++
			check(t, kept.Write(i%4*maxShortCopy, piece))
		}
		check(t, dropped.Write(0, want[:maxShortCopy]))
		dropped.Free()
		if check(t, kept.Read(0, got)); !bytes.Equal(got, want) {
			t.Error("memory is not as it was written")
		}
	})
}

func TestAStepsShortCopiesAreOneLaunchEachWay(t *testing.T) {
	f := newFake(t)
	m := looping(t, f.open())
	clear(f.calls)
	for i := range 7 {
		check(t, m.write(i*cellBytes, 40))
	}
	check(t, m.run(0))
	check(t, m.compare())
	if launches, copies := f.count("cuLaunchKernelEx"), f.count("cuMemcpyHtoDAsync_v2")+f.count("cuMemcpyDtoHAsync_v2"); launches != 2 || copies != 0 {
		t.Errorf("%d launches and %d copies", launches, copies)
	}
}
