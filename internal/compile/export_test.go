package compile

import "testing"

// TreatAllAsLarge has small graphs compiled as large ones are, until the test ends.
func TreatAllAsLarge(t *testing.T) {
	elements, bytes, side, unjoined := cachedElements, maxKeptBytes, minPaddedSide, maxUnjoined
	cachedElements, maxKeptBytes, minPaddedSide, maxUnjoined = 0, 0, 1, 1
	t.Cleanup(func() { cachedElements, maxKeptBytes, minPaddedSide, maxUnjoined = elements, bytes, side, unjoined })
}
