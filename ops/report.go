package ops

import (
	"fmt"
	"strings"
	"time"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/compile"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/internal/memory"
)

// A Report shows what a plan does.
type Report struct {
	Kernels []KernelReport // in the order that they run
	Arena   int            // bytes of temporaries
	Runs    int            // how often [Device.Profile] saw it run
}

// A KernelReport is one kernel of a [Report].
type KernelReport struct {
	Kernel   backend.Kernel
	Inputs   []int         // the earlier kernels whose results it reads
	Fallback bool          // whether it runs on the device's fallback
	Repeats  int           // how often a run of the plan launches it, which is more than once within a [Scan]
	Time     time.Duration // of all those launches, in the fastest run that [Device.Profile] saw
}

// String returns a line that says what the kernel does.
func (k KernelReport) String() string {
	line := spec.Describe(k.Kernel)
	if k.Repeats > 1 {
		line += fmt.Sprintf(" (%d times)", k.Repeats)
	}
	if k.Fallback {
		line += " (on the fallback)"
	}
	return line
}

func newReport(plan *compile.Plan) *Report {
	r := &Report{Kernels: make([]KernelReport, len(plan.Steps))}
	for _, size := range plan.Arenas {
		r.Arena += size
	}
	inputs := plan.Inputs()
	for i, s := range plan.Steps {
		r.Kernels[i] = KernelReport{Kernel: s.Kernel, Inputs: inputs[i], Fallback: s.Fallback, Repeats: s.Repeats}
	}
	return r
}

// String lists the kernels, with their times if they were profiled.
func (r *Report) String() string {
	var b strings.Builder
	var total time.Duration
	fallbacks := 0
	for i, k := range r.Kernels {
		if fmt.Fprintf(&b, "%4d  ", i); r.Runs > 0 {
			fmt.Fprintf(&b, "%9.1f µs  ", k.Time.Seconds()*1e6)
		}
		fmt.Fprintln(&b, k)
		if total += k.Time; k.Fallback {
			fallbacks++
		}
	}
	fmt.Fprintf(&b, "%d kernels, %d on the fallback, arena %v", len(r.Kernels), fallbacks, memory.Bytes(r.Arena))
	if r.Runs > 0 {
		fmt.Fprintf(&b, ", %.1f µs", total.Seconds()*1e6)
	}
	return b.String()
}

// Graphviz returns the kernels, and the flow of data between them, in the DOT language.
func (r *Report) Graphviz() string {
	var b strings.Builder
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	fmt.Fprintf(&b, "digraph plan {\n\tlabel=\"arena %v\"\n\tnode [shape=box]\n", memory.Bytes(r.Arena))
	for i, k := range r.Kernels {
		label := fmt.Sprint(i, ": ", k)
		if r.Runs > 0 {
			label += "\n" + k.Time.String()
		}
		fmt.Fprintf(&b, "\tk%d [label=\"%s\"]\n", i, quote.Replace(label))
		for _, from := range k.Inputs {
			fmt.Fprintf(&b, "\tk%d -> k%d\n", from, i)
		}
	}
	return b.String() + "}\n"
}

// Explain returns the plan by which [Eval] would compute t and more. It runs nothing.
func Explain(t *Tensor, more ...*Tensor) (*Report, error) {
	d, r := request(nil, nil, append([]*Tensor{t}, more...))
	report := &Report{}
	if err := d.evaluator().Explain(r.Results, func(plan *compile.Plan) { report = newReport(plan) }); err != nil {
		return nil, err
	}
	return report, nil
}

// Profile calls f and returns a report on each plan that ran on d meanwhile, with the time of every
// kernel. The kernels run one at a time and are waited for, which on a GPU adds several
// microseconds to each. Let f repeat its work, since a kernel's first run may include compiling it.
func (d *Device) Profile(f func() error) ([]*Report, error) {
	var reports []*Report
	byPlan := map[*compile.Plan]*Report{}
	err := d.evaluator().Profile(f, func(plan *compile.Plan, times []time.Duration) {
		if byPlan[plan] == nil {
			byPlan[plan] = newReport(plan)
			reports = append(reports, byPlan[plan])
		}
		r := byPlan[plan]
		for step, t := range times {
			if k := &r.Kernels[step]; r.Runs == 0 || t < k.Time {
				k.Time = t
			}
		}
		r.Runs++
	})
	return reports, err
}
