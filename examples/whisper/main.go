// Whisper writes down the speech in a WAV file of any rate and length. Its model is a family that package lm does not
// have: family.go adds it through the public API, as any program can.
//
//	go run ./examples/whisper speech.wav
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"strings"
	"unicode"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/encoding/wav"
	"github.com/weft-ml/weft/nn/lm/hub"
)

func main() {
	var t transcriber
	device := flag.String("device", "auto", "where to compute: auto, cpu or cuda")
	model := flag.String("model", "openai/whisper-tiny", "the folder of a model, or owner/name on the hub")
	flag.StringVar(&t.language, "language", "", "the `code` of the language that is spoken, such as en (default: the model's guess)")
	flag.BoolVar(&t.translate, "translate", false, "write English, whatever is spoken")
	flag.BoolVar(&t.timestamps, "timestamps", false, "start each line with the seconds at which it starts and ends")
	flag.Parse()
	log.SetFlags(0)
	if flag.NArg() != 1 {
		log.Fatal("name one WAV file, after any flags")
	}
	if err := run(context.Background(), &t, *device, *model, flag.Arg(0), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, t *transcriber, device, model, path string, stdout io.Writer) error {
	sound, err := wav.ReadFile(path)
	if err != nil {
		return err
	}
	if len(sound.Samples) == 0 || sound.Rate < 1000 {
		return fmt.Errorf("%s has %d samples at %d Hz, which can hold no speech", path, len(sound.Samples), sound.Rate)
	}
	if _, err := os.Stat(model); errors.Is(err, fs.ErrNotExist) {
		if model, err = hub.Download(ctx, model, hub.Progress(os.Stderr)); err != nil {
			return err
		}
	}
	dev, err := weft.Open(device)
	if err != nil {
		return err
	}
	defer dev.Close()
	if err := t.load(dev, model); err != nil {
		return err
	}
	samples := resample(sound.Mono(), sound.Rate)
	seconds := func(frame int) float64 { return float64(min(frame*hop, len(samples))) / rate }
	return t.transcribe(ctx, samples, func(s segment) error {
		text, err := t.text(s)
		line := strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || unicode.IsControl(r) }), " ")
		if err != nil || line == "" {
			return err
		}
		if t.timestamps {
			line = fmt.Sprintf("%.2f\t%.2f\t%s", seconds(s.start), seconds(s.end), line)
		}
		_, err = fmt.Fprintln(stdout, line)
		return err
	})
}
