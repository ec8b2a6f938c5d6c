package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"go/build"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/ops"
)

const (
	maxText      = 4 << 30  // bytes of training text
	maxTokenised = 1 << 30  // bytes of it for a model with a tokenizer of its own
	maxGoSource  = 16 << 20 // bytes of Go's source that the default text takes
)

// A corpus is text as tokens.
type corpus struct {
	name           string
	vocabulary     []byte // the byte of each token, ascending, if there is one token for each byte
	train, heldOut tokens // the first nine tenths, and the rest
}

// tokens are little-endian ids of one, two or four bytes.
type tokens struct {
	data []byte
	size int
}

func (t tokens) len() int { return len(t.data) / t.size }

func (t tokens) at(i int) int {
	switch t.size {
	case 1:
		return int(t.data[i])
	case 2:
		return int(binary.LittleEndian.Uint16(t.data[2*i:]))
	}
	return int(binary.LittleEndian.Uint32(t.data[4*i:]))
}

// split shares all between the two parts, which must be longer than context.
func (c *corpus) split(all tokens, context int, unit string) error {
	n := all.len()
	if least := 10 * (context + 1); n < least {
		return fmt.Errorf("%s: too short to train on: %d %s, and at least %d are needed", c.name, n, unit, least)
	}
	at := (n - n/10) * all.size
	c.train, c.heldOut = tokens{all.data[:at], all.size}, tokens{all.data[at:], all.size}
	return nil
}

// readCorpus joins the given files, or reads Go's source if there are none, with a token for each byte.
func readCorpus(files []string, how reading, context int) (*corpus, error) {
	c := &corpus{name: strings.Join(files, ", ")}
	text, err := readFiles(files, how, maxText)
	if len(files) == 0 {
		c.name = "Go's source"
		text, err = readGoSource()
	}
	if err != nil {
		return nil, err
	}

	var seen [256]bool
	for _, b := range text {
		seen[b] = true
	}
	var token [256]byte
	for b, ok := range seen {
		if ok {
			token[b], c.vocabulary = byte(len(c.vocabulary)), append(c.vocabulary, byte(b))
		}
	}
	for i, b := range text {
		text[i] = token[b]
	}
	return c, c.split(tokens{text, 1}, context, "bytes")
}

// checksum identifies the text, wherever it was read from.
func (c *corpus) checksum() string {
	hash := sha256.New()
	hash.Write(c.vocabulary)
	for _, part := range []tokens{c.train, c.heldOut} {
		if part.size != 2 {
			hash.Write(part.data)
			continue
		}
		var wide []byte // The checksum is of ids of four bytes.
		for block := range slices.Chunk(part.data, 1<<16) {
			wide = wide[:0]
			for id := range slices.Chunk(block, 2) {
				wide = append(wide, id[0], id[1], 0, 0)
			}
			hash.Write(wide)
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// A reading says how files become tokens.
type reading struct {
	encoding      string
	specialTokens bool // whether the text may spell them
	original      bool // as in a run whose checkpoint has no note of -special-tokens; see docs/formats.md
}

// rawBytes, as -encoding, keeps the bytes of a text that do not decode.
const rawBytes = "bytes"

// encodingOf returns the encoding of a file that starts with head.
func (r reading) encodingOf(head []byte) input.Encoding {
	wide := r.original && len(head) >= 4
	switch {
	case wide && head[0] != 0 && head[1]|head[3] == 0:
		return input.Encoding{Name: "utf-16le", Unchecked: true}
	case wide && head[1] != 0 && head[0]|head[2] == 0:
		return input.Encoding{Name: "utf-16be", Unchecked: true}
	case r.original || r.encoding == rawBytes:
		return input.Encoding{Unchecked: true}
	}
	return input.Encoding{Name: r.encoding, Option: "-encoding"}
}

// readFiles joins the text of the files, which may take limit bytes.
func readFiles(files []string, how reading, limit int) ([]byte, error) {
	var text bytes.Buffer
	for _, name := range files {
		tooLong := fmt.Errorf("%s: the text would be over the limit of %d GiB", name, limit>>30)
		if info, err := os.Stat(name); err == nil && info.Size() > int64(limit-text.Len()) {
			return nil, tooLong
		} else if err == nil {
			text.Grow(int(info.Size()) + bytes.MinRead)
		}
		_, err := input.ReadFile(name, func(s *input.Stream, head []byte) (int64, error) {
			if kind := input.Sniff(head); kind != input.Unknown && kind != input.WebPage {
				return 0, input.Mistaken(head, "text")
			}
			r, err := input.Text(s, head, how.encodingOf(head))
			if err != nil {
				return 0, err
			}
			return text.ReadFrom(io.LimitReader(r, int64(limit-text.Len())+1))
		})
		if err != nil {
			return nil, err
		}
		if text.Len() > limit {
			return nil, tooLong
		}
	}
	return text.Bytes(), nil
}

// readGoSource returns the handwritten files of the standard library, without their tests.
func readGoSource() ([]byte, error) {
	root := build.Default.GOROOT
	if _, err := os.Stat(filepath.Join(root, "src", "fmt")); root == "" || err != nil {
		out, _ := exec.Command("go", "env", "GOROOT").Output()
		root = strings.TrimSpace(string(out))
	}
	if _, err := os.Stat(filepath.Join(root, "src", "fmt")); root == "" || err != nil {
		return nil, errors.New("found no Go source to train on; name a text file: weft train FILE")
	}
	var text []byte
	source := os.DirFS(filepath.Join(root, "src"))
	err := fs.WalkDir(source, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case len(text) >= maxGoSource:
			return fs.SkipAll
		case entry.IsDir() && (path == "cmd" || path == "vendor" || entry.Name() == "testdata"):
			return fs.SkipDir
		case entry.IsDir() || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		data, err := fs.ReadFile(source, path)
		if !bytes.Contains(data, []byte("DO NOT EDIT")) {
			text = append(text, data...)
		}
		return err
	})
	return text, err
}

// windows returns the context tokens from each of starts, and for each token the one after it.
func (t tokens) windows(dev *ops.Device, starts []int, context int) (ids, targets *ops.Tensor) {
	data := make([]int32, 0, len(starts)*(context+1))
	for _, start := range starts {
		for i := range context + 1 {
			data = append(data, int32(t.at(start+i)))
		}
	}
	all := ops.FromSlice(dev, data, len(starts), context+1)
	return all.Narrow(1, 0, context), all.Narrow(1, 1, context)
}

// batch returns where the windows of a step start, which depends only on that and the seed.
func (c *corpus) batch(seed uint64, step, size, context int) []int {
	random := rand.NewChaCha8([32]byte(fmt.Appendf(nil, "%016x%016x", seed, step)))
	starts := make([]int, size)
	for i := range starts {
		starts[i] = int(random.Uint64() % uint64(c.train.len()-context))
	}
	return starts
}
