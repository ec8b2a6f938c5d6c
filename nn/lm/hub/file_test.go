package hub

import (
	"os"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
)

func TestFile(t *testing.T) {
	const name = "onnx/model.onnx"
	m := newMock(t, files{name: "graph", weightsName: weights})
	for _, offline := range []string{"", "1"} {
		t.Setenv("HF_HUB_OFFLINE", offline)
		path, err := File(t.Context(), model, name)
		testenv.Must(t, err)
		if got, err := os.ReadFile(path); string(got) != "graph" || path != m.cache().snapshot(first, name) {
			t.Errorf("%s has %q: %v", path, got, err)
		}
		_, err = File(t.Context(), model, "absent")
		testenv.WantError(t, err, "absent")
	}
	if exists(m.cache().snapshot(first, weightsName)) {
		t.Error("another file was fetched too")
	}
	_, err := File(t.Context(), model, "../config.json")
	testenv.WantError(t, err, "not the name of a file")
	if dir := testenv.Model(t, model, name); dir != m.cache().snapshot(first, "") {
		t.Errorf("tests look for the model in %s", dir)
	}
}

func TestFileWithExternalData(t *testing.T) {
	graph := &wire.Graph{Initializers: []*wire.Tensor{{Name: "w", Type: wire.U8, Shape: []int{2000}}}}
	file, _ := wire.Encode(&wire.Model{IRVersion: 9, Opsets: map[string]int{"": 20}, Graph: graph}, "model.onnx_data")
	var contents strings.Builder
	testenv.Must(t, file.Write(&contents, nil))
	m := newMock(t, files{"onnx/model.onnx": contents.String(), "onnx/model.onnx_data": weights})
	_, err := File(t.Context(), model, "onnx/model.onnx")
	if testenv.Must(t, err); !exists(m.cache().snapshot(first, "onnx/model.onnx_data")) {
		t.Error("the external data was not fetched")
	}
}
