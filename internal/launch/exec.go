package launch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/gpuagent/gpuagent/core"
)

// Exit statuses of a launch that fails, as env(1) has them.
const (
	StatusOwnFailure  = 125
	StatusNotRunnable = 126
	StatusNotFound    = 127
)

// Exec replaces this process with the program, which it finds as execvp(3)
// does. It returns only on failure, with a [core.ExitError].
func Exec(argv, env []string) error {
	name := argv[0]
	candidates := []string{name}
	if name != "" && !strings.Contains(name, "/") {
		path, ok := core.ParseEnv(env)["PATH"]
		if !ok {
			path = "/usr/local/bin:/usr/bin:/bin"
		}
		candidates = nil
		for dir := range strings.SplitSeq(path, ":") {
			candidates = append(candidates, cmp.Or(dir, ".")+"/"+name)
		}
	}
	var refusal error
	for _, file := range candidates {
		// Looking first is cheaper than an exec that fails.
		if err := syscall.Access(file, 0); err != nil && (len(candidates) > 1 || !errors.Is(err, syscall.EACCES)) {
			continue
		}
		err := syscall.Exec(file, argv, env)
		if errors.Is(err, syscall.ENOEXEC) && isText(file) {
			err = syscall.Exec("/bin/sh", append([]string{"sh", file}, argv[1:]...), env)
		}
		if errors.Is(err, syscall.ENOENT) {
			err = errors.New("its interpreter or loader is missing")
		}
		refusal = cmp.Or(refusal, err)
	}
	if refusal != nil {
		return &core.ExitError{Status: StatusNotRunnable, Err: fmt.Errorf("cannot run %q: %w", name, refusal)}
	}
	return &core.ExitError{Status: StatusNotFound, Err: fmt.Errorf("cannot run %q: not found", name)}
}

// isText tells a script without "#!" from a binary for another machine.
func isText(file string) bool {
	f, err := os.Open(file)
	if err != nil {
		return false
	}
	defer f.Close()
	head := make([]byte, 128)
	n, _ := f.Read(head)
	return !slices.Contains(head[:n], 0)
}
