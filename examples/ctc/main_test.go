package main

import "testing"

func TestReadsNewNumbers(t *testing.T) {
	score, err := run("auto", 300)
	if t.Logf("%.3f are right", score); err != nil || score < 0.95 {
		t.Errorf("want at least 0.95 and no error, but got the error %v", err)
	}
}
