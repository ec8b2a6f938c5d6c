package conformance

import (
	"bytes"
	"compress/gzip"
	"flag"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/conformance/internal/oracle"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

var (
	python = flag.String("oracle", "", "a Python `interpreter` with PyTorch: ask it, instead of reading the stored answers")
	repeat = flag.Int("oracle.repeat", 1, "with -oracle, ask `n` times as many questions")
	store  = flag.Bool("oracle.store", false, "with -oracle, replace the stored answers")
)

func TestReferenceMatchesPyTorch(t *testing.T) {
	answers, err := vocabulary().Stored()
	if *python != "" {
		answers, err = vocabulary().Read(bytes.NewReader(ask(t)))
	}
	testenv.Must(t, err)
	b, err := newBench(func() (backend.Backend, error) { return cpu.Reference(), nil }, config{})
	testenv.Must(t, err)
	defer b.close()
	for _, r := range table {
		if r.is(random) {
			continue
		}
		t.Run(r.name(), func(t *testing.T) {
			cases := slices.DeleteFunc(slices.Clone(answers), func(c oracle.Case) bool { return c.Op != r.name() })
			if len(cases) < 4 {
				t.Errorf("PyTorch has answered %d cases; docs/conformance.md says how to ask it", len(cases))
			}
			for _, c := range cases {
				testenv.Must(t, b.matches(c))
			}
		})
	}
}

// questions lists the cases to ask about an operation: in F64 with gradients, also at kinks and ties,
// and with special values, and once in each other type that PyTorch computes with.
func (r row) questions() (types []ops.DType, textures []texture) {
	for _, t := range r.types {
		kinds := []texture{coarse}
		switch {
		case t == ops.U32:
			kinds = nil
		case t == ops.F64, t == ops.I64 && !slices.Contains(r.types, ops.F64):
			kinds = []texture{smooth, smooth, coarse, coarse, spiked, spiked}
		}
		types, textures = append(types, slices.Repeat([]ops.DType{t}, len(kinds))...), append(textures, kinds...)
	}
	return types, textures
}

// ask draws programs from the table, and returns the script's answers.
func ask(t *testing.T) []byte {
	var questions, refusals bytes.Buffer
	for _, r := range table {
		if r.is(random) {
			continue
		}
		seeds, rounds := config{}.seeds(property{name: r.name()}), *repeat
		if r.is(central) {
			rounds *= 2
		}
		types, textures := r.questions()
		for i := range rounds * len(types) {
			dtype, s := types[i%len(types)], style{sizes: append(tinySizes, 0), limit: 16, data: textures[i%len(types)], forOracle: true}
			seed := seeds.Uint64() >> 1
			p := generator(s, seed, r.alone(dtype, dtype == ops.F64 && s.data != spiked)).Example(int(seed))
			testenv.Must(t, oracle.Ask(&questions, r.name(), p))
		}
	}
	script := exec.Command(*python, "internal/oracle/oracle.py")
	script.Stdin, script.Stderr = &questions, &refusals
	answers, err := script.Output()
	t.Log(&refusals)
	testenv.Must(t, err)
	if *store {
		var packed bytes.Buffer
		w, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression)
		_, err := w.Write(answers)
		testenv.Must(t, err)
		testenv.Must(t, w.Close())
		testenv.Must(t, os.WriteFile("internal/oracle/answers.jsonl.gz", packed.Bytes(), 0o644))
	}
	return answers
}
