package hub

import (
	"context"
	"fmt"
	"io"
	"math"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
)

// File returns the path of one file of a model, such as "onnx/model.onnx", after fetching it as [Download] does.
// The model need have no config.json. An ONNX file comes with those of its external data.
func File(ctx context.Context, model, name string, options ...Option) (string, error) {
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
	for _, name := range externalData(d.cache.snapshot(d.commit, d.first)) {
		if err := d.need(ctx, path.Join(path.Dir(d.first), name)); err != nil {
			return err
		}
	}
	return d.noteCommit()
}

// externalData lists the files beside an ONNX model that have its weights. What is wrong with one is for its reader to say.
func externalData(model string) (names []string) {
	if !strings.EqualFold(filepath.Ext(model), ".onnx") {
		return nil
	}
	f, err := input.OpenFile(input.OS, model)
	if err != nil {
		return nil
	}
	defer f.Close()
	_, _ = wire.Decode(io.NewSectionReader(f, 0, int64(f.Size)), func(location string) (*io.SectionReader, error) {
		if name := path.Clean(location); isLocal(name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
		return io.NewSectionReader(nil, 0, math.MaxInt64), nil // It is not read.
	})
	return names
}
