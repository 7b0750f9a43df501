//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gpuagent/gpuagent/internal/apptest"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

// probe prints a rank's number, CPUs, GPU list and the lists that would filter that again.
const probe = `#!/bin/sh
echo "${OMPI_COMM_WORLD_LOCAL_RANK:-$SLURM_LOCALID} cpus=$(sed -n 's/^Cpus_allowed_list:.//p' /proc/$$/status)" \
  "gpus=${ROCR_VISIBLE_DEVICES-unset}${CUDA_VISIBLE_DEVICES+ cuda}${GPU_DEVICE_ORDINAL+ ordinal}${HSA_CU_MASK+ mask=$HSA_CU_MASK}"
`

const mpirun = "mpirun --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo"

// launchCase is a shell command, in which RUN stands for `gpuagent run` of the probe.
type launchCase struct {
	command string
	want    []string
	warning string
}

func (c launchCase) check(t *testing.T, env string) {
	t.Helper()
	dir := t.TempDir()
	run := "gpuagent run --by-index " + apptest.File(t, dir, "probe", probe)
	command := strings.NewReplacer("RUN", run, "PROBE", dir+"/probe", "DIR", dir, "mpirun", mpirun).Replace(c.command)
	result := builds.Run(t, env+" sh -c", command).OK().Logs(c.warning)
	got := strings.Split(strings.TrimSpace(result.Stdout), "\n")
	if slices.Sort(got); !slices.Equal(got, c.want) {
		t.Errorf("%s: want %q: %s", c.command, c.want, result)
	}
}

func TestUnderMpirun(t *testing.T) {
	plugintest.Program(t, "mpirun")
	isolate(t)
	onTwoCPUs(t)
	pretendGPUs(t, 2)
	for _, c := range []launchCase{
		// The premise: mpirun has bound even a lone rank.
		{command: "mpirun -n 1 PROBE", want: []string{"0 cpus=0 gpus=unset"}},
		{command: "mpirun -n 1 RUN", want: []string{"0 cpus=0-1 gpus=unset"}},
		{command: "mpirun -n 2 RUN", want: []string{"0 cpus=0 gpus=0", "1 cpus=1 gpus=1"}},
		{command: "mpirun -n 2 --bind-to none RUN", want: []string{"0 cpus=0 gpus=0", "1 cpus=1 gpus=1"}},
		{command: `mpirun -n 1 sh -c 'sh -c "RUN; true"; true'`, want: []string{"0 cpus=0-1 gpus=unset"}},
		{command: "taskset -c 1 mpirun -n 2 RUN", want: []string{"0 cpus=1 gpus=0", "1 cpus=1 gpus=1"}, warning: "ranks share cores"},
		{command: "mpirun --cpu-set 1 -n 1 RUN", want: []string{"0 cpus=1 gpus=unset"}},
		{command: "mpirun -n 1 unshare --pid --fork --mount-proc RUN", want: []string{"0 cpus=0 gpus=unset"}, warning: "cannot see the Open MPI process"},
		{command: "mpirun -n 2 unshare --pid --fork --mount-proc RUN", want: []string{"0 cpus=0 gpus=0", "1 cpus=1 gpus=1"}, warning: "keeping 1"},
		{command: "ROCR_VISIBLE_DEVICES=1 mpirun -n 2 RUN", want: []string{
			"0 cpus=0 gpus=1 mask=0:0x7fffffffffffff", "1 cpus=1 gpus=1 mask=0:0x3fffffffffffff80000000000000"}},
		{command: "mpirun -n 3 RUN", want: []string{
			"0 cpus=0 gpus=0 mask=0:0x7fffffffffffff", "1 cpus=1 gpus=0 mask=0:0x3fffffffffffff80000000000000", "2 cpus=0 gpus=1"}},
		{command: "taskset -c 1 RUN", want: []string{"cpus=1 gpus=unset"}},
	} {
		c.check(t, "")
	}
	builds.Run(t, mpirun+" -n 1 gpuagent run sh -c", "exit 7").Exits(7)
}

