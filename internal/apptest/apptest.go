// Package apptest builds gpuagent and its plugins, and runs them as a user would.
package apptest

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gpuagent/gpuagent/sdk/machine"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

// WASM is the environment that builds a module.
const WASM = "GOOS=wasip1 GOARCH=wasm"

// Builds holds the programs that the tests of one package have built.
type Builds struct {
	dir  string
	once sync.Map
}

// Main runs a package's tests, and removes what they built.
func (b *Builds) Main(m *testing.M) int {
	// Config files and plugins that others can write are refused.
	syscall.Umask(0o022)
	var err error
	if b.dir, err = os.MkdirTemp("", "gpuagent-test"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(b.dir)
	_ = os.Chmod(b.dir, 0o755) // some tests run as another user
	return m.Run()
}

// Build compiles a package of this module once, into a file of the given name
// in a folder of its own. env is added to CGO_ENABLED=0.
func (b *Builds) Build(t testing.TB, name, pkg string, env ...string) string {
	t.Helper()
	root := plugintest.ModuleRoot(t)
	build, _ := b.once.LoadOrStore(fmt.Sprint(name, pkg, env), sync.OnceValues(func() (string, error) {
		dir, err := os.MkdirTemp(b.dir, "") //nolint:usetesting // it outlives the test that builds it
		if err != nil {
			return "", err
		}
		cmd := exec.Command("go", "build", "-o", filepath.Join(dir, name), pkg)
		cmd.Dir, cmd.Env = root, append(os.Environ(), strings.Fields("CGO_ENABLED=0 "+strings.Join(env, " "))...)
		if said, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("build %s: %w\n%s", pkg, err, said)
		}
		return filepath.Join(dir, name), os.Chmod(dir, 0o755)
	}))
	path, err := build.(func() (string, error))()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Binary returns the path of gpuagent.
func (b *Builds) Binary(t testing.TB) string {
	t.Helper()
	return b.Build(t, "gpuagent", "./cmd/gpuagent")
}

// Env returns an environment with gpuagent on PATH, no config, a cache that the
// tests share, and the given NAME=value pairs.
func (b *Builds) Env(t testing.TB, pairs ...string) []string {
	t.Helper()
	return append([]string{
		"PATH=" + filepath.Dir(b.Binary(t)) + ":" + os.Getenv("PATH"), "GPUAGENT_CONFIG=/dev/null", "XDG_CACHE_HOME=" + b.dir,
	}, pairs...)
}

// Command prepares a command line as a shell would read its words: leading
// NAME=value words join [Builds.Env], and "gpuagent" is the one that was built.
func (b *Builds) Command(t testing.TB, words ...string) *exec.Cmd {
	t.Helper()
	env := b.Env(t)
	for strings.Contains(words[0], "=") && !strings.HasPrefix(words[0], "/") {
		env, words = append(env, words[0]), words[1:]
	}
	program := words[0]
	if program == "gpuagent" {
		program = b.Binary(t)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, words[1:]...)
	cmd.Env, cmd.WaitDelay = env, 5*time.Second
	return cmd
}

// Run runs a line split at blanks, followed by further words as they are.
func (b *Builds) Run(t testing.TB, line string, more ...string) Result {
	t.Helper()
	return Run(t, b.Command(t, append(strings.Fields(line), more...)...))
}

// Result is how a command ended. Its methods fail the test, and return it for the next.
type Result struct {
	Stdout, Stderr string
	// Status is the exit status, or 128 plus the signal.
	Status int
	t      testing.TB
	args   []string
}

// Run runs cmd to its end.
func Run(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatalf("%q: %v", cmd.Args, err)
	}
	return Result{stdout.String(), stderr.String(), machine.ExitStatus(cmd.ProcessState), t, cmd.Args}
}

func (r Result) String() string {
	return fmt.Sprintf("%q exited %d\nstdout: %.4000s\nstderr: %.4000s", r.args, r.Status, r.Stdout, r.Stderr)
}

// Exits wants that exit status.
func (r Result) Exits(status int) Result {
	r.t.Helper()
	if r.Status != status {
		r.t.Fatalf("want exit status %d: %s", status, r)
	}
	return r
}

// OK wants exit status 0.
func (r Result) OK() Result {
	r.t.Helper()
	return r.Exits(0)
}

// Is wants stdout to be text, apart from the blanks around it.
func (r Result) Is(text string) Result {
	r.t.Helper()
	if strings.TrimSpace(r.Stdout) != text {
		r.t.Errorf("want stdout %q: %s", text, r)
	}
	return r
}

// Prints wants each phrase in stdout.
func (r Result) Prints(phrases ...string) Result {
	r.t.Helper()
	return r.holds("stdout", r.Stdout, phrases)
}

// Logs wants each phrase in stderr.
func (r Result) Logs(phrases ...string) Result {
	r.t.Helper()
	return r.holds("stderr", r.Stderr, phrases)
}

func (r Result) holds(name, stream string, phrases []string) Result {
	r.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(stream, phrase) {
			r.t.Errorf("want %q in %s: %s", phrase, name, r)
		}
	}
	return r
}

// Lacks wants each phrase in neither stream.
func (r Result) Lacks(phrases ...string) Result {
	r.t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(r.Stdout+r.Stderr, phrase) {
			r.t.Errorf("want no %q: %s", phrase, r)
		}
	}
	return r
}

// Fails wants that exit status, and one line on stderr that holds each phrase.
func (r Result) Fails(status int, phrases ...string) Result {
	r.t.Helper()
	if strings.Count(r.Stderr, "\n") != 1 {
		r.t.Errorf("want one line on stderr: %s", r)
	}
	return r.Exits(status).Logs(phrases...)
}

// JSON decodes a result's stdout.
func JSON[T any](r Result) (value T) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), &value); err != nil {
		r.t.Fatalf("%v: %s", err, r)
	}
	return value
}

// File writes a file that may be run, with its folders, and returns its path.
func File(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	// A fork while the file is open for writing would make running it fail.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := os.WriteFile(path, []byte(content), 0o755); err != nil {
		t.Fatal(err)
	}
	return path
}

// Configured returns the word that makes gpuagent read this config.
func Configured(t testing.TB, format string, args ...any) string {
	t.Helper()
	return "GPUAGENT_CONFIG=" + File(t, t.TempDir(), "config.yaml", fmt.Sprintf(format, args...)) + " "
}

// Saved writes a tree into a new folder, for --node.
func Saved(t testing.TB, tree *machine.Tree) string {
	t.Helper()
	dir := t.TempDir()
	if err := tree.Save(dir); err != nil {
		t.Fatal(err)
	}
	return dir
}

// Eventually waits, for at most a minute, until done is true.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Answer returns a command's JSON without its origin, which alone may differ between a node and its snapshot.
func Answer(t testing.TB, output string) string {
	t.Helper()
	var doc map[string]json.RawMessage
	if json.Unmarshal([]byte(output), &doc) != nil {
		return output
	}
	delete(doc, "origin")
	text, err := json.MarshalIndent(doc, "", " ")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
