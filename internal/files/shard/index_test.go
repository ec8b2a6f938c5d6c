package shard

import (
	"path/filepath"
	"strings"
	"testing"
)

func FuzzIndex(f *testing.F) {
	f.Add(`{"metadata": {"total_size": 1}, "weight_map": {"a": "a.safetensors"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		idx, err := parseIndex([]byte(text))
		for _, shard := range idx.Shards {
			if err == nil && !strings.HasPrefix(filepath.Join("dir", shard), "dir") {
				t.Errorf("%q leaves the folder", shard)
			}
		}
	})
}
