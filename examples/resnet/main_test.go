package main

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

// The pictures are in CIFAR-10's format, and their class is their colour.
func TestLearnsColours(t *testing.T) {
	var records []byte
	for i := range 24 {
		picture := bytes.Repeat([]byte{byte(2 * i)}, 3*1024)
		copy(picture[i%3*1024:], bytes.Repeat([]byte{220}, 1024))
		records = append(append(records, byte(i%3)), picture...)
	}
	dir := t.TempDir()
	for _, name := range []string{"data_batch_1", "data_batch_2", "data_batch_3", "data_batch_4", "data_batch_5", "test_batch"} {
		testenv.Must(t, os.WriteFile(filepath.Join(dir, name+".bin"), records, 0o666))
	}
	c := config{device: "auto", dir: dir, checkpoint: filepath.Join(dir, "saved"), epochs: 6, batch: 12, width: 4, bf16: true}
	for _, what := range []string{"trained", "resumed"} {
		if scores, err := run(t.Context(), c); err != nil || scores["accuracy"] < 0.9 {
			t.Errorf("%s: %v, %v", what, scores, err)
		}
	}
}