func TestUnderSrun(t *testing.T) {
	plugintest.Program(t, "mpirun")
	isolate(t)
	pretendGPUs(t, 4)
	devices := t.TempDir()
	for i := range 4 {
		must(t, unix.Mknod(fmt.Sprint(devices, "/gpu", i), unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3)))) // /dev/null
	}
	c := startSlurm(t, "Gres=gpu:4", "", "Name=gpu File="+devices+"/gpu[0-3]\n")
	const batch = "sbatch -Q -W -o DIR/out -e DIR/err %s --wrap '%s'; cat DIR/out; cat DIR/err >&2"
	for _, lc := range []launchCase{
		// The premise: srun has bound each task, and set three lists.
		{command: "srun -n 2 --gres gpu:2 PROBE", want: []string{"0 cpus=0 gpus=0,1 cuda ordinal", "1 cpus=1 gpus=0,1 cuda ordinal"}},
		{command: "srun -n 2 --gres gpu:2 RUN", want: []string{"0 cpus=0 gpus=0", "1 cpus=1 gpus=1"}},
		{command: "srun -n 1 --gres gpu:2 RUN", want: []string{"0 cpus=0 gpus=0,1"}},
		{command: "srun -n 2 --gres gpu:2 --cpu-bind map_cpu:1,0 RUN", want: []string{"0 cpus=0 gpus=0", "1 cpus=1 gpus=1"}},
		{command: "srun -n 2 --gres gpu:2 --cpu-bind none RUN", want: []string{"0 cpus=0 gpus=0", "1 cpus=1 gpus=1"}},
		{command: "srun -n 2 --gres gpu:1 RUN", want: []string{
			"0 cpus=0 gpus=0 mask=0:0x7fffffffffffff", "1 cpus=1 gpus=0 mask=0:0x3fffffffffffff80000000000000"}},
		{command: "srun -n 2 --gpus-per-task 2 RUN", want: []string{"0 cpus=0 gpus=0,1", "1 cpus=1 gpus=2,3"}},
		{command: "srun -n 2 --gpus-per-task 1 --cpu-bind map_cpu:1,0 RUN", want: []string{"0 cpus=1 gpus=0", "1 cpus=0 gpus=1"}},
		{command: "srun -n 2 --gres gpu:4 --gpu-bind map_gpu:3,1 RUN", want: []string{"0 cpus=0 gpus=3", "1 cpus=1 gpus=1"}},
		{command: "srun -n 2 --gres gpu:2 --gpu-bind single:2 RUN", want: []string{"0 cpus=0 gpus=0", "1 cpus=1 gpus=0"}, warning: "2 tasks share this GPU"},
		{command: "srun -n 2 --gres gpu:2 --gpu-bind none RUN", want: []string{"0 cpus=0 gpus=0", "1 cpus=1 gpus=1"}, warning: "allocated 2 GPUs, but 4 are visible"},
		{command: "srun -n 2 RUN", want: []string{"0 cpus=0 gpus=", "1 cpus=1 gpus="}, warning: "has no GPUs"},
		{command: "echo run: {slurm_manages_gpus: no} >DIR/c; GPUAGENT_CONFIG=DIR/c srun -n 2 RUN", want: []string{"0 cpus=0 gpus=0", "1 cpus=1 gpus=1"}},
		{command: "srun -n 2 --gres gpu:4 $(gpuagent plan -n 2 --gpu 1,3 --format srun) PROBE", want: []string{
			"0 cpus=0 gpus=1 cuda ordinal", "1 cpus=1 gpus=3 cuda ordinal"}},
		{command: fmt.Sprintf(batch, "-n 2 --gres gpu:2", "RUN"), want: []string{"0 cpus=0-1 gpus=0,1"}},
		{command: fmt.Sprintf(batch, "-n 2 --gpus-per-task 1", "mpirun -n 2 RUN"), want: []string{"0 cpus=0 gpus=0", "1 cpus=1 gpus=1"}},
		{command: "srun -n 1 -c 2 --gpus-per-task 2 mpirun -n 2 RUN", want: []string{"0 cpus=0 gpus=0", "1 cpus=1 gpus=1"}},
	} {
		lc.check(t, c.conf())
	}

	// Beside a neighbour on CPU 0 and GPU 0, slurmstepd still has both CPUs, and the lists are "1,2".
	started := t.TempDir() + "/started"
	job := strings.TrimSpace(c.run("sbatch --parsable -o /dev/null -n 1 --gres gpu:1 --wrap", "touch "+started+"; exec sleep 60").OK().Stdout)
	apptest.Eventually(t, "the neighbour runs", func() bool { _, err := os.Stat(started); return err == nil })
	launchCase{command: "srun -n 1 --gres gpu:2 RUN", want: []string{"0 cpus=1 gpus=1,2"}}.check(t, c.conf())
	launchCase{command: "srun -n 1 --gres gpu:2 mpirun -n 2 RUN", want: []string{"0 cpus=1 gpus=1", "1 cpus=1 gpus=2"}}.check(t, c.conf())
	c.run("scancel", job).OK()
	apptest.Eventually(t, "the neighbour ends", func() bool { return c.run("squeue -h").Stdout == "" })
}
