package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/chat"
	"golang.org/x/term"
)

const maxMessageBytes = 8 << 20

// templateFlag declares -template, and returns what reads it.
func templateFlag(flags *flag.FlagSet) func() (chat.Option, error) {
	path := flags.String("template", "", "a `file` with a Jinja chat template, in place of the model's own")
	return func() (chat.Option, error) {
		if *path == "" {
			return chat.WithTemplate(""), nil
		}
		source, err := readFiles([]string{*path}, reading{}, 1<<30)
		return chat.WithTemplate(string(source)), err
	}
}

// A conversation is that of weft chat.
type conversation struct {
	model    *chat.Model
	options  []lm.GenerateOption
	system   []chat.Message
	messages []chat.Message // the user's and the assistant's in turn
}

func chatCommand(flags *flag.FlagSet) func(*invocation) error {
	var model modelFlags
	var c conversation
	model.declare(flags, "to chat with")
	template := templateFlag(flags)
	flags.Func("system", "the `instructions` that the conversation starts with", func(text string) error {
		c.system = []chat.Message{chat.System(text)}
		return nil
	})
	samplingFlags(flags, &c.options, "as many as the context has room for")

	return func(in *invocation) error {
		if model.name == "" {
			return usageError("name a model: weft chat -model HuggingFaceTB/SmolLM2-135M-Instruct")
		}
		withTemplate, err := template()
		if err != nil {
			return err
		}
		dev, err := weft.Open(in.device)
		if err != nil {
			return err
		}
		defer dev.Close()
		m, err := model.load(in, dev)
		if err != nil {
			return err
		}
		if c.model, err = chat.New(m, withTemplate); errors.Is(err, chat.ErrNoTemplate) {
			return fmt.Errorf("%w; choose an instruction-tuned model, name a -template, or use weft generate", err)
		} else if err != nil {
			return err
		}
		if len(in.args) > 0 {
			return c.answer(in.ctx, in, strings.Join(in.args, " "))
		}
		return c.converse(in, os.Stdin, term.IsTerminal(int(os.Stdin.Fd())))
	}
}

// converse answers each line. At a terminal, Ctrl-C ends only an answer, and an error only its turn.
func (c *conversation) converse(in *invocation, from io.Reader, interactive bool) error {
	lines := bufio.NewScanner(from)
	if lines.Buffer(nil, maxMessageBytes); interactive {
		fmt.Fprintln(in.stderr, "End a line with \\ to go on in the next. /clear starts over, Ctrl-C stops an answer, and Ctrl-D or /exit leaves.")
	}
	for message := ""; ; {
		if interactive {
			fmt.Fprint(in.stderr, "> ")
		}
		more := lines.Scan()
		line, continued := strings.CutSuffix(strings.TrimPrefix(lines.Text(), "\ufeff"), `\`)
		if message += line; continued {
			message += "\n"
			continue
		}
		var err error
		switch text := strings.TrimSpace(message); {
		case text == "/exit":
			return nil
		case text == "/clear":
			c.messages = nil
		case text != "" && interactive:
			ctx, stop := signal.NotifyContext(in.ctx, os.Interrupt)
			if err := c.answer(ctx, in, message); err != nil && ctx.Err() == nil {
				fmt.Fprintln(in.stderr, harmless(err.Error()))
			}
			stop()
		case text != "":
			err = c.answer(in.ctx, in, message)
		}
		if message, err = "", cmp.Or(err, lines.Err(), in.stdout.err); err != nil || !more {
			return err
		}
	}
}

// answer prints the answer to a message, and the model's thinking to standard error. If the context is full, the oldest turns go.
func (c *conversation) answer(ctx context.Context, in *invocation, message string) error {
	for dropped := 0; ; dropped += 2 {
		messages := append(c.messages[dropped:len(c.messages):len(c.messages)], chat.User(message))
		content, err := c.print(ctx, in, chat.Request{Messages: append(c.system[:len(c.system):len(c.system)], messages...)})
		if errors.Is(err, lm.ErrTooLong) && dropped < len(c.messages) {
			continue
		}
		if err == nil || content != "" {
			c.messages = append(messages, chat.Assistant(content))
			fmt.Fprintln(in.stdout)
			if dropped > 0 {
				fmt.Fprintf(in.stderr, "(The context was full, so the model has forgotten the oldest %d messages.)\n", dropped)
			}
		}
		return err
	}
}

func (c *conversation) print(ctx context.Context, in *invocation, r chat.Request) (string, error) {
	var content strings.Builder
	terminal, thought := in.stdout.isTerminal(), false
	for d, err := range c.model.Stream(ctx, r, c.options...) {
		if err != nil {
			return content.String(), err
		}
		if fmt.Fprint(in.stderr, harmless(d.Reasoning)); thought && d.Content != "" && content.Len() == 0 {
			fmt.Fprint(in.stderr, "\n\n")
		}
		thought = thought || d.Reasoning != ""
		if content.WriteString(d.Content); terminal {
			d.Content = harmless(d.Content)
		}
		if _, err := io.WriteString(in.stdout, d.Content); err != nil {
			return content.String(), err
		}
	}
	return content.String(), nil
}
