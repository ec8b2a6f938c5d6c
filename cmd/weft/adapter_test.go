package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/ops"
)

func TestCommandsTakeAnAdapter(t *testing.T) {
	t.Setenv("WEFT_DEVICE", "cpu")
	dev, err := weft.Open("cpu")
	testenv.Must(t, err)
	defer dev.Close()
	m, err := lm.Load(dev, "../../nn/lm/testdata/llama3", lm.WithDType(ops.F32))
	testenv.Must(t, err)
	adapter, err := filepath.Abs("../../nn/lm/testdata/adapters/llama3")
	testenv.Must(t, err)
	t.Chdir(t.TempDir())
	m.Tokenizer = tokenizer.Bytes([]byte("\n abcdefghijklmnopqrstuvwxyz0123456789.,"))
	testenv.Must(t, m.Save("base"))
	_, err = m.LoadLoRA(adapter)
	testenv.Must(t, err)
	testenv.Must(t, m.Save("merged"))

	plain, merged := wantWeft(t, 0, "", "generate -n 12 -model base warp"), wantWeft(t, 0, "", "generate -n 12 -model merged warp")
	if got := wantWeft(t, 0, "", "generate -n 12 -model base -adapter", adapter, "warp"); got != merged || got == plain {
		t.Errorf("got %q, want %q and not %q", got, merged, plain)
	}
	wantWeft(t, 1, "LoadLoRA or -adapter", "generate -model", adapter, "warp")
	text := testenv.File(t, "text", strings.Repeat("warp and weft\n", 20))
	wantWeft(t, 2, "has adapters already", "train -lora 2 -model base -adapter", adapter, text)
	wantWeft(t, 0, "", "train -steps 1 -out tuned -model base -adapter", adapter, text)
}
