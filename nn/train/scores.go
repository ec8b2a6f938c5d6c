package train

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Scores are metrics averaged over examples.
type Scores map[string]float64

// String returns text such as "loss 0.3412  accuracy 0.8751".
func (s Scores) String() string {
	var figures []string
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if figure := fmt.Sprintf("%s %.4g", name, s[name]); name == Loss {
			figures = slices.Insert(figures, 0, figure)
		} else {
			figures = append(figures, figure)
		}
	}
	return strings.Join(figures, "  ")
}

// MarshalJSON writes the values that JSON's numbers lack as the strings "NaN", "+Inf" and "-Inf".
func (s Scores) MarshalJSON() ([]byte, error) {
	if s == nil {
		return []byte("null"), nil
	}
	values := map[string]any{}
	for name, x := range s {
		if values[name] = x; math.IsNaN(x) || math.IsInf(x, 0) {
			values[name] = fmt.Sprint(x)
		}
	}
	return json.Marshal(values)
}

// UnmarshalJSON reads values that are numbers, or strings that spell them.
func (s *Scores) UnmarshalJSON(text []byte) error {
	var values map[string]json.RawMessage
	err := json.Unmarshal(text, &values)
	if err != nil || values == nil {
		return err
	}
	*s = Scores{}
	for name, value := range values {
		if (*s)[name], err = strconv.ParseFloat(strings.Trim(string(value), `"`), 64); err != nil {
			return err
		}
	}
	return nil
}
