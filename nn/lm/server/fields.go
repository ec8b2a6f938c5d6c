package server

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
)

// fields are those of a request. A handler takes each that it knows, so any that is left is one that it would ignore.
type fields struct {
	left map[string]json.RawMessage
	err  error // the first
}

func (f *fields) refuse(name, format string, args ...any) {
	f.err = cmp.Or(f.err, invalid(name, name+" "+format, args...))
}

// raw takes a field as it was written, or nil if it is absent or null.
func (f *fields) raw(name string) json.RawMessage {
	text := f.left[name]
	if delete(f.left, name); string(text) == "null" {
		return nil
	}
	return text
}

// take stores a field in value, and reports whether it was there and is what is wanted.
func (f *fields) take(name string, value any, wanted string) bool {
	text := f.raw(name)
	if text == nil {
		return false
	}
	err := json.Unmarshal(text, value)
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && e.Field != "" {
		f.refuse(name, "must be %s, and cannot have a JSON %s for %s", wanted, e.Value, e.Field)
	} else if ok {
		f.refuse(name, "must be %s", wanted)
	} else if err != nil {
		f.refuse(name, "must be %s: %v", wanted, err)
	}
	return err == nil
}

func (f *fields) text(name string) (value string) {
	f.take(name, &value, "a string")
	return value
}

func (f *fields) flag(name string) (value bool) {
	f.take(name, &value, "true or false")
	return value
}

// number returns a field from least to most, and whether it was given.
func number[T int | float64](f *fields, name string, least, most T) (T, bool) {
	var x float64
	if !f.take(name, &x, "a number") {
		return 0, false
	}
	if _, whole := any(least).(int); x < float64(least) || x > float64(most) || float64(T(x)) != x {
		f.refuse(name, "must be a %snumber from %v to %v", map[bool]string{true: "whole "}[whole], least, most)
		return 0, false
	}
	return T(x), true
}

// ignore takes fields that change no answer.
func (f *fields) ignore(names ...string) {
	for _, name := range names {
		delete(f.left, name)
	}
}

// only takes a field of which only one value, given as compact JSON, is implemented.
func (f *fields) only(name, value string) {
	var given any
	if json.Unmarshal(f.left[name], &given) == nil {
		if text, _ := json.Marshal(given); string(text) == value {
			f.ignore(name)
		}
	}
}

// done returns the first error, or else one for a field that is left.
func (f *fields) done() error {
	for _, name := range slices.Sorted(maps.Keys(f.left)) {
		if f.raw(name) != nil && f.err == nil {
			name = string([]rune(name)[:min(len([]rune(name)), 100)])
			return &apiError{http.StatusBadRequest, "unsupported_parameter", name, "the field " + name + " is not supported, or not with this value"}
		}
	}
	return f.err
}

// inputs takes a field that is a text, a list of token ids, or a list of at most so many of either.
func (f *fields) inputs(name string, most int) (texts []string, tokens [][]int) {
	var text string
	var ids []int
	switch value := f.raw(name); {
	case hasNull(value):
	case json.Unmarshal(value, &text) == nil:
		return []string{text}, nil
	case json.Unmarshal(value, &ids) == nil && len(ids) > 0:
		return nil, [][]int{ids}
	case json.Unmarshal(value, &texts) == nil && len(texts) > 0 && len(texts) <= most:
		return texts, nil
	case json.Unmarshal(value, &tokens) == nil && len(tokens) > 0 && len(tokens) <= most:
		return nil, tokens
	}
	f.refuse(name, "must be a string, a list of token ids, or a list of 1 to %d of either", most)
	return nil, nil
}

// hasNull reports whether there is a null anywhere in some JSON, where a list of Go's would take it for 0 or "".
func hasNull(text json.RawMessage) bool {
	if !bytes.Contains(text, []byte("null")) {
		return false
	}
	for d := json.NewDecoder(bytes.NewReader(text)); ; {
		if token, err := d.Token(); err != nil || token == nil {
			return err == nil
		}
	}
}
