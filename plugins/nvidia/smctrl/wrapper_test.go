package smctrl

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

// TestFindsWhatTheLoaderLoads compares the search with glibc's own.
func TestFindsWhatTheLoaderLoads(t *testing.T) {
	dir := t.TempDir()
	build := func(output, source string, flags ...string) string {
		output = filepath.Join(dir, output)
		if err := os.MkdirAll(filepath.Dir(output), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(output+".c", []byte(source), 0o644); err != nil {
			t.Fatal(err)
		}
		return plugintest.Compile(t, output, append([]string{output + ".c"}, flags...)...)
	}
	library := []string{"-shared", "-fPIC", "-Wl,-soname," + LibraryName}
	wrapper := build("wrapper/"+LibraryName, "void "+wrapperSymbol+"(void) {}", library...)
	// The driver's library only mentions the symbol.
	driver := build("driver/"+LibraryName, "__attribute__((weak)) void "+wrapperSymbol+"(void); void *f(void) { return "+wrapperSymbol+"; }", library...)
	const probe = `#include <dlfcn.h>
		int main(void) { void *h = dlopen("` + LibraryName + `", RTLD_LAZY); return !(h && dlsym(h, "` + wrapperSymbol + `")); }`
	plain := build("plain", probe, "-ldl")
	rpath := build("rpath", probe, "-ldl", "-Wl,--disable-new-dtags,-rpath,$ORIGIN/driver")
	runpath := build("runpath", probe, "-ldl", "-Wl,--enable-new-dtags,-rpath,${ORIGIN}/wrapper")

	wrapped, bare := filepath.Dir(wrapper), filepath.Dir(driver)
	for _, test := range []struct {
		program, path, preload string
		want                   bool
	}{
		{plain, wrapped, "", true},
		{plain, "/nowhere:" + wrapped + ";" + bare, "", true},
		{plain, bare + ":" + wrapped, "", false},
		{plain, wrapped, driver, false},
		{plain, bare, wrapper, true},
		{rpath, wrapped, "", false},
		{runpath, "", "", true},
		{runpath, bare, "", false},
	} {
		env := core.Env{"LD_LIBRARY_PATH": test.path, "LD_PRELOAD": test.preload}
		found, err := Loader{}.FindWrapper(test.program, env)
		cmd := exec.Command(test.program)
		cmd.Env = env.Pairs()
		if loaded := cmd.Run() == nil; (err == nil) != test.want || loaded != test.want {
			t.Errorf("%+v: found %q, %v; the loader took the wrapper: %t", test, found, err, loaded)
		}
	}
	if _, err := (Loader{Dirs: []string{bare}}).FindWrapper("", nil); err == nil || !strings.Contains(err.Error(), driver) {
		t.Errorf("the error does not name the library: %v", err)
	}
}

func TestReadsTheLoadersCache(t *testing.T) {
	cache, err := os.ReadFile(SystemLoader().Cache)
	if err != nil {
		plugintest.Missing(t, "no glibc cache: %v", err)
	}
	paths := cached(cache, "libc.so.6")
	if len(paths) == 0 || filepath.Base(paths[0]) != "libc.so.6" || !filepath.IsAbs(paths[0]) {
		t.Fatalf("got %q", paths)
	}
	for _, size := range []int{30, 60, len(cache) / 4} {
		if paths := cached(cache[:size], "libc.so.6"); paths != nil {
			t.Errorf("the first %d bytes give %q", size, paths)
		}
	}
}

func FuzzLoaderCache(f *testing.F) {
	entry := "\x00\x00\x00\x00\x48\x00\x00\x00\x4a\x00\x00\x00" + strings.Repeat("\x00", 12)
	f.Add([]byte("glibc-ld.so.cache1.1\x01" + strings.Repeat("\x00", 27) + entry + "a\x00/lib/a\x00"))
	f.Fuzz(func(t *testing.T, cache []byte) {
		for _, path := range cached(cache, "a") {
			if !bytes.Contains(cache, []byte(path)) {
				t.Errorf("%q is not in the cache", path)
			}
		}
	})
}
