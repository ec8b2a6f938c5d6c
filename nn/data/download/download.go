// Package download fetches the standard data sets into a folder, for package data to read. It is
// apart from data so that a program that downloads nothing does not link an HTTP client.
//
// A file that is already there with the right checksum is left alone. Any other is fetched,
// checked and only then put in place, so an interrupted download leaves nothing half written.
package download

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/weft-ml/weft/internal/files/atomicfile"
	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/internal/terminal/progress"
)

// A file is one file of a data set.
type file struct {
	name   string
	sha256 string
	size   int64
	// unpacked says that the checksum and size are of the gunzipped contents, which are the same
	// on mirrors that have compressed them anew.
	unpacked bool
}

func idxFiles(trainImages, trainLabels, testImages, testLabels string) []file {
	return []file{
		{"train-images-idx3-ubyte.gz", trainImages, 47_040_016, true},
		{"train-labels-idx1-ubyte.gz", trainLabels, 60_008, true},
		{"t10k-images-idx3-ubyte.gz", testImages, 7_840_016, true},
		{"t10k-labels-idx1-ubyte.gz", testLabels, 10_008, true},
	}
}

// MNIST fetches MNIST (11 MB) into dir.
func MNIST(ctx context.Context, dir string, options ...Option) error {
	return fetchAll(ctx, dir, "https://storage.googleapis.com/cvdf-datasets/mnist", options, idxFiles(
		"ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
		"65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
		"0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
		"ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
	))
}

// FashionMNIST fetches Fashion-MNIST (31 MB) into dir. Its files have the same names as MNIST's.
func FashionMNIST(ctx context.Context, dir string, options ...Option) error {
	return fetchAll(ctx, dir, "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com", options, idxFiles(
		"c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
		"bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
		"5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
		"0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
	))
}

// CIFAR10 fetches the binary version of CIFAR-10 (170 MB) into dir.
func CIFAR10(ctx context.Context, dir string, options ...Option) error {
	return fetchAll(ctx, dir, "https://www.cs.toronto.edu/~kriz", options, []file{
		{"cifar-10-binary.tar.gz", "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd", 170_052_171, false},
	})
}

// An Option changes how files are fetched.
type Option func(*fetcher)

// Mirror fetches the files from the folder at url instead of from their home.
func Mirror(url string) Option { return func(f *fetcher) { f.url = strings.TrimSuffix(url, "/") } }

// WithClient sets the HTTP client. The default is [http.DefaultClient].
func WithClient(c *http.Client) Option { return func(f *fetcher) { f.client = cmp.Or(c, f.client) } }

// Progress shows a progress bar on w, unless that is nil.
func Progress(w io.Writer) Option { return func(f *fetcher) { f.progress = cmp.Or(w, io.Discard) } }

type fetcher struct {
	url      string
	client   *http.Client
	progress io.Writer
	patience time.Duration // with a server that sends nothing
}

func fetchAll(ctx context.Context, dir, home string, options []Option, files []file) error {
	f := fetcher{url: home, client: http.DefaultClient, progress: io.Discard, patience: time.Minute}
	for _, option := range options {
		option(&f)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	for _, want := range files {
		path := filepath.Join(dir, want.name)
		if have, err := os.Open(path); err == nil {
			err = want.check(have)
			have.Close()
			if err == nil {
				continue
			}
			if errors.Is(err, errOther) {
				return fmt.Errorf("%s: %w; remove it or choose another folder", path, err)
			}
		}
		if err := atomicfile.Write(path, func(w io.Writer) error { return f.fetch(ctx, w, want) }); err != nil {
			return fmt.Errorf("downloading %s/%s: %w", f.url, want.name, err)
		}
	}
	return nil
}

func (f fetcher) fetch(ctx context.Context, w io.Writer, want file) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(f.patience, func() { cancel(fmt.Errorf("the server sent nothing for %v", f.patience)) })
	defer stall.Stop()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, f.url+"/"+want.name, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Accept-Encoding", "identity") // or the client may unpack the file
	response, err := f.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the server answered %s", response.Status)
	}

	bar := progress.New(f.progress, want.name+" (kB)", 0, int(max(response.ContentLength, 0)/1000))
	defer bar.Done()
	received := 0
	body := io.TeeReader(io.LimitReader(response.Body, 2*want.size), writerFunc(func(p []byte) (int, error) {
		stall.Reset(f.patience)
		received += len(p)
		bar.Update(received/1000, bar.Rate(received/1000, 1000, "B"))
		return w.Write(p)
	}))
	if err = want.check(body); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// errOther marks a file that is whole, and so not a failed download, but is not the one wanted.
var errOther = errors.New("its checksum shows that it is not this data set's file")

// check reads r to its end and returns an error unless that is the file.
func (f file) check(r io.Reader) (err error) {
	if f.unpacked {
		if r, err = input.Read(r, idxContents); err != nil {
			return err
		}
	}
	hash := sha256.New()
	n, err := io.Copy(hash, io.LimitReader(r, f.size+1))
	switch sum := hex.EncodeToString(hash.Sum(nil)); {
	case err != nil:
		return err
	case sum == f.sha256:
		return nil
	case n < f.size && !f.unpacked:
		return input.Truncated("it has %d of %d bytes", n, f.size)
	}
	return errOther
}

func idxContents(s *input.Stream, head []byte) (io.Reader, error) {
	if input.Sniff(head) != input.IDX {
		return nil, input.Mistaken(head, "an IDX file")
	}
	return s, nil
}
