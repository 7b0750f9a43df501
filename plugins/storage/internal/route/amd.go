package route

import (
	"slices"
	"strings"

	"github.com/gpuagent/gpuagent/plugins/storage/internal/system"
)

// amd holds the rules of AMD Infinity Storage, which hipFile uses.
func (j *judge) amd() {
	const upgrade = "install a ROCm release, and its amdgpu-dkms, that has Infinity Storage"
	if capable, says := j.sys.AISCapability(); !says {
		j.p2pdmaKernel()
	} else if !capable {
		j.add(Closes, reason{"ais.capability", "amdgpu could not set up Infinity Storage",
			"bit 0x40 of capability is clear in the KFD topology",
			"boot a kernel built with CONFIG_PCI_P2PDMA=y, and look for amdgpu's reason in the kernel log"})
	}
	if symbols, err := j.sys.Symbols(); err != nil {
		j.cannotTell("ais.driver", "whether amdgpu has Infinity Storage", err)
	} else if !symbols[system.SymbolAIS] {
		j.add(Closes, reason{"ais.driver", "this amdgpu has no Infinity Storage", system.SymbolAIS + " is not in " + system.Kallsyms, upgrade})
	}
	if hip, err := j.sys.HIPFile(); err != nil {
		j.add(MayClose, reason{"ais.runtime", "cannot tell whether the HIP runtime has file I/O", err.Error(),
			"set ROCM_PATH to the ROCm that the application uses, and ask again on the node"})
	} else if !hip.HasFileIO {
		j.add(Closes, reason{"ais.runtime", "this HIP runtime has no file I/O", hip.Path + " lacks hipAmdFileRead or hipAmdFileWrite", upgrade})
	}

	// A guest sees no physfn link, but the function has an id of its own.
	virtualIDs := []uint16{0x7410, 0x74b4, 0x74b5, 0x74b6, 0x74b9, 0x74bc, 0x74bd, 0x75b0, 0x75b2, 0x75b3, 0x75b8}
	if j.sys.Device(j.gpu.PCI).LinkName("physfn") != "" || slices.Contains(virtualIDs, j.gpu.DeviceID) {
		j.add(Closes, reason{"ais.virtual-function", "hipFile falls back on an SR-IOV virtual function",
			"the GPU has a physfn link or a virtual function's id", "pass the whole GPU through, or run on the host"})
	}

	const force, allow = "HIPFILE_FORCE_COMPAT_MODE", "HIPFILE_ALLOW_COMPAT_MODE"
	if strings.EqualFold(j.sys.Env[force], "true") {
		j.add(Closes, reason{"hipfile.force-compat", "compatibility mode is forced", force + " is true", "unset " + force})
	}
	if strings.EqualFold(j.sys.Env[allow], "false") {
		j.add(Closes, reason{"hipfile.compat-off", "the fallback to a CPU copy is off, so I/O fails", allow + " is false",
			"open the direct route, or unset " + allow}, Compat)
	}
}
