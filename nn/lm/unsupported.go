package lm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/weft-ml/weft/internal/terminal/plain"
)

// unimplemented returns the first option of o that is neither empty nor its value in fixed, or "".
func unimplemented(o object, fixed map[string]string) string {
	for _, key := range slices.Sorted(maps.Keys(fixed)) {
		if o[key] == nil {
			continue
		}
		var got, want any
		err := cmp.Or(json.Unmarshal(o[key], &got), json.Unmarshal([]byte(fixed[key]), &want))
		if err != nil || !slices.ContainsFunc([]any{want, nil, []any{}, map[string]any{}}, func(x any) bool { return reflect.DeepEqual(got, x) }) {
			return key
		}
	}
	return ""
}

// refuse returns an error for the option that is [unimplemented], if there is one.
func refuse(o object, fixed map[string]string) error {
	key := unimplemented(o, fixed)
	if key == "" {
		return nil
	}
	return only(unsupported("%s = %.80s", key, o.Show(key)), fixed[key])
}

func unsupported(format string, args ...any) error {
	return plain.Reword(errors.ErrUnsupported, fmt.Sprintf(format, args...)+" is not implemented")
}

// only adds what is implemented to an error that says what is not.
func only(err error, implemented ...string) error {
	return fmt.Errorf("%w, only %s", err, strings.Join(implemented, ", "))
}
