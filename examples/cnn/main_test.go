package main

import (
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/data"
)

func TestEachPrecisionLearns(t *testing.T) {
	trainSet, testSet, err := data.FashionMNIST(testenv.FashionMNIST(t))
	testenv.Must(t, err)
	for _, precision := range []string{"f32", "bf16", "f16"} {
		accuracy, err := run(t.Context(), "auto", precision, data.Slice(trainSet, 0, 25*128), data.Slice(testSet, 0, 500), 1)
		if err != nil || accuracy < 0.6 {
			t.Errorf("%s: accuracy %v, %v", precision, accuracy, err)
		}
	}
	_, err = run(t.Context(), "auto", "f8", trainSet, testSet, 1)
	testenv.WantError(t, err, `"f8"`)
}
