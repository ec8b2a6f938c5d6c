package main

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"strconv"
)

// countFlag declares a flag for a whole number from least to most. Unless it is given, n stays as it is.
func countFlag(flags *flag.FlagSet, n *int, name string, least, most int, usage string) {
	flags.Func(name, usage, func(text string) (err error) {
		switch *n, err = strconv.Atoi(text); {
		case err == nil && least <= *n && *n <= most:
			return nil
		case most == math.MaxInt:
			return fmt.Errorf("it must be a whole number, and at least %d", least)
		}
		return fmt.Errorf("it must be a whole number from %d to %d", least, most)
	})
}

// positiveFlag is countFlag for a finite number above zero.
func positiveFlag(flags *flag.FlagSet, x *float64, name, usage string) {
	flags.Func(name, usage, func(text string) (err error) {
		if *x, err = strconv.ParseFloat(text, 64); err != nil || !(*x > 0) || math.IsInf(*x, 0) {
			return errors.New("it must be a positive number")
		}
		return nil
	})
}
