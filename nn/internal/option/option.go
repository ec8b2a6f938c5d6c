// Package option applies options and checks arguments. It lets functions share one type of option and still
// refuse those that mean nothing to them. It imports only ops.
package option

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weft-ml/weft/ops"
)

// Apply returns the settings that options make of the defaults.
func Apply[S any, O ~func(*S)](defaults S, options []O) *S {
	for _, set := range options {
		set(&defaults)
	}
	return &defaults
}

// A Guard knows which options one call accepts.
type Guard struct {
	Op       string
	Accepted string // names, with spaces between
}

// Named returns an option that calls set, if the [Guard] in the settings admits its name.
func Named[S interface{ Admit(name string) }](name string, set func(S)) func(S) {
	return func(s S) {
		s.Admit(name)
		set(s)
	}
}

// Admit panics unless the option of that name is accepted.
func (g *Guard) Admit(name string) {
	if accepted := strings.Fields(g.Accepted); !slices.Contains(accepted, name) {
		g.Require(false, "the option %s does not apply; these do: %s", name, strings.Join(accepted, ", "))
	}
}

// Require is [Require] for the guarded call.
func (g *Guard) Require(ok bool, format string, args ...any) { Require(g.Op, ok, format, args...) }

// Require panics with an [*ops.Error] for a call of op unless ok.
func Require(op string, ok bool, format string, args ...any) {
	if !ok {
		panic(&ops.Error{Op: op, Reason: fmt.Sprintf(format, args...)})
	}
}
