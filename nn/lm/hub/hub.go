// Package hub fetches a model from the Hugging Face hub into the cache that Hugging Face's own
// libraries use. It is apart from lm so that a program that downloads nothing does not link an HTTP
// client.
//
// It honours HF_HOME, HF_HUB_CACHE, HF_TOKEN, HF_TOKEN_PATH, HF_HUB_DISABLE_IMPLICIT_TOKEN, HF_ENDPOINT
// and HF_HUB_OFFLINE.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/weft-ml/weft/internal/files/shard"
)

// An Option changes what is fetched, or how.
type Option func(*download)

// Progress shows a progress bar on w, unless that is nil, for each file that is fetched.
func Progress(w io.Writer) Option { return func(d *download) { d.progress = cmp.Or(w, io.Discard) } }

// Revision picks a branch, a tag or a commit. The default is "main". A commit, given by its 40 hex
// digits, needs no network once it has been fetched.
func Revision(revision string) Option { return func(d *download) { d.revision = revision } }

// A download is one call of Download or File.
type download struct {
	model, revision string
	progress        io.Writer
	pause           time.Duration // before the first retry
	patience        time.Duration // with a server that sends nothing

	first string                   // the file that is asked for to learn the commit
	has   func(commit string) bool // whether the cache has what is wanted of a commit

	cache   cache
	server  *server
	commit  string
	usable  bool     // whether has held for commit
	unsure  []string // the files for which the answer was errNotFound
	denies  bool     // whether it was errNoFile for any
	offline error    // why only the cache is used, or nil
}

