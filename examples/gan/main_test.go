package main

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

func TestDrawsTheCircle(t *testing.T) {
	var printed strings.Builder
	testenv.Must(t, run(&printed, "auto", 2000))
	var radius, spread, centre float64
	_, err := fmt.Sscanf(printed.String(), "radius %f ± %f, around a centre %f", &radius, &spread, &centre)
	if err != nil || math.Abs(radius-2) > 0.2 || spread > 0.4 || centre > 0.5 {
		t.Errorf("printed %q, %v", &printed, err)
	}
}
