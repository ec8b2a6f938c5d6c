package wire

import (
	"fmt"
	"io"
	"iter"

	"github.com/weft-ml/weft/internal/files/input"
	"google.golang.org/protobuf/encoding/protowire"
)

// A decoder reads a file through a window, so that the weights that it passes over are never in memory.
// It keeps its first error, after which every message seems to end.
type decoder struct {
	file     *io.SectionReader
	external Opener
	window   []byte
	start    int64 // of the window in the file
	depth    int
	err      error
}

const windowSize = 16 << 10

func (d *decoder) fail(format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf(format, args...)
	}
}

// peek returns the file from one offset up to another. The result is good until the next call.
func (d *decoder) peek(from, to int64) []byte {
	if from < d.start || to > d.start+int64(len(d.window)) {
		d.start, d.window = from, make([]byte, min(max(to-from, windowSize), d.file.Size()-from))
		if n, err := d.file.ReadAt(d.window, from); n < len(d.window) {
			d.fail("%w", err)
		}
	}
	return d.window[from-d.start : to-d.start]
}

// A field is one of a message: a number, or the place of its bytes, which may be a message in turn.
type field struct {
	d        *decoder
	number   protowire.Number
	kind     protowire.Type
	value    uint64
	from, to int64
}

// fields lists those of the message that f holds.
func (f field) fields() iter.Seq[field] {
	return func(yield func(field) bool) {
		f.want(protowire.BytesType)
		for at := f.from; at < f.to && f.d.err == nil; {
			next := f.d.field(at, f.to)
			if f.d.err != nil || !yield(next) {
				return
			}
			at = next.to
		}
	}
}

// field reads the field at an offset of a message that ends at end.
func (d *decoder) field(at, end int64) field {
	const longestHead = 20 // a tag and a varint
	head, f := d.peek(at, min(at+longestHead, end)), field{d: d}
	var tag, n int
	if f.number, f.kind, tag = protowire.ConsumeTag(head); tag >= 0 {
		switch f.kind {
		case protowire.VarintType, protowire.BytesType:
			f.value, n = protowire.ConsumeVarint(head[tag:])
		case protowire.Fixed64Type:
			f.value, n = protowire.ConsumeFixed64(head[tag:])
		case protowire.Fixed32Type:
			var bits uint32
			bits, n = protowire.ConsumeFixed32(head[tag:])
			f.value = uint64(bits)
		default:
			d.fail("corrupt: byte %d starts no field", at)
		}
	}
	f.from = at + int64(tag+n)
	f.to = f.from
	short := protowire.ParseError(min(tag, n)) == io.ErrUnexpectedEOF //nolint:errorlint // never wrapped
	switch overrun := short || min(tag, n) >= 0 && f.kind == protowire.BytesType && f.value > uint64(end-f.from); {
	case overrun && end == d.file.Size():
		d.fail("%w", input.Truncated("the field at byte %d goes on after the end of the file, at %d", at, end))
	case overrun || min(tag, n) < 0:
		d.fail("corrupt: the field at byte %d does not fit its message", at)
	case f.kind == protowire.BytesType:
		f.to += int64(f.value)
	}
	return f
}

func (f field) want(kind protowire.Type) {
	if f.kind != kind {
		f.d.fail("corrupt: field %d, before byte %d, has the wrong wire type", f.number, f.from)
	}
}

func (f field) int() int {
	f.want(protowire.VarintType)
	return int(f.value)
}

func (f field) string() string {
	f.want(protowire.BytesType)
	return string(f.d.peek(f.from, f.to))
}

func (f field) section() *io.SectionReader {
	f.want(protowire.BytesType)
	return io.NewSectionReader(f.d.file, f.from, f.to-f.from)
}

// numbers lists the one number of the given kind that f is, or all that it packs.
func (f field) numbers(kind protowire.Type) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		if f.kind != protowire.BytesType {
			f.want(kind)
			yield(f.value)
			return
		}
		for data := f.d.peek(f.from, f.to); len(data) > 0; {
			x, n := consume(kind, data)
			if n < 0 {
				f.d.fail("corrupt: the numbers at byte %d are cut short", f.from)
			}
			if n < 0 || !yield(x) {
				return
			}
			data = data[n:]
		}
	}
}

func consume(kind protowire.Type, data []byte) (x uint64, n int) {
	switch kind {
	case protowire.Fixed32Type:
		bits, n := protowire.ConsumeFixed32(data)
		return uint64(bits), n
	case protowire.Fixed64Type:
		return protowire.ConsumeFixed64(data)
	}
	return protowire.ConsumeVarint(data)
}

func (f field) appendInts(to []int) []int {
	for x := range f.numbers(protowire.VarintType) {
		to = append(to, int(x))
	}
	return to
}

// pair returns the fields of a StringStringEntryProto.
func (f field) pair() (key, value string) {
	for f := range f.fields() {
		switch f.number {
		case 1:
			key = f.string()
		case 2:
			value = f.string()
		}
	}
	return key, value
}

// nest counts a level of nesting, until the function that it returns is called.
func (d *decoder) nest() func() {
	if d.depth++; d.depth > MaxDepth {
		d.fail("graphs or types are nested more than %d deep", MaxDepth)
	}
	return func() { d.depth-- }
}
