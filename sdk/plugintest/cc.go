package plugintest

import (
	"os/exec"
	"testing"
)

// Compile builds a stand-in from C source with gcc, or calls [Missing]. Give it
// "-shared" and "-fPIC" for a library.
func Compile(t testing.TB, output string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), Program(t, "gcc"), append([]string{"-o", output}, args...)...)
	if said, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%q: %v\n%s", cmd.Args, err, said)
	}
	return output
}
