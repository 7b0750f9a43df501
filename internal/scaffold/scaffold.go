// Package scaffold writes a new plugin's folder.
package scaffold

import (
	"embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/core/loader"
)

const module = "github.com/gpuagent/gpuagent"

//go:embed templates
var templates embed.FS

// Spec says what to write.
type Spec struct {
	Name string
	Kind core.Ability
	WASM bool
	// SDK is a checkout of gpuagent. It defaults to the one that this program was built from.
	SDK string
}

// Write makes the folder, and returns the commands that build and try the plugin.
func Write(spec Spec) (steps string, err error) {
	switch {
	case !loader.ValidName(spec.Name):
		return "", core.Usagef("%q cannot name a plugin: use lower-case letters, digits, - and _", spec.Name)
	case spec.WASM && spec.Kind == core.IsCommand:
		return "", core.Usagef("a command acts as the user, so it cannot be a WASM module: leave out --wasm")
	}
	files, err := spec.moduleFiles()
	if err != nil {
		return "", err
	}
	for file, template := range map[string]string{"main.go": string(spec.Kind), "main_test.go": string(spec.Kind) + "_test"} {
		text, err := templates.ReadFile("templates/" + template + ".go.txt")
		if err != nil {
			return "", err
		}
		files[file] = strings.ReplaceAll(string(text), "NAME", spec.Name)
	}
	steps = spec.steps()
	files["README.md"] = fmt.Sprintf("# %s\n\nA %s plugin for gpuagent. To test, build and try it:\n\n%s\n"+
		"To install it, copy %s into /etc/gpuagent/plugins.\n", spec.Name, spec.Kind, steps, spec.product())
	files[".gitignore"] = "/" + spec.product() + "\n"

	if err := os.Mkdir(spec.Name, 0o755); errors.Is(err, os.ErrExist) {
		return "", fmt.Errorf("%s exists already: choose another name, or remove it", spec.Name)
	} else if err != nil {
		return "", err
	}
	for file, text := range files {
		if err := os.WriteFile(filepath.Join(spec.Name, file), []byte(text), 0o644); err != nil {
			return "", errors.Join(err, os.RemoveAll(spec.Name))
		}
	}
	return "    cd " + spec.Name + "\n" + steps, nil
}

func (s Spec) product() string {
	if s.WASM {
		return s.Name + ".wasm"
	}
	return "gpuagent-" + s.Name
}

func (s Spec) steps() string {
	build := "go build -o " + s.product() + " ."
	if s.WASM {
		build = "GOOS=wasip1 GOARCH=wasm " + build
	}
	try := map[core.Ability]string{
		core.IsChecker:  "gpuagent check " + s.Name,
		core.IsCommand:  "gpuagent " + s.Name,
		core.IsLauncher: "GPUAGENT_PLUGINS='{" + s.Name + ": {serves: [launch]}}' gpuagent plan -v --node example:h100",
		core.IsVendor:   "GPUAGENT_PLUGINS='{" + s.Name + ": {serves: [discover]}}' gpuagent topo",
	}[s.Kind]
	lines := []string{"go test ./...", build, "gpuagent plugin test ./" + s.product(), `GPUAGENT_PLUGIN_DIRS="$PWD" ` + try}
	return "    " + strings.Join(lines, "\n    ") + "\n"
}

// moduleFiles returns go.mod and go.sum. They pin what the checkout pins, so that nothing need be fetched anew.
func (s Spec) moduleFiles() (map[string]string, error) {
	checkout := s.SDK
	if _, source, _, ok := runtime.Caller(0); ok && checkout == "" && filepath.IsAbs(source) {
		checkout = filepath.Join(source, "..", "..", "..")
	}
	if checkout == "" {
		return nil, errors.New("a plugin in Go builds against gpuagent's source: clone that, and name the folder with --sdk")
	}
	checkout, err := filepath.Abs(checkout)
	if err != nil {
		return nil, err
	}
	mod, err := os.ReadFile(filepath.Join(checkout, "go.mod"))
	rest, isOurs := strings.CutPrefix(string(mod), "module "+module+"\n")
	if err != nil || !isOurs {
		return nil, fmt.Errorf("%s is not a checkout of gpuagent: name one with --sdk", checkout)
	}
	sums, err := os.ReadFile(filepath.Join(checkout, "go.sum"))
	return map[string]string{
		"go.mod": fmt.Sprintf("module gpuagent-%s\n%s\nrequire %s v0.0.0\n\nreplace %[3]s => %s\n", s.Name, rest, module, strconv.Quote(checkout)),
		"go.sum": string(sums),
	}, err
}
