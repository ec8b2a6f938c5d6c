package quant_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/encoding/quant"
	"github.com/weft-ml/weft/internal/test/testenv"
)

// arbitrary returns the bytes that testdata/answers.py makes.
func arbitrary(n int) (data []byte) {
	for i := 0; len(data) < n; i++ {
		sum := sha256.Sum256(fmt.Append(nil, i))
		data = append(data, sum[:]...)
	}
	return data[:n]
}

func TestDequantizeGivesTheBitsOfGGUF(t *testing.T) {
	text, err := os.ReadFile("testdata/answers.json")
	testenv.Must(t, err)
	var answers map[string]string
	testenv.Must(t, json.Unmarshal(text, &answers))
	for _, typ := range quant.Types()[:quant.MXFP4] { // Package onnx checks the rest against ONNX Runtime.
		n, size := typ.Block()
		weights, hash := make([]float32, 512*n), sha256.New()
		typ.Dequantize(weights, arbitrary(512*size))
		for _, x := range weights {
			if x != x {
				x = math.Float32frombits(0x7fc00000)
			}
			testenv.Must(t, binary.Write(hash, binary.LittleEndian, x))
		}
		if got := fmt.Sprintf("%x", hash.Sum(nil)); got != answers[typ.String()] || quant.ByName(typ.String()) != typ {
			t.Errorf("%v dequantises to other bits than gguf's", typ)
		}
	}
}

func TestPackingLosesNothing(t *testing.T) {
	for _, typ := range quant.Types() {
		n, _ := typ.Block()
		for _, blocks := range []int{1, 3, 8} {
			p, rows := typ.NewPacker(blocks*n), arbitrary(11*typ.Bytes(blocks*n))
			dtype, lines := p.Lines()
			band, back := make([]byte, lines*backend.Band*dtype.Size()), make([]byte, len(rows))
			p.Pack(band, rows)
			if p.Unpack(back, band); !bytes.Equal(back, rows) {
				t.Errorf("%v: rows of %d blocks come back changed", typ, blocks)
			}
			if file := backend.Band * typ.Bytes(blocks*n); blocks == 8 && 100*len(band) > 103*file {
				t.Errorf("%v: a band takes %d bytes, for %d in a file", typ, len(band), file)
			}
		}
	}
}

func BenchmarkPack(b *testing.B) {
	const columns = 2048
	for _, typ := range quant.Types() {
		b.Run(typ.String(), func(b *testing.B) {
			p, rows := typ.NewPacker(columns), arbitrary(backend.Band*typ.Bytes(columns))
			band := make([]byte, 2*len(rows))
			for b.SetBytes(int64(len(rows))); b.Loop(); {
				p.Pack(band, rows)
			}
		})
	}
}
