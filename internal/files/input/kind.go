// Package input holds what the readers of users' files share: telling what a file is, reading no
// more than is there, and decoding text.
package input

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"

	"github.com/weft-ml/weft/internal/terminal/plain"
)

// HeadSize is how many bytes Sniff looks at.
const HeadSize = 512

// A Kind is a type of file, as told by its first bytes. Its value is what to tell one who gave it by mistake.
type Kind string

// The kinds.
const (
	Unknown     Kind = ""
	Empty       Kind = "the file is empty"
	LFSPointer  Kind = "it is a Git LFS pointer; run `git lfs pull` to get the file itself"
	WebPage     Kind = "it is a web page; download the raw file instead"
	Pickle      Kind = "it is a Python pickle, which can run code and is never read; save the data as safetensors or npz"
	Torch       Kind = "it was written by torch.save"
	Zip         Kind = "it is a zip archive, such as npz or xlsx"
	Gzip        Kind = "it is gzipped; unpack it first"
	NPY         Kind = "it is an npy file"
	Safetensors Kind = "it is a safetensors file"
	IDX         Kind = "it is an IDX file"
	GGUF        Kind = "it is a GGUF file"
	ONNX        Kind = "it is an ONNX model"
	HDF5        Kind = "it is an HDF5 file"
)

// torchMagic is the number that starts torch.save's legacy format, as a pickle spells it.
var torchMagic = []byte("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19")

// Sniff tells the kind of a file from its start.
func Sniff(head []byte) Kind {
	head = head[:min(len(head), HeadSize)]
	has := func(prefix string) bool { return bytes.HasPrefix(head, []byte(prefix)) }
	text := bytes.ToLower(bytes.TrimLeft(head, "\ufeff \t\r\n"))
	switch {
	case len(head) == 0:
		return Empty
	case has("\x93NUMPY"):
		return NPY
	// A header's length can spell any of the shorter signatures below.
	case len(head) > 8 && head[8] == '{' && string(head[4:8]) == "\x00\x00\x00\x00":
		return Safetensors
	case bytes.HasPrefix(text, []byte("version https://git-lfs.")):
		return LFSPointer
	case bytes.HasPrefix(text, []byte("<!doctype html")), bytes.HasPrefix(text, []byte("<html")):
		return WebPage
	case has("PK\x03\x04") && bytes.Contains(head, []byte("/data.pkl")), has("\x80") && bytes.Contains(head[:min(len(head), 24)], torchMagic):
		return Torch
	case has("PK\x03\x04"), has("PK\x05\x06"):
		return Zip
	case has("\x1f\x8b\x08"):
		return Gzip
	case len(head) > 1 && head[0] == 0x80 && 2 <= head[1] && head[1] <= 5,
		has("(dp0\n"), has("(dp1\n"), has("(lp0\n"), has("(lp1\n"), has("cnumpy."), has("ccollections\n"):
		return Pickle
	case len(head) > 3 && has("\x00\x00") && 0x08 <= head[2] && head[2] <= 0x0e:
		return IDX
	case has("GGUF") && len(head) > 5 && head[5] == 0:
		return GGUF
	case has("\x89HDF"):
		return HDF5
	// Its version of the format, and then the producer, the graph or the opsets.
	case len(head) > 3 && head[0] == 0x08 && 3 <= head[1] && head[1] <= 31 && bytes.Contains([]byte("\x12\x3a\x42"), head[2:3]):
		return ONNX
	}
	return Unknown
}

// Mistaken returns the error for a file that starts with head and is not what was wanted, such as
// "an npy file". It says what the file is instead, where that can be told.
func Mistaken(head []byte, wanted string) error {
	if kind := Sniff(head); kind != Unknown {
		return fmt.Errorf("not %s: %s", wanted, kind)
	}
	return fmt.Errorf("not %s, or corrupt: it starts with %q", wanted, head[:min(len(head), 12)])
}

// Named puts a file's path in front of an error, unless that is nil or has the path already, or the
// path is empty. Control characters in either are escaped.
func Named(path string, err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); err == nil || path == "" || ok && e.Path == path {
		return plain.Error(err)
	}
	return plain.Error(fmt.Errorf("%s: %w", path, err))
}
