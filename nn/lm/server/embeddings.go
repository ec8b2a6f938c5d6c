package server

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"slices"

	"github.com/weft-ml/weft/nn/lm"
)

const maxTexts = 2048 // to embed or to rerank in one request

// An embedder runs the texts of concurrent requests together.
type embedder struct {
	*lm.Encoder
	texts  batcher[string]
	tokens batcher[[]int]
}

func newEmbedder(encoder *lm.Encoder) *embedder {
	e := &embedder{Encoder: encoder}
	e.texts.run = func(ctx context.Context, texts []string) ([][]float32, error) { return e.Embed(ctx, texts) }
	e.tokens.run = func(ctx context.Context, texts [][]int) ([][]float32, error) { return e.EmbedTokens(ctx, texts) }
	return e
}

// embed is POST /v1/embeddings.
func (s *Server) embed(x *exchange) error {
	f, err := x.read()
	if err != nil {
		return err
	}
	m, err := s.find(f.text("model"), embeds)
	if err != nil {
		return err
	}
	texts, tokens := f.inputs("input", maxTexts)
	if slices.Contains(texts, "") {
		f.refuse("input", "cannot have an empty string")
	}
	encoding := f.text("encoding_format")
	if !slices.Contains([]string{"", "float", "base64"}, encoding) {
		f.refuse("encoding_format", `must be "float" or "base64"`)
	}
	dimensions, _ := number(f, "dimensions", 1, maxCount)
	f.ignore("user")
	if err := f.done(); err != nil {
		return err
	}

	var vectors [][]float32
	if ctx, e := x.r.Context(), m.embedder; tokens != nil {
		x.usage.Prompt = len(slices.Concat(tokens...))
		vectors, err = e.tokens.do(ctx, tokens)
	} else if _, err = e.Batch(texts, lm.CountTokens(&x.usage.Prompt)); err == nil { // A bad text is found before it joins others.
		vectors, err = e.texts.do(ctx, texts)
	}
	if err != nil {
		return err
	}
	data := make([]object, len(vectors))
	for i, v := range vectors {
		if dimensions > len(v) {
			return invalid("dimensions", "dimensions must be at most %d for this model", len(v))
		} else if dimensions > 0 {
			v = shortened(v, dimensions)
		}
		if data[i] = (object{"object": "embedding", "index": i, "embedding": v}); encoding == "base64" {
			data[i]["embedding"], _ = binary.Append(nil, binary.LittleEndian, v) // JSON has bytes in base64.
		}
	}
	return x.reply(http.StatusOK, object{"object": "list", "model": m.name, "data": data, "usage": object{"prompt_tokens": x.usage.Prompt, "total_tokens": x.usage.Prompt}})
}

// shortened returns the first elements of v, of unit length if v is.
func shortened(v []float32, n int) []float32 {
	norm := func(v []float32) (sum float64) {
		for _, x := range v {
			sum += float64(x) * float64(x)
		}
		return math.Sqrt(sum)
	}
	if whole, part := norm(v), norm(v[:n]); math.Abs(whole-1) < 0.01 && part > 0 {
		for i := range n {
			v[i] *= float32(whole / part)
		}
	}
	return v[:n]
}

// A document is written as a string, or as an object with its text.
type document struct {
	Text string `json:"text"`
}

func (d *document) UnmarshalJSON(text []byte) error {
	var inObject struct{ Text json.RawMessage }
	if json.Unmarshal(text, &inObject) == nil && inObject.Text != nil {
		text = inObject.Text
	}
	if string(text) == "null" {
		return errors.New("one is null")
	}
	return json.Unmarshal(text, &d.Text)
}

// rerank is POST /v1/rerank, which has the form of Cohere's and Jina's.
func (s *Server) rerank(x *exchange) error {
	f, err := x.read()
	if err != nil {
		return err
	}
	m, err := s.find(f.text("model"), reranks)
	if err != nil {
		return err
	}
	var documents []document
	query, withDocuments := f.text("query"), f.flag("return_documents")
	if query == "" {
		f.refuse("query", "must be a string that is not empty")
	}
	if f.take("documents", &documents, "a list of strings, or of objects with a text"); len(documents) == 0 || len(documents) > maxTexts {
		f.refuse("documents", "must have 1 to %d documents", maxTexts)
	}
	top, limited := number(f, "top_n", 1, maxCount)
	f.ignore("user")
	if err := f.done(); err != nil {
		return err
	}
	texts := make([]string, len(documents))
	for i, d := range documents {
		texts[i] = d.Text
	}
	ranked, err := m.reranker.Rerank(x.r.Context(), query, texts, lm.CountTokens(&x.usage.Prompt))
	if err != nil {
		return err
	}
	if limited {
		ranked = ranked[:min(top, len(ranked))]
	}
	results := make([]object, len(ranked))
	for i, r := range ranked {
		if results[i] = (object{"index": r.Index, "relevance_score": r.Score}); withDocuments {
			results[i]["document"] = documents[r.Index]
		}
	}
	return x.reply(http.StatusOK, object{"model": m.name, "results": results, "usage": object{"prompt_tokens": x.usage.Prompt, "total_tokens": x.usage.Prompt}})
}
