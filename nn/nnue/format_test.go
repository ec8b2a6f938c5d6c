package nnue

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

// Users have files like these two, so they must never be written again, and this test must never be eased.
const (
	storedPositions = "testdata/boards.bf"
	storedNetwork   = "testdata/network.bin"
)

var storedConfig = Config{Hidden: 2, KingBuckets: halves(32), OutputBuckets: 2}

func TestStoredFilesOpen(t *testing.T) {
	file, err := os.ReadFile(storedNetwork)
	testenv.Must(t, err)
	q, err := ParseQuantized(file, storedConfig)
	testenv.Must(t, err)
	if again, err := q.MarshalBinary(); err != nil || !bytes.Equal(again, file) {
		t.Errorf("the network is written otherwise: %v", err)
	}

	f, err := Open(storedPositions)
	testenv.Must(t, err)
	defer f.Close()
	var got string
	for i := range f.Len() {
		p, err := f.At(i)
		testenv.Must(t, err)
		got += fmt.Sprintln(p.Score, p.Result, q.Evaluate(p))
	}
	if want := "400 2 -112\n20 1 139\n310 2 238\n0 1 -250\n"; got != want {
		t.Errorf("the scores, results and evaluations are\n%s\nwant\n%s", got, want)
	}
}
