package conformance

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/conformance/internal/probe"
)

// A Report is what a run of the suite found.
type Report struct {
	Device  backend.Info
	Results []Result
	Kernels []Support // by kind, then by type
	Replays int       // runs of plans that the backend had recorded
}

// A Result is the outcome of one property.
type Result struct {
	Name    string // such as "views/MatMul"
	Cases   int    // how many were tried; a property stops at the first that fails
	Err     error  // describes that one
	Elapsed time.Duration
}

// Support counts the kernels of one kind, such as "MatMul", on one type. A Loop counts for each type
// that it uses.
type Support struct {
	Kind     string
	DType    backend.DType
	Ran      int // runs on the backend itself
	Declined int // kernels that it left to be rewritten, or run elsewhere
}

// Err joins the errors of the properties that failed, and is nil if none did.
func (r *Report) Err() error {
	var errs []error
	for _, result := range r.Results {
		if result.Err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", result.Name, result.Err))
		}
	}
	return errors.Join(errs...)
}

// Merge adds to r the report of another [Shard].
func (r *Report) Merge(other *Report) {
	r.Device, r.Results, r.Replays = other.Device, append(r.Results, other.Results...), r.Replays+other.Replays
	for _, s := range other.Kernels {
		r.add(s)
	}
}

// count takes in what a probe has seen.
func (r *Report) count(p *probe.Probe) {
	r.Replays += p.Replays
	for class, count := range p.Counts {
		r.add(Support{class.Kind, class.DType, count.Ran, count.Declined})
	}
}

func (r *Report) add(s Support) {
	i, found := slices.BinarySearchFunc(r.Kernels, s, func(a, b Support) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.DType, b.DType))
	})
	if !found {
		r.Kernels = slices.Insert(r.Kernels, i, s)
		return
	}
	r.Kernels[i].Ran += s.Ran
	r.Kernels[i].Declined += s.Declined
}

// String returns a table of the groups of properties, and one of the kernels that ran natively.
func (r *Report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s: %s\n\n", r.Device.Name, r.Device.Detail)
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', tabwriter.AlignRight)
	r.writeGroups(w)
	fmt.Fprintln(w)
	r.writeKernels(w)
	w.Flush()
	fmt.Fprintf(&b, "Each cell is kernels run natively / declined. Recorded plans were replayed %d times.\n", r.Replays)
	return b.String()
}

func (r *Report) writeGroups(w *tabwriter.Writer) {
	type group struct {
		properties, cases, failed int
		elapsed                   time.Duration
	}
	groups := map[string]group{}
	for _, result := range r.Results {
		name, _, _ := strings.Cut(result.Name, "/")
		g := groups[name]
		g.properties, g.cases, g.elapsed = g.properties+1, g.cases+result.Cases, g.elapsed+result.Elapsed
		if result.Err != nil {
			g.failed++
		}
		groups[name] = g
	}
	fmt.Fprintln(w, "\tproperties\tcases\tfailed\tseconds\t")
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		g := groups[name]
		fmt.Fprintf(w, "%s\t%d\t%d\t%d\t%.1f\t\n", name, g.properties, g.cases, g.failed, g.elapsed.Seconds())
	}
}

func (r *Report) writeKernels(w *tabwriter.Writer) {
	for t := backend.F32; t.Valid(); t++ {
		fmt.Fprintf(w, "\t%v", t)
	}
	fmt.Fprintln(w, "\t")
	for rest := r.Kernels; len(rest) > 0; {
		kind := rest[0].Kind
		fmt.Fprint(w, kind)
		for t := backend.F32; t.Valid(); t++ {
			if len(rest) == 0 || rest[0].Kind != kind || rest[0].DType != t {
				fmt.Fprint(w, "\t-")
				continue
			}
			fmt.Fprintf(w, "\t%d/%d", rest[0].Ran, rest[0].Declined)
			rest = rest[1:]
		}
		fmt.Fprintln(w, "\t")
	}
}
