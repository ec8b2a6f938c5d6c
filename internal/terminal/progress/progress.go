// Package progress shows how far a long job has come: as one line that is redrawn on a terminal,
// and as a plain line now and then anywhere else.
package progress

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/weft-ml/weft/internal/terminal/plain"
	"golang.org/x/term"
)

const (
	redrawEvery = 100 * time.Millisecond // on a terminal
	logEvery    = 5 * time.Second        // in a pipe or a file
	minGauge    = 8                      // cells
	maxGauge    = 30
)

// A Bar reports on one job, from one goroutine. It ignores write errors: a job does not fail
// because nobody is watching it.
type Bar struct {
	w           io.Writer
	label       string
	from, total int
	width       func() int // columns; nil unless w is a terminal
	now         func() time.Time

	done    int
	figures []string
	stale   bool // done and figures have not been shown
	shown   int  // cells that the open line takes on the terminal

	began, drawn time.Time
	// Speed is measured from the first update, since a first step also pays for compiling.
	warm     time.Time
	warmDone int
}

// New returns a bar for a job of total steps, of which from were done in an earlier run. A total
// of 0 means that it is not known.
func New(w io.Writer, label string, from, total int) *Bar {
	b := &Bar{w: w, label: plain.Text(label), from: from, total: total, done: from, now: time.Now, began: time.Now()}
	if f, ok := w.(*os.File); ok && os.Getenv("TERM") != "dumb" && term.IsTerminal(int(f.Fd())) {
		b.width = func() int {
			columns, _, _ := term.GetSize(int(f.Fd()))
			return cmp.Or(columns, 80) // A new pseudo-terminal has no size yet.
		}
	}
	return b
}

// Due reports whether an update would be shown now. A caller whose figures are costly, such as a
// loss that has to be waited for, asks first.
func (b *Bar) Due() bool {
	every := logEvery
	if b.width != nil {
		every = redrawEvery
	}
	return b.drawn.IsZero() || b.now().Sub(b.drawn) >= every
}

// Update records that done steps are finished, with figures such as "loss 2.3456", and shows them
// if that is due.
func (b *Bar) Update(done int, figures ...string) {
	b.done, b.figures, b.stale = done, append(b.figures[:0], figures...), true
	if b.warm.IsZero() {
		b.warm, b.warmDone = b.now(), done
	}
	if b.Due() {
		b.draw(false)
	}
}

// Rate returns a figure such as "20.7k tokens/s" for a job that has finished done steps of perStep
// units each.
func (b *Bar) Rate(done, perStep int, unit string) string {
	return compact(b.speed(done)*float64(perStep)) + " " + unit + "/s"
}

// Done shows the last update with the time taken, and ends the line. A second call does nothing.
func (b *Bar) Done() {
	if b.stale || b.shown > 0 {
		b.draw(true)
	}
}

// speed returns steps a second.
func (b *Bar) speed(done int) float64 {
	since, base := b.began, b.from
	if !b.warm.IsZero() && done > b.warmDone {
		since, base = b.warm, b.warmDone
	}
	seconds := b.now().Sub(since).Seconds()
	if seconds <= 0 {
		return 0
	}
	return float64(done-base) / seconds
}

func (b *Bar) draw(last bool) {
	b.drawn, b.stale = b.now(), false
	status := b.status(last || b.total > 0 && b.done >= b.total)
	if b.width == nil {
		fmt.Fprintln(b.w, b.label, status)
		return
	}
	room := max(b.width()-1, 1) // writing in the last column wraps on some terminals
	line := b.label + " " + status
	if cells := min(room-utf8.RuneCountInString(line)-1, maxGauge); b.total > 0 && cells >= minGauge {
		full := min(max(int(float64(cells)*float64(b.done)/float64(b.total)), 0), cells)
		line = b.label + " " + strings.Repeat("█", full) + strings.Repeat("░", cells-full) + " " + status
	}
	fmt.Fprintf(b.w, "\r%-*.*s", min(b.shown, room), room, line)
	b.shown = min(utf8.RuneCountInString(line), room)
	if last {
		fmt.Fprintln(b.w)
		b.shown = 0
	}
}

// status returns text such as "120/300  loss 2.3456  0:17 left".
func (b *Bar) status(finished bool) string {
	count := fmt.Sprint(b.done)
	if b.total > 0 {
		count += fmt.Sprint("/", b.total)
	}
	parts := append([]string{count}, b.figures...)
	switch speed := b.speed(b.done); {
	case finished:
		parts = append(parts, "took "+clock(b.now().Sub(b.began).Seconds()))
	case b.total > 0 && b.done > b.warmDone && speed > 0:
		parts = append(parts, clock(float64(b.total-b.done)/speed)+" left")
	}
	return plain.Text(strings.Join(parts, "  "))
}

// clock formats seconds as m:ss or h:mm:ss.
func clock(seconds float64) string {
	s := int64(math.Round(seconds))
	if s < 3600 {
		return fmt.Sprintf("%d:%02d", s/60, s%60)
	}
	return fmt.Sprintf("%d:%02d:%02d", s/3600, s/60%60, s%60)
}

// compact formats x to three digits, with a metric suffix.
func compact(x float64) string {
	for _, suffix := range []string{"", "k", "M"} {
		if x < 999.5 {
			return fmt.Sprintf("%.3g%s", x, suffix)
		}
		x /= 1000
	}
	return fmt.Sprintf("%.3gG", x)
}
