package server

import (
	"bytes"
	"fmt"
	"net/http"
	"time"

	"github.com/VictoriaMetrics/metrics"
	"github.com/weft-ml/weft/nn/lm"
)

// meters are what /metrics shows, in Prometheus' format.
type meters struct{ *metrics.Set }

var seconds = []float64{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300}

func newMeters(s *Server) *meters {
	m := &meters{metrics.NewSet()}
	m.NewGauge("weft_queue_places", func() float64 { return float64(s.queued.Load()) })
	for name, count := range map[string]func(lm.EngineStats) int{
		"weft_texts_running":       func(e lm.EngineStats) int { return e.Running },
		"weft_texts_waiting":       func(e lm.EngineStats) int { return e.Waiting },
		"weft_engine_steps":        func(e lm.EngineStats) int { return e.Steps },
		"weft_kv_cache_bytes":      func(e lm.EngineStats) int { return e.CacheBytes },
		"weft_kv_cache_held_bytes": func(e lm.EngineStats) int { return e.HeldBytes },
	} {
		m.NewGauge(name, func() (sum float64) {
			for _, served := range s.models {
				if served.model != nil {
					sum += float64(count(served.model.EngineStats()))
				}
			}
			return sum
		})
	}
	return m
}

func (m *meters) record(route string, x *exchange, duration time.Duration) {
	m.GetOrCreateCounter(fmt.Sprintf(`weft_requests_total{route=%q,status="%d"}`, route, x.status)).Inc()
	m.GetOrCreatePrometheusHistogramExt(fmt.Sprintf(`weft_request_seconds{route=%q}`, route), seconds).Update(duration.Seconds())
	if x.firstToken > 0 {
		m.GetOrCreatePrometheusHistogramExt("weft_first_token_seconds", seconds).Update(x.firstToken.Seconds())
	}
	m.GetOrCreateCounter("weft_prompt_tokens_total").Add(x.usage.Prompt)
	m.GetOrCreateCounter("weft_cached_tokens_total").Add(x.usage.Cached)
	m.GetOrCreateCounter("weft_completion_tokens_total").Add(x.usage.Generated)
}

func (m *meters) write(x *exchange) error {
	var text bytes.Buffer
	m.WritePrometheus(&text)
	metrics.WriteProcessMetrics(&text)
	x.begin(http.StatusOK, "text/plain; version=0.0.4; charset=utf-8")
	_, err := x.Write(text.Bytes())
	return err
}
