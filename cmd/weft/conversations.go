package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"slices"

	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/chat"
	"github.com/weft-ml/weft/ops"
)

var conversationsStart = regexp.MustCompile(`^(.*\n){0,3}\s*(\[\s*)?\{(\s*|.*)"messages"\s*:\s*\[`)

// hasMessages reports whether a text starts with an object that has messages. One after a title or a comment counts too, and
// is then an error, where it would be learnt as plain text.
func hasMessages(text []byte) bool { return conversationsStart.Match(text[:min(len(text), 1<<20)]) }

// conversations are a [dataset] of which only the assistant's tokens count.
type conversations struct {
	train, heldOut []chat.Example // of the first nine tenths of the conversations, and of the rest
	longest        int
}

// readConversations puts the conversations of the files, whose texts are given, through the model's template. Each must fit
// the given number of tokens.
func readConversations(ctx context.Context, files []string, texts [][]byte, model *lm.Model, most int) (*conversations, error) {
	template, err := chat.New(model)
	if err != nil {
		return nil, fmt.Errorf("to train on messages: %w", err)
	}
	var all [][]chat.Example
	c := new(conversations)
	for i, text := range texts {
		err := eachConversation(text, func(r chat.Request) error {
			examples, err := template.Examples(ctx, r)
			for _, e := range examples {
				if c.longest = max(c.longest, len(e.IDs)-1); c.longest > most {
					return fmt.Errorf("the conversation has %d tokens, and -context or the model allows %d", c.longest, most)
				} else if slices.Max(e.IDs) >= model.Config().Vocab || !slices.Contains(e.Counts[1:], true) {
					return errors.New("the template or the tokenizer does not fit the model, or gives an answer no tokens")
				}
			}
			all = append(all, examples)
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", files[i], err)
		}
	}
	if len(all) < 2 {
		return nil, fmt.Errorf("%s: too short to train on: it takes two conversations, since some are held out", files[0])
	}
	at := len(all) - max(len(all)/10, 1)
	c.train, c.heldOut = slices.Concat(all[:at]...), slices.Concat(all[at:]...)
	return c, nil
}

// eachConversation reads JSON objects that follow one another, or are in a list. Its errors have the line.
func eachConversation(text []byte, use func(chat.Request) error) error {
	d := json.NewDecoder(bytes.NewReader(text))
	listed := bytes.HasPrefix(bytes.TrimSpace(text), []byte("["))
	if listed {
		_, _ = d.Token()
	}
	for {
		start := len(text) - len(bytes.TrimLeft(text[d.InputOffset():], " \t\n,"))
		if listed && string(bytes.TrimSpace(text[start:])) == "]" {
			return nil
		}
		var line struct {
			Messages  []json.RawMessage `json:"messages"`
			Tools     []chat.Tool       `json:"tools"`
			Variables map[string]any    `json:"chat_template_kwargs"`

			System, Functions, Documents, Images json.RawMessage // which other trainers put in the prompt
		}
		err := d.Decode(&line)
		if errors.Is(err, io.EOF) && !listed {
			return nil
		}
		for _, other := range []json.RawMessage{line.System, line.Functions, line.Documents, line.Images} {
			if err == nil && !slices.Contains([]string{"", "null", `""`, "[]"}, string(other)) {
				err = fmt.Errorf("system, functions, documents or images beside the messages; put what the model should see in messages and tools: %w", errors.ErrUnsupported)
			}
		}
		r := chat.Request{Messages: make([]chat.Message, len(line.Messages)), Tools: line.Tools, Variables: line.Variables}
		for i := 0; err == nil && i < len(r.Messages); i++ {
			var other struct{ Weight *float64 } // with which OpenAI's files leave an answer out
			if err = json.Unmarshal(line.Messages[i], &r.Messages[i]); json.Unmarshal(line.Messages[i], &other) == nil && other.Weight != nil && *other.Weight != 1 {
				err = fmt.Errorf("message %d has a weight other than 1: %w", i, errors.ErrUnsupported)
			}
		}
		if err == nil {
			err = use(r)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", 1+bytes.Count(text[:start], []byte("\n")), err)
		}
	}
}

func (c *conversations) String() string {
	return fmt.Sprintf("%d examples of up to %d tokens", len(c.train)+len(c.heldOut), c.longest+1)
}

func (c *conversations) checksum() string {
	hash := sha256.New()
	for _, e := range slices.Concat(c.train, c.heldOut) {
		fmt.Fprintln(hash, e.IDs, e.Counts)
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func (c *conversations) pace(t *trainer) (int, string) { return t.batch, "examples" }

// loss goes through the examples in an order of its own in each epoch, which depends only on that and the seed.
func (c *conversations) loss(t *trainer) *ops.Tensor {
	var batch []chat.Example
	var order []int
	for i := t.opt.Steps() * t.batch; len(batch) < t.batch; i++ {
		if order == nil || i%len(c.train) == 0 {
			order = rand.New(rand.NewChaCha8([32]byte(fmt.Appendf(nil, "%016x%016x", t.seed, i/len(c.train))))).Perm(len(c.train))
		}
		batch = append(batch, c.train[order[i%len(c.train)]])
	}
	from, to, weight := ranks.Share(t.dev, t.batch)
	own := batch[from:to]
	if weight != 0 { // Each token of the batch weighs the same.
		weight = float64(counted(own)*t.dev.Ranks()) / float64(counted(batch))
	}
	return answersLoss(t.model, own).Mul(weight)
}

func counted(examples []chat.Example) (n int) {
	for _, e := range examples {
		for _, counts := range e.Counts[1:] {
			if counts {
				n++
			}
		}
	}
	return n
}

// answersLoss returns the mean over the tokens that count, and computes logits for those alone.
func answersLoss(model *lm.Model, examples []chat.Example) *ops.Tensor {
	width := len(slices.MaxFunc(examples, func(a, b chat.Example) int { return len(a.IDs) - len(b.IDs) }).IDs) - 1
	ids := make([]int, len(examples)*width) // The padding comes last, where nothing sees it.
	var rows, targets []int
	for i, e := range examples {
		copy(ids[i*width:][:width], e.IDs)
		for at, counts := range e.Counts[1:] {
			if counts {
				rows, targets = append(rows, i*width+at), append(targets, e.IDs[at+1])
			}
		}
	}
	dev := model.Device()
	x := model.Run(model.NewPass(ops.Causal()), ops.FromSlice(dev, ids, len(examples), width))
	return nn.CrossEntropy(model.Logits(x.Flatten(0, 1).IndexSelect(0, ops.FromSlice(dev, rows))), ops.FromSlice(dev, targets))
}

func (c *conversations) validate(t *trainer, model *lm.Model) (share float64, err error) {
	chosen := make([]chat.Example, min(len(c.heldOut), t.validationWindows))
	for i := range chosen {
		chosen[i] = c.heldOut[i*len(c.heldOut)/len(chosen)]
	}
	from, to, weight := ranks.Share(t.dev, len(chosen))
	for batch := range slices.Chunk(chosen[from:to], (t.batch-1)/t.dev.Ranks()+1) {
		loss, err := answersLoss(model, batch).Item()
		if err != nil || weight == 0 {
			return 0, err
		}
		share += loss * float64(counted(batch)*t.dev.Ranks()) / float64(counted(chosen))
	}
	return share, nil
}

// opening is the prompt of the first answer that is held out.
func (c *conversations) opening() []int {
	e := c.heldOut[0]
	return slices.Clone(e.IDs[:1+slices.Index(e.Counts[1:], true)])
}
