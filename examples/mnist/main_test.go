package main

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

func TestOneEpoch(t *testing.T) {
	var printed strings.Builder
	testenv.Must(t, run(t.Context(), &printed, "auto", testenv.FashionMNIST(t), 1))
	var device string
	var percent float64
	if _, err := fmt.Sscanf(printed.String(), "epoch 1 on %s test accuracy %f%%", &device, &percent); err != nil || percent < 80 {
		t.Errorf("printed %q, %v", &printed, err)
	}
}

func TestMissingData(t *testing.T) {
	dir := t.TempDir()
	testenv.WantError(t, run(t.Context(), io.Discard, "auto", dir, 1), dir)
}
