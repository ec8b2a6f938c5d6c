// Package conformance tests a backend against the reference, through the operations of package ops.
//
// A backend's own test is one call:
//
//	func TestConformance(t *testing.T) {
//		conformance.Run(t, func() (backend.Backend, error) { return mine.New() })
//	}
//
// [Check] runs the same suite from an ordinary program, as the command "weft check" does. The suite
// is a table with a row for each operation, crossed with general properties, and random graphs made
// from the same rows. A case that fails is shrunk and printed as Go. All cases follow from a seed, so
// a run can be repeated. The file docs/conformance.md lists the properties and explains the tolerance.
//
// The package may import anything but nn and the backends other than cpu.
package conformance

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/weft-ml/weft/backend"
)

// An Opener returns a new backend, which the suite closes.
type Opener func() (backend.Backend, error)

// An Option configures [Run] or [Check].
type Option func(*config)

type config struct {
	seed       uint64
	effort     float64
	only       string
	shrinkTime time.Duration
	progress   func(r Result, total int)

	shard, shards int
}

// Seed chooses the cases. The default is 1.
func Seed(seed uint64) Option { return func(c *config) { c.seed = seed } }

// Effort scales the number of cases of each property, by a factor above 0 and up to a million. The
// default is 1. Well below that, some properties get no case.
func Effort(factor float64) Option { return func(c *config) { c.effort = factor } }

// Only keeps the properties whose names, such as "views/MatMul", match a regular expression.
func Only(pattern string) Option { return func(c *config) { c.only = pattern } }

// ShrinkTime bounds, roughly, the time spent on making one failure smaller. The default is 10 s.
func ShrinkTime(limit time.Duration) Option { return func(c *config) { c.shrinkTime = limit } }

// Shard keeps share i, from 0, of n shares of the properties. It spreads a run over processes, which
// helps with a driver that compiles one kernel at a time.
func Shard(i, n int) Option { return func(c *config) { c.shard, c.shards = i, n } }

// Progress has [Check] call f as each property ends, with their number in all shards.
func Progress(f func(r Result, total int)) Option { return func(c *config) { c.progress = f } }

// configure applies options, and returns the properties that they select.
func configure(options []Option) (config, []property, error) {
	c := config{seed: 1, effort: 1, shrinkTime: 10 * time.Second, shards: 1}
	for _, set := range options {
		set(&c)
	}
	if !(c.effort > 0 && c.effort <= 1e6) {
		return c, nil, fmt.Errorf("conformance: the effort is %v, but must be above 0 and at most a million", c.effort)
	}
	if c.shard < 0 || c.shard >= c.shards {
		return c, nil, fmt.Errorf("conformance: there is no shard %d of %d", c.shard, c.shards)
	}
	pattern, err := regexp.Compile(c.only)
	if err != nil {
		return c, nil, fmt.Errorf("conformance: %w", err)
	}
	selected := slices.DeleteFunc(properties(), func(p property) bool { return !pattern.MatchString(p.name) })
	if len(selected) == 0 {
		return c, nil, fmt.Errorf("conformance: no property matches %q", c.only)
	}
	if selected = slices.DeleteFunc(selected, func(p property) bool { return c.cases(p) == 0 }); len(selected) == 0 {
		return c, nil, fmt.Errorf("conformance: an effort of %v leaves no case to run", c.effort)
	}
	return c, selected, nil
}

// seeds returns the source of a property's cases, which no other property has a bearing on.
func (c config) seeds(p property) *rand.Rand {
	name := fnv.New64a()
	name.Write([]byte(p.name))
	return rand.New(rand.NewPCG(c.seed, name.Sum64()))
}

// cases returns how many cases a property gets. A fraction of one is a chance of one.
func (c config) cases(p property) int {
	n := int(p.cases*c.effort + c.seeds(p).Float64())
	if p.limit > 0 {
		return min(n, p.limit)
	}
	return n
}

// Run tests a backend, with a subtest for each property, and logs what ran natively.
func Run(t *testing.T, open Opener, options ...Option) {
	t.Helper()
	report, err := run(open, options, func(name string, test func() Result) {
		t.Run(name, func(t *testing.T) {
			if r := test(); r.Err != nil {
				t.Errorf("%v\nTo repeat it, run this subtest with the same options.", r.Err)
			}
		})
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Log(report)
}

// Check tests a backend outside "go test". Its error says that the suite could not be run; what the
// suite found is in the report.
//
// Shrinking a failure calls [testing.Init], and marks [flag.CommandLine] as parsed.
func Check(open Opener, options ...Option) (*Report, error) {
	return run(open, options, func(_ string, test func() Result) { test() })
}

// run hands each property's test to within.
func run(open Opener, options []Option, within func(name string, test func() Result)) (*Report, error) {
	c, selected, err := configure(options)
	if err != nil {
		return nil, err
	}
	b, err := newBench(open, c)
	if err != nil {
		return nil, err
	}
	report := &Report{Device: b.backend.Info()}
	for i := c.shard; i < len(selected); i += c.shards {
		p := selected[i]
		within(p.name, func() Result {
			r := b.test(p)
			report.Results = append(report.Results, r)
			if c.progress != nil {
				c.progress(r, len(selected))
			}
			return r
		})
	}
	report.count(b.probe)
	return report, b.close()
}
