package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/input"
)

const (
	maxHeader   = 100_000_000 // bytes, as in the format's reference reader
	metadataKey = "__metadata__"
)

var dtypes = map[string]array.DType{
	"F64": array.F64, "F32": array.F32, "F16": array.F16, "BF16": array.BF16, "F8_E4M3": array.F8E4M3, "F8_E5M2": array.F8E5M2,
	"I64": array.I64, "I32": array.I32, "I16": array.I16, "I8": array.I8,
	"U64": array.U64, "U32": array.U32, "U16": array.U16, "U8": array.U8, "BOOL": array.Bool,
}

func typeName(t array.DType) string {
	return strings.Replace(strings.ToUpper(t.String()), "F8", "F8_", 1)
}

// A record is what the header says of one array.
type record struct {
	name    string
	DType   string `json:"dtype"`
	Shape   []int  `json:"shape"`
	Offsets []int  `json:"data_offsets"` // start and end, from the end of the header
}

// Parse reads a file that is in memory, as from go:embed. The arrays lie in data.
func Parse(data []byte) (*File, error) { return parse(input.InMemory(data)) }

func parse(s *input.File) (*File, error) {
	header, err := readHeader(s)
	if err != nil {
		return nil, err
	}
	start := 8 + len(header)
	body := s.Size - start
	records, metadata, err := parseHeader(header)
	if err != nil {
		return nil, fmt.Errorf("corrupt header: %w", err)
	}

	// The arrays must cover the body, with no gaps and no overlaps.
	slices.SortStableFunc(records, func(a, b record) int { return slices.Compare(a.Offsets, b.Offsets) })
	end := 0
	for _, r := range records {
		if r.Offsets[0] != end {
			return nil, fmt.Errorf("corrupt header: array %q starts at byte %d, but the data before it ends at %d", r.name, r.Offsets[0], end)
		}
		end = r.Offsets[1]
	}
	if end > body {
		return nil, input.Truncated("the arrays take %d bytes and only %d are there", end, body)
	}
	if end < body {
		return nil, fmt.Errorf("corrupt: %d bytes follow the last array", body-end)
	}

	f := &File{items: make(map[string]item, len(records)), metadata: metadata, sources: []*input.File{s}}
	for _, r := range records {
		it := item{dtype: dtypes[r.DType], shape: r.Shape, source: s, offset: start + r.Offsets[0], size: r.Offsets[1] - r.Offsets[0]}
		if it.dtype == 0 {
			it.unknownType = r.DType
		} else if size, err := array.Size(it.dtype, it.shape); err != nil {
			return nil, fmt.Errorf("corrupt header: array %q: %w", r.name, err)
		} else if size != it.size {
			return nil, fmt.Errorf("corrupt header: array %q: %v%v takes %d bytes, not %d", r.name, it.dtype, it.shape, size, it.size)
		}
		f.names, f.items[r.name] = append(f.names, r.name), it
	}
	slices.Sort(f.names)
	return f, nil
}

func readHeader(s *input.File) ([]byte, error) {
	data, err := s.Head()
	if err != nil {
		return nil, err
	}
	kind := input.Sniff(data)
	if len(data) <= 8 && kind == input.Unknown {
		return nil, input.Truncated("the file has only %d bytes", len(data))
	}
	if kind != input.Safetensors && (kind != input.Unknown || !bytes.HasPrefix(bytes.TrimSpace(data[8:]), []byte("{"))) {
		return nil, input.Mistaken(data, "a safetensors file")
	}
	length, rest := binary.LittleEndian.Uint64(data), s.Size-8
	if length > maxHeader {
		return nil, fmt.Errorf("corrupt: the header claims %d bytes, and the limit is %d", length, maxHeader)
	}
	if int(length) > rest {
		return nil, input.Truncated("the header takes %d bytes and only %d are there", length, rest)
	}
	return s.Bytes(8, int(length))
}

// parseHeader walks the JSON object key by key, since a map would hide a repeated name.
func parseHeader(header []byte) (records []record, metadata map[string]string, err error) {
	if !utf8.Valid(header) || !json.Valid(header) {
		return nil, nil, errors.New("it is not JSON in UTF-8")
	}
	d := json.NewDecoder(bytes.NewReader(header))
	if open, _ := d.Token(); open != json.Delim('{') {
		return nil, nil, errors.New("it is not a JSON object")
	}
	seen := map[string]bool{}
	for d.More() {
		key, err := d.Token()
		if err != nil {
			return nil, nil, err
		}
		r := record{name: fmt.Sprint(key)}
		if seen[r.name] {
			return nil, nil, fmt.Errorf("the name %q occurs twice", r.name)
		}
		seen[r.name] = true
		if r.name == metadataKey {
			if err := d.Decode(&metadata); err != nil {
				return nil, nil, errors.New("the metadata must map strings to strings")
			}
			continue
		}
		if err := d.Decode(&r); err != nil || r.DType == "" || r.Shape == nil || len(r.Offsets) != 2 || r.Offsets[1] < r.Offsets[0] {
			return nil, nil, fmt.Errorf("array %q needs a dtype, a shape of integers and two ascending data_offsets", r.name)
		}
		records = append(records, r)
	}
	return records, metadata, nil
}

// layOut orders entries by falling element size, which aligns them all, and returns them with the
// bytes that come before their data.
func layOut(entries []Entry, metadata map[string]string) ([]Entry, []byte, error) {
	entries = slices.Clone(entries)
	slices.SortStableFunc(entries, func(a, b Entry) int { return cmp.Compare(b.DType.Size(), a.DType.Size()) })
	object := make(map[string]any, len(entries)+1)
	for key, value := range metadata {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return nil, nil, fmt.Errorf("the metadata %q is not UTF-8 text", key)
		}
		object[metadataKey] = metadata
	}
	end := 0
	for _, e := range entries {
		size, err := array.Size(e.DType, e.Shape)
		switch {
		case err != nil:
			return nil, nil, fmt.Errorf("array %q: %w", e.Name, err)
		case e.Name == metadataKey || !utf8.ValidString(e.Name):
			return nil, nil, fmt.Errorf("an array cannot be named %q", e.Name)
		case object[e.Name] != nil:
			return nil, nil, fmt.Errorf("two arrays are named %q", e.Name)
		}
		object[e.Name] = record{DType: typeName(e.DType), Shape: append([]int{}, e.Shape...), Offsets: []int{end, end + size}}
		end += size
	}
	header, err := json.Marshal(object)
	if err != nil {
		return nil, nil, err
	}
	header = append(header, "       "[:-len(header)&7]...)
	if len(header) > maxHeader {
		return nil, nil, fmt.Errorf("the header would take %d bytes, and the limit is %d", len(header), maxHeader)
	}
	return entries, append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), nil
}
