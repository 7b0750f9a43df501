//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gpuagent/gpuagent/core"
)

func TestGuestKernelBindsAsPlanned(t *testing.T) {
	const cgroup = "mount -t cgroup2 none /sys/fs/cgroup; cd /sys/fs/cgroup; echo +cpuset > cgroup.subtree_control; " +
		"mkdir -p job/task; echo 2-7 > job/cpuset.cpus; echo 0,2 > job/cpuset.mems; echo $$ > job/task/cgroup.procs; cd /"
	cases := []struct {
		name, setup, flags string
		// want holds each rank's GPUs, CPUs and memory policy.
		want []string
	}{
		{"no-gpus", "", "", []string{" 0-3 prefer:0", " 4-7 prefer:1"}},
		{"lone", "", "", []string{" 0-7 default"}},
		{"gpus", "mount --bind /kfd /sys/class", "", []string{"0 4-7 prefer:1", "1 0-3 prefer:0"}},
		{"shared", "", "--memory bind", []string{"0 4-5 bind:1", "0 6-7 bind:1", "1 0-1 bind:0", "1 2-3 bind:0"}},
		{"no-smt", "", "--smt off --memory interleave", []string{"0 4,6 interleave:0-2", "1 0,2 interleave:0-2"}},
		{"local", "", "--memory local --cores-per-rank 1", []string{"0 4-5 local", "1 0-1 local"}},
		{"both-gpus", "", "--gpus-per-rank 2", []string{"0,1 0-7 prefer (many):0-1"}},
		// Node 1's memory is outside the cpuset, and node 2 is the nearest to it.
		{"cpuset", cgroup, "", []string{"0 4-5 prefer:2", "1 2-3 prefer:0"}},
	}
	// The script stands where mpirun would, and binds each rank to one CPU first as that does.
	script := []byte(`echo 'echo "$ROCR_VISIBLE_DEVICES $(awk "/Cpus_allowed_list/ {print \$2}" /proc/$$/status)" \
  "$(head -1 /proc/$$/numa_maps | sed "s/^[0-9a-f]* //; s/ file=.*//")"' > /bin/probe
section topo; gpuagent topo --json
`)
	for _, c := range cases {
		script = fmt.Appendf(script, `%[1]s
section %[2]s-plan; gpuagent plan --json --by-index -n %[3]d %[4]s
for r in $(seq 0 %[5]d); do section %[2]s-$r; echo -n "="
  OMPI_COMM_WORLD_LOCAL_RANK=$r OMPI_COMM_WORLD_LOCAL_SIZE=%[3]d taskset -c 7 gpuagent --log-level error run --strict --by-index %[4]s sh /bin/probe
done
`, c.setup, c.name, len(c.want), c.flags, len(c.want)-1)
	}
	out := guest{script: string(script), copies: map[string]string{"/kfd": kfdClass(t, 3, 1, 0)}}.boot(t)

	var node core.Node
	if err := json.Unmarshal([]byte(out["topo"]), &node); err != nil {
		t.Fatalf("%v: %s", err, out["topo"])
	}
	if len(node.NUMA) != 3 || !node.NUMA[2].CPUs.IsZero() || len(node.Cores) != 4 || len(node.Drives) != 2 ||
		*node.Drives[0].NUMA != 1 || len(node.Device(node.Drives[0].PCI).Bridges) != 3 {
		t.Errorf("topo is not the machine that was booted: %s", out["topo"])
	}
	for _, c := range cases {
		var plan core.Plan
		if err := json.Unmarshal([]byte(out[c.name+"-plan"]), &plan); err != nil {
			t.Fatalf("%s: %v: %s", c.name, err, out[c.name+"-plan"])
		}
		var got, planned []string
		for r, a := range plan.Ranks {
			got = append(got, strings.TrimPrefix(out[fmt.Sprint(c.name, "-", r)], "="))
			planned = append(planned, fmt.Sprint(a.Env["ROCR_VISIBLE_DEVICES"], " ", a.CPUs, " ", kernelPolicy(a)))
		}
		if !slices.Equal(got, planned) || !slices.Equal(got, c.want) {
			t.Errorf("%s: ranks got %q, the plan says %q, want %q", c.name, got, planned, c.want)
		}
	}
}

// kernelPolicy writes an assignment's memory policy as numa_maps does.
func kernelPolicy(a core.Assignment) string {
	switch {
	case a.MemoryPolicy == core.MemoryNone:
		return "default"
	case a.MemoryPolicy == core.MemoryLocal:
		return "local"
	case a.MemoryPolicy != core.MemoryPreferred:
		return fmt.Sprint(a.MemoryPolicy, ":", a.MemoryNodes)
	case a.MemoryNodes.Len() > 1:
		return fmt.Sprint("prefer (many):", a.MemoryNodes)
	}
	return fmt.Sprint("prefer:", a.MemoryNodes)
}
