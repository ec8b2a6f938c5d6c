package main

import (
	"compress/gzip"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

func checkPieces(t *testing.T, name string, file []byte, text string) {
	t.Helper()
	with, err := tokenizer.Parse(file)
	testenv.Must(t, err)
	for _, trusted := range []bool{false, true} {
		checkPiecesOf(t, name, with, text, trusted)
	}
}

func checkPiecesOf(t *testing.T, name string, with *tokenizer.Tokenizer, text string, trusted bool) {
	t.Helper()
	want, err := with.EncodePrompt(tokenizer.Prompt{{Text: text, Trusted: trusted}})
	testenv.Must(t, err)
	var got []int
	pieces := 0
	testenv.Must(t, encodeInPieces([]byte(text), trusted, with, 1500, func(ids []int) error {
		got, pieces = append(got, ids...), pieces+1
		return nil
	}))
	if !slices.Equal(got, want) || pieces < len(text)/6000 {
		t.Errorf("%s: %d pieces gave %d ids, and the whole text gives %d", name, pieces, len(got), len(want))
	}

	c, err := tokenise("text", []byte(text), trusted, with, with.Size(), 8)
	testenv.Must(t, err)
	var wide []byte
	for _, id := range want {
		wide = binary.LittleEndian.AppendUint32(wide, uint32(id))
	}
	if c.checksum() != fmt.Sprintf("%x", sha256.Sum256(wide)) || c.heldOut.at(c.heldOut.len()-1) != want[len(want)-1] {
		t.Errorf("%s: the corpus has other ids", name)
	}
}

func TestPiecesHaveTheIDsOfTheWhole(t *testing.T) {
	mixed := strings.Repeat("The weft's 1234567 picks,\n\n  cross</s><|endoftext|>[SEP] the wárp… 織物は、经纬。😀\t", 150) +
		strings.Repeat(" ", 3001) + strings.Repeat("7", 3001) + strings.Repeat("a", 3001) + strings.Repeat("to and fro ", 500)
	packed, err := os.Open("../../nn/lm/tokenizer/testdata/oracle.jsonl.gz")
	testenv.Must(t, err)
	defer packed.Close()
	unpacked, err := gzip.NewReader(packed)
	testenv.Must(t, err)
	records := json.NewDecoder(unpacked)
	testenv.Must(t, records.Decode(new([]string)))
	for range 8 { // in the styles of real models
		var r struct {
			Name string
			File json.RawMessage
		}
		testenv.Must(t, records.Decode(&r))
		checkPieces(t, r.Name, r.File, mixed)
	}
	t.Run("real", func(t *testing.T) {
		text, err := os.ReadFile(testenv.Data(t, "tinyshakespeare.txt"))
		testenv.Must(t, err)
		for _, dir := range []string{"stories260K", "gpt2-tokenizer"} {
			file, err := os.ReadFile(testenv.Data(t, dir+"/tokenizer.json"))
			testenv.Must(t, err)
			checkPieces(t, dir, file, mixed+string(text[:150_000]))
		}
	})
}
