// Weft trains, runs, checks and measures models from the command line.
//
// Usage:
//
//	weft COMMAND [flags] [arguments]
//
// Run weft help for the commands. Results go to standard output and progress to standard error.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/weft-ml/weft/internal/terminal/plain"
)

// A command is one of the things that weft does.
type command struct {
	name, arguments, summary string

	// prepare declares the command's flags and returns what runs it.
	prepare func(flags *flag.FlagSet) func(*invocation) error
}

// An invocation is what a command runs with.
type invocation struct {
	ctx    context.Context
	device string   // the flag -device
	args   []string // what follows the flags
	stdout *output
	stderr io.Writer
}

var commands = []command{
	{"devices", "", "list the devices, and say why any is missing", devices},
	{"train", "[FILE...]", "train a small GPT on text, by default Go's own source, or fine-tune a model", trainGPT},
	{"generate", "PROMPT", "continue a text with a Hugging Face language model", generate},
	{"chat", "[MESSAGE]", "talk with an instruction-tuned model", chatCommand},
	{"serve", "", "serve models with OpenAI's API", serve},
	{"embed", "[FILE]", "print a vector for each line of text", embed},
	{"classify", "[FILE]", "print the label, or the entities, of each line of text", classify},
	{"rerank", "QUERY [FILE]", "sort lines of text by how well they answer a query", rerank},
	{"quantize", "MODEL", "write a language model as a GGUF file, which llama.cpp runs too", quantize},
	{"perplexity", "FILE...", "measure how well a language model predicts a text", perplexity},
	{"run", "MODEL.onnx [INPUTS.npz]", "run an ONNX model", runONNX},
	{"bench", "[WORKLOAD...]", "time the standard workloads", bench},
	{"inspect", "FILE", "list the arrays of a safetensors, torch.save, GGUF, ONNX, npy, npz or IDX file", inspect},
	{"check", "", "run the conformance suite on a device, and print what ran natively", check},
}

// A usageError is a command line that makes no sense.
type usageError string

func (e usageError) Error() string { return string(e) }

func main() {
	os.Exit(run(context.Background(), os.Args[1:], os.Stdout, os.Stderr))
}

// run returns the exit status: 1 for a failure and 2 for a bad command line.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	if len(args) == 0 {
		usage(stderr)
		return 2
	}
	if asksForHelp(args[0]) {
		if len(args) > 1 && !asksForHelp(args[1]) {
			return run(ctx, []string{args[1], "-h"}, stdout, stdout)
		}
		usage(stdout)
		return 0
	}
	i := slices.IndexFunc(commands, func(c command) bool { return c.name == args[0] })
	if i < 0 {
		fmt.Fprintf(stderr, "weft: there is no command %q\n\n", args[0])
		usage(stderr)
		return 2
	}
	return commands[i].run(&invocation{ctx: ctx, args: args[1:], stdout: &output{w: stdout}, stderr: stderr})
}

func asksForHelp(arg string) bool {
	return slices.Contains([]string{"help", "-h", "-help", "--help"}, arg)
}

func (c command) run(in *invocation) int {
	flags := flag.NewFlagSet(c.name, flag.ContinueOnError)
	flags.SetOutput(in.stderr)
	flags.StringVar(&in.device, "device", "auto", "the `name` of the device: auto, cpu, cuda, cuda:N, webgpu, webgpu:N or reference")
	flags.Usage = func() {
		fmt.Fprintf(in.stderr, "usage: weft %s [flags] %s\n\n%s\n\n", c.name, c.arguments, c.summary)
		flags.PrintDefaults()
	}
	do := c.prepare(flags)
	switch err := flags.Parse(in.args); {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
		return 2
	}

	in.args = flags.Args()
	err := c.checkArguments(flags)
	if err == nil {
		err = cmp.Or(do(in), in.stdout.err)
	}
	if err == nil {
		return 0
	}
	fmt.Fprintf(in.stderr, "weft %s: %v\n", c.name, plain.Error(err))
	if _, ok := errors.AsType[usageError](err); ok {
		return 2
	}
	return 1
}

func (c command) checkArguments(flags *flag.FlagSet) error {
	for i, arg := range flags.Args() {
		name, _, _ := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		switch {
		case c.arguments == "":
			return usageError(fmt.Sprintf("unexpected argument %q", arg))
		case i > 0 && strings.HasPrefix(arg, "-") && flags.Lookup(name) != nil:
			return usageError(fmt.Sprintf("flags come before arguments, but %q follows %q", arg, flags.Arg(0)))
		}
	}
	return nil
}

func usage(w io.Writer) {
	fmt.Fprint(w, "usage: weft COMMAND [flags] [arguments]\n\n")
	for _, c := range commands {
		fmt.Fprintf(w, "  %-10s  %s\n", c.name, c.summary)
	}
	fmt.Fprint(w, "\nRun weft help COMMAND for its flags.\n")
}
