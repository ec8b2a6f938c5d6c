package compile

import "testing"

func lower(t *testing.T, threshold *int, to int) {
	old := *threshold
	*threshold = to
	t.Cleanup(func() { *threshold = old })
}

// TreatAllAsLarge has small graphs compiled as large ones are, until the test ends.
func TreatAllAsLarge(t *testing.T) {
	lower(t, &cachedElements, 0)
	lower(t, &maxKeptBytes, 0)
	lower(t, &minPaddedSide, 1)
	lower(t, &maxUnjoined, 1)
	LendAll(t)
}

// LendAll lets a temporary of any size lie in an output, until the test ends.
func LendAll(t *testing.T) { lower(t, &minBorrowed, 0) }