var (
	modelName  = regexp.MustCompile(`^(\w([\w.-]{0,94}\w)?/)?\w([\w.-]{0,94}\w)?$`)
	commitHash = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

// Download returns the folder of a model, named as "owner/name", after fetching what the cache lacks of
// its configs, tokenizer and weights. Each file is checked by size and hash before it is put in
// place, and one that was interrupted is resumed. If the hub cannot be reached or refuses, the model is
// taken from the cache. Goroutines and processes may download the same model at once.
//
// For "owner/name:Q4_K_M" it returns the GGUF file that has that tag in its name, or the first of its parts.
func Download(ctx context.Context, model string, options ...Option) (path string, err error) {
	name, tag, tagged := strings.Cut(model, ":")
	d, err := newDownload(name, options)
	if err != nil {
		return "", err
	}
	var file string
	if tagged {
		file, err = d.runGGUF(ctx, tag)
	} else {
		err = d.run(ctx)
	}
	if err != nil {
		return "", fmt.Errorf("downloading %s: %w", name, err)
	}
	return d.cache.snapshot(d.commit, file), nil
}

func newDownload(model string, options []Option) (*download, error) {
	d := &download{model: model, revision: "main", first: configName, progress: io.Discard, pause: time.Second, patience: time.Minute}
	d.has = func(commit string) bool { return d.cache.usable(commit) }
	for _, option := range options {
		option(d)
	}
	if !modelName.MatchString(model) || strings.Contains(model, "--") || strings.Contains(model, "..") {
		return nil, fmt.Errorf("%q is not the name of a model on the hub, which has the form owner/name", model)
	}
	if !isLocal(d.revision) {
		return nil, fmt.Errorf("%q is not the name of a branch, a tag or a commit", d.revision)
	}
	return d, nil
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
	if d.usable = d.cache.usable(d.commit); d.usable && d.revision == d.commit && d.cache.complete(d.commit) {
		return nil
	}
	if err := d.need(ctx, configName); err != nil {
		return err
	}
	// The weights come last, so that a snapshot that has them has all the rest.
	if err := d.getCompanions(ctx); err != nil {
		return err
	}
	if len(d.unsure) > 0 && d.denies && !d.usable { // This is a hub that gives its code, so something else has answered.
		return fmt.Errorf("%s: %w", d.unsure[0], errNotFound)
	}
	if err := d.getWeights(ctx); err != nil {
		return err
	}
	if d.offline != nil {
		if err := d.checkSettings(); err != nil {
			return err
		}
	}
	if len(d.unsure) > 0 {
		fmt.Fprintf(d.progress, "going without %s this time: the server answered 404, but not as a hub does\n", strings.Join(d.unsure, ", "))
	}
	return d.noteCommit()
}

// noteCommit comes last. Until then the revision has named the commit before, which still works offline.
func (d *download) noteCommit() error {
	if err := d.cache.setCommit(d.revision, d.commit); err != nil && !d.usable { // A cache that has it all may be read-only.
		return err
	}
	return nil
}

// checkSettings refuses a snapshot that cannot be completed, if a file that it lacks is likely to change the model's results.
func (d *download) checkSettings() error {
	dir := d.cache.snapshot(d.commit, "")
	switch {
	case d.cache.poolingUnknown(d.commit):
		return fmt.Errorf("%w; to pool by the mean without asking the hub, load the folder %s", d.lacks(modulesName+", which may say how the model pools"), dir)
	case !d.cache.generationUnknown(d.commit):
	case d.cache.listed(d.commit) != nil:
		return fmt.Errorf("%w; to go without it, load the folder %s", d.lacks(generationName+", which the model has"), dir)
	default: // Many models have none, and an older Python does not note that.
		fmt.Fprintf(d.progress, "going without %s, if the model has one: it is not in the cache\n", generationName)
	}
	return nil
}

// findCommit pins the revision, so that all files are of one commit even if a branch moves meanwhile.
func (d *download) findCommit(ctx context.Context) error {
	if commitHash.MatchString(d.revision) {
		d.commit = d.revision
		return nil
	}
	cached := d.cache.commit(d.revision)
	if d.offline == nil {
		d.usable = d.has(cached)
		file, err := d.ask(ctx, d.revision, d.first)
		if d.offline == nil {
			d.commit = file.commit
			return err
		}
	}
	if d.commit = cached; cached == "" {
		return d.lacks(fmt.Sprintf("revision %q", d.revision))
	}
	return nil
}

// ask describes a file. If the cache has a usable copy of the model it keeps nobody waiting: it asks once,
// and goes offline unless the hub itself tells what there is.
func (d *download) ask(ctx context.Context, revision, name string) (remoteFile, error) {
	if !d.usable {
		return d.describe(ctx, revision, name)
	}
	file, err := d.server.describe(ctx, revision, name)
	lacking := errors.Is(err, errNoFile) || name == d.first && errors.Is(err, errNoRevision) || name != d.first && errors.Is(err, errNotFound)
	if err != nil && ctx.Err() == nil && !lacking {
		d.offline = err
		fmt.Fprintf(d.progress, "using the cached copy of %s: %v\n", d.model, err)
	}
	return file, err
}

func (d *download) lacks(what string) error {
	if d.offline != nil {
		return fmt.Errorf("the cache at %s has no %s, and %w", d.cache.dir, what, d.offline)
	}
	if len(d.unsure) > 0 {
		return fmt.Errorf("it seems to have no %s: %w", what, errNotFound)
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
	file, err := d.ask(ctx, d.commit, name)
	switch { // The notes may fail, since a cache may be read-only.
	case d.offline != nil:
		return false, nil
	case errors.Is(err, errNoFile):
		d.denies = true
		_ = write(d.cache.absence(d.commit, name), "")
		return false, nil
	case errors.Is(err, errNotFound) && name != d.first:
		_ = write(d.cache.doubt(d.commit, name), "")
		d.unsure = append(d.unsure, name)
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
	if d.usable { // If they are shards, there is no need to ask for the single file.
		return nil
	}
	for _, whole := range weightsNames {
		if found, err := d.get(ctx, whole); found || err != nil {
			return err
		}
		if found, err := d.get(ctx, whole+shard.IndexSuffix); err != nil {
			return err
		} else if found {
			return d.getShards(ctx, whole)
		}
	}
	return d.lacks(weightsName + " or " + torchName + ", whole or in shards")
}

func (d *download) getShards(ctx context.Context, whole string) error {
	shards, err := d.cache.readShards(d.commit, whole)
	if err != nil {
		return fmt.Errorf("%s: %w", whole+shard.IndexSuffix, err)
	}
	for _, name := range shards {
		if err := d.need(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// getCompanions fetches those of the files besides the config and the weights that the model has.
func (d *download) getCompanions(ctx context.Context) error {
	for _, name := range companions {
		if _, err := d.get(ctx, name); err != nil {
			return err
		}
	}
	for _, name := range d.cache.dependents(d.commit) {
		if !slices.Contains(d.cache.dependents(d.commit), name) { // One that has just come makes it needless.
			continue
		}
		if _, err := d.get(ctx, name); err != nil {
			return err
		}
	}
	return nil
}
