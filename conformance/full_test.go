package conformance

import (
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/testenv"
)

// posing is a backend that says it is a large GPU.
type posing struct{ backend.Backend }

func (posing) Info() backend.Info { return backend.Info{Name: "posing", Memory: 8 << 30} }

func TestFullLayers(t *testing.T) {
	t.Parallel()
	sound := altered(func(*backend.Loop) {})
	for _, c := range []struct {
		name, only    string
		open          Opener
		poses, passes bool
		cases         int
	}{
		{"a CPU", "^full/", sound, false, true, 0},
		{"a sound GPU", "^full/1/Linear$", sound, true, true, 3},
		{"a lost step of depth", "^full/1/Linear$", altered(func(k *backend.MatMul) { k.K-- }), true, false, 1},
		{"lost keys", "^full/7/Attention$", altered(func(k *backend.Attention) { k.Keys = 150 }), true, false, 1},
	} {
		open := c.open
		if c.poses {
			open = func() (backend.Backend, error) {
				b, err := c.open()
				return posing{b}, err
			}
		}
		cases, passes := 0, true
		_, err := Check(open, Only(c.only), Progress(func(r Result, _ int) { cases, passes = cases+r.Cases, passes && r.Err == nil }))
		testenv.Must(t, err)
		if cases != c.cases || passes != c.passes {
			t.Errorf("%s: %d cases, passing %t; want %d, %t", c.name, cases, passes, c.cases, c.passes)
		}
	}
}
