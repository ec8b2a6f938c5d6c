package compile

import (
	"bytes"
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// reshaping returns a graph that reshapes a matrix within a call, and takes two of the rows from start on.
func reshaping(from, to []int, start int) *graph.Graph {
	input := graph.Node{Kind: graph.Input, DType: backend.F32, Shape: from, Attr: []int{0}}
	body := &graph.Body{Nodes: []graph.Node{input, {Kind: graph.Reshape, DType: backend.F32, Shape: to, In: []graph.ID{0}}}, Values: []graph.ID{1}}
	return &graph.Graph{
		Nodes: []graph.Node{
			input,
			{Kind: graph.Call, DType: backend.F32, Shape: to, In: []graph.ID{0}, Body: body},
			{Kind: graph.Slice, DType: backend.F32, Shape: []int{2, to[1]}, In: []graph.ID{1}, Attr: []int{0, start, 1}},
		},
		Outputs: []graph.Output{{Node: 2, Slot: 1}},
	}
}

func TestARecipeGivesWhatGeneralisingWould(t *testing.T) {
	var c Compiler
	generalise := func(g *graph.Graph) *general { return c.generalise(expand(g, nil), false) }
	first := reshaping([]int{5, 21}, []int{15, 7}, 4)
	p := newPattern(first)
	r := newRecipe(p, generalise(first))
	if r == nil {
		t.Fatal("there is no recipe")
	}
	for _, c := range []struct {
		name        string
		g           *graph.Graph
		alike, fits bool
	}{
		{"other sizes", reshaping([]int{11, 52}, []int{44, 13}, 9), true, true},
		{"rows that are merged, not split", reshaping([]int{44, 13}, []int{11, 52}, 9), true, false},
		{"rows that are cut anywhere", reshaping([]int{6, 10}, []int{15, 4}, 9), true, false},
		{"sizes that are equal by chance", reshaping([]int{7, 21}, []int{21, 7}, 4), false, false},
		{"a size of 1", reshaping([]int{1, 21}, []int{3, 7}, 0), false, false},
	} {
		other := newPattern(c.g)
		if alike := bytes.Equal(other.key, p.key); alike != c.alike {
			t.Errorf("%s: the patterns are alike: %v", c.name, alike)
		} else if alike {
			var want []int
			if c.fits {
				want = generalise(c.g).arguments
			}
			if got := r.apply(other); !slices.Equal(got, want) {
				t.Errorf("%s: the arguments are %v, want %v", c.name, got, want)
			}
		}
	}
}
