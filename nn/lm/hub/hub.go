// Package hub fetches a model from the Hugging Face hub into the cache that Hugging Face's own
// libraries use. It is apart from lm so that a program that downloads nothing does not link an HTTP
// client.
//
// It honours HF_HOME, HF_HUB_CACHE, HF_TOKEN, HF_TOKEN_PATH, HF_ENDPOINT and HF_HUB_OFFLINE.
package hub

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
)

const (
	configName  = "config.json"
	weightsName = "model.safetensors"
	indexName   = weightsName + ".index.json"

	maxIndexBytes = 64 << 20
)

// companions are the small files that a model may have besides its config.
var companions = []string{
	"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "generation_config.json", "chat_template.jinja",
	"modules.json", "sentence_bert_config.json", "config_sentence_transformers.json", "1_Pooling/config.json",
}

// An Option changes what is fetched, or how.
type Option func(*download)

// Progress shows a progress bar on w, unless that is nil, for each file that is fetched.
func Progress(w io.Writer) Option { return func(d *download) { d.progress = cmp.Or(w, io.Discard) } }

// Revision picks a branch, a tag or a commit. The default is "main". A commit, given by its 40 hex
// digits, needs no network once it has been fetched.
func Revision(revision string) Option { return func(d *download) { d.revision = revision } }

// A download is one call of Download.
type download struct {
	model, revision string
	progress        io.Writer
	pause           time.Duration // before the first retry
	patience        time.Duration // with a server that sends nothing

	cache   cache
	server  *server
	commit  string
	offline error // why only the cache is used, or nil
}

