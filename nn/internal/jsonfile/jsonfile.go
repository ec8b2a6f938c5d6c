// Package jsonfile reads and writes the JSON files of a model's folder as Python does, which allows
// Infinity and NaN, and takes 8.0 for 8. Its errors are in the terms of the file.
package jsonfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/internal/terminal/plain"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSettings is the most bytes in a file other than the weights and tokenizer.json.
const MaxSettings = 64 << 20

// Read returns the [Text] of a file of at most limit bytes. Its errors name the file.
func Read(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return readAndClose(file, path, limit)
}

func readAndClose(file fs.File, path string, limit int) ([]byte, error) {
	defer file.Close()
	contents, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(contents) > limit {
		return nil, fmt.Errorf("%s: it is over the limit of %d MiB", path, limit>>20)
	}
	return Text(contents), nil
}

// A Folder holds the files that have been read from a model's folder.
type Folder struct {
	Dir   string
	FS    fs.FS             // if not nil, its root is the folder, and Dir only names that in errors
	Files map[string][]byte // by names with slashes
}

// Path returns the path of a file.
func (f Folder) Path(name string) string { return filepath.Join(f.Dir, filepath.FromSlash(name)) }

// Named puts the path of a file in front of an error, unless that is nil.
func (f Folder) Named(name string, err error) error { return input.Named(f.Path(name), err) }

// Text returns the [Text] of a file of at most limit bytes, without adding it to f.Files.
func (f Folder) Text(name string, limit int) ([]byte, error) {
	if f.FS == nil {
		return Read(f.Path(name), limit)
	}
	file, err := f.FS.Open(name)
	if err != nil {
		return nil, err
	}
	return readAndClose(file, f.Path(name), limit)
}

// Read adds a file to f.Files.
func (f Folder) Read(name string) error {
	text, err := f.Text(name, MaxSettings)
	if err == nil {
		f.Files[name] = text
	}
	return err
}

// ReadOptional reads those of the files that are there.
func (f Folder) ReadOptional(names ...string) error {
	for _, name := range names {
		if err := f.Read(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Decode stores a file, if one of that name has been read, in each of the values.
func (f Folder) Decode(name string, values ...any) error {
	text, ok := f.Files[name]
	for i := 0; ok && i < len(values); i++ {
		if err := Unmarshal(text, values[i]); err != nil {
			return f.Named(name, err)
		}
	}
	return nil
}

// Text returns a copy of contents, which is decoded to UTF-8 if it starts with a byte-order mark.
func Text(contents []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), contents) // These decoders never fail.
	return text
}

// Go's parser takes only JSON, so Python's three other numbers pass through it as numbers that no float holds.
var (
	standIns    = map[string]string{"Infinity": "1e99999", "-Infinity": "-1e99999", "NaN": "2e99999"}
	pythonNames = map[string]string{"1e99999": "Infinity", "-1e99999": "-Infinity", "2e99999": "NaN"}

	stringOrWord = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|[-+.\w]+`)
)

// respell replaces the numbers and other bare words of text.
func respell(text []byte, with func(word string) string) []byte {
	return stringOrWord.ReplaceAllFunc(text, func(word []byte) []byte {
		if word[0] == '"' {
			return word
		}
		return []byte(with(string(word)))
	})
}

func standIn(word string) string { return cmp.Or(standIns[word], word) }

func whole(word string) string {
	if x, err := strconv.ParseFloat(word, 64); err == nil && x == math.Trunc(x) && math.Abs(x) < 1<<53 {
		return strconv.Itoa(int(x))
	}
	return word
}

// Unmarshal is [json.Unmarshal] for a [Text]. Infinity and NaN are errors only where a number is stored in value.
func Unmarshal(text []byte, value any) error {
	if err := CheckText(text); err != nil {
		return err
	}
	err := json.Unmarshal(text, value)
	if _, ok := errors.AsType[*json.SyntaxError](err); ok {
		text = respell(text, standIn)
		err = json.Unmarshal(text, value)
	}
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		return syntaxError(text, e)
	}
	if _, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = json.Unmarshal(respell(text, whole), value)
	}
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		key := e.Field[strings.LastIndex(e.Field, ".")+1:] // Before it are names of Go's structs.
		got := cmp.Or(pythonNames[strings.TrimPrefix(e.Value, "number ")], "a JSON "+e.Value)
		return fmt.Errorf("%s cannot be %.50s; it must be %s", cmp.Or(key, "the whole"), got, cmp.Or(wanted[e.Type.Kind()], "an object in { }"))
	}
	return err
}

// CheckText says what is wrong with a [Text] that is empty, not UTF-8, or only a pointer to a file.
func CheckText(text []byte) error {
	switch {
	case len(bytes.TrimSpace(text)) == 0:
		return errors.New("it is empty; fetch or save it again")
	case bytes.HasPrefix(text, []byte("version https://git-lfs")):
		return errors.New("it is a Git LFS pointer; run `git lfs pull` to get the file itself")
	case bytes.IndexByte(text[:min(len(text), 4)], 0) >= 0:
		return errors.New("it is not UTF-8; if it is UTF-16, save it again as UTF-8")
	case utf8.Valid(text):
		return nil
	}
	_, valid, _ := transform.Bytes(encoding.UTF8Validator, text)
	return fmt.Errorf("line %d is not UTF-8; save the file again as UTF-8", lineAt(text, valid))
}

func lineAt(text []byte, offset int) int {
	return 1 + bytes.Count(text[:min(max(offset, 0), len(text))], []byte("\n"))
}

func syntaxError(text []byte, e *json.SyntaxError) error {
	cure := "JSON has one value, with straight double quotes, no comments and no comma before } or ]"
	if strings.HasPrefix(e.Error(), "unexpected end") {
		cure = "the file is cut short, so fetch or save it again"
	}
	return fmt.Errorf("%w, in line %d; %s", e, lineAt(text, int(e.Offset)-1), cure)
}

// wanted says what a value of each kind looks like, other than an object.
var wanted = map[reflect.Kind]string{
	reflect.Bool: "true or false, without quotes", reflect.String: "a string",
	reflect.Int: "a whole number, without quotes", reflect.Float64: "a finite number, without quotes",
	reflect.Slice: "a list in [ ]", reflect.Array: "a list in [ ]",
}

// An Object is a JSON object whose values are kept as they were written.
type Object map[string]json.RawMessage

// Set takes only what JSON can hold.
func (o Object) Set(key string, value any) { o[key] = bytes.TrimSpace(marshal(value, "")) }

// Put sets a key to JSON text, or removes it if that is nil.
func (o Object) Put(key string, text json.RawMessage) {
	if o[key] = text; text == nil {
		delete(o, key)
	}
}

// Text returns o as a file.
func (o Object) Text() []byte { return marshal(o, "  ") }

// Show returns a value on one line, with nothing that could command a terminal.
func (o Object) Show(key string) string {
	return plain.Text(string(bytes.TrimSpace(marshal(o[key], ""))))
}

func marshal(value any, indent string) []byte {
	var text bytes.Buffer
	e := json.NewEncoder(&text)
	e.SetIndent("", indent)
	e.SetEscapeHTML(false) // Tokens such as <s> stay legible.
	_ = e.Encode(value)    // It has been parsed, or made by Set.
	if !bytes.Contains(text.Bytes(), []byte("e99999")) {
		return text.Bytes()
	}
	return respell(text.Bytes(), func(word string) string { return cmp.Or(pythonNames[word], word) })
}
