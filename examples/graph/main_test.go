package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

func TestLearnsDistances(t *testing.T) {
	var printed strings.Builder
	testenv.Must(t, run(&printed, "auto", 10))
	var percent float64
	if _, err := fmt.Sscanf(printed.String(), "%f%%", &percent); err != nil || percent < 99 {
		t.Errorf("printed %q, %v", &printed, err)
	}
}
