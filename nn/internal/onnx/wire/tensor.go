package wire

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/input"
	"google.golang.org/protobuf/encoding/protowire"
)

// lists has the wire type of each field of a TensorProto that lists its elements.
var lists = map[protowire.Number]protowire.Type{
	4: protowire.Fixed32Type, 10: protowire.Fixed64Type,
	5: protowire.VarintType, 7: protowire.VarintType, 11: protowire.VarintType,
}

// Section returns a reader of data.
func Section(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

func (f field) tensor() *Tensor {
	t, where, outside := &Tensor{Shape: []int{}}, map[string]string{}, false
	var listed []field
	for f := range f.fields() {
		switch f.number {
		case 1:
			t.Shape = f.appendInts(t.Shape)
		case 2:
			t.Type = Type(f.int())
		case 3:
			f.d.fail("tensors in segments: %w", errors.ErrUnsupported)
		case 8:
			t.Name = f.string()
		case 9:
			t.Data = f.section()
		case 13:
			key, value := f.pair()
			where[key] = value
		case 14:
			outside = f.int() == 1
		case 4, 5, 7, 10, 11:
			listed = append(listed, f)
		}
	}
	if f.d.err != nil || t.Type.Bits() == 0 { // Whoever uses it refuses the type.
		return t
	}
	_, err := array.Size(array.F64, append(t.Shape[:len(t.Shape):len(t.Shape)], 8)) // It is counted in bits.
	switch {
	case err != nil:
		err = errors.New("no tensor can have that shape")
	case outside:
		t.Data, err = f.d.outside(where, int64(t.Type.Bytes(t.Len())))
	case t.Data == nil:
		t.Data = gather(listed, t.Type)
	}
	if err == nil && t.Data.Size() != int64(t.Type.Bytes(t.Len())) {
		err = fmt.Errorf("it takes %d bytes, but the file has %d for it", t.Type.Bytes(t.Len()), t.Data.Size())
	}
	if err != nil {
		f.d.fail("tensor %q, %v%v: %w", t.Name, t.Type, t.Shape, err)
	}
	return t
}

// gather returns the elements that fields list, as raw_data would have them.
func gather(listed []field, t Type) *io.SectionReader {
	if len(listed) == 1 && listed[0].kind == protowire.BytesType && lists[listed[0].number] != protowire.VarintType {
		return listed[0].section()
	}
	var data []byte
	width := t.Bytes(1)
	for _, f := range listed {
		for x := range f.numbers(lists[f.number]) {
			data = binary.LittleEndian.AppendUint64(data, x)[:len(data)+width]
		}
	}
	return Section(data)
}

// outside returns the external data of a tensor of the given size.
func (d *decoder) outside(where map[string]string, size int64) (*io.SectionReader, error) {
	offset, err := strconv.ParseUint(cmp.Or(where["offset"], "0"), 10, 62)
	if err != nil {
		return nil, fmt.Errorf("the offset of its external data is %q", where["offset"])
	}
	if length, ok := where["length"]; ok && length != strconv.FormatInt(size, 10) {
		return nil, fmt.Errorf("it takes %d bytes, but the length of its external data is %q", size, length)
	}
	file, err := d.external(where["location"])
	if err != nil {
		return nil, err
	}
	if int64(offset)+size > file.Size() {
		return nil, input.Truncated("its external data ends at byte %d of %q, which has %d", int64(offset)+size, where["location"], file.Size())
	}
	return io.NewSectionReader(file, int64(offset), size), nil
}
