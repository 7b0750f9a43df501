package system

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/plugins/storage/internal/release"
)

// Kallsyms lists the kernel's symbols. Their names are readable without root.
const Kallsyms = "/proc/kallsyms"

// The symbols that matter beside the hooks.
const (
	SymbolP2PDMA = "p2pdma_pgmap_ops"
	SymbolAIS    = "kfd_ais_rw_file"
	// symbolDMAIterator came with the block layer's DMA rework in Linux 6.17.
	symbolDMAIterator = "blk_rq_dma_map_iter_start"
)

// Symbols is the set of those symbols, and of the hooks, that the kernel has.
type Symbols map[string]bool

func (s *System) readSymbols() (Symbols, error) {
	data, err := s.Root.Bytes(Kallsyms)
	if err != nil {
		return nil, err
	}
	if len(data) == 0 {
		return nil, errors.New(Kallsyms + " is empty, as containers often make it")
	}
	return parseSymbols(data), nil
}

// parseSymbols reads lines of "ADDRESS TYPE NAME", with "\t[MODULE]" after some.
// There are 200,000 of them, so it allocates only for a match.
func parseSymbols(data []byte) Symbols {
	found := Symbols{}
	for line := range bytes.Lines(data) {
		kind := bytes.IndexByte(line, ' ') + 1
		// "U" marks a symbol that a module wants, not one that it has.
		if kind == 0 || len(line) < kind+2 || line[kind] == 'U' {
			continue
		}
		name := line[kind+2:]
		if end := bytes.IndexByte(name, '\t'); end >= 0 {
			name = name[:end]
		} else if end := bytes.IndexByte(name, ' '); end >= 0 { // a capture whose tabs became blanks
			name = name[:end]
		}
		name = bytes.TrimSpace(name)
		isHook := bytes.HasSuffix(name, []byte("_nvfs_dma_ops")) || bytes.HasSuffix(name, []byte("_dma_scsi_ops"))
		if isHook || string(name) == SymbolP2PDMA || string(name) == SymbolAIS || string(name) == symbolDMAIterator {
			found[string(name)] = true
		}
	}
	return found
}

func (s *System) readModules() (map[string]bool, error) {
	loaded := map[string]bool{}
	text, listErr := s.Root.Text("/proc/modules")
	for line := range strings.Lines(text) {
		name, _, _ := strings.Cut(line, " ")
		loaded[name] = true
	}
	names, _ := s.Root.Sub("/sys/module").Names() // these include most built-in ones
	for _, name := range names {
		loaded[name] = true
	}
	if len(names) == 0 {
		return loaded, listErr
	}
	return loaded, nil
}

// Loaded reports whether a module of exactly this name is loaded or built in.
func (s *System) Loaded(module string) (bool, error) {
	loaded, err := s.modules()
	return loaded[module], err
}

// Kernel returns the kernel's release, or "".
func (s *System) Kernel() string {
	if words := strings.Fields(s.Text("/proc/version")); len(words) > 2 {
		return cmp.Or(s.Text("/proc/sys/kernel/osrelease"), words[2])
	}
	return s.Text("/proc/sys/kernel/osrelease")
}

// KernelNumber is Kernel for comparisons.
func (s *System) KernelNumber() release.Number { return release.Parse(s.Kernel()) }

// HasP2PDMA reports whether the kernel is built with PCI peer-to-peer DMA, and
// what shows it.
func (s *System) HasP2PDMA() (has bool, evidence string, err error) {
	symbols, symbolsErr := s.Symbols()
	if symbols[SymbolP2PDMA] {
		return true, SymbolP2PDMA + " is in " + Kallsyms, nil
	}
	for _, path := range []string{"/boot/config-" + s.Kernel(), "/lib/modules/" + s.Kernel() + "/build/.config", "/proc/config.gz"} {
		config, err := s.Root.Bytes(path)
		if err == nil && strings.HasSuffix(path, ".gz") {
			config, err = gunzip(config)
		}
		if err == nil && bytes.Contains(config, []byte("CONFIG_")) {
			if bytes.Contains(append([]byte{'\n'}, config...), []byte("\nCONFIG_PCI_P2PDMA=y")) {
				return true, "CONFIG_PCI_P2PDMA=y is in " + path, nil
			}
			return false, "CONFIG_PCI_P2PDMA=y is not in " + path, nil
		}
	}
	return false, SymbolP2PDMA + " is not in " + Kallsyms, symbolsErr
}

func gunzip(data []byte) ([]byte, error) {
	const maxConfig = 4 << 20
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(r, maxConfig))
}

// InContainer reports whether a container runtime has left its mark.
func (s *System) InContainer() bool {
	return slices.ContainsFunc([]string{"/.dockerenv", "/run/.containerenv", "/.singularity.d", "/run/secrets/kubernetes.io"}, s.Root.Exists)
}

// MayLockMemory reports whether the process has CAP_IPC_LOCK, or no limit.
func (s *System) MayLockMemory() (bool, error) {
	const ipcLock = 14
	status, err := s.Root.Fields("/proc/self/status")
	if err != nil {
		return false, err
	}
	if mask, _ := strconv.ParseUint(status["CapEff"], 16, 64); mask>>ipcLock&1 == 1 {
		return true, nil
	}
	limits, err := s.Root.Text("/proc/self/limits")
	_, limit, _ := strings.Cut(limits, "Max locked memory")
	return strings.HasPrefix(strings.TrimSpace(limit), "unlimited"), err
}
