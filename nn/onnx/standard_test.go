package onnx

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/nn/onnx/internal/operator"
	"github.com/weft-ml/weft/ops"
	"google.golang.org/protobuf/encoding/protowire"
)

var (
	deviceName   = flag.String("device", "cpu", "the device that the tests run on")
	standardData = flag.String("standard", "", "a copy of the folder backend/test/data of the Python package onnx, for a machine without that")
)

func device(t testing.TB) *ops.Device {
	t.Helper()
	dev, err := weft.Open(*deviceName)
	testenv.Must(t, err)
	t.Cleanup(func() { dev.Close() })
	return dev
}

// leastPassed is how many of the standard's node tests pass.
const leastPassed = 1699

// exempt are the tests whose answers are random numbers, or the noise of rounding around zero.
var exempt = regexp.MustCompile(`^test_(bernoulli|training_dropout(_default)?(_mask)?$|dft_inverse)`)

// TestStandard runs the tests that come with the Python package onnx. Each passes, or is refused by name when it is loaded.
func TestStandard(t *testing.T) {
	root := *standardData
	if root == "" {
		root = strings.TrimSpace(testenv.Python(t, "import onnx; print(onnx.__path__[0] + '/backend/test/data')"))
	}
	dev := device(t)
	for _, group := range []string{"node", "simple", "pytorch-converted", "pytorch-operator"} {
		dirs, err := filepath.Glob(filepath.Join(root, group, "test_*"))
		testenv.Must(t, err)
		ran, passed, exempted := 0, 0, 0
		var refused []string
		for _, dir := range dirs {
			name := filepath.Base(dir)
			t.Run(name, func(t *testing.T) {
				ran++
				m, err := Load(dev, filepath.Join(dir, "model.onnx"))
				if errors.Is(err, errors.ErrUnsupported) {
					refused = append(refused, name)
					t.Skip(err)
				}
				testenv.Must(t, err)
				sets, _ := filepath.Glob(filepath.Join(dir, "test_data_set_*"))
				for _, set := range sets {
					want := readValues(t, set, "output", m.Outputs())
					for range 2 { // The second run is from a recording.
						got, err := m.Run(t.Context(), readValues(t, set, "input", m.Inputs()))
						testenv.Must(t, err)
						if exempt.MatchString(name) {
							compare(t, got, want, math.Inf(1), math.Inf(1))
						} else {
							compare(t, got, want, 1e-3, 1e-7) // The standard's own tolerances.
						}
					}
				}
				if exempt.MatchString(name) {
					exempted++
				} else if !t.Failed() && len(sets) > 0 {
					passed++
				}
			})
		}
		t.Logf("%s: of %d tests, %d pass, %d are exempt and %d are refused: %v", group, ran, passed, exempted, len(refused), refused)
		if group == "node" && ran == len(dirs) && passed < leastPassed {
			t.Errorf("%d node tests pass, and %d did", passed, leastPassed)
		}
	}
}

// compare checks the names, types, shapes and elements of outputs.
func compare(t *testing.T, got, want map[string]array.Array, rtol, atol float64) {
	t.Helper()
	if len(got) != len(want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for name, w := range want {
		g := got[name]
		if g.DType != w.DType || !slices.Equal(g.Shape, w.Shape) {
			t.Errorf("%s is %v, want %v", name, g, w)
			continue
		}
		rtol := rtol
		if w.DType == array.BF16 {
			rtol = max(rtol, 0x1p-6)
		}
		for i := range w.Len() {
			x, y := g.Float(i), w.Float(i)
			same := g.At(i) == w.At(i) || math.IsNaN(x) && math.IsNaN(y) || math.IsInf(atol, 1)
			if !same && (!w.DType.IsFloat() || math.IsInf(y, 0) || !(math.Abs(x-y) <= atol+rtol*math.Abs(y))) {
				t.Errorf("%s %v: element %d is %v, want %v", name, w, i, g.At(i), w.At(i))
				break
			}
		}
	}
}

// readValues reads a test's files of inputs or of outputs, each a TensorProto, a SequenceProto or an OptionalProto.
func readValues(t *testing.T, dir, kind string, ports []Port) map[string]array.Array {
	values := map[string]array.Array{}
	for i, p := range ports {
		data, err := os.ReadFile(filepath.Join(dir, fmt.Sprintf("%s_%d.pb", kind, i)))
		testenv.Must(t, err)
		const tensors, sequence = 3, 5
		switch {
		case p.Optional && p.Sequence:
			data = slices.Concat(fieldsOf(data, sequence)...)
			fallthrough
		case p.Sequence:
			for j, item := range fieldsOf(data, tensors) {
				values[p.Name+"."+strconv.Itoa(j)] = readTensor(t, item)
			}
		case p.Optional:
			for _, item := range fieldsOf(data, tensors) {
				values[p.Name] = readTensor(t, item)
			}
		default:
			values[p.Name] = readTensor(t, data)
		}
	}
	return values
}

func fieldsOf(message []byte, wanted protowire.Number) (all [][]byte) {
	for len(message) > 0 {
		number, _, n := protowire.ConsumeField(message)
		if number == wanted {
			field, _ := protowire.ConsumeBytes(message[1:])
			all = append(all, field)
		}
		message = message[n:]
	}
	return all
}

func appendVarint(data []byte, n int) []byte { return protowire.AppendVarint(data, uint64(n)) }

// withInitializer returns a model that has nothing but the given TensorProto.
func withInitializer(tensor []byte) []byte {
	field := func(number protowire.Number, contents []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), contents)
	}
	return slices.Concat([]byte{8, 9}, field(7, field(5, tensor)), field(8, []byte{16, 9}))
}

func readTensor(t *testing.T, data []byte) array.Array {
	m, err := wire.Decode(wire.Section(withInitializer(data)), nil)
	testenv.Must(t, err)
	tensor := m.Graph.Initializers[0]
	raw, err := tensor.Bytes()
	testenv.Must(t, err)
	a, err := operator.ToArray(tensor.Type, tensor.Shape, operator.FromRaw(tensor.Type, tensor.Shape, raw).Bytes())
	testenv.Must(t, err)
	return a
}
