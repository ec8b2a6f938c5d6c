package cuda

import (
	"encoding/binary"
	"regexp"
	"slices"
	"strconv"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/ptxsim"
	"github.com/weft-ml/weft/ptx"
)

// A fakeModule is also its one function.
type fakeModule struct {
	source, entry string
	params        []int // sizes
	shared        int
}

type fakeNode struct {
	work  func()
	after []*fakeNode
}

type fakeGraph struct{ nodes []*fakeNode }

type fakeExec struct {
	graph *fakeGraph
	work  []func()
}

// run takes the nodes in the order least like that of their creation.
func (g *fakeGraph) run(work []func()) {
	done := map[*fakeNode]bool{}
	for len(done) < len(g.nodes) {
		for i, n := range slices.Backward(g.nodes) {
			if !done[n] && !slices.ContainsFunc(n.after, func(n *fakeNode) bool { return !done[n] }) {
				work[i]()
				done[n] = true
				break
			}
		}
	}
}

func (g *fakeGraph) snapshot() (work []func()) {
	for _, n := range g.nodes {
		work = append(work, n.work)
	}
	return work
}

func (f *fake) child(handle uintptr) func() {
	g := find[fakeGraph](f, handle)
	work := g.snapshot()
	return func() { g.run(work) }
}

// addNode serves the calls that start (node, graph, dependencies, count). Nodes count from 1.
func (f *fake) addNode(a []uintptr, work func()) uintptr {
	g, n := find[fakeGraph](f, a[1]), &fakeNode{work: work}
	for _, node := range unsafe.Slice(at[uintptr](a[2]), a[3]) {
		n.after = append(n.after, g.nodes[node-1])
	}
	g.nodes = append(g.nodes, n)
	return give(a[0], uintptr(len(g.nodes)))
}

