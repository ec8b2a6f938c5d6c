// Package sandbox renders Jinja templates as transformers sets Jinja up, within limits of time and memory.
//
// The Jinja library has no limits and no hooks. So a template is rewritten before the library sees it: whatever
// writes, stores, repeats or recurses then calls a function of this package, which counts it.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

// The limits of a template, and of one rendering.
const (
	maxSource = 1 << 20
	maxTokens = 1 << 12 // in one tag
	maxDepth  = 200     // of brackets, calls and values
	maxRange  = 100_000 // as in Jinja's own sandbox
	maxOutput = 32 << 20
	maxCopied = 16 * maxOutput // bytes of all the values that are made on the way
	maxTime   = 5 * time.Second
)

var (
	errTooLarge = fmt.Errorf("it makes over %d MiB of text", maxOutput>>20)
	errTooDeep  = fmt.Errorf("it nests over %d deep", maxDepth)
	errTooSlow  = fmt.Errorf("it runs for over %v", maxTime)
)

// A Template is safe for concurrent use.
type Template struct {
	program   *jinja.Template
	constants map[string]jinja.Value
}

// Compile parses a template. Each of its texts and string literals is replaced by what literal returns, which is told
// whether the template joins something to the end of it.
func Compile(source string, literal func(text string, joined bool) string) (*Template, error) {
	if len(source) > maxSource {
		return nil, fmt.Errorf("it has %d bytes, and may have %d", len(source), maxSource)
	}
	tags, err := scan(source)
	if err != nil {
		return nil, err
	}
	w := rewriter{literal: literal, constants: map[string]jinja.Value{}}
	for _, t := range tags {
		w.tag(t)
	}
	program, err := jinja.Compile(strings.Join(w.out, ""))
	return &Template{program, w.constants}, err
}

// Render returns the text for the given variables.
func (t *Template) Render(ctx context.Context, variables map[string]jinja.Value) (text string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, maxTime, errTooSlow)
	defer cancel()
	defer func() {
		if p := recover(); p != nil { // The library checks few of its arguments.
			err = fmt.Errorf("%v", p)
		}
	}()
	all := map[string]jinja.Value{}
	maps.Copy(all, variables)
	maps.Copy(all, t.constants)
	for name, f := range new(run).functions() {
		all[name] = jinja.NewCallable(name, func(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
			if ctx.Err() != nil {
				return jinja.None(), context.Cause(ctx)
			}
			return f(call{args, named})
		})
	}
	if text, err = t.program.RenderValues(all); len(text) > maxOutput {
		return "", errTooLarge
	}
	return text, err
}

// A run is one rendering.
type run struct{ copied, written, depth int }

// A call has the arguments of a function. The first of a filter is what it applies to.
type call struct {
	args  []jinja.Value
	named map[string]jinja.Value
}

// arg returns an argument by its place or name. One that is absent is undefined.
func (c call) arg(i int, name string) jinja.Value {
	if i < len(c.args) {
		return c.args[i]
	}
	return c.named[name]
}

func (r *run) functions() map[string]func(call) (jinja.Value, error) {
	nothing := jinja.NewString("")
	return map[string]func(call) (jinja.Value, error){
		"_weftString": r.str, "_weftTrim": r.trim, "_weftJSON": r.toJSON, "_weftReplace": r.replace,
		"_weftJoin": r.join, "_weftIndent": r.indent, "_weftTimes": r.times, "_weftMethod": dictMethod, "range": r.count,
		"_weftOut": func(c call) (jinja.Value, error) {
			text, err := r.str(c)
			if r.written += len(text.AsString()); r.written > 2*maxOutput { // What a macro writes is written again by its caller.
				return nothing, errTooLarge
			}
			return text, err
		},
		"_weftKeep": func(c call) (jinja.Value, error) {
			_, err := size(c.args[0], c.args[1], 0)
			return c.args[0], err
		},
		"_weftCopy": func(c call) (jinja.Value, error) { return c.args[0], r.spend(c.args[0]) },
		"_weftEnter": func(call) (jinja.Value, error) {
			if r.depth++; r.depth > maxDepth {
				return nothing, errTooDeep
			}
			return nothing, nil
		},
		"_weftLeave": func(call) (jinja.Value, error) { r.depth--; return nothing, nil },
	}
}

// make counts the bytes of a value that is about to be made.
func (r *run) make(bytes int) error {
	if r.copied += bytes; bytes > maxOutput || r.copied > maxCopied {
		return errTooLarge
	}
	return nil
}

func (r *run) spend(v jinja.Value) error {
	bytes, err := size(v, jinja.None(), 0)
	return errors.Join(err, r.make(bytes))
}

// size returns about the bytes of v as text. It is an error if they are too many, or if v holds the namespace that is to hold it.
func size(v, holder jinja.Value, depth int) (bytes int, err error) {
	if depth > maxDepth || v.IsDict() && holder.IsDict() && v.AsDict() == holder.AsDict() {
		return 0, errTooDeep
	}
	var items []jinja.Value
	switch {
	case v.IsString():
		bytes = len(v.AsString())
	case v.IsList():
		items = v.AsList().Items
	case v.IsDict():
		for key, item := range v.AsDict().Data {
			bytes, items = bytes+len(key), append(items, item)
		}
	}
	for i := 0; i < len(items) && err == nil && bytes <= maxOutput; i++ {
		var own int
		own, err = size(items[i], holder, depth+1)
		bytes += own + 48
	}
	if err == nil && bytes > maxOutput {
		err = errTooLarge
	}
	return bytes, err
}
