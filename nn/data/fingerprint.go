package data

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path"
	"strconv"

	"github.com/weft-ml/weft/encoding/array"
)

// A sample limits how much of a data set is read to tell it from another.
type sample struct{ examples, bytes int }

var (
	ownSample   = sample{1 << 22, 256 << 20} // of what this package reads by itself
	usersSample = sample{1 << 10, 16 << 20}  // of what takes a user's code, which may be slow or random
)

// Fingerprint returns the size of l's data set and checksums of its examples, by name, for the notes of a checkpoint.
// Two loaders have different data if a name that both have differs. What changes between two readings, as under
// random augmentation, is left out, and a large data set is sampled.
func (l *Loader) Fingerprint() map[string]string {
	// Checkpoints store these, so none may change its meaning.
	n := l.set.Len()
	mapped, foreign := pedigree(l.set)
	read := func(i int) (Example, error) { return stored(l.set, i) }
	var source, result map[string]string
	if foreign {
		source = steadyChecksums(n, read)
	} else {
		source = checksums(n, read, ownSample)
	}
	if result = source; mapped {
		result = steadyChecksums(n, l.set.Example)
	}
	facts := map[string]string{"number of examples": strconv.Itoa(n)}
	for name, sum := range source {
		facts[name+"/stored"] = sum
	}
	maps.Copy(facts, result)
	return facts
}

// pedigree reports whether d's examples pass through a [Map], and whether some are from another package's data set.
func pedigree(d Dataset) (mapped, foreign bool) {
	switch d := d.(type) {
	case *rows, windows, *pictures:
		return false, false
	case *Images:
		return pedigree(d.Dataset)
	case view:
		mapped = d.change != nil
		for _, parent := range d.parents {
			m, f := pedigree(parent)
			mapped, foreign = mapped || m, foreign || f
		}
		return mapped, foreign
	}
	return false, true
}

// stored returns an example as it is before any [Map], and a picture as its file.
func stored(d Dataset, i int) (Example, error) {
	switch d := d.(type) {
	case *Images:
		return stored(d.Dataset, i)
	case view:
		return stored(d.find(i))
	case *pictures:
		file, err := os.ReadFile(d.paths[i])
		return Example{X: array.Array{DType: array.U8, Data: file}, Y: row(d.labels, i)}, err
	}
	return d.Example(i)
}

// steadyChecksums is checksums for examples that may be random. It leaves out the arrays that change from one
// reading to the next, and reads a small data set often enough to see that.
func steadyChecksums(n int, read func(int) (Example, error)) map[string]string {
	sums, random := checksums(n, read, usersSample), map[string]bool{}
	for range max(1, 256/max(n, 1)) {
		for name, sum := range checksums(n, read, usersSample) {
			if first, ok := sums[name]; ok && first != sum {
				random[path.Dir(name)] = true
			}
		}
	}
	maps.DeleteFunc(sums, func(name, _ string) bool { return random[path.Dir(name)] })
	return sums
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksums returns those of the inputs, the targets and the extras of 16 of n examples, then of 64 and so on up to
// all, as far as the limit and the first error allow. Their names are such as "inputs/64".
func checksums(n int, read func(int) (Example, error), limit sample) map[string]string {
	var (
		all         = map[string]string{}
		order       = newPermutation(n, 0, 0)
		sums        [3]uint32
		done, bytes int
		header      []byte
		e           Example
	)
	for count := min(16, n); done < count && count <= limit.examples; count = min(4*count, n) {
		if done > 0 && bytes/done*count > limit.bytes {
			break
		}
		for ; done < count; done++ {
			var err error
			if e, err = guarded(read, order.at(done)); err != nil {
				return all // An epoch meets it again.
			}
			for k := range 2 + len(e.Extra) {
				a := e.array(k)
				header = append(header[:0], a.DType.String()...)
				for _, size := range a.Shape {
					header = binary.LittleEndian.AppendUint64(header, uint64(size))
				}
				sum := &sums[min(k, 2)]
				*sum, bytes = crc32.Update(crc32.Update(*sum, castagnoli, header), castagnoli, a.Data), bytes+len(a.Data)
			}
		}
		for k, name := range [...]string{"inputs", "targets", "extras"} {
			all[fmt.Sprintf("%s/%d", name, count)] = fmt.Sprintf("%08x", sums[k])
		}
	}
	return all
}
