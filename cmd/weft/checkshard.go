package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"sync"

	"github.com/weft-ml/weft/conformance"
)

// A GPU's driver compiles one kernel at a time in each process, and a fault there spoils all that
// the process does afterwards. So weft check starts copies of itself, each for a shard of the suite.

// shardVariable gives such a copy its number.
const shardVariable = "WEFT_INTERNAL_SHARD"

// A shardEvent is a line from such a copy: the end of a property or, last, the end of the shard.
type shardEvent struct {
	Result  conformance.Result  // without its error
	Total   int                 // properties in all shards
	Report  *conformance.Report // without its results
	Failure string              // the text of the property's error, or the shard's
	Last    bool
}

// send writes e with an error, which JSON holds only as text.
func (e shardEvent) send(w io.Writer, err error) error {
	if e.Result.Err = nil; err != nil {
		e.Failure = err.Error()
	}
	return json.NewEncoder(w).Encode(e)
}

func (e shardEvent) err() error {
	if e.Failure == "" {
		return nil
	}
	return errors.New(e.Failure)
}

// serveShard runs one shard, and writes its events.
func (c *checkRun) serveShard(i int) error {
	report, err := c.runShard(i, func(r conformance.Result, total int) {
		_ = shardEvent{Result: r, Total: total}.send(c.stdout, r.Err) // The last event meets the same error.
	})
	if report != nil {
		report.Results = nil
	}
	return shardEvent{Report: report, Last: true}.send(c.stdout, err)
}

// runProcesses runs all shards side by side, and merges their reports.
func (c *checkRun) runProcesses() (*conformance.Report, error) {
	var (
		mu      sync.Mutex
		merged  conformance.Report
		opened  bool
		running sync.WaitGroup
	)
	errs := make([]error, c.processes)
	for i := range errs {
		running.Go(func() {
			errs[i] = c.startShard(i, func(e shardEvent) {
				mu.Lock()
				defer mu.Unlock()
				if e.Result.Err = e.err(); !e.Last {
					merged.Results = append(merged.Results, e.Result)
					c.show(e.Result, e.Total)
				} else if e.Report != nil {
					opened = true
					merged.Merge(e.Report)
				}
			})
		})
	}
	running.Wait()
	if !opened {
		return nil, cmp.Or(errs...)
	}
	return &merged, cmp.Or(errs...)
}

// startShard runs a process to its end, and hands each of its events to receive.
func (c *checkRun) startShard(i int, receive func(shardEvent)) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(c.ctx, self, "check", "-device", c.device, "-run", c.only,
		"-effort", fmt.Sprint(c.effort), "-seed", fmt.Sprint(c.seed), "-shrink", c.shrink.String(),
		"-processes", strconv.Itoa(c.processes))
	var stderr bytes.Buffer
	cmd.Env, cmd.Stderr = append(os.Environ(), shardVariable+"="+strconv.Itoa(i)), &stderr
	pipe, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("%w; try -processes 1", err)
	}
	var last shardEvent
	for events := json.NewDecoder(pipe); !last.Last; receive(last) {
		var e shardEvent
		if err = events.Decode(&e); err != nil {
			break
		}
		last = e
	}
	_, _ = io.Copy(io.Discard, pipe) // so that it can end
	if err = cmp.Or(cmd.Wait(), err); err != nil {
		return fmt.Errorf("shard %d of %d died after %s: %w\n%s", i, c.processes, cmp.Or(last.Result.Name, "no property"), err, &stderr)
	}
	return last.err()
}