var (
	modelName  = regexp.MustCompile(`^(\w([\w.-]{0,94}\w)?/)?\w([\w.-]{0,94}\w)?$`)
	commitHash = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

// Download returns the folder of a model, named as "owner/name", after fetching what the cache lacks of
// its configs, tokenizer and safetensors. Each file is checked by size and hash before it is put in
// place, and one that was interrupted is resumed. If the hub cannot be reached, the model is taken
// from the cache. Goroutines and processes may download the same model at once.
func Download(ctx context.Context, model string, options ...Option) (dir string, err error) {
	d := &download{model: model, revision: "main", progress: io.Discard, pause: time.Second, patience: time.Minute}
	for _, option := range options {
		option(d)
	}
	if !modelName.MatchString(model) || strings.Contains(model, "--") || strings.Contains(model, "..") {
		return "", fmt.Errorf("%q is not the name of a model on the hub, which has the form owner/name", model)
	}
	if !isLocal(d.revision) {
		return "", fmt.Errorf("%q is not the name of a branch, a tag or a commit", d.revision)
	}
	if err := d.run(ctx); err != nil {
		return "", fmt.Errorf("downloading %s: %w", model, err)
	}
	return d.cache.snapshot(d.commit, ""), nil
}

// isLocal reports whether a name with slashes stays inside a folder on every system.
func isLocal(name string) bool {
	return fs.ValidPath(name) && name != "." && !strings.ContainsAny(name, `\:`) &&
		!strings.ContainsFunc(name, unicode.IsControl) && filepath.IsLocal(name)
}

func (d *download) run(ctx context.Context) error {
	if err := d.readEnvironment(); err != nil {
		return err
	}
	if err := d.findCommit(ctx); err != nil {
		return err
	}
	if err := d.need(ctx, configName); err != nil {
		return err
	}
	// The weights come last, so that a snapshot that has them has all the rest.
	for _, name := range companions {
		if _, err := d.get(ctx, name); err != nil {
			return err
		}
	}
	if err := d.getWeights(ctx); err != nil {
		return err
	}
	// Until now the revision has named the commit before, which still works offline.
	return d.cache.setCommit(d.revision, d.commit)
}

// findCommit pins the revision, so that all files are of one commit even if a branch moves meanwhile.
func (d *download) findCommit(ctx context.Context) error {
	if commitHash.MatchString(d.revision) {
		d.commit = d.revision
		return nil
	}
	cached := d.cache.commit(d.revision)
	if d.offline == nil {
		var config remoteFile
		var err error
		if cached == "" {
			config, err = d.describe(ctx, d.revision, configName)
		} else { // There is something to fall back on, so don't keep the user waiting.
			config, err = d.server.describe(ctx, d.revision, configName)
		}
		if err == nil {
			d.commit = config.commit
			return nil
		}
		if cached == "" || !isPassing(err) {
			return err
		}
		d.offline = err
		fmt.Fprintf(d.progress, "using the cached copy of %s: %v\n", d.model, err)
	}
	if d.commit = cached; cached == "" {
		return d.lacks(fmt.Sprintf("revision %q", d.revision))
	}
	return nil
}

func (d *download) lacks(what string) error {
	if d.offline != nil {
		return fmt.Errorf("the cache at %s has no %s, and %w", d.cache.dir, what, d.offline)
	}
	return fmt.Errorf("it has no %s", what)
}

func (d *download) need(ctx context.Context, name string) error {
	found, err := d.get(ctx, name)
	if err == nil && !found {
		return d.lacks(name)
	}
	return err
}

// get puts a file in the snapshot, and reports whether the model has it.
func (d *download) get(ctx context.Context, name string) (found bool, err error) {
	if exists(d.cache.snapshot(d.commit, name)) {
		return true, nil
	}
	if d.offline != nil || exists(d.cache.absence(d.commit, name)) {
		return false, nil
	}
	file, err := d.describe(ctx, d.commit, name)
	if errors.Is(err, errNoFile) {
		_ = write(d.cache.absence(d.commit, name), "") // It only saves a request, and a cache may be read-only.
		return false, nil
	}
	if err == nil {
		err = d.fetch(ctx, file)
	}
	if err != nil {
		return false, fmt.Errorf("%s: %w", name, err)
	}
	return true, nil
}

func (d *download) getWeights(ctx context.Context) error {
	if found, err := d.get(ctx, weightsName); found || err != nil {
		return err
	}
	found, err := d.get(ctx, indexName)
	if err != nil {
		return err
	}
	if !found {
		return d.lacksWeights(ctx)
	}
	shards, err := readShards(d.cache.snapshot(d.commit, indexName))
	if err != nil {
		return fmt.Errorf("%s: %w", indexName, err)
	}
	for _, shard := range shards {
		if err := d.need(ctx, shard); err != nil {
			return err
		}
	}
	return nil
}

func (d *download) lacksWeights(ctx context.Context) error {
	for _, name := range []string{"pytorch_model.bin", "pytorch_model.bin.index.json"} {
		if d.offline != nil {
			break
		}
		if _, err := d.describe(ctx, d.commit, name); err == nil {
			return fmt.Errorf("it has only pickled weights (%s), which can run code and are never read; if you trust them, convert them "+
				"to safetensors with transformers: AutoModelForCausalLM.from_pretrained(%q).save_pretrained(DIR), or AutoModel for BERT", name, d.model)
		}
	}
	return d.lacks(weightsName + " or " + indexName)
}

// readShards returns the files that an index names.
func readShards(path string) ([]string, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	text, err := io.ReadAll(io.LimitReader(f, maxIndexBytes))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &index); err != nil {
		return nil, fmt.Errorf("it is not an index of at most %d MiB: %w", maxIndexBytes>>20, err)
	}
	shards := slices.Compact(slices.Sorted(maps.Values(index.WeightMap)))
	if len(shards) == 0 {
		return nil, errors.New("its weight_map names no shard")
	}
	for _, shard := range shards {
		if !isLocal(shard) {
			return nil, fmt.Errorf("the shard name %q leaves the folder", shard)
		}
		if !strings.HasSuffix(shard, ".safetensors") {
			return nil, fmt.Errorf("the shard %q is not a .safetensors file", shard)
		}
	}
	return shards, nil
}
