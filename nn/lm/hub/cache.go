package hub

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft-ml/weft/internal/files/atomicfile"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
)

// A cache is one model's part of Hugging Face's cache:
//
//	.locks/models--owner--name/HASH.lock
//	models--owner--name/
//	    blobs/HASH                 a file's contents; HASH.incomplete while they arrive
//	    refs/REVISION              the commit that a branch or tag names
//	    snapshots/COMMIT/FILE      a link to a blob
//	    trees/COMMIT.json          Python's listing of the commit's files
//	    .no_exist/COMMIT/FILE      empty: the commit has no such file
//	    .no_exist/COMMIT/FILE.unsure  empty: a server said 404, but not as the hub does
type cache struct{ dir, locks string }

func newCache(root, model string) cache {
	folder := "models--" + strings.ReplaceAll(model, "/", "--")
	return cache{filepath.Join(root, folder), filepath.Join(root, ".locks", folder)}
}

func (c cache) blob(hash string) string { return filepath.Join(c.dir, "blobs", hash) }

func (c cache) ref(revision string) string { return filepath.Join(c.dir, "refs", revision) }

func (c cache) snapshot(commit, name string) string {
	return filepath.Join(c.dir, "snapshots", commit, name)
}

func (c cache) absence(commit, name string) string {
	return filepath.Join(c.dir, ".no_exist", commit, name)
}

func (c cache) doubt(commit, name string) string { return c.absence(commit, name+".unsure") }

// knows reports whether the cache has a file, or a note or a listing that shows the commit to lack it.
func (c cache) knows(commit, name string) bool {
	if exists(c.snapshot(commit, name)) || exists(c.absence(commit, name)) {
		return true
	}
	files := c.listed(commit)
	_, has := files[name]
	return files != nil && !has
}

// usable reports whether a snapshot has a config and all its weights.
func (c cache) usable(commit string) bool {
	lacks := func(name string) bool { return !exists(c.snapshot(commit, name)) }
	if commit == "" || lacks(configName) {
		return false
	}
	return slices.ContainsFunc(weightsNames, func(whole string) bool {
		if !lacks(whole) {
			return true
		}
		shards, err := c.readShards(commit, whole)
		return err == nil && !slices.ContainsFunc(shards, lacks)
	})
}

// unasked reports whether nobody has asked a server for a file.
func (c cache) unasked(commit, name string) bool {
	return !c.knows(commit, name) && !exists(c.doubt(commit, name))
}

// poolingUnknown reports whether a snapshot is of an encoder, and nobody has asked for the file that says how it pools.
// Only sentence-transformers fetches that, and without it the vectors may be wrong.
func (c cache) poolingUnknown(commit string) bool {
	return c.kind(commit).embeds() && c.unasked(commit, modulesName)
}

// generationUnknown reports whether a snapshot is of a model that generates, and nobody has asked for the file that
// says how. Python leaves that out when it loads the model without its head.
func (c cache) generationUnknown(commit string) bool {
	return c.kind(commit).generates() && c.unasked(commit, generationName)
}

// listed returns the names in Python's listing of a commit, or nil if it has left none.
func (c cache) listed(commit string) map[string]struct{} {
	var tree struct {
		Version int                 `json:"format_version"`
		Files   map[string]struct{} `json:"files"`
	}
	text, _ := jsonfile.Read(filepath.Join(c.dir, "trees", commit+".json"), jsonfile.MaxSettings)
	if jsonfile.Unmarshal(text, &tree) != nil || tree.Version != 1 {
		return nil
	}
	return tree.Files
}

// complete reports whether a usable snapshot can be taken to have the model's other files too. Python fetches those
// that it needs, and notes only some of those that are missing. It has done without a tokenizer if it was given ids.
func (c cache) complete(commit string) bool {
	unknown := func(name string) bool { return !c.knows(commit, name) }
	if slices.ContainsFunc(c.dependents(commit), unknown) {
		return false
	}
	if c.listed(commit) != nil {
		return !slices.ContainsFunc(companions, unknown)
	}
	if c.poolingUnknown(commit) || c.generationUnknown(commit) || exists(c.snapshot(commit, modulesName)) && !c.knows(commit, poolingName) {
		return false
	}
	return c.knows(commit, tokenizerName) && !slices.ContainsFunc(companions, func(name string) bool {
		return !c.knows(commit, name) && exists(c.doubt(commit, name))
	})
}

// commit returns the commit that a revision named when it was last fetched, or "".
func (c cache) commit(revision string) string {
	text, _ := os.ReadFile(c.ref(revision))
	return commitHash.FindString(strings.TrimSpace(string(text)))
}

func (c cache) setCommit(revision, commit string) error {
	if revision == commit || c.commit(revision) == commit {
		return nil
	}
	return write(c.ref(revision), commit)
}

// link makes a blob a file of a snapshot. Where there are no symbolic links, it moves the blob there.
func link(blob, path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	target, err := filepath.Rel(filepath.Dir(path), blob)
	if err != nil {
		return err
	}
	_ = os.Remove(path) // a link whose blob had gone
	if os.Symlink(target, path) == nil {
		return nil
	}
	return os.Rename(blob, path)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func write(path, text string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return atomicfile.WriteBytes(path, []byte(text))
}