func cString(arg uintptr) string {
	start, n := at[byte](arg), 0
	for *(*byte)(unsafe.Add(unsafe.Pointer(start), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(start, n))
}

var paramPattern = regexp.MustCompile(`[(,]\s*\.param (?:\.align \d+ )?\.b(\d+) \w+(?:\[(\d+)\])?`)

// kernel copies a launch's parameters, and returns the work that it stands for.
func (f *fake) kernel(l *cu.Launch) func() {
	handle := uintptr(l.Function)
	m := find[fakeModule](f, handle)
	if int(l.Shared) > max(m.shared, 48<<10) {
		f.t.Errorf("%s was not allowed %d bytes of shared memory", m.entry, l.Shared)
	}
	launch := ptx.Launch{Source: m.source, Entry: m.entry, Shared: int(l.Shared)}
	for axis := range 3 {
		launch.Grid[axis], launch.Block[axis] = int(l.Grid[axis]), int(l.Block[axis])
	}
	var last []byte
	for i, pointer := range unsafe.Slice(l.Params, len(m.params)) {
		last = slices.Clone(unsafe.Slice((*byte)(pointer), m.params[i]))
		p := ptx.Param{Size: len(last), Value: binary.LittleEndian.Uint64(append(last, 0, 0, 0, 0))}
		if p.Size == 8 && p.Value>>40 == fakeBase>>40 {
			p.Address, p.Value = true, p.Value-fakeBase
		}
		launch.Params = append(launch.Params, p)
	}
	return func() {
		find[fakeModule](f, handle)
		for _, p := range launch.Params {
			if p.Address {
				f.offset(uintptr(p.Value+fakeBase), 0)
			}
		}
		switch m.entry { // The interpreter has no parameters that are arrays.
		case "small_write":
			if n := launch.Params[1].Value; n > 0 {
				f.access(f.memory.Write, uintptr(launch.Params[0].Value+fakeBase), last[:n])
			}
		case "short_copies":
			f.shortCopies(launch, last)
		default:
			f.interpret(launch)
		}
	}
}

// shortCopies makes those of a list from the last to the first, as far as the grid covers them.
func (f *fake) shortCopies(l ptx.Launch, list []byte) {
	for i := l.Grid[1] - 1; i >= 0; i-- {
		field := func(j int) uintptr { return uintptr(binary.LittleEndian.Uint64(list[i*shortCopyBytes+8*j:])) }
		if to, from, n := field(0), field(1), min(field(2), uintptr(4*l.Grid[0]*l.Block[0])); to-fakeBase < uintptr(f.size) {
			f.access(f.memory.Write, to, f.pinned(from, n))
		} else {
			f.access(f.memory.Read, from, f.pinned(to, n))
		}
	}
}

func (f *fake) interpret(l ptx.Launch) {
	anything := kerneltest.MatMul(backend.F32, "nn", 1, 1, 1, 1)
	e, err := ptxsim.WithProgram(f.target(), ptx.Program{Launches: []ptx.Launch{l}}).Compile(anything)
	if err == nil {
		err = e.Run([]backend.Span{{Buffer: f.memory, Size: f.size}})
	}
	if err != nil {
		f.t.Error(err)
	}
}

func newFakeModule(source string) *fakeModule {
	m := &fakeModule{source: source}
	for _, match := range paramPattern.FindAllStringSubmatch(source, -1) {
		bits, _ := strconv.Atoi(match[1])
		count, _ := strconv.Atoi(match[2])
		m.params = append(m.params, bits/8*max(count, 1))
	}
	return m
}

var fakeLaunches = map[string]fakeCall{
	"cuLinkCreate_v2": func(f *fake, a []uintptr) uintptr { return construct[string](f, a[3:]) },
	"cuLinkAddData_v2": func(f *fake, a []uintptr) uintptr {
		*find[string](f, a[0]) = cString(a[2])
		if f.version < 12010 && cString(a[2]) >= ".version 8.1" {
			return 222 // CUDA_ERROR_UNSUPPORTED_PTX_VERSION
		}
		return 0
	},
	"cuLinkComplete": func(_ *fake, a []uintptr) uintptr { return give(a[1], a[0]) },
	"cuLinkDestroy":  destroy[string],
	"cuModuleLoadData": func(f *fake, a []uintptr) uintptr {
		return f.create(a[0], newFakeModule(*find[string](f, a[1])))
	},
	"cuModuleLoadDataEx": func(f *fake, a []uintptr) uintptr { return f.create(a[0], newFakeModule(cString(a[1]))) },
	"cuModuleUnload":     destroy[fakeModule],
	"cuModuleGetFunction": func(f *fake, a []uintptr) uintptr {
		find[fakeModule](f, a[1]).entry = cString(a[2])
		return give(a[0], a[1])
	},
	"cuFuncSetAttribute": func(f *fake, a []uintptr) uintptr {
		find[fakeModule](f, a[0]).shared = int(a[2])
		return 0
	},
	"cuOccupancyMaxPotentialClusterSize": func(f *fake, a []uintptr) uintptr {
		if int(at[cu.LaunchConfig](a[2]).Shared) != find[fakeModule](f, a[1]).shared {
			return resultUnknown
		}
		return give(a[0], int32(f.cluster))
	},
	"cuTensorMapEncodeTiled": func(*fake, []uintptr) uintptr { return resultUnknown }, // not below capability 9.0
	"cuLaunchKernelEx": func(f *fake, a []uintptr) uintptr {
		c := at[cu.LaunchConfig](a[0])
		return f.enqueue(f.kernel(&cu.Launch{
			Function: cu.Function(a[1]), Grid: c.Grid, Block: c.Block, Shared: c.Shared, Params: at[unsafe.Pointer](a[2]),
		}))
	},

	"cuGraphCreate":            construct[fakeGraph],
	"cuGraphDestroy":           destroy[fakeGraph],
	"cuGraphExecDestroy":       destroy[fakeExec],
	"cuGraphAddKernelNode_v2":  func(f *fake, a []uintptr) uintptr { return f.addNode(a, f.kernel(at[cu.Launch](a[4]))) },
	"cuGraphAddChildGraphNode": func(f *fake, a []uintptr) uintptr { return f.addNode(a, f.child(a[4])) },
	"cuGraphAddDependencies_v2": func(f *fake, a []uintptr) uintptr {
		nodes := find[fakeGraph](f, a[0]).nodes
		to := nodes[*at[uintptr](a[2])-1]
		to.after = append(to.after, nodes[*at[uintptr](a[1])-1])
		return 0
	},
	"cuGraphInstantiateWithFlags": func(f *fake, a []uintptr) uintptr {
		g := find[fakeGraph](f, a[1])
		return f.create(a[0], &fakeExec{g, g.snapshot()})
	},
	"cuGraphExecKernelNodeSetParams_v2": func(f *fake, a []uintptr) uintptr {
		find[fakeExec](f, a[0]).work[a[1]-1] = f.kernel(at[cu.Launch](a[2]))
		return 0
	},
	"cuGraphExecChildGraphNodeSetParams": func(f *fake, a []uintptr) uintptr {
		find[fakeExec](f, a[0]).work[a[1]-1] = f.child(a[2])
		return 0
	},
	"cuGraphLaunch": func(f *fake, a []uintptr) uintptr {
		x := find[fakeExec](f, a[0])
		work := slices.Clone(x.work)
		return f.enqueue(func() { x.graph.run(work) })
	},
	"cuStreamBeginCapture_v2": func(f *fake, _ []uintptr) uintptr {
		f.capture = new(fakeGraph)
		return 0
	},
	"cuStreamEndCapture": func(f *fake, a []uintptr) uintptr {
		g := f.capture
		f.capture = nil
		return f.create(a[1], g)
	},
}
