package job

import (
	"bytes"
	"context"
	"fmt"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
)

// stepDaemon is the parent of srun's tasks. Its affinity includes other jobs' CPUs.
const stepDaemon = "slurmstepd"

type process struct {
	name, parent string
	cpus         core.IDSet
}

func readProcess(ctx context.Context, files core.Files, pid string) (process, error) {
	dir := sysfs.At(ctx, files, "/proc", pid)
	status, err := dir.Fields("status")
	if err != nil {
		return process{}, err
	}
	cpus, err := core.ParseIDs(status["Cpus_allowed_list"])
	if err != nil || cpus.IsZero() {
		return process{}, fmt.Errorf("%s: no valid Cpus_allowed_list", dir.Path("status"))
	}
	return process{name: status["Name"], parent: status["PPid"], cpus: cpus}, nil
}

// findLauncher returns the nearest ancestor whose environment lacks marker,
// passing any wrapper scripts. It fails where a PID namespace or permissions hide one.
func findLauncher(ctx context.Context, files core.Files, self process, marker string) (launcher process, ok bool) {
	const maxAncestors = 256
	for range maxAncestors {
		pid := self.parent
		var err error
		if self, err = readProcess(ctx, files, pid); err != nil {
			break
		}
		if self.name == stepDaemon {
			return self, true
		}
		environ, err := sysfs.At(ctx, files, "/proc", pid).Bytes("environ")
		// An orphan's parent is the system's init, which knows nothing of the job.
		if err != nil || pid == "1" && isInit(self.name) {
			break
		}
		if !bytes.Contains(append([]byte{0}, environ...), []byte("\x00"+marker+"=")) {
			return self, true
		}
	}
	return process{}, false
}

// isInit tells an init from a launcher that is the first process of a container.
func isInit(name string) bool {
	switch name {
	case "systemd", "init", "tini", "docker-init", "dumb-init", "catatonit", "appinit", "sinit", "bwrap":
		return true
	}
	return false
}
