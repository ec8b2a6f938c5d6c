// Package shard knows Hugging Face's and llama.cpp's names for the files of a model that is split into shards.
package shard

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// IndexSuffix follows the name of the whole in the name of the index.
const IndexSuffix = ".index.json"

const extension = ".safetensors"

// Name returns the name of shard i of n, from 1, of the file named whole.
func Name(whole string, i, n int) string {
	return fmt.Sprintf("%s-%05d-of-%05d%s", strings.TrimSuffix(whole, extension), i, n, extension)
}

// Files returns the name of the index of the file named whole, and those of its shards in dir. A file
// counts only if the index lists it and it is named as a shard, since any other may serve something else.
func Files(dir, whole string) []string {
	names := []string{whole + IndexSuffix}
	index, _ := os.ReadFile(filepath.Join(dir, names[0])) // Without one, no file counts.
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		rest, ok := strings.CutPrefix(e.Name(), strings.TrimSuffix(whole, extension))
		if quoted, _ := json.Marshal(e.Name()); ok && numbered.MatchString(rest) && bytes.Contains(index, quoted) {
			names = append(names, e.Name())
		}
	}
	return names
}

var numbered = regexp.MustCompile(`^-\d+-of-\d+\.safetensors$`)
