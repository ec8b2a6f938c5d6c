package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"

	"github.com/weft-ml/weft/internal/files/shard"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
)

// runGGUF fetches all parts of the GGUF file that a tag picks, and returns the name of the first.
func (d *download) runGGUF(ctx context.Context, tag string) (string, error) {
	if err := d.readEnvironment(); err != nil {
		return "", err
	}
	parts, err := d.findGGUF(ctx, tag)
	if err != nil {
		return "", err
	}
	d.first, d.usable = parts[0], d.cache.hasAll(d.commit, parts)
	for _, name := range parts {
		if err := d.need(ctx, name); err != nil {
			return "", err
		}
	}
	return parts[0], d.noteCommit()
}

// findGGUF pins the commit, and returns the parts of the file that a tag picks in it. If the cache has that file it
// keeps nobody waiting, as [download.ask] does.
func (d *download) findGGUF(ctx context.Context, tag string) ([]string, error) {
	if d.commit = commitHash.FindString(d.revision); d.commit == "" {
		d.commit = d.cache.commit(d.revision)
	}
	cached, lack := pickGGUF(d.cache.files(d.commit), tag)
	usable := lack == nil && d.cache.hasAll(d.commit, cached)
	switch {
	case usable && (d.offline != nil || d.commit == d.revision):
		return cached, nil
	case d.offline != nil:
		return nil, d.lacks(fmt.Sprintf("whole GGUF file for %q", tag))
	}

	var l listing
	list := func() (_ int64, err error) {
		l, err = d.server.list(ctx, d.revision)
		return 0, err
	}
	if !usable {
		if err := d.persist(ctx, list); err != nil {
			return nil, err
		}
	} else if _, err := list(); ctx.Err() != nil || errors.Is(err, errNoRevision) {
		return nil, err
	} else if err != nil {
		d.offline = err
		fmt.Fprintf(d.progress, "using the cached copy of %s: %v\n", d.model, err)
		return cached, nil
	}
	d.commit = l.Commit
	return pickGGUF(l.names(), tag)
}

// pickGGUF returns the parts of the one GGUF file that has a tag as its name, at the end of its name, or else as a word of it.
func pickGGUF(names []string, tag string) ([]string, error) {
	var models []string
	for _, name := range slices.Sorted(slices.Values(names)) {
		if isLocal(name) && ggufName.MatchString(name) && !notModel.MatchString(path.Base(name)) {
			models = append(models, shard.GGUFParts(name)[0])
		}
	}
	models = slices.Compact(models)
	for _, form := range []string{`^%s$`, `(^|[-._/])%s(-\d{5}-of-\d{5})?\.gguf$`, `(^|[-._/])%s[-./]`} {
		pattern, err := regexp.Compile("(?i)" + fmt.Sprintf(form, regexp.QuoteMeta(tag)))
		if err != nil {
			return nil, err
		}
		switch found := slices.DeleteFunc(slices.Clone(models), func(name string) bool { return !pattern.MatchString(name) }); {
		case len(found) == 1:
			return shard.GGUFParts(found[0]), nil
		case len(found) > 1:
			return nil, fmt.Errorf("%q fits several files, so put one's whole name after the colon: %.2000s", tag, fmt.Sprintf("%q", found))
		}
	}
	if len(models) == 0 {
		return nil, errors.New("it has no GGUF file")
	}
	return nil, fmt.Errorf("it has no GGUF file for %q, only %.2000s", tag, fmt.Sprintf("%q", models))
}

var (
	ggufName = regexp.MustCompile(`(?i)\.gguf$`)
	notModel = regexp.MustCompile(`(?i)mmproj`) // the part of a model that sees pictures
)

// files returns the names in a snapshot.
func (c cache) files(commit string) (names []string) {
	if commit == "" {
		return nil
	}
	_ = fs.WalkDir(os.DirFS(c.snapshot(commit, "")), ".", func(name string, _ fs.DirEntry, _ error) error { // What cannot be read is not cached.
		names = append(names, name)
		return nil
	})
	return names
}

func (c cache) hasAll(commit string, names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return !exists(c.snapshot(commit, name)) })
}

// A listing is what the hub says of a revision.
type listing struct {
	Commit string `json:"sha"`
	Files  []struct {
		Name string `json:"rfilename"`
	} `json:"siblings"`
}

func (l listing) names() (names []string) {
	for _, f := range l.Files {
		names = append(names, f.Name)
	}
	return names
}

// list asks for a revision's commit and files.
func (s *server) list(ctx context.Context, revision string) (l listing, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, s.patience/4, passingError{error: fmt.Errorf("the hub at %s does not answer", s.endpoint.Host)})
	defer cancel()
	response, err := s.send(ctx, http.MethodGet, "api/models/"+s.model+"/revision/"+url.PathEscape(revision), 0, func(*http.Response) bool { return true })
	if err != nil {
		return l, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return l, s.refusal(response, revision, "")
	}
	text, err := io.ReadAll(io.LimitReader(response.Body, jsonfile.MaxSettings))
	if err != nil {
		return l, interrupted(ctx, fmt.Errorf("the list of its files broke off: %w", err))
	}
	if json.Unmarshal(text, &l) != nil || !commitHash.MatchString(l.Commit) {
		return l, fmt.Errorf("%s does not answer as a hub does, with a commit and its files; check HF_ENDPOINT and any proxy", s.endpoint.Host)
	}
	return l, nil
}
