package tokenizer

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/weft-ml/weft/internal/test/testenv"
)

func TestScannersMatchTheirExpressions(t *testing.T) {
	units := strings.Split(" | | |\n|\r|\t|\u3000|'|'|s|S|ſ|t|re|Ve|l|L|m|d|é|界|1|٣|½|.|😀|\u0301|\u1c89|\xff|\xe2\x80", "|")
	for expression, scanner := range scanned {
		engine, err := regex("(?:" + expression + ")")
		testenv.Must(t, err)
		rapid.Check(t, func(t *rapid.T) {
			text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(units), 100, 200).Draw(t, "units"), "")
			var bounds [2][]int
			for i, find := range []pattern{scanner, engine} {
				if err := find(text, func(start, end int) error { bounds[i] = append(bounds[i], start, end); return nil }); err != nil {
					t.Fatal(err)
				}
			}
			if !slices.Equal(bounds[0], bounds[1]) {
				t.Fatalf("%s on %+q: got %v, want %v", expression, text, bounds[0], bounds[1])
			}
		})
	}
}
