package shard

import (
	"fmt"
	"regexp"
	"strconv"
)

var ggufPart = regexp.MustCompile(`(?s)^(.*)-(\d{5})-of-(\d{5})(\.(?i:gguf))$`)

// GGUFParts returns the names of all the parts of a split GGUF file, given that of one, such as model-00002-of-00003.gguf.
// Any other name is its file's only part.
func GGUFParts(name string) []string {
	m := ggufPart.FindStringSubmatch(name)
	if m == nil || m[2] > m[3] || m[2] == "00000" {
		return []string{name}
	}
	n, _ := strconv.Atoi(m[3])
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("%s-%05d-of-%s%s", m[1], i+1, m[3], m[4])
	}
	return names
}
