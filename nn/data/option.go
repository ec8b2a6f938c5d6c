package data

// A LoaderOption configures [NewLoader].
type LoaderOption func(*loaderSettings)

type loaderSettings struct {
	shuffle  bool
	seed     int // the bits of a uint64
	dropLast bool
	unshared bool
	workers  int
	padding  []float64 // for X, Y and each Extra; see [Pad]
}

// Shuffle gives each epoch an order of its own, which depends only on the seed, the epoch's number
// and the number of examples.
func Shuffle(seed uint64) LoaderOption {
	return func(s *loaderSettings) { s.shuffle, s.seed = true, int(seed) }
}

// DropLast leaves out the last batch of an epoch if it is short.
func DropLast() LoaderOption { return func(s *loaderSettings) { s.dropLast = true } }

// Unshared gives every rank of a group the whole of each batch.
func Unshared() LoaderOption { return func(s *loaderSettings) { s.unshared = true } }

// Workers sets how many goroutines make and upload batches while the caller computes. Each keeps
// up to two batches ready. The default is half of GOMAXPROCS, from 1 to 8. The batches are the same
// for any number; 0 counts as 1.
func Workers(n int) LoaderOption { return func(s *loaderSettings) { s.workers = max(n, 1) } }

// Pad lets the arrays of examples differ in the length of their first axis, as sequences do. The shorter
// ones are filled out: X with x, and Y and each Extra in turn with the others, or with the last value
// given. So Pad(0, -100) gives tokens a padding whose labels do not count.
func Pad(x float64, others ...float64) LoaderOption {
	values := append([]float64{x}, others...)
	return func(s *loaderSettings) { s.padding = values }
}
