package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/weft-ml/weft/encoding/gguf"
	"github.com/weft-ml/weft/internal/terminal/plain"
)

// inspectGGUF lists a file's metadata and its tensors. As JSON, the metadata is the first line.
func inspectGGUF(in *invocation, asJSON bool) error {
	f, err := gguf.Open(in.args[0])
	if err != nil {
		return err
	}
	defer f.Close()
	table := tabwriter.NewWriter(in.stdout, 0, 0, 2, ' ', 0)
	show := func(s summary) error {
		_, err := fmt.Fprintln(table, s.row())
		return err
	}
	if lines := json.NewEncoder(in.stdout); asJSON {
		show = func(s summary) error { return lines.Encode(s) }
		err = lines.Encode(map[string]any{"metadata": asJSONValue(f.Metadata())})
	} else {
		listMetadata(table, f.Metadata())
		err = table.Flush() // The tensors take a while.
		fmt.Fprintf(table, "\n%s\n", summaryColumns)
	}
	for _, t := range f.Tensors() {
		a, failure := f.Array(t.Name)
		if errors.Is(failure, errors.ErrUnsupported) {
			fmt.Fprintf(in.stderr, "weft inspect: passing over the values of %v\n", plain.Error(failure))
		} else if err = cmp.Or(err, failure); err != nil {
			break
		}
		s := summarise(t.Name, a)
		s.DType, s.Shape = t.Type.String(), t.Shape
		err = cmp.Or(err, show(s))
	}
	return errors.Join(err, table.Flush())
}

// listMetadata shows each key on a line, with the start of a long value.
func listMetadata(w io.Writer, m gguf.Metadata) {
	fmt.Fprintln(w, "key\tvalue")
	for _, key := range slices.Sorted(maps.Keys(m)) {
		fmt.Fprintf(w, "%s\t%s\n", plain.Name(key), abridged(reflect.ValueOf(m[key])))
	}
}

func abridged(v reflect.Value) string {
	const items, characters = 6, 100
	switch v.Kind() {
	case reflect.Interface:
		return abridged(v.Elem())
	case reflect.String:
		if shown := fmt.Sprintf("%.*s", characters, v); shown != v.String() {
			return fmt.Sprintf("%q… (%d bytes)", shown, v.Len())
		}
		return fmt.Sprintf("%q", v)
	case reflect.Slice:
		var shown []string
		for i := range min(v.Len(), items) {
			shown = append(shown, abridged(v.Index(i)))
		}
		if v.Len() > items {
			return fmt.Sprintf("[%s …] (%d)", strings.Join(shown, " "), v.Len())
		}
		return "[" + strings.Join(shown, " ") + "]"
	}
	return fmt.Sprint(v)
}

// asJSONValue returns metadata, or a value of it, in a form that JSON has: bytes as numbers, and NaN as a word.
func asJSONValue(value any) any {
	switch v := reflect.ValueOf(value); v.Kind() {
	case reflect.Map:
		all := map[string]any{}
		for key, member := range v.Seq2() {
			all[key.String()] = asJSONValue(member.Interface())
		}
		return all
	case reflect.Slice:
		all := make([]any, v.Len())
		for i := range all {
			all[i] = asJSONValue(v.Index(i).Interface())
		}
		return all
	case reflect.Float32, reflect.Float64:
		if word, ok := spelled(v.Float()).(string); ok {
			return word
		}
	}
	return value
}
