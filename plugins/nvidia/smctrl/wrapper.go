package smctrl

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/gpuagent/gpuagent/core"
)

const (
	// LibraryName is the name that the wrapper shares with the driver's library.
	LibraryName = "libcuda.so.1"
	// wrapperSymbol is exported by the wrapper, and not by the driver.
	wrapperSymbol = "libsmctrl_set_global_mask"
)

// Loader finds libraries as glibc's dynamic loader would, without loading them.
type Loader struct {
	// Cache is the file that ldconfig writes, and Dirs the folders searched last.
	Cache string
	Dirs  []string
}

// SystemLoader returns the loader of this machine.
func SystemLoader() Loader {
	triplet := strings.NewReplacer("amd64", "x86_64", "arm64", "aarch64", "ppc64le", "powerpc64le").Replace(runtime.GOARCH) + "-linux-gnu"
	return Loader{
		Cache: "/etc/ld.so.cache",
		Dirs:  []string{"/lib/" + triplet, "/usr/lib/" + triplet, "/lib64", "/usr/lib64", "/lib", "/usr/lib"},
	}
}

// FindWrapper returns the path of the libcuda.so.1 that a program would load in this
// environment, or an error if that is not the wrapper. program may be empty.
func (l Loader) FindWrapper(program string, env core.Env) (string, error) {
	for _, path := range l.candidates(program, env) {
		library, err := elf.Open(path)
		if err != nil {
			continue
		}
		fits, wraps := native(library), exports(library, wrapperSymbol)
		library.Close()
		switch {
		case !fits:
			continue
		case !wraps:
			return "", fmt.Errorf("the program would load %s, which is not the libsmctrl wrapper", path)
		}
		return path, nil
	}
	return "", fmt.Errorf("no %s is on the library path, so neither is the libsmctrl wrapper", LibraryName)
}

// candidates lists the files in the loader's order.
func (l Loader) candidates(program string, env core.Env) []string {
	var paths []string
	if info, err := os.Stat(program); err == nil && info.Mode()&(os.ModeSetuid|os.ModeSetgid) != 0 {
		env = nil // the loader ignores its variables for such a program
	}
	for _, preload := range strings.FieldsFunc(env["LD_PRELOAD"], func(r rune) bool { return r == ':' || r == ' ' }) {
		if slices.Contains(dynamicStrings(preload, elf.DT_SONAME), LibraryName) {
			paths = append(paths, preload)
		}
	}
	origin, _ := filepath.EvalSymlinks(program)
	expand := strings.NewReplacer("${ORIGIN}", filepath.Dir(origin), "$ORIGIN", filepath.Dir(origin), ";", ":")
	search := func(lists ...string) {
		if list := strings.Join(lists, ":"); list != "" {
			for dir := range strings.SplitSeq(expand.Replace(list), ":") {
				paths = append(paths, filepath.Join(dir, LibraryName)) // an empty item is the working directory
			}
		}
	}
	runPath := dynamicStrings(program, elf.DT_RUNPATH)
	if runPath == nil {
		search(dynamicStrings(program, elf.DT_RPATH)...)
	}
	search(env["LD_LIBRARY_PATH"])
	search(runPath...)
	cache, _ := os.ReadFile(l.Cache)
	paths = append(paths, cached(cache, LibraryName)...)
	search(l.Dirs...)
	return paths
}

func dynamicStrings(path string, tag elf.DynTag) []string {
	file, err := elf.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	values, _ := file.DynString(tag)
	return values
}

// native reports whether the loader would take the library, rather than pass over it.
func native(library *elf.File) bool {
	switch runtime.GOARCH {
	case "amd64":
		return library.Class == elf.ELFCLASS64 && library.Machine == elf.EM_X86_64
	case "arm64":
		return library.Class == elf.ELFCLASS64 && library.Machine == elf.EM_AARCH64
	}
	return library.Class == elf.ELFCLASS64
}

func exports(library *elf.File, name string) bool {
	symbols, _ := library.DynamicSymbols()
	return slices.ContainsFunc(symbols, func(s elf.Symbol) bool { return s.Name == name && s.Section != elf.SHN_UNDEF })
}

// cached returns the paths that ld.so.cache has for a name. The format of glibc 2.2
// and later may follow an older table.
func cached(cache []byte, name string) []string {
	const headerSize, countAt, entrySize = 48, 20, 24
	start := bytes.Index(cache, []byte("glibc-ld.so.cache1.1"))
	if start < 0 || len(cache)-start < headerSize {
		return nil
	}
	cache = cache[start:]
	text := func(field []byte) []byte {
		value, _, _ := bytes.Cut(cache[min(uint64(binary.NativeEndian.Uint32(field)), uint64(len(cache))):], []byte{0})
		return value
	}
	var paths []string
	entries := cache[headerSize:]
	for range binary.NativeEndian.Uint32(cache[countAt:]) {
		if len(entries) < entrySize {
			break
		}
		if string(text(entries[4:])) == name {
			paths = append(paths, string(text(entries[8:])))
		}
		entries = entries[entrySize:]
	}
	return paths
}
