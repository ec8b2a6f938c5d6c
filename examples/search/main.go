// Search finds the passages of some text files that answer a question. An embedder finds candidates among all of them, and
// a reranker, which is slower and more exact, puts those in order. The two models are downloaded on the first run.
//
//	go run ./examples/search "How do I resume training?" docs/*.md
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/hub"
	"github.com/weft-ml/weft/ops"
)

const (
	passageWords = 100 // at most, so that a passage fits a model's context
	candidates   = 30  // that the reranker reads
)

func main() {
	device := flag.String("device", "auto", "where to compute: auto, cpu or cuda")
	embedder := flag.String("embedder", "sentence-transformers/all-MiniLM-L6-v2", "a folder, or a model on the hub")
	reranker := flag.String("reranker", "cross-encoder/ms-marco-MiniLM-L6-v2", "a folder, or a model on the hub")
	top := flag.Int("top", 3, "how many passages to print")
	if flag.Parse(); flag.NArg() < 2 || *top < 1 {
		log.Fatal("usage: search [flags] QUESTION FILE...")
	}
	if err := run(context.Background(), *device, *embedder, *reranker, flag.Arg(0), flag.Args()[1:], *top); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, device, embedder, reranker, question string, files []string, top int) error {
	var passages []passage
	for _, path := range files {
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		passages = append(passages, split(path, string(text))...)
	}
	dev, err := weft.Open(device)
	if err != nil {
		return err
	}
	defer dev.Close()
	ix, err := newIndex(ctx, dev, embedder, reranker, passages)
	if err != nil {
		return err
	}
	hits, err := ix.search(ctx, question, top)
	for _, h := range hits {
		fmt.Printf("%s:%d  %.2f\n    %q\n", h.file, h.line, h.score, h.text)
	}
	return err
}

type passage struct {
	file string
	line int // on which it starts
	text string
}

// split returns the paragraphs of a text, the long ones in parts.
func split(file, text string) (passages []passage) {
	words := 0 // in the last passage, or 0 after a blank line
	for i, line := range strings.Split(strings.ToValidUTF8(text, "\ufffd"), "\n") {
		if strings.TrimSpace(line) == "" {
			words = 0
		}
		for word := range strings.FieldsSeq(line) {
			if words%passageWords == 0 {
				passages = append(passages, passage{file, i + 1, word})
			} else {
				passages[len(passages)-1].text += " " + word
			}
			words++
		}
	}
	return passages
}

type index struct {
	embedder *lm.Encoder
	reranker *lm.Classifier
	passages []passage
	vectors  *ops.Tensor // [passages, dimensions], each of length 1
}

func newIndex(ctx context.Context, dev *ops.Device, embedder, reranker string, passages []passage) (ix *index, err error) {
	if len(passages) == 0 {
		return nil, errors.New("the files have no text")
	}
	ix = &index{passages: passages}
	if ix.embedder, err = load(ctx, dev, embedder, lm.LoadEncoder); err != nil {
		return nil, err
	}
	if ix.reranker, err = load(ctx, dev, reranker, lm.LoadClassifier); err != nil {
		return nil, err
	}
	texts := make([]string, len(passages))
	for i, p := range passages {
		texts[i] = p.text
	}
	vectors, err := ix.embedder.Embed(ctx, texts, lm.AsDocument(), lm.Truncate())
	if err != nil {
		return nil, err
	}
	all := ops.FromSlice(dev, slices.Concat(vectors...), len(vectors), len(vectors[0]))
	ix.vectors = all.Div(all.Norm(2, 1, ops.Keep))
	return ix, ops.Eval(ix.vectors)
}

// load takes a name that is no folder for that of a model on the hub.
func load[M any](ctx context.Context, dev *ops.Device, name string, from func(*ops.Device, string, ...lm.Option) (*M, error)) (*M, error) {
	if _, err := os.Stat(name); err != nil {
		if name, err = hub.Download(ctx, name, hub.Progress(os.Stderr)); err != nil {
			return nil, err
		}
	}
	return from(dev, name)
}

type hit struct {
	passage
	score float32
}

func (ix *index) search(ctx context.Context, question string, top int) ([]hit, error) {
	query, err := ix.embedder.Embed(ctx, []string{question}, lm.AsQuery())
	if err != nil {
		return nil, err
	}
	similarity := ix.vectors.MatMul(ops.FromSlice(ix.vectors.Device(), query[0]))
	_, indices := similarity.TopK(0, min(max(candidates, top), len(ix.passages)))
	nearest, err := ops.ToSlice[int64](indices)
	if err != nil {
		return nil, err
	}

	texts := make([]string, len(nearest))
	for i, at := range nearest {
		texts[i] = ix.passages[at].text
	}
	ranked, err := ix.reranker.Rerank(ctx, question, texts, lm.Truncate())
	var hits []hit
	for _, r := range ranked[:min(top, len(ranked))] {
		hits = append(hits, hit{ix.passages[nearest[r.Index]], r.Score})
	}
	return hits, err
}
