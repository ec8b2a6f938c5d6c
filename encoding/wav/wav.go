// Package wav reads WAV files: integers of 8 to 32 bits, floats of 32 and 64, µ-law and A-law, at any rate and in
// any number of channels, with plain, extensible or RF64 headers.
package wav

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/weft-ml/weft/internal/files/input"
)

// A Sound is samples, of which 1 is full scale.
type Sound struct {
	Rate     int // frames in a second
	Channels int
	Samples  []float32 // [frames, channels]
}

// Mono returns the mean of each frame.
func (s Sound) Mono() []float32 {
	mono := make([]float32, len(s.Samples)/s.Channels)
	for i := range mono {
		for _, x := range s.Samples[i*s.Channels:][:s.Channels] {
			mono[i] += x / float32(s.Channels)
		}
	}
	return mono
}

// ReadFile reads the file at path, which errors name. That for a file that stops short matches [io.ErrUnexpectedEOF],
// and that for compressed sound [errors.ErrUnsupported].
func ReadFile(path string) (Sound, error) { return input.ReadFile(path, read) }

// Read is [ReadFile] for a stream.
func Read(r io.Reader) (Sound, error) { return input.Read(r, read) }

var le = binary.LittleEndian

// A file is "RIFF", the size of the rest, "WAVE" and chunks. A chunk is a name of 4 bytes, a size, and contents that
// are padded to an even length.
func read(s *input.Stream, head []byte) (Sound, error) {
	rf64 := bytes.HasPrefix(head, []byte("RF64")) // Its sizes are in the chunk ds64.
	if !rf64 && !bytes.HasPrefix(head, []byte("RIFF")) || len(head) >= 12 && string(head[8:12]) != "WAVE" {
		return Sound{}, input.Mistaken(head, "a WAV file")
	}
	header, err := s.Next(12, "the header")
	if err != nil {
		return Sound{}, err
	}
	var f format
	var longSize int64
	for left := int64(le.Uint32(header[4:])) - 4; ; {
		chunk, err := s.Next(8, "the next chunk before the sound")
		if err != nil {
			return Sound{}, err
		}
		name, size := string(chunk[:4]), int64(le.Uint32(chunk[4:]))
		if left -= 8; name == "data" {
			if rf64 {
				return f.samples(s, longSize, longSize <= 0)
			}
			// A program that writes to a pipe, or was stopped, leaves no size or one near 2³¹ or 2³².
			return f.samples(s, size, size == 0 && (left <= 0 || left > 1<<30) || size >= 1<<31-1<<17)
		}
		size += size % 2
		contents, err := s.Next(int(size), fmt.Sprintf("the chunk %q", name))
		if left -= size; err == nil && name == "fmt " {
			f, err = parseFormat(contents)
		}
		if err != nil {
			return Sound{}, err
		}
		if name == "ds64" && size >= 16 {
			longSize = int64(le.Uint64(contents[8:]))
		}
	}
}

type format struct {
	rate, channels int
	width          int // bytes in a sample
	decode         func([]byte) float32
}

// The codes of the formats of samples.
const (
	pcm, float, aLaw, muLaw = 1, 3, 6, 7
	extensible              = 0xfffe // the code is at the start of a GUID, further on
)

// decoders are by code and width. An integer of fewer bits than its width has them at the top.
var decoders = map[[2]int]func([]byte) float32{
	{pcm, 1}:   func(b []byte) float32 { return float32(int(b[0])-128) / (1 << 7) },
	{pcm, 2}:   func(b []byte) float32 { return float32(int16(le.Uint16(b))) / (1 << 15) },
	{pcm, 3}:   func(b []byte) float32 { return float32(int(int8(b[2]))<<16|int(le.Uint16(b))) / (1 << 23) },
	{pcm, 4}:   func(b []byte) float32 { return float32(int32(le.Uint32(b))) / (1 << 31) },
	{float, 4}: func(b []byte) float32 { return math.Float32frombits(le.Uint32(b)) },
	{float, 8}: func(b []byte) float32 { return float32(math.Float64frombits(le.Uint64(b))) },

	// G.711 has a sign, 3 bits of exponent and 4 of mantissa, some of them inverted.
	{muLaw, 1}: func(b []byte) float32 {
		x := int(^b[0])
		return float32((1-x>>7*2)*((x&15<<3+132)<<(x>>4&7)-132)) / (1 << 15)
	},
	{aLaw, 1}: func(b []byte) float32 {
		x := int(b[0] ^ 0x55)
		size := x&15<<4 + 8
		if exponent := x >> 4 & 7; exponent > 0 {
			size = (size + 256) << (exponent - 1)
		}
		return float32((x>>7*2-1)*size) / (1 << 15)
	},
}

func parseFormat(b []byte) (format, error) {
	if len(b) < 16 {
		return format{}, errors.New("corrupt: the chunk of the format is too short")
	}
	code, frame, bits := int(le.Uint16(b)), int(le.Uint16(b[12:])), int(le.Uint16(b[14:]))
	if code == extensible && len(b) >= 26 {
		code = int(le.Uint16(b[24:]))
	}
	f := format{channels: int(le.Uint16(b[2:])), rate: int(le.Uint32(b[4:])), width: (bits + 7) / 8}
	if f.decode = decoders[[2]int{code, f.width}]; f.decode == nil {
		return f, fmt.Errorf("%w: sound of format %#x in %d bits; convert it to PCM, as with ffmpeg -i IN OUT.wav", errors.ErrUnsupported, code, bits)
	}
	if f.channels == 0 || f.rate <= 0 || frame != f.channels*f.width {
		return f, fmt.Errorf("corrupt: it claims %d channels of %d bits in frames of %d bytes, at %d Hz", f.channels, bits, frame, f.rate)
	}
	return f, nil
}

// samples reads size bytes of sound or, if that is in doubt, all that there is.
func (f format) samples(s *input.Stream, size int64, inDoubt bool) (Sound, error) {
	if f.decode == nil {
		return Sound{}, errors.New("corrupt: the sound comes before any chunk with its format")
	}
	var data []byte
	var err error
	if !inDoubt {
		data, err = s.Next(int(size), "the sound")
	} else if data, err = io.ReadAll(io.LimitReader(s, input.MaxStreamed)); err == nil {
		err = s.End()
	}
	if err != nil {
		return Sound{}, err
	}
	samples := make([]float32, len(data)/(f.width*f.channels)*f.channels)
	for i := range samples {
		if samples[i] = f.decode(data[i*f.width:]); !(math.Abs(float64(samples[i])) <= math.MaxFloat32) {
			return Sound{}, fmt.Errorf("corrupt: frame %d has the sample %v", i/f.channels, samples[i])
		}
	}
	return Sound{f.rate, f.channels, samples}, nil
}
