package server_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-ml/weft/nn/lm/server"
	"github.com/weft-ml/weft/ops"
)

var (
	soakTime    = flag.Duration("soak", time.Second, "how long TestSoak sends requests")
	soakClients = flag.Int("clients", 30, "how many clients it has")
)

// TestSoak has clients of mixed lengths, a third of which hang up or stall, share a cache that holds a fraction of their texts.
func TestSoak(t *testing.T) {
	dev := device(t, ops.MemoryLimit(8<<20))
	model := tiny(t, dev)
	url := start(t, server.WithModel("tiny", model, template), server.Queue(*soakClients*3/4)) + "/v1/chat/completions"
	random, bodies, want := rand.New(rand.NewPCG(1, 2)), make([]string, 10+*soakClients/4), map[string]string{}
	for i := range bodies {
		text := []byte(strings.Repeat("warp and weft ", i%3*7))
		for range 1 << random.IntN(10) {
			text = append(text, byte('a'+random.IntN(26)))
		}
		bodies[i] = fmt.Sprintf(`{"messages": [{"role": "user", "content": %q}], "seed": %d, "max_tokens": %d, "ignore_eos": true, "stream": %t}`,
			text, i, 1+random.IntN(1<<(i%8+1)), i%4 != 0)
		_, body := fetch(t, url, bodies[i])
		texts, _ := read(t, body)
		want[bodies[i]] = texts[0]
		model.FreeCache()
	}

	// A device keeps the kernels of the last few hundred sizes of step, some 50 MiB of heap. Its caches are full after these.
	for n := range 400 {
		model.FreeCache()
		fetch(t, url, fmt.Sprintf(`{"messages": [{"role": "user", "content": %q}], "max_tokens": 1}`, strings.Repeat("a", n)))
	}
	atRest := func() (goroutines, heap, onDevice int) {
		model.FreeCache()
		runtime.GC()
		time.Sleep(100 * time.Millisecond)
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return runtime.NumGoroutine(), int(m.HeapAlloc), dev.Stats().InUse
	}
	goroutines, heap, onDevice := atRest()

	var answered, refused, left atomic.Int64
	var group sync.WaitGroup
	end := time.Now().Add(*soakTime)
	for i := range *soakClients {
		random := rand.New(rand.NewPCG(3, uint64(i)))
		pause := func(most time.Duration) { time.Sleep(time.Duration(random.Int64N(int64(min(most, *soakTime/4))))) }
		group.Go(func() {
			for first := true; first || time.Now().Before(end); first = false {
				body := bodies[random.IntN(len(bodies))]
				if i%3 == 0 {
					misbehave(t.Context(), url, body, random.IntN(3), pause)
					left.Add(1)
					continue
				}
				status, text := fetch(t, url, body)
				if status == http.StatusTooManyRequests {
					refused.Add(1)
					pause(2 * time.Second)
				} else if texts, _ := read(t, text); status != http.StatusOK || texts[0] != want[body] {
					t.Errorf("%s gave %d %q, want %q: %.300s", body, status, texts[0], want[body], text)
					return
				} else {
					answered.Add(1)
				}
			}
		})
	}
	group.Wait()
	for range 300 {
		if runtime.NumGoroutine() > goroutines {
			time.Sleep(100 * time.Millisecond)
		}
	}
	stats := model.EngineStats()
	goroutinesAfter, heapAfter, onDeviceAfter := atRest()
	t.Logf("%d answered, %d refused, %d left early; %+v; goroutines %d then %d, heap %d then %d KiB, device %d then %d KiB, %d plans",
		answered.Load(), refused.Load(), left.Load(), stats, goroutines, goroutinesAfter, heap>>10, heapAfter>>10, onDevice>>10, onDeviceAfter>>10, dev.Stats().Plans)
	if answered.Load() == 0 || stats.Running+stats.Waiting+stats.HeldBytes > 0 || stats.CacheBytes > 1<<20 ||
		goroutinesAfter > goroutines || heapAfter > heap+8<<20 || onDeviceAfter > onDevice+1<<20 {
		t.Error("something was not given back")
	}
}

// misbehave hangs up while it waits, or stalls in sending its request, or in reading the answer.
func misbehave(ctx context.Context, url, body string, how int, pause func(most time.Duration)) {
	ctx, hangUp := context.WithCancel(ctx)
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	rest, never := io.Pipe()
	if how == 1 {
		r.Body = io.NopCloser(io.MultiReader(strings.NewReader(body[:20]), rest))
	}
	var group sync.WaitGroup
	group.Go(func() {
		if response, err := client.Do(r); err == nil {
			<-ctx.Done()
			response.Body.Close()
		}
	})
	pause([]time.Duration{time.Second / 2, 45 * time.Second, 45 * time.Second}[how])
	hangUp()
	never.Close()
	group.Wait()
}
