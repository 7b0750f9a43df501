package amdgpu

import (
	"context"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
)

// Processes returns the users of each GPU by KFD's gpu_id. A process that has only
// opened /dev/kfd is listed by the kernel, but uses none: that takes memory or a queue.
func Processes(ctx context.Context, files core.Files) (map[string][]core.Process, error) {
	root := sysfs.At(ctx, files, "/sys/class/kfd/kfd/proc")
	if _, err := files.Stat(ctx, root.Path("")); err != nil {
		return nil, err
	}
	pids, err := root.Numbered("")
	if err != nil {
		return nil, err
	}
	users := map[string][]core.Process{}
	for _, pid := range pids {
		used, err := gpusOf(root.Sub(strconv.Itoa(pid)))
		if err != nil {
			return nil, err
		}
		name, _ := sysfs.At(ctx, files, "/proc", strconv.Itoa(pid)).Text("comm")
		for id, memory := range used {
			users[id] = append(users[id], core.Process{PID: pid, Name: name, MemoryBytes: memory})
		}
	}
	return users, nil
}

// gpusOf returns a process's memory on each GPU that it uses. Its files vanish when
// it ends, which is no error.
func gpusOf(dir sysfs.Dir) (map[string]*uint64, error) {
	names, err := dir.Names()
	if err != nil {
		return nil, err
	}
	used := map[string]*uint64{}
	queues, _ := dir.Sub("queues").Names()
	for _, queue := range queues {
		if id, err := dir.Sub("queues", queue).Text("gpuid"); err == nil {
			used[id] = nil
		}
	}
	for _, name := range names {
		if id, ok := strings.CutPrefix(name, "vram_"); ok {
			_, hasQueue := used[id]
			if bytes, err := dir.Uint(name); err == nil && (bytes > 0 || hasQueue) {
				used[id] = &bytes
			}
		}
	}
	return used, nil
}
