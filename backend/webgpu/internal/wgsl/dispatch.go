package wgsl

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unique"
)

// A Dispatch is one run of a shader.
type Dispatch struct {
	Bindings []Binding // from 1 on
	Groups   int       // workgroups

	// Disjoint says that it needs no order among the kernel's other such dispatches, though they may write in one span.
	Disjoint bool

	parts  []part
	params []uint32
	arrays []array
}

// A Binding is one of a kernel's spans, with its size rounded up to 16, seen as an array of some WGSL type.
type Binding struct {
	Span    int
	Written bool
	element string
}

// An array is memory of the workgroup.
type array struct {
	element string
	length  int
}

// A part is the statements that some of the workgroups run. They number their parameters, bindings and arrays from 1, as p1,
// m1 and w1.
type part struct {
	body             unique.Handle[string] // kernels of many sizes have the same
	digest           [sha256.Size]byte     // of the body
	groups           int
	firstParam       int
	bindings, arrays []int // what each of its own is in the dispatch
}

// Join returns a dispatch that runs the workgroups of all the given ones, of which none may write what another touches.
// Their spans are numbered alike. They share workgroup memory, as a workgroup runs only one of them.
func Join(all ...Dispatch) Dispatch {
	var j Dispatch
	for _, d := range all {
		var bindings, arrays []int
		for _, b := range d.Bindings {
			bindings = append(bindings, j.bind(b))
		}
		for _, a := range d.arrays {
			at := 0
			for at < len(j.arrays) && (j.arrays[at].element != a.element || slices.Contains(arrays, at)) {
				at++
			}
			if at == len(j.arrays) {
				j.arrays = append(j.arrays, a)
			}
			j.arrays[at].length, arrays = max(j.arrays[at].length, a.length), append(arrays, at)
		}
		for _, p := range d.parts {
			j.parts = append(j.parts, part{p.body, p.digest, p.groups, len(j.params) + p.firstParam, pick(bindings, p.bindings), pick(arrays, p.arrays)})
		}
		j.params, j.Groups = append(j.params, d.params...), j.Groups+d.Groups
	}
	return j
}

func pick(from, places []int) (picked []int) {
	for _, i := range places {
		picked = append(picked, from[i])
	}
	return picked
}

// bind returns the place of b among the bindings, which gain it if need be.
func (d *Dispatch) bind(b Binding) int {
	i := slices.IndexFunc(d.Bindings, func(c Binding) bool { return c.Span == b.Span && c.element == b.element })
	if i < 0 {
		i, d.Bindings = len(d.Bindings), append(d.Bindings, b)
	}
	d.Bindings[i].Written = d.Bindings[i].Written || b.Written
	return i
}

// Storage returns the bytes of workgroup memory that d needs.
func (d Dispatch) Storage() (bytes int) {
	for _, a := range d.arrays {
		bytes += 16 * ceilDiv(a.length*cmp.Or(map[string]int{"vec2u": 2, "vec4u": 4, "vec4f": 4}[a.element], 1), 4)
	}
	return bytes
}

// Grid returns the workgroups along two sides. There may be some more than d.Groups, which do nothing.
func (d Dispatch) Grid() [2]int {
	rows := ceilDiv(d.Groups, MaxGrid)
	return [2]int{ceilDiv(d.Groups, rows), rows}
}

// Params returns the contents of the uniform buffer at binding 0.
func (d Dispatch) Params() []uint32 {
	params, end := []uint32{0, uint32(d.Grid()[0])}, 0
	for _, p := range d.parts {
		end += p.groups
		params = append(params, uint32(end))
	}
	return append(params, d.params...)
}

// Key stands for the Source, and takes far less time to make.
func (d Dispatch) Key() string {
	key := fmt.Append(nil, len(d.params), d.arrays)
	for _, b := range d.Bindings {
		key = append(key, b.element...)
	}
	for _, p := range d.parts {
		key = fmt.Append(append(key, p.digest[:]...), p.firstParam, p.bindings, p.arrays)
	}
	return string(key)
}

var numbered = regexp.MustCompile(`\b[pmw]\d+\b`)

// text returns the body, with the names that things have in the dispatch.
func (p part) text() string {
	return numbered.ReplaceAllStringFunc(p.body.Value(), func(name string) string {
		n, _ := strconv.Atoi(name[1:]) // They are digits.
		switch name[0] {
		case 'm':
			return fmt.Sprint("m", 1+p.bindings[n-1])
		case 'w':
			return fmt.Sprint("w", 1+p.arrays[n-1])
		}
		return fmt.Sprint("p", p.firstParam+n)
	})
}

// Source returns the shader.
func (d Dispatch) Source() string {
	var text, code strings.Builder
	text.WriteString("struct Params { zero: u32, width: u32")
	for i := range d.parts {
		fmt.Fprintf(&text, ", end%d: u32", i)
	}
	for i := range d.params {
		fmt.Fprintf(&text, ", p%d: u32", 1+i)
	}
	text.WriteString(" }\n@group(0) @binding(0) var<uniform> params: Params;\n")
	for i, b := range d.Bindings {
		fmt.Fprintf(&text, "@group(0) @binding(%d) var<storage, read_write> m%[1]d: array<%s>;\n", 1+i, b.element)
	}
	for i, a := range d.arrays {
		fmt.Fprintf(&text, "var<workgroup> w%d: array<%s, %d>;\n", 1+i, a.element, a.length)
	}
	start := "0u"
	for i, p := range d.parts {
		body := p.body.Value()
		if len(d.parts) > 1 {
			body = p.text()
		}
		if i > 0 {
			code.WriteString(" else ")
		}
		fmt.Fprintf(&code, "if index < params.end%d {\n    let group = index - %s;\n%s}", i, start, body)
		start = fmt.Sprint("params.end", i)
	}
	fmt.Fprintf(&text, `@compute @workgroup_size(%d)
fn main(@builtin(workgroup_id) place: vec3u, @builtin(local_invocation_index) thread: u32) {
let index = place.y * params.width + place.x;
%s
}
%s`, Threads, &code, definitions(code.String()))
	return text.String()
}
