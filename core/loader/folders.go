package loader

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/core/trust"
)

const (
	socketPrefix = "gpuagent-sock"
	// maxSocketBase leaves room for our folder, go-plugin's and the socket within Linux's 107 bytes.
	maxSocketBase = 107 - len("/"+socketPrefix+"4294967295/plugin-dir4294967295/plugin4294967295")
	// staleAfter is far beyond any start, during which alone the folder exists.
	staleAfter = 10 * time.Minute
)

// socketFolder makes a private folder for one plugin's socket. It also sweeps
// those left by a gpuagent that was killed while a plugin started.
func socketFolder(env core.Env) (dir string, err error) {
	for _, base := range []string{env["TMPDIR"], "/tmp", "/dev/shm"} {
		if !filepath.IsAbs(base) || len(base) > maxSocketBase {
			continue
		}
		old, _ := filepath.Glob(filepath.Join(base, socketPrefix+"[0-9]*"))
		for _, path := range old {
			if info, err := os.Lstat(path); err == nil && isPrivate(info) && time.Since(info.ModTime()) > staleAfter {
				_ = os.RemoveAll(path)
			}
		}
		if dir, err = os.MkdirTemp(base, socketPrefix); err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("make a folder for the socket: %w", err)
}

// cacheFolder returns a folder for compiled modules, or "". It holds native
// code that is run unchecked, so it must be this user's alone.
func cacheFolder(env core.Env) string {
	own := fmt.Sprint("gpuagent-cache-", os.Geteuid())
	for _, c := range []struct{ base, name string }{
		{env["CACHE_DIRECTORY"], "wasm"}, // from systemd
		{env["XDG_CACHE_HOME"], "gpuagent"},
		{env["HOME"], ".cache/gpuagent"},
		{env["TMPDIR"], own}, {"/var/tmp", own}, {"/tmp", own},
	} {
		// Look before making anything: under sudo, HOME may be another user's.
		if !filepath.IsAbs(c.base) || !(trust.Owners{}).CanHold(c.base) {
			continue
		}
		dir := filepath.Join(c.base, c.name)
		_ = os.MkdirAll(dir, 0o700)
		if info, err := os.Lstat(dir); err == nil && isPrivate(info) && (trust.Owners{}).CanHold(dir) && syscall.Access(dir, 2) == nil {
			return dir
		}
	}
	return ""
}

func isPrivate(info os.FileInfo) bool {
	return info.IsDir() && info.Mode().Perm() == 0o700 && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}
