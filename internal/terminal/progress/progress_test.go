package progress

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

// fake returns a bar, what it writes, and a function that moves its clock on.
func fake(from, total, width int) (*Bar, *strings.Builder, func(time.Duration)) {
	var out strings.Builder
	b := New(&out, "train", from, total)
	now := b.began
	b.now = func() time.Time { return now }
	if width > 0 {
		b.width = func() int { return width }
	}
	return b, &out, func(d time.Duration) { now = now.Add(d) }
}

func TestPlainLines(t *testing.T) {
	b, out, wait := fake(100, 112, 0)
	wait(time.Minute) // compiling, which must not count against the speed
	for step := 101; step <= 112; step++ {
		wait(time.Second)
		b.Update(step, "loss 2.5", b.Rate(step, 20480, "tokens"))
	}
	b.Done()
	b.Done()
	want := `train 101/112  loss 2.5  336 tokens/s
train 106/112  loss 2.5  20.5k tokens/s  0:06 left
train 111/112  loss 2.5  20.5k tokens/s  0:01 left
train 112/112  loss 2.5  20.5k tokens/s  took 1:12
`
	if out.String() != want {
		t.Errorf("got\n%swant\n%s", out, want)
	}
}

func TestTerminal(t *testing.T) {
	b, out, wait := fake(0, 4, 30)
	b.Update(1, "a figure too long for a narrow terminal")
	wait(time.Second)
	b.Update(2)
	b.Done()
	want := "\rtrain 1/4  a figure too long " +
		"\rtrain ████░░░░ 2/4  0:02 left" +
		"\rtrain ████░░░░ 2/4  took 0:01\n"
	if out.String() != want {
		t.Errorf("got  %q\nwant %q", out, want)
	}
}

func TestShorterLineCoversLonger(t *testing.T) {
	b, out, wait := fake(0, 0, 80)
	b.Update(1, "loss 12345.678")
	first := utf8.RuneCountInString(out.String())
	out.Reset()
	wait(time.Second)
	b.Update(2, "loss 1")
	if got := utf8.RuneCountInString(out.String()); got != first {
		t.Errorf("%q leaves some of the %d cells before it", out, first)
	}
}

func TestFileIsNotATerminal(t *testing.T) {
	f, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if New(f, "train", 0, 1).width != nil {
		t.Error("a file was taken for a terminal")
	}
}

func TestFormats(t *testing.T) {
	for got, want := range map[string]string{
		clock(59.6): "1:00", clock(3725): "1:02:05",
		compact(0.25): "0.25", compact(999.7): "1k", compact(1.234e6): "1.23M", compact(5e9): "5G",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
