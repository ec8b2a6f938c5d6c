package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/chat"
	"github.com/weft-ml/weft/ops"
)

const (
	maxBody       = 8 << 20
	lingerTime    = 2 * time.Second
	bytesPerPlace = 64 << 10 // of a body, for a place in the queue

	statusGone = 499 // in logs and metrics, for a client that left, as nginx has it
)

type object = map[string]any

// An exchange is one request and its answer.
type exchange struct {
	server  *Server
	w       http.ResponseWriter
	r       *http.Request
	control *http.ResponseController

	places     int // that it has in the queue
	status     int
	received   bool // whether the whole body has been
	streaming  bool
	usage      lm.Usage
	firstToken time.Duration // after the request was read, or 0
}

// An apiError is one that the client gets with this status, in OpenAI's form.
type apiError struct {
	status               int
	code, param, message string
}

func (e *apiError) Error() string { return e.message }

func failure(status int, code, format string, args ...any) error {
	return &apiError{status: status, code: code, message: fmt.Sprintf(format, args...)}
}

func invalid(param, format string, args ...any) error {
	return &apiError{status: http.StatusBadRequest, param: param, message: fmt.Sprintf(format, args...)}
}

var errGone = errors.New("the client has gone")

// occupy changes how many places of the queue the exchange has. One that needs more than there are may have them all.
func (x *exchange) occupy(places int) error {
	s := x.server
	more := int64(min(places, s.queue) - x.places)
	if s.queued.Add(more) > int64(s.queue) && more > 0 {
		s.queued.Add(-more)
		return failure(http.StatusTooManyRequests, "rate_limit_exceeded", "the server's queue of %d texts is full; try again shortly", s.queue)
	}
	x.places += int(more)
	return nil
}

// read returns the fields of the body, which takes its places in the queue as it comes.
func (x *exchange) read() (*fields, error) {
	tooLarge := failure(http.StatusRequestEntityTooLarge, "request_too_large", "the body may have %d MiB", maxBody>>20)
	if x.r.ContentLength > maxBody {
		return nil, tooLarge
	}
	var body []byte
	for more := true; more; {
		if err := x.occupy(x.places + 1); err != nil {
			return nil, err
		}
		part, err := io.ReadAll(io.LimitReader(x.r.Body, bytesPerPlace))
		switch body, more = append(body, part...), len(part) == bytesPerPlace; {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil, failure(http.StatusRequestTimeout, "", "the request did not come within %v", x.server.timeout)
		case err != nil:
			return nil, invalid("", "the body was cut short")
		case len(body) > maxBody:
			return nil, tooLarge
		}
	}
	x.received = true
	_ = x.control.SetReadDeadline(time.Time{}) // It would end the request's context.
	f := new(fields)
	if !utf8.Valid(body) {
		return nil, invalid("", "the body is not UTF-8")
	} else if err := json.Unmarshal(body, new(json.RawMessage)); err != nil {
		return nil, invalid("", "the body is not JSON: %v", err)
	} else if json.Unmarshal(body, &f.left) != nil {
		return nil, invalid("", "the body must be a JSON object")
	}
	return f, nil
}

// linger discards, for a moment, a body that was refused before it had all come. Closing the connection on it would be a
// reset, which a client that is still sending sees instead of the answer.
func (x *exchange) linger() {
	if x.received || x.r.ContentLength == 0 || x.flush() != nil {
		return
	}
	if x.control.SetReadDeadline(time.Now().Add(lingerTime)) == nil {
		_, _ = io.Copy(io.Discard, x.r.Body)
	}
}

// Write gives the client the time-out for each part of an answer.
func (x *exchange) Write(data []byte) (done int, err error) {
	for n := 0; err == nil && done < len(data); done += n {
		_ = x.control.SetWriteDeadline(time.Now().Add(x.server.timeout))
		if n, err = x.w.Write(data[done:min(done+1<<20, len(data))]); err != nil {
			err = errGone
		}
	}
	return done, err
}

func (x *exchange) begin(status int, contentType string) {
	x.w.Header().Set("Content-Type", contentType)
	x.w.Header().Set("X-Content-Type-Options", "nosniff")
	x.w.WriteHeader(status)
	x.status = status
}

func (x *exchange) reply(status int, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	x.w.Header().Set("Content-Length", strconv.Itoa(len(text)+1))
	x.begin(status, "application/json")
	_, err = x.Write(append(text, '\n'))
	return err
}

// event sends a server-sent event, which leaves with the next flush.
func (x *exchange) event(value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if !x.streaming {
		x.w.Header().Set("Cache-Control", "no-cache")
		x.w.Header().Set("X-Accel-Buffering", "no")
		x.begin(http.StatusOK, "text/event-stream; charset=utf-8") // Without that, Python's requests reads it as Latin-1.
		x.streaming = true
	}
	_, err = fmt.Fprintf(x, "data: %s\n\n", text)
	return err
}

func (x *exchange) flush() error {
	_ = x.control.SetWriteDeadline(time.Now().Add(x.server.timeout))
	if err := x.control.Flush(); err != nil && !errors.Is(err, http.ErrNotSupported) {
		return errGone
	}
	return nil
}

// fail tells the client of an error, in an event if the stream has begun.
func (x *exchange) fail(err error) {
	e, known := errors.AsType[*apiError](err)
	_, badText := errors.AsType[*lm.TextError](err)
	switch {
	case known:
	case errors.Is(err, errGone) || errors.Is(err, context.Canceled):
		x.status = statusGone
		return
	case errors.Is(err, lm.ErrTooLong):
		e = &apiError{status: http.StatusBadRequest, code: "context_length_exceeded", message: err.Error()}
	case errors.Is(err, ops.ErrOutOfMemory):
		e = &apiError{status: http.StatusBadRequest, code: "out_of_memory", message: "the text does not fit the server's memory, even alone: " + err.Error()}
	case badText || errors.Is(err, chat.ErrRequest) || errors.Is(err, errors.ErrUnsupported):
		e = &apiError{status: http.StatusBadRequest, message: err.Error()}
	default:
		e = &apiError{status: http.StatusInternalServerError, message: err.Error()}
	}
	kind := "invalid_request_error"
	switch e.status {
	case http.StatusUnauthorized:
		x.w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests:
		x.w.Header().Set("Retry-After", "1")
		kind = "rate_limit_error"
	case http.StatusInternalServerError:
		kind = "server_error"
	}
	body := object{"error": object{"message": e.message, "type": kind, "param": orNull(e.param), "code": orNull(e.code)}}
	if x.streaming { // Nobody is left to tell of a failure to write.
		_ = x.event(body)
	} else {
		_ = x.reply(e.status, body)
	}
	x.status = e.status
}

func orNull(text string) any {
	if text == "" {
		return nil
	}
	return text
}
