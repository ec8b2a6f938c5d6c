package nnue

import (
	"fmt"
	"io"

	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/internal/files/mmap"
	"github.com/weft-ml/weft/nn/internal/option"
)

// A File is a list of positions. Goroutines may read it together.
type File struct {
	path    string
	records *mmap.File
}

// An OpenOption states something about a file of positions.
type OpenOption func(*openSettings)

type openSettings struct {
	encoding string
	keep     func(Entry) bool // or nil
}

// Encoding names the encoding of a text file that is not UTF-8 and has no byte-order mark, as HTML
// would: "windows-1252", "utf-16le" and so on.
func Encoding(name string) OpenOption { return func(s *openSettings) { s.encoding = name } }

// Open opens a file of positions: bulletformat, or lines of text as [ParsePosition] takes them,
// told by content. Bulletformat is mapped into memory, so it may be larger than that,
// and a record is checked when it is read. Text, and anything gzipped, is read at once.
//
// So is a binpack, without the positions that have [NoScore] or fail a [Filter]. For a large one, use [Stream].
func Open(path string, options ...OpenOption) (*File, error) {
	s := option.Apply(openSettings{}, options)
	m, err := mmap.Open(path)
	if err != nil {
		return nil, err
	}
	first := make([]byte, input.HeadSize)
	if n, _ := m.ReadAt(first, 0); !startsWithRecord(first[:n]) || isBinpack(first[:n]) { // decode meets any error again.
		defer m.Close()
		records, err := decode(io.NewSectionReader(m, 0, int64(m.Size())), s)
		if err != nil {
			return nil, input.Named(path, err)
		}
		m = mmap.Of(records)
	}
	if rest := m.Size() % recordSize; rest != 0 {
		m.Close()
		return nil, input.Named(path, input.Truncated("the last record has %d of its %d bytes", rest, recordSize))
	}
	return &File{path, m}, nil
}

// startsWithRecord tells bulletformat, which has no signature and can spell any other format's.
func startsWithRecord(data []byte) bool {
	return len(data) >= recordSize && new(Position).UnmarshalBinary(data[:recordSize]) == nil
}

func decode(r io.Reader, settings *openSettings) ([]byte, error) {
	return input.Read(r, func(s *input.Stream, head []byte) ([]byte, error) {
		if isBinpack(head) {
			return settings.readBinpack(s)
		}
		if !startsWithRecord(head) {
			return readText(s, head, settings.encoding)
		}
		records, err := io.ReadAll(io.LimitReader(s, input.MaxStreamed+1))
		if int64(len(records)) > input.MaxStreamed {
			return nil, fmt.Errorf("it unpacks to more than the limit of %d GiB; unpack it first", input.MaxStreamed>>30)
		}
		return records, err
	})
}

// Len returns the number of positions.
func (f *File) Len() int { return f.records.Size() / recordSize }

// At returns position i, for 0 <= i < Len.
func (f *File) At(i int) (Position, error) {
	var p Position
	var record [recordSize]byte
	if _, err := f.records.ReadAt(record[:], int64(i)*recordSize); err != nil {
		return p, input.Named(f.path, fmt.Errorf("position %d of %d: %w", i, f.Len(), err))
	}
	if err := p.UnmarshalBinary(record[:]); err != nil {
		return p, fmt.Errorf("%s: corrupt record at byte %d: %w", f.path, i*recordSize, err)
	}
	return p, nil
}

// Close releases the positions. A second call does nothing.
func (f *File) Close() error { return f.records.Close() }
