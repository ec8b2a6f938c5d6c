package main

import (
	"archive/zip"
	"bufio"
	"encoding/json"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

// What Python makes of the texts with a tiny model.
type tinyAnswers struct {
	Texts           []string
	Output, Queries [][]float64
	Scores          [][]float64
	Ranks           []float64
	Entities        [][]struct{ Label string }
}

// tinyEncoder unpacks one of lm's checkpoints, and writes its texts to a file.
func tinyEncoder(t *testing.T, name string) (dir, texts string, want tinyAnswers) {
	t.Setenv("WEFT_DEVICE", "cpu")
	archive, err := zip.OpenReader("../../nn/lm/testdata/encoders.zip")
	testenv.Must(t, err)
	defer archive.Close()
	folder, _ := fs.Sub(archive, name)
	dir = filepath.Join(t.TempDir(), "model")
	testenv.Must(t, os.CopyFS(dir, folder))
	answers, _ := fs.ReadFile(folder, "answers.json")
	testenv.Must(t, json.Unmarshal(answers, &want))
	return dir, testenv.File(t, "texts.txt", "\ufeff"+strings.Join(want.Texts, "\r\n")), want
}

type jsonLine struct {
	Line        int
	Embedding   []float64
	Label, Text string
	Score       float64
	Scores      map[string]float64
	Entities    []struct {
		Label, Text string
		Start, End  int
	}
}

func jsonLines(t *testing.T, text string, want int) (all []jsonLine) {
	t.Helper()
	for line := range strings.Lines(text) {
		all = append(all, jsonLine{})
		testenv.Must(t, json.Unmarshal([]byte(line), &all[len(all)-1]))
	}
	if len(all) != want {
		t.Fatalf("got %d lines, want %d: %.300s", len(all), want, text)
	}
	return all
}

func nearly(a, b float64) bool { return math.Abs(a-b) < 1e-4 }

func TestEmbed(t *testing.T) {
	dir, _, want := tinyEncoder(t, "embed/qwen3")
	many := testenv.File(t, "many.txt", strings.Repeat(strings.Join(want.Texts, "\n")+"\n", 600))
	for flags, vectors := range map[string][][]float64{"": want.Output, "-prompt-name query": want.Queries} {
		for i, got := range jsonLines(t, wantWeft(t, 0, "", "embed "+flags+" -model", dir, many), 3000) {
			if got.Line != i+1 || !slices.EqualFunc(got.Embedding, vectors[i%5], nearly) {
				t.Fatalf("%s: line %d is %v, want %v", flags, i+1, got, vectors[i%5])
			}
		}
	}

	long := testenv.File(t, "long.txt", "a\n\n"+strings.Repeat("b ", 200)+"\nc\n")
	status, stdout, stderr := runWeft(t, "embed", "-model", dir, long)
	if jsonLines(t, stdout, 2); status != 1 || !strings.Contains(stderr, long+": line 3: ") || !strings.Contains(stderr, "-truncate") {
		t.Errorf("a long line gives %d, %q", status, stderr)
	}
	jsonLines(t, wantWeft(t, 0, "", "embed -truncate -model", dir, long), 4)
	jsonLines(t, wantWeft(t, 0, "", "embed -model", dir, testenv.File(t, "empty.txt", "")), 0)
	latin1 := testenv.File(t, "latin1.txt", "a\ncaf\xe9\n")
	wantWeft(t, 1, "line 2 has bytes that do not decode", "embed -model", dir, latin1)
	jsonLines(t, wantWeft(t, 0, "", "embed -encoding windows-1252 -model", dir, latin1), 2)
	wantWeft(t, 1, "not text", "embed -model", dir, filepath.Join(dir, "model.safetensors"))
	wantWeft(t, 1, `no prompt named "odd"`, "embed -prompt-name odd -model", dir, long)
	wantWeft(t, 2, "name one file", "embed -model", dir, long, long)
	wantWeft(t, 2, "name a model", "embed", long)
}

func TestALineFromAPipeIsAnsweredAtOnce(t *testing.T) {
	dir, _, want := tinyEncoder(t, "embed/bert")
	stdin, questions, err := os.Pipe()
	testenv.Must(t, err)
	defer func(before *os.File) { os.Stdin = before }(os.Stdin)
	os.Stdin = stdin
	answers, stdout := io.Pipe()
	status := make(chan int)
	go func() {
		code := run(t.Context(), []string{"embed", "-model", dir}, stdout, io.Discard)
		stdout.Close()
		status <- code
	}()
	for i, text := range want.Texts {
		_, err := questions.WriteString(text + "\n")
		testenv.Must(t, err)
		line, _ := bufio.NewReader(answers).ReadString('\n')
		if got := jsonLines(t, line, 1)[0]; !slices.EqualFunc(got.Embedding, want.Output[i], nearly) {
			t.Errorf("%q is %v, want %v", text, got, want.Output[i])
		}
	}
	if questions.Close(); <-status != 0 {
		t.Error("it failed")
	}
}

func TestClassify(t *testing.T) {
	dir, texts, want := tinyEncoder(t, "classify/roberta")
	for i, got := range jsonLines(t, wantWeft(t, 0, "", "classify -model", dir, texts), 5) {
		if !nearly(got.Score, slices.Max(want.Scores[i])) || got.Scores[got.Label] != got.Score || !nearly(got.Scores["LABEL_2"], want.Scores[i][2]) {
			t.Errorf("got %v, want %v", got, want.Scores[i])
		}
	}
	pair := jsonLines(t, wantWeft(t, 0, "", "classify -pairs -model", dir, testenv.File(t, "pairs.tsv", want.Texts[0]+"\t"+want.Texts[4])), 1)[0]
	if got := math.Log(pair.Scores["LABEL_0"] / pair.Scores["LABEL_1"]); !nearly(got, want.Output[0][0]-want.Output[0][1]) {
		t.Errorf("got %v for the logits %v", pair, want.Output[0])
	}
	wantWeft(t, 1, "line 1: with -pairs", "classify -pairs -model", dir, texts)

	dir, texts, want = tinyEncoder(t, "tag/bert")
	for i, got := range jsonLines(t, wantWeft(t, 0, "", "classify -model", dir, texts), 5) {
		if len(got.Entities) != len(want.Entities[i]) {
			t.Fatalf("got %v, want %v", got.Entities, want.Entities[i])
		}
		for j, e := range got.Entities {
			if e.Label != want.Entities[i][j].Label || e.Text != want.Texts[i][e.Start:e.End] {
				t.Errorf("got %v, want %v", e, want.Entities[i][j])
			}
		}
	}
}

func TestRerank(t *testing.T) {
	dir, texts, want := tinyEncoder(t, "classify/bert")
	best := slices.Sorted(slices.Values(want.Ranks))
	for i, got := range jsonLines(t, wantWeft(t, 0, "", "rerank -top 2 -model", dir, want.Texts[0], texts), 2) {
		if want.Ranks[got.Line-1] != best[4-i] || !nearly(got.Score, best[4-i]) || got.Text != want.Texts[got.Line-1] {
			t.Errorf("got %v of %v", got, want.Ranks)
		}
	}
	if got := wantWeft(t, 0, "", "rerank -model", dir, "a", testenv.File(t, "odd.txt", "é\x1b\u009b\x7f")); !strings.Contains(got, `"é\u001b\u009b\u007f"`) {
		t.Errorf("control characters are printed as %q", got)
	}
	wantWeft(t, 2, "give a query", "rerank -model", dir)
}
