package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

// At random, a pole stays up for about 20 steps.
func TestBalances(t *testing.T) {
	var printed strings.Builder
	testenv.Must(t, run(&printed, "auto", 50))
	_, last, _ := strings.Cut(printed.String(), "round 50: ")
	var steps int
	if _, err := fmt.Sscanf(last, "poles stay up for %d", &steps); err != nil || steps < 150 {
		t.Errorf("printed %q, %v", &printed, err)
	}
}
