package system

import (
	"bytes"
	"cmp"
	"errors"
	"path"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/sdk/kfd"
)

// HIPRuntime is the installed libamdhip64.
type HIPRuntime struct {
	Path string
	// HasFileIO tells whether it exports hipAmdFileRead and hipAmdFileWrite.
	HasFileIO bool
}

func (s *System) readHIPRuntime() (HIPRuntime, error) {
	dir, names := s.findLibrary("libamdhip64.so", path.Join(cmp.Or(s.Env["ROCM_PATH"], "/opt/rocm"), "lib"))
	if dir == "" {
		return HIPRuntime{}, errors.New("libamdhip64 is not in LD_LIBRARY_PATH, ROCM_PATH or the system's folders")
	}
	hip := HIPRuntime{Path: path.Join(dir, names[0])}
	data, err := s.readAnywhere(hip.Path)
	hip.HasFileIO = bytes.Contains(data, []byte("hipAmdFileRead\x00")) && bytes.Contains(data, []byte("hipAmdFileWrite\x00"))
	return hip, err
}

// AISCapability reports what amdgpu says of Infinity Storage in its topology.
// Only DKMS builds after 2327936 are known to say no there.
func (s *System) AISCapability() (capable, says bool) {
	const bit, lastSilentBuild = 0x40, 2327936
	nodes, _ := kfd.Nodes(s.ctx, s.host) // a topology that cannot be read says nothing
	gpus, with := 0, 0
	for _, node := range nodes {
		if node.IsGPU() {
			gpus++
			if node.Properties["capability"]&bit != 0 {
				with++
			}
		}
	}
	if gpus > 0 && with == gpus {
		return true, true
	}

	// DKMS links kernel-RELEASE-ARCH to VERSION-BUILD.DISTRO/RELEASE/ARCH.
	dkms := s.Root.Sub("/var/lib/dkms/amdgpu")
	links, _ := dkms.Names()
	for _, link := range links {
		if strings.HasPrefix(link, "kernel-"+s.Kernel()+"-") {
			target, _ := dkms.Link(link)
			_, build, _ := strings.Cut(target, "-")
			n, _ := strconv.Atoi(build[:len(build)-len(strings.TrimLeft(build, "0123456789"))])
			return false, gpus > 0 && n > lastSilentBuild
		}
	}
	return false, false
}
