package hub

import (
	"context"
	"fmt"
)

// File returns the path of one file of a model, such as "onnx/model.onnx", after fetching it as [Download] does.
// The model need have no config.json.
func File(ctx context.Context, model, name string, options ...Option) (path string, err error) {
	d, err := newDownload(model, options)
	if err != nil {
		return "", err
	}
	if !isLocal(name) {
		return "", fmt.Errorf("%q is not the name of a file in a model", name)
	}
	d.first = name
	d.has = func(commit string) bool { return commit != "" && exists(d.cache.snapshot(commit, name)) }
	if err := d.runFile(ctx); err != nil {
		return "", fmt.Errorf("downloading %s: %w", model, err)
	}
	return d.cache.snapshot(d.commit, name), nil
}

func (d *download) runFile(ctx context.Context) error {
	if err := d.readEnvironment(); err != nil {
		return err
	}
	if err := d.findCommit(ctx); err != nil {
		return fmt.Errorf("%s: %w", d.first, err)
	}
	d.usable = d.has(d.commit)
	if err := d.need(ctx, d.first); err != nil {
		return err
	}
	return d.noteCommit()
}
