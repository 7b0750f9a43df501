package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/gpuagent/gpuagent/core/trust"
)

const (
	maxFileBytes = 1 << 20
	envPrefix    = "GPUAGENT_"
	// envNesting separates the parts of a key: GPUAGENT_RUN__STRICT.
	envNesting = "__"
)

func readFile(path string, owners trust.Owners) (tree, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	// /dev/null is the way to say "no config", and a pipe is the caller's own.
	if info, err := f.Stat(); err != nil || info.Mode().IsRegular() || info.Mode()&os.ModeNamedPipe != 0 && !strings.HasPrefix(path, "/dev/") {
		if err := owners.Check(path); err != nil {
			return nil, err
		}
	}
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	doc, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return doc, nil
}

func parse(data []byte) (tree, error) {
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("the file is past the limit of %d MiB", maxFileBytes>>20)
	}
	// Text pasted from a web page brings no-break spaces, which YAML would take for part of a key.
	if utf8.Valid(data) {
		data = bytes.ReplaceAll(data, []byte("\u00a0"), []byte(" "))
	}
	var found tree
	for dec := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc any
		err := dec.Decode(&doc)
		if errors.Is(err, io.EOF) {
			return found, nil
		}
		if err != nil {
			return nil, yamlError(err, data)
		}
		if doc == nil {
			continue
		}
		if found != nil {
			return nil, errors.New("it holds more than one YAML document: remove the second \"---\"")
		}
		var ok bool
		if found, ok = asTree(doc); !ok {
			return nil, errors.New("want keys and values, such as \"log: {level: info}\"")
		}
	}
}

func yamlError(err error, data []byte) error {
	text := strings.Join(strings.Fields(strings.TrimPrefix(err.Error(), "yaml: ")), " ")
	text = strings.TrimPrefix(text, "unmarshal errors: ")
	if bytes.Contains(data, []byte("\n\t")) {
		text += " (YAML is indented with blanks, not tabs)"
	}
	if bytes.Contains(data, []byte("```")) {
		text += " (remove Markdown's ``` lines)"
	}
	return errors.New(text)
}

// asTree also takes a mapping whose keys YAML read as numbers, as in a table of error codes.
func asTree(v any) (tree, bool) {
	if loose, ok := v.(map[any]any); ok {
		t := tree{}
		for key, value := range loose {
			t[fmt.Sprint(key)] = value
		}
		return t, true
	}
	t, ok := v.(tree)
	return t, ok
}

// fromEnv returns what a variable sets, or nil if it is not a setting.
func fromEnv(name, text string) tree {
	key, ok := strings.CutPrefix(name, envPrefix)
	if !ok || text == "" {
		return nil
	}
	path := strings.Split(strings.ToLower(key), envNesting)
	if _, known := fieldByKey(reflect.TypeFor[Config](), path[0]); !known && len(path) == 1 {
		return nil // such as GPUAGENT_NODE
	}
	// Free-form settings have no type to say what the text means, so YAML decides.
	var value any = text
	if slices.Contains(path, "settings") || slices.Contains(path, "expect") || strings.ContainsAny(text[:1], "[{") {
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			value = text
		}
	}
	return nest(path, value)
}

func nest(path []string, value any) tree {
	if len(path) > 1 {
		value = nest(path[1:], value)
	}
	return tree{path[0]: value}
}
