package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A server is the hub, as far as one model goes. It serves a file at /MODEL/resolve/REVISION/FILE,
// itself or by a redirect to a store of large files.
type server struct {
	endpoint     *url.URL
	model, token string
	advice       string // for one who is refused
	patience     time.Duration
}

// A remoteFile is what the hub says of a file.
type remoteFile struct {
	name, commit string
	hash         string // SHA-256 for a large file, and otherwise Git's SHA-1
	size         int64
}

var (
	errNoFile     = errors.New("the hub has no such file")
	errNoRevision = errors.New("it has no revision")
	// errNotFound is a 404 without the hub's own code, which may come from a mirror that lacks the file or from a broken proxy.
	errNotFound = errors.New("the server answered 404 Not Found, but not as a hub does; check the name, HF_ENDPOINT and any proxy")
	fileHash    = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
)

// A passingError is one that may not happen on another try.
type passingError struct {
	error
	wait time.Duration // for which the server asks to be left alone
}

func (e passingError) Unwrap() error { return e.error }

var exhaustedLimit = regexp.MustCompile(`;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)`)

// askedWait reads the hub's RateLimit, such as "api";r=0;t=55, or else Retry-After, which is seconds or a date.
func askedWait(r *http.Response) time.Duration {
	value := r.Header.Get("Retry-After")
	if m := exhaustedLimit.FindStringSubmatch(r.Header.Get("Ratelimit")); m != nil && r.StatusCode == http.StatusTooManyRequests {
		value = m[1]
	}
	if date, err := http.ParseTime(value); err == nil {
		return time.Until(date)
	}
	seconds, _ := strconv.ParseUint(value, 10, 32) // It is 0 for nonsense, and the greatest for too much.
	return time.Duration(seconds) * time.Second
}

// RoundTrip adds the token to a request for the endpoint's own scheme, host and port. Left to
// itself, net/http would keep it on a redirect to a subdomain or to another port.
func (s *server) RoundTrip(r *http.Request) (*http.Response, error) {
	if s.token != "" && r.URL.Scheme == s.endpoint.Scheme && strings.EqualFold(r.URL.Host, s.endpoint.Host) {
		r = r.Clone(r.Context())
		r.Header.Set("Authorization", "Bearer "+s.token)
	}
	return http.DefaultTransport.RoundTrip(r)
}

const maxRedirects = 10

// request asks for a file from an offset on. It follows each redirect that follow agrees to.
func (s *server) request(ctx context.Context, method, revision, name string, from int64, follow func(*http.Response) bool) (*http.Response, error) {
	address := s.model + "/resolve/" + url.PathEscape(revision)
	for part := range strings.SplitSeq(name, "/") {
		address += "/" + url.PathEscape(part)
	}
	return s.send(ctx, method, address, from, follow)
}

// send is request for any address under the endpoint.
func (s *server) send(ctx context.Context, method, address string, from int64, follow func(*http.Response) bool) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimRight(s.endpoint.String(), "/")+"/"+address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "weft")
	request.Header.Set("Accept-Encoding", "identity") // so that sizes and offsets are the file's
	if from > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", from))
	}
	client := http.Client{Transport: s, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if len(via) > maxRedirects || !follow(next.Response) {
			return http.ErrUseLastResponse
		}
		return nil
	}}
	response, err := client.Do(request)
	if failed := new(url.Error); errors.As(err, &failed) { // Its URL may be a signed one, which is a secret.
		return nil, interrupted(ctx, fmt.Errorf("the hub at %s cannot be reached: %w", s.endpoint.Host, failed.Err))
	}
	return response, err
}

// interrupted returns the reason that ctx ended, if it has, and otherwise err as one to try again after.
func interrupted(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return passingError{error: err}
}

