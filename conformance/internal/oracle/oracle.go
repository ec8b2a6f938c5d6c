// Package oracle holds programs together with the outputs that PyTorch gave for them. The script
// oracle.py makes those, and answers.jsonl.gz keeps them, so that checking needs no Python.
//
// Each line of that file is a case, with its statements in order:
//
//	{"op": "Add", "statements": [
//	  {"results": [0], "type": "f32", "shape": [2], "data": "1.5 -2"},
//	  {"results": [1], "call": ["Add", "v0", "3.0"]},
//	  {"read": true, "call": ["ToBytes", "v1"], "type": "f32", "shape": [2], "data": "4.5 1"}]}
//
// A call is a list of a name and arguments, each of which is another call or the text of Go.
package oracle

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/weft-ml/weft/conformance/internal/program"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/ops"
)

//go:embed answers.jsonl.gz
var answers []byte

// A Case is a program of one round that applies an operation, and its outputs.
type Case struct {
	Op      string
	Program program.Program
	Want    []program.Output
}

type line struct {
	Op         string      `json:"op"`
	Statements []statement `json:"statements"`
}

type statement struct {
	Results []program.Ref `json:"results,omitempty"`
	Call    []any         `json:"call,omitempty"`
	Read    bool          `json:"read,omitempty"`
	Exact   bool          `json:"exact,omitempty"`

	// The contents of an input, or the answer to a read.
	Type  string `json:"type,omitempty"`
	Shape []int  `json:"shape,omitempty"`
	Data  string `json:"data,omitempty"`
}

// Ask writes a program as a line for the script, which fills in the reads.
func Ask(w io.Writer, op string, p program.Program) error {
	l := line{Op: op}
	for _, s := range p.Statements {
		out := statement{Read: s.Read, Exact: s.Exact}
		for _, r := range s.Results {
			out.Results = append(out.Results, r.Ref)
		}
		if s.Input == nil {
			out.Call = encode(s.Call)
		} else {
			x := program.Output{Result: s.Results[0], Data: s.Input.Data(0)}
			elements := make([]string, x.Len())
			for i := range elements {
				elements[i] = x.Element(i)
			}
			out.Type, out.Shape, out.Data = x.DType.String(), x.Shape, strings.Join(elements, " ")
		}
		l.Statements = append(l.Statements, out)
	}
	return json.NewEncoder(w).Encode(l)
}

func encode(c program.Call) []any {
	list := []any{program.Name(c.Func)}
	for _, arg := range c.Args {
		if inner, ok := arg.(program.Call); ok {
			list = append(list, encode(inner))
		} else {
			list = append(list, program.Text(arg))
		}
	}
	return list
}

// A Vocabulary has the functions and the constants that cases may name, by their [program.Name] and
// their [program.Text].
type Vocabulary map[string]any

// Stored returns the cases that come with the package.
func (v Vocabulary) Stored() ([]Case, error) {
	r, err := gzip.NewReader(bytes.NewReader(answers))
	if err != nil {
		return nil, err
	}
	return v.Read(r)
}

// Read returns the cases that the script has written.
func (v Vocabulary) Read(r io.Reader) ([]Case, error) {
	var cases []Case
	for lines := json.NewDecoder(r); lines.More(); {
		var l line
		if err := lines.Decode(&l); err != nil {
			return nil, err
		}
		c := Case{Op: l.Op, Program: program.Program{Rounds: 1}}
		for _, s := range l.Statements {
			if err := v.add(&c, s); err != nil {
				return nil, fmt.Errorf("a case of %s: %w", l.Op, err)
			}
		}
		cases = append(cases, c)
	}
	return cases, nil
}

func (v Vocabulary) add(c *Case, s statement) (err error) {
	out := program.Statement{Read: s.Read, Exact: s.Exact}
	for _, ref := range s.Results {
		out.Results = append(out.Results, program.Result{Ref: ref})
	}
	if s.Call != nil {
		if out.Call, err = v.decode(s.Call); err != nil {
			return err
		}
	}
	if s.Type != "" {
		x, err := s.contents()
		if err != nil {
			return err
		}
		if s.Read {
			c.Want = append(c.Want, x)
		} else {
			x.Ref = s.Results[0]
			out.Results[0], out.Input = x.Result, &program.Input{Data: func(int) []byte { return x.Data }}
		}
	}
	c.Program.Statements = append(c.Program.Statements, out)
	return nil
}

func (s statement) contents() (program.Output, error) {
	t := ops.F32
	for t.String() != s.Type {
		if t++; !t.Valid() {
			return program.Output{}, fmt.Errorf("%q is no type", s.Type)
		}
	}
	elements := strings.Fields(s.Data)
	data := make([]byte, len(elements)*t.Size())
	for i, text := range elements {
		x, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return program.Output{}, err
		}
		bits := scalar.FromFloat(t, x)
		if n, err := strconv.ParseInt(text, 10, 64); err == nil && !t.IsFloat() {
			bits = scalar.FromInt(t, n)
		}
		scalar.Store(t, data[i*t.Size():], bits)
	}
	return program.Output{Result: program.Result{DType: t, Shape: s.Shape}, Data: data}, nil
}

func (v Vocabulary) decode(list []any) (c program.Call, err error) {
	values := make([]any, len(list))
	for i, item := range list {
		if inner, ok := item.([]any); ok {
			values[i], err = v.decode(inner)
		} else {
			values[i], err = v.parse(fmt.Sprint(item))
		}
		if err != nil {
			return c, err
		}
	}
	return program.Call{Func: values[0], Args: values[1:]}, nil
}

// parse undoes program.Text.
func (v Vocabulary) parse(text string) (any, error) {
	if value, ok := v[text]; ok {
		return value, nil
	}
	var ref program.Ref
	var pair [2]int
	if _, err := fmt.Sscanf(text, "v%d", &ref); err == nil {
		return ref, nil
	}
	if _, err := fmt.Sscanf(text, "[2]int{%d, %d}", &pair[0], &pair[1]); err == nil {
		return pair, nil
	}
	var triple [3]int
	if _, err := fmt.Sscanf(text, "[3]int{%d, %d, %d}", &triple[0], &triple[1], &triple[2]); err == nil {
		return triple, nil
	}
	if n, err := strconv.Atoi(text); err == nil {
		return n, nil
	}
	if x, err := strconv.ParseFloat(text, 64); err == nil {
		return x, nil
	}
	if s, err := strconv.Unquote(text); err == nil {
		return s, nil
	}
	return nil, fmt.Errorf("unknown name %q", text)
}
