package wav

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

func u32(n int) string { return string(le.AppendUint32(nil, uint32(n))) }

func chunk(name, contents string) string {
	return name + u32(len(contents)) + contents + "\x00"[:len(contents)%2]
}

func riff(chunks ...string) string { return chunk("RIFF", "WAVE"+strings.Join(chunks, "")) }

// stereo returns the contents of a chunk of the format, at 8 kHz.
func stereo(code, bits int) string {
	frame := 2 * ((bits + 7) / 8)
	return u32(code|2<<16) + u32(8000) + u32(8000*frame) + u32(frame|bits<<16)
}

func TestFormats(t *testing.T) {
	const sixteen = "\x00\x80\x00\x40"
	plain, data := chunk("fmt ", stereo(pcm, 16)), chunk("data", sixteen)
	guid := "\x16\x00\x20\x00" + u32(3) + "\x03\x00\x00\x00\x00\x00\x10\x00\x80\x00\x00\xaa\x00\x38\x9b\x71"
	of := func(code, bits int, samples string) string {
		return riff(chunk("fmt ", stereo(code, bits)), chunk("data", samples))
	}
	usual := []float32{-1, 0.5}
	for name, c := range map[string]struct {
		file string
		want []float32
	}{
		"8 bits":     {of(pcm, 8, "\x00\xc0"), usual},
		"12 bits":    {of(pcm, 12, sixteen), usual},
		"16 bits":    {of(pcm, 16, sixteen), usual},
		"24 bits":    {of(pcm, 24, "\xff\xff\xff\x00\x00\x40"), []float32{-0x1p-23, 0.5}},
		"32 bits":    {of(pcm, 32, "\x00\x00\x00\x80\x00\x00\x00\x40"), usual},
		"floats":     {of(float, 32, u32(0xbf800000)+u32(0x3f000000)), usual},
		"doubles":    {of(float, 64, u32(0)+u32(0xbff00000)+u32(0)+u32(0x3fe00000)), usual},
		"µ-law":      {of(muLaw, 8, "\x00\xff\x80\xfe"), []float32{-32124. / 32768, 0, 32124. / 32768, 8. / 32768}},
		"A-law":      {of(aLaw, 8, "\x2a\xd5\xaa\x45"), []float32{-32256. / 32768, 8. / 32768, 32256. / 32768, -264. / 32768}},
		"extensible": {riff(chunk("fmt ", stereo(extensible, 32)+guid), chunk("data", u32(0xbf800000)+u32(0x3f000000))), usual},
		"tags":       {riff(chunk("JUNK", "odd"), plain, chunk("LIST", "INFO"), data, chunk("id3 ", "a title")), usual},
		"no sound":   {riff(plain, chunk("data", ""), chunk("LIST", "INFO")), nil},
		"stopped":    {riff(plain, chunk("data", "")) + sixteen + "\x01", usual},
		"ffmpeg":     {"RIFF" + u32(-1) + "WAVE" + plain + "data" + u32(-1) + sixteen, usual},
		"sox":        {"RIFF" + u32(0x7ffff024) + "WAVE" + plain + "data" + u32(0x7ffff000) + sixteen, usual},
		"RF64":       {"RF64" + u32(-1) + "WAVE" + chunk("ds64", u32(0)+u32(0)+u32(4)+u32(0)) + plain + "data" + u32(-1) + sixteen + chunk("LIST", ""), usual},
	} {
		s, err := ReadFile(testenv.File(t, "sound.wav", c.file))
		if err != nil || s.Rate != 8000 || s.Channels != 2 || !slices.Equal(s.Samples, c.want) {
			t.Errorf("%s: got %v, %v", name, s, err)
		} else if len(c.want) == 2 && !slices.Equal(s.Mono(), []float32{(c.want[0] + c.want[1]) / 2}) {
			t.Errorf("%s: mono is %v", name, s.Mono())
		}
	}
}

func TestBadFiles(t *testing.T) {
	for file, want := range map[string]string{
		"":                      "empty",
		"ID3\x04 and then MP3":  "not a WAV file",
		chunk("RIFF", "WEBP"):   "not a WAV file",
		riff(chunk("data", "")): "before any chunk with its format",
		riff(chunk("fmt ", "")): "too short",

		riff(chunk("fmt ", stereo(0x11, 4))):                                       "convert it to PCM",
		riff(chunk("fmt ", u32(pcm)+stereo(pcm, 16)[4:])):                          "0 channels",
		riff(chunk("fmt ", stereo(float, 32)), chunk("data", u32(0)+u32(-1))):      "NaN",
		riff(chunk("fmt ", stereo(pcm, 16)), "data"+u32(1<<30)+"\x00\x00\x00\x00"): "truncated",
	} {
		_, err := ReadFile(testenv.File(t, "bad.wav", file))
		testenv.WantError(t, err, "bad.wav", want)
	}
	whole := riff(chunk("fmt ", stereo(pcm, 8)), chunk("data", "1234"))
	for n := 4; n < len(whole); n++ {
		if _, err := Read(strings.NewReader(whole[:n])); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%d bytes: got %v", n, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(riff(chunk("fmt ", stereo(pcm, 24)), chunk("LIST", "odd"), chunk("data", "123456")))
	f.Fuzz(func(t *testing.T, file string) {
		if s, err := Read(strings.NewReader(file)); err == nil && len(s.Mono())*s.Channels != len(s.Samples) {
			t.Errorf("%d samples in %d channels", len(s.Samples), s.Channels)
		}
	})
}