// describe asks for a file's commit, size and hash.
func (s *server) describe(ctx context.Context, revision, name string) (remoteFile, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, s.patience/4, passingError{error: fmt.Errorf("the hub at %s does not answer", s.endpoint.Host)})
	defer cancel()

	// The hub's word on a large file comes with the redirect, and the store's own tag is no hash.
	var commit, tag, size string
	note := func(r *http.Response) bool {
		commit, tag = cmp.Or(commit, r.Header.Get("X-Repo-Commit")), cmp.Or(tag, r.Header.Get("X-Linked-Etag"))
		size = r.Header.Get("X-Linked-Size")
		return size == ""
	}
	response, err := s.request(ctx, http.MethodHead, revision, name, 0, note)
	if err != nil {
		return remoteFile{}, err
	}
	response.Body.Close()
	note(response)
	if response.StatusCode != http.StatusOK && (response.StatusCode/100 != 3 || size == "") {
		return remoteFile{}, s.refusal(response, revision, name)
	}

	file := remoteFile{name: name, commit: commit}
	file.hash = strings.Trim(strings.TrimPrefix(cmp.Or(tag, response.Header.Get("Etag")), "W/"), `"`)
	file.size, err = strconv.ParseInt(cmp.Or(size, response.Header.Get("Content-Length")), 10, 64)
	if err != nil || file.size < 0 || !commitHash.MatchString(file.commit) || !fileHash.MatchString(file.hash) {
		return file, fmt.Errorf("%s does not answer as a hub does, with a file's commit, size and hash; check HF_ENDPOINT and any proxy", s.endpoint.Host)
	}
	return file, nil
}

func (s *server) refusal(r *http.Response, revision, name string) error {
	// The standard text stands in for the server's own, which could hold anything.
	status := fmt.Sprintf("%d %s", r.StatusCode, http.StatusText(r.StatusCode))
	answered := fmt.Errorf("the hub answered %s", status)
	switch code := r.Header.Get("X-Error-Code"); {
	case code == "RevisionNotFound":
		return fmt.Errorf("%w %q", errNoRevision, revision)
	case code == "GatedRepo":
		return fmt.Errorf("it is gated: accept its terms on its page, and %s", s.advice)
	case code == "RepoNotFound" || r.StatusCode == http.StatusUnauthorized || r.StatusCode == http.StatusForbidden:
		return fmt.Errorf("%w: check the name and, if the model is private, %s", answered, s.advice)
	case code == "EntryNotFound":
		return fmt.Errorf("%w: %s", errNoFile, name)
	case r.StatusCode == http.StatusNotFound:
		return errNotFound
	case r.StatusCode >= 500 || r.StatusCode == http.StatusTooManyRequests || r.StatusCode == http.StatusRequestTimeout:
		return passingError{answered, askedWait(r)}
	}
	return answered
}

// stream hands receive the contents of a file from an offset on, or from its start if the server will
// not do that, with the place of each part. It never goes past the file's size.
func (s *server) stream(ctx context.Context, file remoteFile, from int64, receive func(part []byte, at int64) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := passingError{error: fmt.Errorf("the hub at %s sent nothing for %v", s.endpoint.Host, s.patience)}
	stall := time.AfterFunc(s.patience, func() { cancel(silence) })
	defer stall.Stop()

	response, err := s.request(ctx, http.MethodGet, file.commit, file.name, from, func(*http.Response) bool { return true })
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		from = 0
	case http.StatusPartialContent:
		if got := response.Header.Get("Content-Range"); !strings.HasPrefix(got, fmt.Sprintf("bytes %d-", from)) {
			return fmt.Errorf("the hub sent the range %q when asked for the bytes from %d on", got, from)
		}
	default:
		return s.refusal(response, file.commit, file.name)
	}

	buffer := make([]byte, 256<<10)
	for at := from; ; {
		n, err := response.Body.Read(buffer)
		if int64(n) > file.size-at {
			return fmt.Errorf("the hub sent more than the file's %d bytes", file.size)
		}
		if err := receive(buffer[:n], at); err != nil {
			return err
		}
		stall.Reset(s.patience)
		at += int64(n)
		if err == io.EOF && at == file.size {
			return nil
		} else if err != nil {
			return interrupted(ctx, fmt.Errorf("it broke off after %d of %d bytes: %w", at, file.size, err))
		}
	}
}
