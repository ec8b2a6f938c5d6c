package gguf

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"slices"

	"github.com/weft-ml/weft/internal/files/input"
)

// A file is, in little-endian numbers and strings that follow their length as a u64:
//
//	"GGUF", u32 version, u64 tensors, u64 keys
//	for each key:     its name, u32 code of the value's type, the value
//	for each tensor:  its name, u32 rank, u64 lengths from the innermost, u32 type, u64 offset
//	padding to a multiple of the alignment, and there the data, from which the offsets count
const (
	magic        = "GGUF"
	version      = 3 // which differs from 2 only in allowing big-endian files
	alignmentKey = "general.alignment"

	maxHeader = 1 << 30
)

var order = binary.LittleEndian

// A decoder reads a header. After its first error it reads only zeros.
type decoder struct {
	r        *bufio.Reader
	at, size int64
	err      error
}

func (d *decoder) fail(err error) { d.err = cmp.Or(d.err, err) }

// room reports whether the header can have so many more items of a size.
func (d *decoder) room(n uint64, what string, each int64) bool {
	switch {
	case n > uint64((d.size-d.at)/each):
		d.fail(input.Truncated("the header wants %d %s at offset %d, and the file ends at %d", n, what, d.at, d.size))
	case n > uint64((maxHeader-d.at)/each):
		d.fail(fmt.Errorf("the header wants %d %s, and may have at most %d GiB", n, what, maxHeader>>30))
	}
	return d.err == nil
}

// next returns n bytes, which are valid until the next read, or nil.
func (d *decoder) next(n uint64) []byte {
	if !d.room(n, "bytes", 1) {
		return nil
	}
	d.at += int64(n)
	if b, err := d.r.Peek(int(n)); err == nil {
		_, _ = d.r.Discard(len(b)) // They are in the buffer.
		return b
	}
	b := make([]byte, n)
	_, err := io.ReadFull(d.r, b)
	d.fail(err)
	return b
}

// fixed fills a number or a slice of numbers.
func (d *decoder) fixed(v any) {
	if b := d.next(uint64(binary.Size(v))); d.err == nil {
		_, d.err = binary.Decode(b, order, v)
	}
}

func (d *decoder) uint32() (n uint32) {
	if b := d.next(4); d.err == nil {
		n = order.Uint32(b)
	}
	return n
}

func (d *decoder) uint64() (n uint64) {
	if b := d.next(8); d.err == nil {
		n = order.Uint64(b)
	}
	return n
}

func (d *decoder) string() string { return string(d.next(d.uint64())) }

// count reads a number of items that take at least so many bytes each.
func (d *decoder) count(what string, each int64) int {
	if n := d.uint64(); d.room(n, what, each) {
		return int(n)
	}
	return 0
}

// An item is a tensor and its place.
type item struct {
	Tensor
	source io.ReaderAt
	offset int64
}

// parse reads the header of one file.
func parse(r io.ReaderAt, size int64) (Metadata, []item, error) {
	d := &decoder{r: bufio.NewReaderSize(io.NewSectionReader(r, 0, size), 64<<10), size: size}
	if err := d.signature(); err != nil {
		return nil, nil, err
	}
	tensors, keys := d.count("tensors", 24), d.count("keys", 13)
	metadata := Metadata{}
	for range keys {
		key := d.string()
		if _, twice := metadata[key]; twice {
			d.fail(errors.New("corrupt: it is there twice"))
		}
		if metadata[key] = d.value(d.uint32(), 0); d.err != nil {
			return nil, nil, fmt.Errorf("key %.80q: %w", key, d.err)
		}
	}
	items := repeat(d, tensors, d.tensor)
	if d.err != nil {
		return nil, nil, d.err
	}
	alignment, err := metadata.alignment()
	if err != nil {
		return nil, nil, err
	}
	return metadata, items, place(items, r, alignment, padded(d.at, alignment), size)
}

func (d *decoder) signature() error {
	head, err := d.r.Peek(input.HeadSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if len(head) < len(magic) || string(head[:len(magic)]) != magic {
		return input.Mistaken(head, "a GGUF file")
	}
	d.next(uint64(len(magic)))
	switch v := d.uint32(); {
	case d.err != nil || v == 2 || v == version:
		return d.err
	case bits.ReverseBytes32(v) == version:
		return fmt.Errorf("%w: reading a big-endian GGUF file", errors.ErrUnsupported)
	default:
		return fmt.Errorf("%w: reading version %d of GGUF, only 2 and 3", errors.ErrUnsupported, v)
	}
}

func (d *decoder) tensor() (it item) {
	it.Name = d.string()
	number := func() int64 {
		n := d.uint64()
		if n > math.MaxInt {
			d.fail(fmt.Errorf("corrupt: tensor %.80q has a length or an offset of %d", it.Name, n))
		}
		return int64(n)
	}
	rank := d.uint32()
	if rank > maxRank {
		d.fail(fmt.Errorf("corrupt: tensor %.80q has %d axes, and the limit is %d", it.Name, rank, maxRank))
		return it
	}
	it.Shape = make([]int, rank)
	for i := range slices.Backward(it.Shape) {
		it.Shape[i] = int(number())
	}
	it.Type, it.offset = Type(d.uint32()), number()
	return it
}

func (m Metadata) alignment() (int64, error) {
	if m[alignmentKey] == nil {
		return 32, nil
	}
	if n, _ := m[alignmentKey].(uint32); bits.OnesCount32(n) == 1 {
		return int64(n), nil
	}
	return 0, fmt.Errorf("%s must be a uint32 that is a power of two", alignmentKey)
}

func padded(n, alignment int64) int64 { return (n + alignment - 1) &^ (alignment - 1) }

// place checks that the tensors lie apart between start and end, and makes their offsets the file's. Tensors that
// overlapped would let a small file claim any amount of memory.
func place(items []item, source io.ReaderAt, alignment, start, end int64) error {
	sorted := make([]*item, len(items))
	for i := range items {
		sorted[i] = &items[i]
	}
	slices.SortStableFunc(sorted, func(a, b *item) int { return cmp.Compare(a.offset, b.offset) })
	var taken int64
	for _, it := range sorted {
		size, err := it.Size()
		switch {
		case err != nil && !errors.Is(err, errors.ErrUnsupported): // A tensor of an unknown type is listed, and never read.
			return fmt.Errorf("corrupt: %w", err)
		case it.offset > end-start-int64(size):
			return input.Truncated("tensor %.80q takes %d bytes at offset %d of the data, which has %d", it.Name, size, it.offset, max(end-start, 0))
		case it.offset%alignment != 0:
			return fmt.Errorf("corrupt: the offset of tensor %.80q is no multiple of %d", it.Name, alignment)
		case it.offset < taken && size > 0:
			return fmt.Errorf("corrupt: tensor %.80q overlaps another", it.Name)
		}
		taken = max(taken, it.offset+int64(size))
		it.source, it.offset = source, start+it.offset
	}
	return nil
}
