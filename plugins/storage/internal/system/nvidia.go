package system

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/gpuagent/gpuagent/plugins/storage/internal/release"
)

// NVFSProc is nvidia_fs's folder.
const NVFSProc = "/proc/driver/nvidia-fs"

// NVFS is the state of the nvidia_fs module.
type NVFS struct {
	Loaded  bool
	Version release.Number
	// Bound names the storage drivers that are hooked now. They are only while
	// a process holds the device open, so absence means nothing.
	Bound []string
}

func (s *System) readNVFS() (NVFS, error) {
	loaded, err := s.Loaded("nvidia_fs")
	short := s.Text(NVFSProc + "/version")
	if !loaded && short == "" {
		return NVFS{}, err
	}
	// The version file lacks the patch level, and old releases write 2:7:47.
	_, inStats, _ := strings.Cut(s.Text(NVFSProc+"/stats"), "NVFS Driver(version:")
	inStats, _, _ = strings.Cut(strings.ReplaceAll(inStats, ":", "."), ")")
	n := NVFS{Loaded: true, Version: release.Parse(cmp.Or(s.Text("/sys/module/nvidia_fs/version"), inStats, short))}
	for line := range strings.Lines(s.Text(NVFSProc + "/modules")) {
		name, _, _ := strings.Cut(line, ":")
		n.Bound = append(n.Bound, name)
	}
	return n, nil
}

// Hook is the pair of symbols by which a storage driver lets nvidia_fs in.
type Hook struct {
	Module string
	// Symbol has a twin with "unregister" for "register".
	Symbol string
}

// The hooks. NVMe's has a second version; see [System.Patched].
var (
	HookNVMe      = Hook{"nvme", "nvme_v1_register_nvfs_dma_ops"}
	HookFabrics   = Hook{"nvme_rdma", "nvme_rdma_v1_register_nvfs_dma_ops"}
	HookSCSI      = Hook{"scsi_mod", "scsi_v1_register_dma_scsi_ops"}
	HookScaleFlux = Hook{"sfxvdriver", "sfxv_v1_register_nvfs_dma_ops"}
	HookNVMesh    = Hook{"nvmeib_common", "nvmesh_v1_register_nvfs_dma_ops"}
	HookLustre    = Hook{"lnet", "lustre_v1_register_nvfs_dma_ops"}
	HookBeeGFS    = Hook{"beegfs", "beegfs_v1_register_nvfs_dma_ops"}
	HookGPFS      = Hook{"mmfslinux", "ibm_scale_v1_register_nvfs_dma_ops"}
	HookNFS       = Hook{"rpcrdma", "rpcrdma_register_nvfs_dma_ops"}
	HookScaTeFS   = Hook{"scatefs", "scatefs_register_nvfs_dma_ops"}
)

const nvmeV2 = "nvme_v2_register_nvfs_dma_ops"

// Patch says whether a driver has the hook that nvidia_fs wants.
type Patch struct {
	OK bool
	// Missing is the symbol that is wanted and absent.
	Missing string
	// Instead is the other version of the hook, if the driver has that.
	Instead string
}

// Patched looks for a hook. A build of nvidia_fs asks NVMe for one version
// only: the second if it is 2.28.2 or later and the kernel has the new DMA
// interface. While nvidia_fs is not loaded, either counts.
func (s *System) Patched(hook Hook) (Patch, error) {
	nvfs, _ := s.NVFS()
	if slices.Contains(nvfs.Bound, hook.Module) {
		return Patch{OK: true}, nil
	}
	symbols, err := s.Symbols()
	if err != nil {
		return Patch{}, err
	}
	look := func(symbol string) Patch {
		for _, name := range []string{symbol, strings.Replace(symbol, "_register_", "_unregister_", 1)} {
			if !symbols[name] {
				return Patch{Missing: name}
			}
		}
		return Patch{OK: true}
	}
	first, second := look(hook.Symbol), look(nvmeV2)
	if hook != HookNVMe || first.OK && second.OK {
		return first, nil
	}

	newKernel := symbols[symbolDMAIterator] || s.KernelNumber().AtLeast(6, 17)
	unsure := nvfs.Version == nil || len(nvfs.Version) == 2 && nvfs.Version.Is(2, 28)
	switch {
	case !nvfs.Loaded && (first.OK || second.OK):
		return Patch{OK: true}, nil
	case newKernel && unsure && (first.OK || second.OK):
		return Patch{}, errors.New("nvidia_fs's full version, which decides between the v1 and v2 hooks, is unknown")
	case newKernel && (unsure || nvfs.Version.AtLeast(2, 28, 2)):
		if first.OK {
			second.Instead = hook.Symbol
		}
		return second, nil
	case second.OK:
		first.Instead = nvmeV2
	}
	return first, nil
}

// DriverFile tells the version of NVIDIA's driver.
const DriverFile = "/proc/driver/nvidia/version"

// Driver returns the version of NVIDIA's driver, and whether it is the open flavour.
func (s *System) Driver() (version release.Number, open bool, err error) {
	text, err := s.Root.Text(DriverFile)
	return release.Parse(text), strings.Contains(text, "Open Kernel Module"), err
}

// PeerMemory returns the loaded module that lets NICs reach GPU memory, or "".
func (s *System) PeerMemory() (string, error) {
	var err error
	for _, module := range []string{"nvidia_peermem", "nv_peer_mem"} {
		var loaded bool
		if loaded, err = s.Loaded(module); loaded {
			return module, nil
		}
	}
	if s.Root.Exists("/sys/kernel/mm/memory_peers/nv_mem/version") {
		return "nvidia_peermem", nil
	}
	return "", err
}

// Library is an installed libcufile. It is zero if none was found.
type Library struct {
	Path    string
	Version release.Number
	// HasRDMA tells whether libcufile_rdma lies beside it.
	HasRDMA bool
}

func (s *System) findCUFile() Library {
	dir, names := s.findLibrary("libcufile", path.Join(cmp.Or(s.Env["CUDA_HOME"], "/usr/local/cuda"), "lib64"))
	var lib Library
	for _, name := range names {
		suffix, isMain := strings.CutPrefix(name, "libcufile.so.")
		if version := release.Parse(suffix); isMain && slices.Compare(version, lib.Version) > 0 {
			lib.Path, lib.Version = path.Join(dir, name), version
		}
		lib.HasRDMA = lib.HasRDMA || strings.HasPrefix(name, "libcufile_rdma.so")
	}
	return lib
}

// findLibrary returns the first folder with shared libraries of a prefix, and those.
func (s *System) findLibrary(prefix, vendorDir string) (dir string, names []string) {
	for _, dir := range append(strings.Split(s.Env["LD_LIBRARY_PATH"], ":"), vendorDir,
		"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64") {
		if !path.IsAbs(dir) {
			continue
		}
		// LD_LIBRARY_PATH often leads onto a network file system.
		names, _ = within(s, dir, func(ctx context.Context) ([]string, error) { return s.host.List(ctx, dir) })
		names = slices.DeleteFunc(names, func(name string) bool {
			return !strings.HasPrefix(name, prefix) || !strings.Contains(name, ".so")
		})
		if len(names) > 0 {
			return dir, names
		}
	}
	return "", nil
}
