package hub

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn/internal/jsonfile"
)

// readEnvironment finds the cache, the server and the token where huggingface_hub looks for them.
func (d *download) readEnvironment() error {
	home := cmp.Or(os.Getenv("HF_HOME"), cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache")+"/huggingface")
	root, err := expand(cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"), home+"/hub"))
	if err != nil {
		return fmt.Errorf("set HF_HOME to say where the cache is: %w", err)
	}
	d.cache = newCache(root, d.model)

	for _, name := range []string{"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"} {
		if value := os.Getenv(name); value != "" {
			if isTrue(value) {
				d.offline = errors.New(name + " is set")
				return nil
			}
			break
		}
	}

	endpoint, err := url.Parse(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return errors.New("HF_ENDPOINT must be a URL that starts with https:// or http://")
	}
	d.server = &server{endpoint: endpoint, model: d.model, patience: d.patience}
	if isTrue(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		d.server.advice = "unset HF_HUB_DISABLE_IMPLICIT_TOKEN, which withholds the token"
		return nil
	}
	token := strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN")))
	if path, err := expand(cmp.Or(os.Getenv("HF_TOKEN_PATH"), home+"/token")); token == "" && err == nil {
		saved, _ := jsonfile.Read(path, jsonfile.MaxSettings) // Most users have none.
		token = strings.TrimSpace(string(saved))
	}
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return errors.New("the token in HF_TOKEN or in the token file has a space or a character that no token has")
	}
	if d.server.token, d.server.advice = token, "check that the token in use may read it"; token == "" {
		d.server.advice = "set HF_TOKEN to a token that may read it"
	}
	return nil
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}

var variable = regexp.MustCompile(`\$\w+|\$\{[^}]*\}` + map[string]string{"windows": `|%[^%]+%`}[runtime.GOOS])

// expand replaces a leading ~ or ~NAME, and the variables that are set, as Python does. No shell has done
// so if the path comes from a file.
func expand(path string) (_ string, err error) {
	if first, rest, _ := strings.Cut(filepath.ToSlash(path), "/"); first == "~" {
		first, err = os.UserHomeDir()
		path = first + "/" + rest
	} else if name, ok := strings.CutPrefix(first, "~"); ok {
		if owner, err := user.Lookup(name); err == nil {
			path = owner.HomeDir + "/" + rest
		}
	}
	return filepath.Clean(variable.ReplaceAllStringFunc(path, func(v string) string {
		if value, ok := os.LookupEnv(strings.Trim(v, "${}%")); ok {
			return value
		}
		return v
	})), err
}
