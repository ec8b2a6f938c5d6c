package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/internal/terminal/progress"
	"github.com/weft-ml/weft/nn/lm"
)

const (
	maxLineBytes = 16 << 20
	chunkBytes   = 64 << 10 // of lines that a model is given together, each counted as at least minLineBytes
	minLineBytes = 16
	patience     = 50 * time.Millisecond // with a pipe that has no next line yet
	quietFor     = time.Second           // before progress is shown
)

// lines are the input of a command that takes a text in each.
type lines struct {
	path     string // empty for standard input
	encoding string
	total    int // 0 if it is not known
}

// open checks a file, and counts its lines, before any model is loaded.
func (l *lines) open(args []string) error {
	if len(args) > 1 {
		return usageError(fmt.Sprintf("unexpected argument %q; name one file, or none to read standard input", args[1]))
	}
	if len(args) == 0 || args[0] == "-" {
		return nil
	}
	l.path = args[0]
	if info, err := os.Stat(l.path); err != nil || !info.Mode().IsRegular() && !info.IsDir() {
		return err
	}
	return l.scan(func(string) bool { l.total++; return true })
}

// scan gives each line to yield, until that returns false.
func (l *lines) scan(yield func(string) bool) error {
	scan := func(r io.Reader, head []byte) error {
		if kind := input.Sniff(head); kind != input.Unknown && kind != input.Empty && kind != input.WebPage {
			return input.Mistaken(head, "text")
		}
		text, err := input.Text(r, head, input.Encoding{Name: l.encoding, Option: "-encoding"})
		if err != nil {
			return err
		}
		buffered := bufio.NewReader(text)
		for n := 1; ; n++ {
			line, err := readLine(buffered)
			switch {
			case errors.Is(err, bufio.ErrTooLong):
				return fmt.Errorf("line %d has over %d MiB", n, maxLineBytes>>20)
			case errors.Is(err, io.EOF):
				return nil
			case err != nil || !yield(line):
				return err
			}
		}
	}
	if l.path != "" {
		_, err := input.ReadFile(l.path, func(s *input.Stream, head []byte) (any, error) { return nil, scan(s, head) })
		return err
	}
	r := bufio.NewReader(os.Stdin)
	_, _ = r.Peek(2) // Reading will give the error again.
	head, _ := r.Peek(r.Buffered())
	return scan(r, head)
}

// readLine, unlike a [bufio.Scanner], does not take what comes before an error for a line.
func readLine(r *bufio.Reader) (string, error) {
	var line []byte
	for len(line) <= maxLineBytes {
		part, err := r.ReadSlice('\n')
		switch line = append(line, part...); {
		case err == nil:
			return string(line[:len(line)-1]), nil
		case errors.Is(err, io.EOF) && len(line) > 0:
			return string(line), nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return "", err
		}
	}
	return "", bufio.ErrTooLong
}

// each gives handle the lines in chunks, with the number of the first. A chunk ends early if a pipe has no more for
// now, so that a program that waits for an answer gets it. All the lines before one that fails are handled.
func (l *lines) each(in *invocation, handle func(first int, texts []string) error) error {
	ctx, cancel := context.WithCancel(in.ctx)
	defer cancel()
	queue := make(chan string, 16)
	var readErr error
	go func() {
		defer close(queue)
		readErr = l.scan(func(line string) bool {
			select {
			case queue <- line:
			case <-ctx.Done():
			}
			return ctx.Err() == nil
		})
	}()

	bar, began, done := progress.New(in.stderr, "lines", 0, l.total), time.Now(), 0
	defer bar.Done()
	for first := range queue {
		texts := l.chunk(first, queue)
		if err := handleUpToBad(done+1, texts, handle); err != nil {
			return input.Named(l.path, err)
		}
		if done += len(texts); time.Since(began) > quietFor && !in.stdout.isTerminal() {
			bar.Update(done)
		}
	}
	return cmp.Or(readErr, in.ctx.Err())
}

func (l *lines) chunk(first string, queue <-chan string) []string {
	texts := []string{first}
	for size := len(first); size < chunkBytes; {
		var idle <-chan time.Time
		if l.total == 0 {
			idle = time.After(patience)
		}
		select {
		case line, ok := <-queue:
			if !ok {
				return texts
			}
			texts, size = append(texts, line), size+max(len(line), minLineBytes)
		case <-idle:
			return texts
		}
	}
	return texts
}

func handleUpToBad(first int, texts []string, handle func(first int, texts []string) error) error {
	err := handle(first, texts)
	bad, ok := errors.AsType[*lm.TextError](err)
	if !ok {
		return err
	}
	if err = fmt.Errorf("line %d: %w", first+bad.Index, bad.Err); errors.Is(err, lm.ErrTooLong) {
		err = fmt.Errorf("%w; -truncate cuts it", err)
	}
	return cmp.Or(handleUpToBad(first, texts[:bad.Index], handle), err)
}
