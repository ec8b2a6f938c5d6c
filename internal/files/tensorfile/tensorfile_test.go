package tensorfile

import (
	"strings"
	"testing"
	"testing/fstest"
)

func TestFind(t *testing.T) {
	for files, want := range map[string]string{
		"model.safetensors pytorch_model.bin":                           "model.safetensors",
		"model.safetensors.index.json pytorch_model.bin":                "model.safetensors.index.json",
		"adapter_model.safetensors optimizer.pt pytorch_model.bin":      "pytorch_model.bin",
		"pytorch_model-00001-of-00001.bin pytorch_model.bin.index.json": "pytorch_model.bin.index.json",
		"best.pth best.safetensors":                                     "best.safetensors",
		"._best.pth best.pth training_args.bin":                         "best.pth",
		"best.pt last.pt":                                               ". holds best.pt, last.pt and no single index of them: name the file to open",
		"training_args.bin":                                             ".: model.safetensors: file does not exist",
	} {
		fsys := fstest.MapFS{}
		for name := range strings.FieldsSeq(files) {
			fsys[name] = &fstest.MapFile{}
		}
		got, err := Find(fsys, ".")
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", files, got, want)
		}
	}
}
