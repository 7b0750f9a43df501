package topology

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
)

// readNUMA returns the NUMA nodes by rising id. A nil mems allows all.
func readNUMA(ctx context.Context, files core.Files, mems *core.IDSet) ([]core.NUMANode, error) {
	root := sysfs.At(ctx, files, "/sys/devices/system/node")
	ids, err := root.Numbered("node")
	if err != nil {
		return nil, err
	}
	nodes := make([]core.NUMANode, len(ids))
	for i, id := range ids {
		dir, node := root.Sub("node"+strconv.Itoa(id)), &nodes[i]
		if id > core.MaxID {
			return nil, fmt.Errorf("%s: the id is past the limit of %d", dir.Path(""), core.MaxID)
		}
		node.ID = id
		if node.CPUs, err = listOrMask(dir, "cpulist", "cpumap"); err != nil && !sysfs.Absent(err) {
			return nil, err
		}
		if node.MemoryBytes, err = readMemory(dir); err != nil {
			return nil, err
		}
		if node.Distances, err = readDistances(dir, ids); err != nil {
			return nil, err
		}
		node.Allowed = (mems == nil || mems.Has(id)) && (node.MemoryBytes == nil || *node.MemoryBytes > 0)
	}
	return nodes, nil
}

// readMemory reads "Node 0 MemTotal: 123 kB".
func readMemory(dir sysfs.Dir) (*uint64, error) {
	text, err := dir.Text("meminfo")
	if sysfs.Absent(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	_, rest, _ := strings.Cut(text, "MemTotal:")
	digits, _, whole := strings.Cut(rest, "kB")
	kiB, err := strconv.ParseUint(strings.TrimSpace(digits), 10, 53)
	if err != nil || !whole {
		return nil, fmt.Errorf("%s: no whole MemTotal line", dir.Path("meminfo"))
	}
	return new(kiB << 10), nil
}

// readDistances reads a row whose columns follow the order of the nodes, not
// their ids. A row of another length, as an offline node leaves, tells nothing.
func readDistances(dir sysfs.Dir, ids []int) (map[int]int, error) {
	text, err := dir.Text("distance")
	if err != nil && !sysfs.Absent(err) {
		return nil, err
	}
	columns := strings.Fields(text)
	distances := make(map[int]int, len(ids))
	for i, column := range columns {
		d, err := strconv.ParseUint(column, 10, 16)
		if err != nil {
			return nil, fmt.Errorf("%s: %.40q is not a number", dir.Path("distance"), column)
		}
		if len(columns) == len(ids) {
			distances[ids[i]] = int(d)
		}
	}
	return distances, nil
}
